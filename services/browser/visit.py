"""One job's hold on its page: finding it again, opening it and letting it go."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from stateledger.engine import Error, Refused
from stateledger.eventstore.blocks import surely_ended
from stateledger.services.jobs import Request

from .chromium import Endpoint, exclusively
from .driver import driver
from .notes import Thread
from .options import Options
from .site import Site, load_site, site_file
from .tab import Tab, unavailable


class Visit:
    def __init__(self, options: Options, request: Request) -> None:
        self.options = options
        self.request = request
        self.directory = request.directory
        self._shared = request.conversation_directory or request.directory

    @cached_property
    def site(self) -> Site:
        """The profile may be mended while a job runs. If it is lost, the job's copy serves."""
        try:
            return self.options.load_site()
        except Refused:
            if not (self.directory / "site.toml").exists():
                raise
            return load_site(self.directory / "site.toml")

    def keep_site(self) -> None:
        with suppress(FileNotFoundError):  # An earlier step has kept it, or `site` will refuse.
            shutil.copyfile(site_file(self.options.site), self.directory / "site.toml")

    @property
    def thread(self) -> Thread:
        return Thread.read(self._shared) or Thread()

    @surely_ended
    def changing_thread(self) -> Iterator[Thread]:
        """The last job may be letting go of the page just as the next one takes it."""
        with exclusively(self._shared, "thread"):
            thread = self.thread
            yield thread
            thread.write(self._shared)

    def tab(self) -> Tab | None:
        """None if the job has no page, or it is gone."""
        thread = self.thread
        if thread.job != self.request.id or not thread.page:
            return None
        return attach(self.options, self.site, Endpoint(thread.browser), thread.page)

    def take_over(self) -> Tab | None:
        with self.changing_thread() as thread:
            thread.job = self.request.id
        return self.tab()

    def new_tab(self) -> Tab:
        """A blank one, in the browser that the job began with."""
        try:
            endpoint = self.options.find_browser().start()
        except Error as error:
            advice = "`stateledger browser open` says why"
            raise unavailable(f"{error.code}: it can't be started or reached; {advice}") from None
        tab = new_tab(self.options, self.site, endpoint)
        with self.changing_thread() as thread:
            thread.job, thread.browser, thread.page = self.request.id, endpoint.address, tab.id
        return tab

    def close(self) -> None:
        with self.changing_thread() as thread:
            if thread.job == self.request.id and thread.page:
                Endpoint(thread.browser).close_page(thread.page)
                thread.page = ""

    def release(self) -> None:
        """The page of a named conversation stays open if there is no other way back to it."""
        thread = self.thread
        if not (self.options.keeps_page and thread.turns and thread.address is None):
            self.close()


def attach(options: Options, site: Site, endpoint: Endpoint, id: str) -> Tab | None:
    page = driver().page(endpoint, id)
    return None if page is None else Tab(endpoint, id, page, site, options.origins(site))


def new_tab(options: Options, site: Site, endpoint: Endpoint) -> Tab:
    if (tab := attach(options, site, endpoint, driver().new_page(endpoint))) is None:
        raise unavailable("page_lost")
    return tab
