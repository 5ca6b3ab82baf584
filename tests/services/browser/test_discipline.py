"""What the real pages lack, on a page of the tests' own."""

import json
from pathlib import Path

import pytest

from chat_pages import ORIGINAL, OwnPage
from polling import until
from stateledger.services.browser import BrowserProvider, composing, inspecting
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.conformance import check_provider
from support import refused

pytestmark = pytest.mark.usefixtures("threaded")
SHORT = {"timeout_s": 5}


def texts(page):
    return [each["text"] for each in page.messages]


def test_the_conformance_kit_passes_with_an_upload(desk, own):
    own.quirks["upload_ms"] = 1000
    options, prompt = desk.options(own), "长 🙂\n" * 8000
    check_provider(
        lambda: BrowserProvider(options), lambda: len(own.messages), prompt=prompt.encode()
    )
    assert own.messages[0]["files"] == [prompt]
    assert texts(own)[0] == composing.COVER_NOTE


@pytest.mark.parametrize(("lines", "quirks"), [(3, {}), (700, {}), (300, {"half_paste": True})])
def test_a_rich_composer_takes_the_prompt_exactly(desk, own, lines, quirks):
    own.quirks |= quirks
    prompt = "go\n\n\n" + "  你好 🙂  <b>&amp;</b> \\n end\n" * lines + "last"
    desk.start(own, "\ufeff" + prompt.replace("\n", "\r\n"))
    assert texts(own) == [prompt]
    assert own.events == []


def test_a_saved_draft_is_cleared_once(desk, own):
    own.quirks["draft"] = "an old\ndraft"
    assert desk.ask(own).text == "Answer 1"
    assert (texts(own), own.events) == (["hello"], ["/cleared"])


@pytest.mark.parametrize(
    ("quirks", "code", "events"),
    [
        ({"draft": "old", "stubborn": True}, "draft_conflict", ["/cleared"]),
        ({"draft": "old", "typing": True}, "input_busy", []),
        ({"mangle": True}, "draft_mismatch", []),
        ({"disabled": True}, "send_not_ready", []),
        ({"covered": True}, "send_covered", []),
        ({"limited": True}, "site_unavailable", []),
        ({"renamed": "#box", "attribute": "id"}, "page_changed: composer matches 0", []),
        ({"renamed": "#log", "attribute": "id"}, "page_changed: landmark matches nothing", []),
        # The page's other Send button is outside the composer's form.
        ({"renamed": "form .send", "attribute": "class"}, "page_changed: send matches 0", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nothing_is_sent_past_an_obstacle(desk, own, quirks, code, events):
    own.quirks |= quirks
    status = desk.start(own, "a -- b", **SHORT)
    assert (status.state, status.prompt_committed) == ("provider_unavailable", False)
    assert status.error.startswith(code)
    assert (own.messages, own.events) == ([], events)
    if "disabled" in quirks:
        assert status.attempts == 0
        own.quirks.clear()
        desk.start(own, "a -- b")
        assert (texts(own), len(desk.pages())) == (["a -- b"], 1)


@pytest.mark.parametrize(
    ("step", "meddle", "code", "left"),
    [
        ("clear", "setDraft('new')", "input_busy: somebody", "new"),
        ("clear", "history.pushState(null, '', '/c/other')", "draft_conflict: the page", "old"),
        ("send", "setDraft('new')", "input_busy: the draft changed", "new"),
    ],
)
def test_a_last_moments_change_stops_the_step(desk, own, monkeypatch, step, meddle, code, left):
    from stateledger.services.browser.tab import Tab

    real, own.quirks["draft"] = Tab.do, "old"

    def meddling(tab, act, **given):
        if act == step:
            desk.as_person(meddle)
        return real(tab, act, **given)

    monkeypatch.setattr(Tab, "do", meddling)
    status = desk.start(own)
    assert status.error.startswith(code)
    assert (status.prompt_committed, own.messages, desk.as_person("draft()")) == (False, [], left)


@pytest.mark.parametrize("quirk", ["swallow", "other_turn"])
def test_only_a_new_turn_of_its_own_proves_a_send(desk, own, quirk):
    own.quirks[quirk] = True
    status = desk.start(own, **SHORT)
    assert (status.state, status.error) == ("uncertain_submission", "no_new_turn")
    assert desk.as_person("[box.textContent, stopButton.hidden]") == ["", False]
    assert desk.start(own).attempts == 1
    assert "progress" not in desk.triggers()


def test_a_locator_can_be_mended_after_the_send(desk, own, tmp_path):
    right, site = Path(own.options["site"]).read_text(), tmp_path / "mine.toml"
    site.write_text(right.replace("'.me'", "'.mine'"))
    assert desk.start(own, site=str(site), **SHORT).state == "uncertain_submission"
    site.write_text(right)
    assert (desk.answer().text, texts(own)) == ("Answer 1", ["hello"])


def test_a_busy_sign_is_not_progress(desk, own):
    own.is_held = True
    options = {"type": "browser", **desk.options(own)}
    Jobs(desk.ledger, {"page": options}).start("hello", id="j", stall_ms=1500)
    desk.reach("stalled")
    own.is_held = False
    assert desk.answer().text == "Answer 1"
    assert desk.triggers()[-6:] == ["quiet", "settle", "materialize", "publish", "deliver", "ack"]


def test_cancel_stops_the_answer_and_closes_the_page(desk, own):
    own.is_held = True
    desk.start(own)
    desk.jobs.cancel("j")
    assert (own.events, desk.pages()) == (["/stop"], [])


def test_an_answers_own_error_is_retried_once(desk, own):
    assert desk.ask(own, "flaky").text == "Whole"
    assert (texts(own), own.events) == (["flaky"], ["/retry"])


@pytest.mark.parametrize(
    ("prompt", "quirks", "code", "events"),
    [
        ("broken", {}, "answer_failed", ["/retry"]),
        ("limited", {}, "answer_refused", []),
        ("flaky", {"retry_resends": True}, "retry_made_a_turn", ["/retry"]),
    ],
)
def test_other_errors_end_the_job(desk, own, prompt, quirks, code, events):
    own.quirks |= quirks
    desk.start(own, prompt)
    status = desk.wait()
    assert (status.state, status.error, own.events) == ("provider_error", code, events)
    assert texts(own) == [prompt]
    assert prompt != "limited" or status.reason == "You have reached your usage limit."


def test_login_is_the_persons(desk, own):
    own.quirks["login"] = True
    status = desk.start(own)
    assert (status.state, status.prompt_committed) == ("needs_login", False)
    assert "stateledger browser open" in status.error
    shown = inspecting.show_job(desk.ledger, None)
    assert (shown.url, shown.is_visible, len(desk.pages())) == (own.url + "/", False, 1)
    desk.as_person("login.requestSubmit()")
    until(lambda: desk.tab().look().composers)
    own.is_held = True
    assert desk.start(own).state == "running"
    desk.as_person("document.cookie = 'user=; path=/'; location.reload()")
    desk.reach("needs_login")
    assert desk.start(own).prompt_committed
    own.is_held = False
    desk.as_person("document.cookie = 'user=ann; path=/'; location.reload()")
    assert (desk.answer().text, texts(own)) == ("Answer 1", ["hello"])
    kept = [path.read_bytes() for path in desk.ledger.path.glob("local/**/*") if path.is_file()]
    assert not any(b"user=ann" in each for each in kept)


def test_a_page_on_another_host_is_left_alone(desk, own):
    with OwnPage() as other:
        own.redirects["/"] = other.url
        status = desk.start(own)
        assert (status.state, status.error.split(":")[0]) == ("needs_login", "other_host")
        untouched = desk.as_person("[box.textContent, Symbol.for('stateledger') in window]")
        assert (untouched, other.messages) == (["", False], [])


def test_a_continued_conversation_waits_for_its_history(desk, own):
    assert desk.ask(own, "same", "a").text == "Answer 1"
    assert desk.pages() == []
    own.quirks["history_ms"] = 3000
    assert desk.ask(own, "same", "b", continues="a").text == "Answer 2"
    assert list(own.conversations.values()) == [["same", "same"]]
    with refused("wrong_provider"):
        desk.start(own, "same", "c", continues="b", scope="temporary")
    own.quirks["history_ms"] = 10**6
    status = desk.start(own, "same", "c", continues="b", **SHORT)
    assert status.error.startswith("history_incomplete")
    assert len(own.messages) == 2


def test_the_answer_is_found_again_after_the_browser_is_killed(desk, own):
    own.is_held = True
    desk.start(own)
    desk.chromium.kill()
    until(lambda: any(path.startswith("/c/") for path in own.visits))
    own.is_held = False
    result = desk.answer()
    assert (result.text, list(result.attachments)) == ("Answer 1", ["reopened.txt"])
    assert texts(own) == ["hello"]


def test_a_crashed_page_is_opened_again(desk, own):
    from stateledger.services.browser.driver import Driver, driver

    def crash(tab):
        session = driver().wait(lambda: tab.page.context.new_cdp_session(tab.page))
        with pytest.raises(Exception, match="page_"):
            driver().wait(lambda: session.send("Page.crash"), 2)

    own.is_held = True
    desk.start(own)
    crash(desk.tab())
    own.is_held = False
    assert (desk.answer().text, texts(own)) == ("Answer 1", ["hello"])

    # Once more, for a process that connects only after the crash.
    desk.start(own, id="k")
    assert desk.wait("k").state == "ready"
    crash(tab := desk.tab("k"))
    assert tab.id in tab.endpoint.pages()
    assert Driver().page(tab.endpoint, tab.id) is None


def test_images_are_metadata_unless_they_are_asked_for(desk, own):
    result = desk.ask(own, "draw", "a")
    assert result.text == "Two:\n\n![a cat](image-1)\n\n![a dog](image-2)"
    listed = Path(result.attachments["images.json"].path).read_text()
    assert list(result.attachments) == ["images.json"]
    assert [(it["width"], it["height"], it["file"]) for it in json.loads(listed)] == [
        (40, 30, None)
    ] * 2
    assert "secret" not in listed
    assert "/original.png" not in own.visits

    files = desk.ask(own, "draw", "b", save_images=True).attachments
    listed = json.loads(Path(files["images.json"].path).read_text())
    assert [(it["file"], it["method"]) for it in listed] == [
        ("image-1.png", "download"),
        ("image-2.screenshot.png", "screenshot"),
    ]
    assert Path(files["image-1.png"].path).read_bytes() == ORIGINAL
    assert Path(files["image-2.screenshot.png"].path).read_bytes().startswith(b"\x89PNG")


def test_an_answer_is_markdown_with_its_code_intact(desk, own):
    own.html = """<p>Set <code>a  `b`</code> in my_file<br>
and <span class="katex"><math><annotation>x^2</annotation></math><i>x2</i></span>.</p>
<ol start="3"><li><p>Run:</p><pre><div>sh<button>Copy</button></div><code class="language-sh">
  a &lt;b&gt;\t*c*\n\n\n``` d\n</code></pre></li></ol>
<pre><div class="cm-content"><span>if a:</span><br><span>    b</span></div></pre>"""
    assert desk.ask(own).text == (
        "Set `` a  `b` `` in my_file\nand $x^2$.\n\n"
        "3. Run:\n\n   ````sh\n\n     a <b>\t*c*\n\n\n   ``` d\n   ````\n\n"
        "```\nif a:\n    b\n```"
    )


def test_a_named_browser_is_used_and_never_replaced(desk, own, tmp_path):
    desk.start(own, id="first")
    desk.jobs.cancel("first")
    port = (desk.chromium.profile / "DevToolsActivePort").read_text().split()[0]
    named = {"browser": f"127.0.0.1:{port}", "profile": str(tmp_path / "unused")}
    own.is_held = True
    assert desk.start(own, **named).state == "running"
    assert len(desk.pages()) == 1
    desk.chromium.kill()
    desk.reach("provider_unavailable")
    assert desk.jobs.status("j").error.startswith("no_browser")
    with pytest.raises(Exception, match="no browser answers at 127.0.0.1"):
        desk.start(own, id="later", **named)
    assert (desk.chromium.starts(), len(own.messages)) == ([], 2)
