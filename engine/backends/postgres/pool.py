"""A few links to the database, for any number of threads."""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import TypeVar

from stateledger.eventstore.blocks import surely_ended
from stateledger.eventstore.errors import Unavailable

from ...host.forks import renew_after_fork
from .link import Link

T = TypeVar("T")

RECONNECT_S = 5.0
"""How long a server that has answered before is given to come back."""
_MOST_READERS = 3


class Pool:
    """Each link is made when it is first needed."""

    def __init__(self, variable: str) -> None:
        self.variable = variable
        self._has_answered = False
        self._is_closed = False
        self._start_afresh()
        renew_after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        self._idle: list[Link] = []
        # Not a semaphore: that is written in Python, so Ctrl-C can strike inside it and leak it.
        self._permits = cycle([threading.Lock() for _ in range(_MOST_READERS)])

    def ask(self, question: Callable[[Link], T]) -> T:
        """For a brief read, which any number of threads may want at once."""
        with next(self._permits), self.link() as link:
            return question(link)

    @surely_ended
    def link(self) -> Iterator[Link]:
        """For a caller that is alone, as under LMDB's write lock. A turn ends with the block."""
        link = self._take()
        try:
            yield link
        finally:
            if link.is_idle() and not self._is_closed:
                self._idle.append(link)
            else:
                link.close()

    def close(self) -> None:
        self._is_closed = True
        while link := self._pop():
            link.close()

    def _pop(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take(self) -> Link:
        while link := self._pop():
            if link.is_alive():
                return link
        deadline = time.monotonic() + RECONNECT_S
        while True:
            try:
                link = Link(self.variable)
            except Unavailable as error:
                is_hopeful = self._has_answered and error.code == "database_unreachable"
                if not is_hopeful or time.monotonic() > deadline:
                    self._has_answered = False  # Those who wait behind this one fail at once.
                    raise
                time.sleep(0.05)
            else:
                self._has_answered = True
                return link
