"""A subscription for `async for`."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from stateledger.eventstore.records import Event

from .commit_watcher import CommitWatcher
from .subscriptions import Cursor


class AsyncSubscription:
    """A `Subscription` for `async for` and `async with`."""

    def __init__(
        self,
        make: Callable[[], Cursor],
        in_thread: Callable[[Callable[[], Any]], Awaitable[Any]],
        commits: CommitWatcher,
    ) -> None:
        self._make = make
        self._in_thread = in_thread
        self._commits = commits
        self._cursor: Cursor | None = None
        self._is_closed = False
        # A cancelled caller's read may still be running when the next begins.
        self._lock = threading.Lock()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        cursor: Cursor = self._cursor or await self._in_thread(self._opened)
        cursor.deadline.restart()
        # An event is taken on the loop alone, so a cancelled caller loses none.
        while not cursor.is_closed:
            if cursor.place or not cursor.page:
                await self._in_thread(partial(self._locked, cursor.fill))
            if cursor.page:
                return cursor.take()
            if not cursor.deadline.left_s:
                await self._in_thread(partial(self._locked, cursor.fill_at_last))
                if cursor.page:
                    return cursor.take()
                break
            await self._commits.past(cursor.read_to + 1, cursor.deadline)
        raise StopAsyncIteration

    async def close(self) -> None:
        await self.__aexit__(None)

    async def __aenter__(self) -> Self:
        made: Future[Cursor] = Future()
        try:
            await self._in_thread(partial(self._opened, made.set_result))
        except asyncio.CancelledError:
            made.add_done_callback(self._drop)  # The thread goes on, and takes the consumer's lock.
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.shield(asyncio.to_thread(self._close, hand_back=exception[0] is not None))
        self._commits.wake_all()

    def _opened(self, on_made: Callable[[Cursor], None] = lambda _: None) -> Cursor:
        with self._lock:
            if (cursor := self._cursor) is None:
                cursor = self._cursor = self._make()
                if self._is_closed:
                    cursor.close()
                on_made(cursor)
            return cursor

    def _drop(self, made: Future[Cursor]) -> None:
        self._cursor = None
        made.result().close()

    def _locked(self, read: Callable[[], bool]) -> None:
        with self._lock:
            read()

    def _close(self, *, hand_back: bool) -> None:
        with self._lock:
            self._is_closed = True
            if self._cursor is not None:
                self._cursor.close(hand_back=hand_back)
