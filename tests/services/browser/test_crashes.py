"""kill -9 of the caller, the supervisor or the browser at each step, before the real pages."""

import json
import os
import subprocess
import sys

import pytest

from polling import until
from stateledger.services.browser.notes import Click
from stateledger.services.browser.tab import Tab
from stateledger.services.jobs.job import Job

# `marked` is between the note of the click and the click, and `clicked` just after it.
HOOK = """
import os, signal, sys
who, step = os.environ["DIE"].split()
if any(who in word for word in sys.orig_argv[1:4]) and not os.path.exists(os.environ["DIED"]):
    from stateledger.engine import Ledger
    from stateledger.services.browser.notes import Click
    from stateledger.services.browser.tab import Tab
    from stateledger.services.jobs.job import Job

    def after(owner, name, applies):
        real = getattr(owner, name)
        def wrapped(*given, **more):
            result = real(*given, **more)
            if applies(*given):
                open(os.environ["DIED"], "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            return result
        setattr(owner, name, wrapped)

    after(Ledger, "start", lambda *given: step == "create")
    after(Job, "supervise", lambda *given: step == "supervise")
    after(Job, "fire", lambda job, trigger: trigger == step)
    after(Tab, "with_element", lambda tab, act, use: (act, step) in TOUCHES)
    after(Click, "write", lambda *given: step == "marked")
    after(Tab, "do", lambda tab, act: (act, step) == ("send", "clicked"))
    TOUCHES = [("picker", "attached"), ("box", "typed")]
"""
LONG = "line\n" * 7000


def prompt_for(step):
    return LONG if step in ("attached", "uploaded") else "hello"


def in_turn(cases):
    """Each step meets one of the two pages, as loading them is most of a test's cost."""
    return [(("gradio", "chainlit")[n % 2], *case) for n, case in enumerate(cases)]


def finish(desk, page, step, before):
    """As the manual says: start it again, and wait. Gives its state, and how many prompts came."""
    if not desk.wait().prompt_committed:
        assert page.prompts()[before:] == []
    desk.start(page, prompt_for(step))
    state = desk.wait().state
    if state == "ready":
        assert desk.jobs.result("j").text.startswith("Answer 1: ")
    arrived = page.prompts()[before:]
    assert all(each["files"] == [LONG] * (prompt_for(step) == LONG) for each in arrived)
    return state, len(arrived)


SUPERVISOR_STEPS = ["attached", "typed", "staged", "submit", "marked", "clicked", "progress"]
SUPERVISOR_STEPS += ["quiet", "materialize"]
KILLS = [("cli", "create"), ("cli", "supervise")] + [("supervisor", s) for s in SUPERVISOR_STEPS]


@pytest.mark.parametrize(("site", "who", "step"), in_turn(KILLS))
def test_a_killed_process_never_sends_twice(desk, threaded, request, tmp_path, site, who, step):
    page = request.getfixturevalue(site)
    before, died = len(page.prompts()), tmp_path / "died"
    (tmp_path / "sitecustomize.py").write_text(HOOK)
    doomed = {"PYTHONPATH": str(tmp_path), "DIE": f"{who} {step}", "DIED": str(died)}
    options = desk.options(page)
    command = [sys.executable, "-m", "stateledger.interfaces.cli", "job", "start", "--id", "j"]
    command += ["--provider", "browser", "--options", json.dumps(options)]
    subprocess.run(
        command, input=prompt_for(step).encode(), env=os.environ | doomed, capture_output=True
    )
    until(died.exists)
    if step == "marked":  # As if the turn had been waited for long enough.
        Click(missing_since=0).write(desk.job().request.directory)
    expected = ("uncertain_submission", 0) if step == "marked" else ("ready", 1)
    assert finish(desk, page, step, before) == expected
    assert len(desk.pages()) == (step == "marked")


@pytest.mark.parametrize(
    ("site", "step", "state", "counts"),
    in_turn(
        [
            ("uploaded", "ready", [1]),
            ("typed", "ready", [1]),
            ("submit", "ready", [1]),
            ("marked", "uncertain_submission", [0]),
            ("clicked", "uncertain_submission", [0, 1]),
            ("quiet", "provider_error", [1]),
            ("materialize", "delivery_blocked", [1]),
        ]
    ),
)
def test_a_killed_browser_never_sends_twice(
    desk, threaded, request, monkeypatch, site, step, state, counts
):
    page, kills = request.getfixturevalue(site), []
    before = len(page.prompts())

    def after(owner, name, applies):
        real = getattr(owner, name)

        def wrapped(*given, **more):
            result = real(*given, **more)
            if not kills and applies(*given):
                kills.append(desk.chromium.kill())
            return result

        monkeypatch.setattr(owner, name, wrapped)

    after(Job, "fire", lambda job, trigger: trigger == step)
    after(Tab, "with_element", lambda tab, act, use: (act, step) == ("box", "typed"))
    after(Click, "write", lambda *given: step == "marked")
    after(Tab, "do", lambda tab, act: (act, step) == ("send", "clicked"))
    desk.start(page, prompt_for(step))
    found, count = finish(desk, page, step, before)
    assert (found, len(kills)) == (state, 1)
    assert count in counts
