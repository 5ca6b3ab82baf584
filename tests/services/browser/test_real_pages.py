"""Gradio's and Chainlit's own pages, in real Chromium, before a back end that counts prompts."""

import runpy
from pathlib import Path

import pytest

from chat_pages import PAGES
from polling import until
from stateledger.services.browser import BrowserProvider
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.conformance import check_provider
from support import refused

SCRIPT = runpy.run_path(str(PAGES / "script.py"))
LINE = "第{}行：你好，世界 🙂👩‍👩‍👧  两个空格\t<b>&amp; *星* `码`\n"
pytestmark = pytest.mark.usefixtures("threaded")


def chinese(size):
    return "".join(LINE.format(n) for n in range(size // len(LINE.encode()))) + "完"


@pytest.fixture(params=["gradio", "chainlit"])
def page(request):
    page = request.getfixturevalue(request.param)
    before = len(page.prompts())
    page.new = lambda: page.prompts()[before:]
    return page


def test_the_conformance_kit_passes(desk, page):
    options = desk.options(page)
    answer = check_provider(
        lambda: BrowserProvider(options), lambda: len(page.prompts()), timeout_s=200
    )
    assert answer.startswith(b"Answer 1: ")
    assert desk.pages() == []


def test_a_named_conversation_carries_every_size_of_prompt_and_answer(desk, page):
    typed, attached = chinese(25 << 10), chinese(60 << 10)
    first = desk.ask(page, typed, "a", session="s")
    assert (first.text, first.state) == (
        f"Answer 1: {len(typed)} characters, 0 files.",
        "completed",
    )
    assert desk.ask(page, attached, "b", session="s").text.startswith("Answer 2: ")
    assert desk.triggers("b")[1:6] == ["upload", "uploaded", "stage", "staged", "submit"]
    # Gradio itself turns tabs into spaces, before its page has them.
    rich = SCRIPT["RICH"].expandtabs() if page.options["site"] == "gradio" else SCRIPT["RICH"]
    assert desk.ask(page, "rich", "c", session="s").text == rich
    long = desk.ask(page, "long", "d", session="s")
    assert Path(long.path).read_text() == SCRIPT["long_answer"]()
    assert long.size >= 270_000
    assert [each["files"] for each in page.new()] == [[], [attached], [], []]
    assert page.new()[0]["text"] == typed
    assert len(desk.pages()) == 1
    desk.tab("d").endpoint.close_page(desk.tab("d").id)
    with refused("conversation_lost"):
        desk.start(page, "more", "e", session="s")


def test_two_conversations_run_at_once_and_a_pause_cuts_neither(desk, page, tmp_path):
    desk.start(page, f"gate {tmp_path / 'gate'}", "held")
    assert desk.ask(page, "pause", "paused").text == "Before. After."
    assert "quiet" not in desk.triggers("held")
    (tmp_path / "gate").touch()
    assert desk.answer("held").text == "Passed gate."
    assert len(page.new()) == 2
    assert desk.pages() == []
    with refused("conversation_lost"):
        desk.start(page, "more", "later", continues="held")


def test_an_error_in_the_back_end_is_no_answer(desk, page):
    desk.start(page, "fail")
    status = desk.wait()
    assert (status.state, status.prompt_committed) == ("provider_error", True)
    assert "as scripted" in status.reason or status.reason == "Error"  # Gradio's notice fades.
    assert len(page.new()) == 1
    desk.jobs.cancel("j")
    until(lambda: desk.pages() == [])


def test_half_an_answer_from_a_server_that_died_is_no_answer(desk, mortal, tmp_path):
    desk.start(mortal, f"gate {tmp_path / 'never'}")
    until(lambda: not desk.tab().look(0).reply.is_empty and mortal.prompts())
    mortal.kill()
    status = desk.wait()
    assert (status.state, status.error) == ("provider_error", "page_failed")
    assert len(mortal.prompts()) == 1


@pytest.mark.parametrize("prompt", ["break Half", "break Code:\n\n```py\nx ="])
def test_a_chainlit_answer_that_broke_off_stalls_and_holds_up_no_other(desk, chainlit, prompt):
    desk.ask(chainlit, id="a", session="s")
    jobs = Jobs(desk.ledger, {"page": {"type": "browser", **desk.options(chainlit)}})
    jobs.start(prompt, id="j", session="s", stall_ms=4000)
    until(lambda: chainlit.prompts()[-1]["text"] == prompt)
    until(lambda: not (look := desk.tab().look(1)).is_busy and not look.reply.is_empty)
    until(lambda: jobs.status("j").state in ("stalled", "ready"))
    assert "quiet" not in desk.triggers()
    jobs.cancel("j")
    assert desk.ask(chainlit, id="b", session="s").text.startswith("Answer 3: ")
    desk.tab("b").endpoint.close_page(desk.tab("b").id)


def test_plain_gradio_takes_a_prompt_but_no_file(desk, gradio):
    url, before = gradio.options["url"].removesuffix("files/"), len(gradio.prompts())
    status = desk.start(gradio, "x" * (32 << 10) + "x", "over", url=url)
    assert (status.state, status.prompt_committed) == ("provider_error", False)
    assert status.error.startswith("no_attachments")
    assert "32768 characters, 0 files" in desk.ask(gradio, "x " * (16 << 10), url=url).text
    assert len(gradio.prompts()) == before + 1
