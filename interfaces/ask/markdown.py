"""A question's body: paragraphs, emphasis, lists, quotes and code. Nothing in it loads or leads."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from stateledger.eventstore.values import printable

_RULES = ["blockquote", "code", "fence", "list", "backticks", "emphasis", "entity", "escape"]


def _open_link(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    env.setdefault("links", []).append(tokens[index])
    return ""


def _close_link(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    return _address(env["links"].pop(), "href")


def _image(renderer: Any, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    return f"{escape(tokens[index].content)}{_address(tokens[index], 'src')}"


def _address(token: Token, name: str) -> str:
    """With its title, which has no link to hover over."""
    said = " ".join(str(each) for each in map(token.attrGet, (name, "title")) if each)
    return f" ({escape(said)})" if said else ""


# From nothing, so that a rule which a later version adds stays off.
_PARSER = MarkdownIt("zero").enable([*_RULES, "newline", "link", "image"])
_PARSER.add_render_rule("link_open", _open_link)
_PARSER.add_render_rule("link_close", _close_link)
_PARSER.add_render_rule("image", _image)


def render(body: str) -> Markup:
    tokens = _PARSER.parse(body)
    # The parser drops what lies past its depth, and the reader must miss nothing.
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in tokens):
        html = f"<pre>{escape(body)}</pre>"
    else:
        html = _PARSER.renderer.render(tokens, _PARSER.options, {})
    return Markup(printable(html, keep="\n\t"))
