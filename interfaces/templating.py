"""HTML templates in which users' text stays text."""

import jinja2

from stateledger.eventstore.values import printable


def templates_of(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _visible(value: object) -> object:
    """Escaping stops markup. This stops what would reorder or hide the text around it."""
    return printable(value.replace("\r\n", "\n"), keep="\n\t") if type(value) is str else value
