import threading
from contextlib import suppress

import pytest

import chat_pages
from polling import until
from stateledger.engine import Ledger, Refused
from stateledger.services.jobs import Jobs
from stateledger.services.jobs.job import Job
from stateledger.services.jobs.supervisor import Supervisor
from support import absent, need_package


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = chat_pages.Chromium(tmp_path_factory.mktemp("browser"))
    need_package("playwright")
    if browser.real is None:
        absent("Chromium is not installed")
    yield browser
    browser.kill()


def real_page(site, tmp_path_factory):
    if not (chat_pages.VENV / "bin" / "chainlit").exists():
        absent("Gradio and Chainlit are not installed: run `make chat-pages`")
    with chat_pages.real_page(site, tmp_path_factory.mktemp(site)) as page:
        yield page


@pytest.fixture(scope="session")
def gradio(tmp_path_factory):
    yield from real_page("gradio", tmp_path_factory)


@pytest.fixture(scope="session")
def chainlit(tmp_path_factory):
    yield from real_page("chainlit", tmp_path_factory)


@pytest.fixture(params=["gradio", "chainlit"])
def mortal(request, tmp_path_factory):
    """A real page whose server the test may kill."""
    yield from real_page(request.param, tmp_path_factory)


@pytest.fixture
def own():
    with chat_pages.OwnPage() as page:
        yield page


class Desk:
    """Starts jobs in the role agent, and leaves no page open."""

    def __init__(self, ledger, chromium):
        self.ledger, self.chromium, self.jobs = ledger, chromium, Jobs(ledger)

    def options(self, page, **more):
        return {**self.chromium.options, "timeout_s": 120, **page.options, **more}

    def start(self, page, prompt="hello", id="j", session=None, continues=None, **more):
        """Gives the status once the job is sent, or will not be."""
        jobs = Jobs(self.ledger, {"page": {"type": "browser", **self.options(page, **more)}})
        jobs.start(prompt, id=id, provider="page", session=session, continues=continues)

        def is_decided():
            status = jobs.status(id)
            return (status.next_poll_ms != 500 and not self.is_ending(id, status)) and status

        return until(is_decided)

    def is_ending(self, id, status):
        return not status.prompt_committed and self.job(id).lock.is_held()

    def wait(self, id="j"):
        return self.jobs.wait(id, timeout_s=300)

    def answer(self, id="j"):
        status = self.wait(id)
        assert status.state == "ready", status
        return self.jobs.result(id)

    def ask(self, page, prompt="hello", id="j", **more):
        self.start(page, prompt, id, **more)
        return self.answer(id)

    def reach(self, state, id="j"):
        until(lambda: self.jobs.status(id).state == state)

    def job(self, id="j"):
        return Job(self.ledger, self.ledger.get("job", id))

    def triggers(self, id="j"):
        return [event.trigger for event in self.ledger.history("job", id)]

    def tab(self, id="j"):
        from stateledger.services.browser.options import Options
        from stateledger.services.browser.visit import Visit

        options = dict(self.job(id).settings["provider"])
        del options["type"]
        return Visit(Options(**options), self.job(id).request).tab()

    def as_person(self, script, id="j"):
        from stateledger.services.browser.driver import driver

        page = self.tab(id).page
        return driver().wait(lambda: page.evaluate(script))

    def pages(self):
        from stateledger.services.browser.options import BrowserOptions

        endpoint = BrowserOptions(**self.chromium.options).find_browser().running()
        return (
            [url for url in endpoint.pages().values() if url != "about:blank"] if endpoint else []
        )


@pytest.fixture
def desk(empty, chromium, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("STATELEDGER", str(empty.path))
    for name in ("STATELEDGER_PROVIDERS", "STATELEDGER_BROWSER", "STATELEDGER_BROWSER_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    with Ledger.open(empty.path, role="agent") as ledger:
        desk = Desk(ledger, chromium)
        yield desk
        for status in desk.jobs.list():
            with suppress(Refused):
                desk.jobs.cancel(status.id)
    assert empty.verify().ok


@pytest.fixture
def threaded(monkeypatch):
    """Supervisors are threads, and so share one Playwright. Processes are tested apart."""
    threads = []

    def supervise(job, *, may_send, timeout_s=0):
        own = Job(job.ledger, job.instance)
        if not own.lock.acquire(timeout_s):
            return False

        def run():
            try:
                Supervisor(own, may_send=may_send).run()
            finally:
                own.lock.release()

        threads.append(threading.Thread(target=run, daemon=True))
        threads[-1].start()
        return True

    monkeypatch.setattr(Job, "supervise", supervise)
