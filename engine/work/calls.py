"""Call handlers, each on a thread. What is async runs on one event loop, while its thread waits."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

MAX_CONCURRENCY = 1024
# A plain handler that is past its timeout can't be stopped, and keeps its thread.
_MOST_THREADS = 4 * MAX_CONCURRENCY


class Cancelled(Exception):
    """An async function was stopped at its timeout."""


class Calls:
    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Without a `loop`, it makes its own when it first needs one."""
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "action")
        self._loop = loop
        self._own_loop: tuple[threading.Thread, Callable[[], object]] | None = None
        self._starting = threading.Lock()

    def begin(self, work: Callable[[], None]) -> None:
        self._threads.submit(work)

    def call(self, function: Callable[[], Any], timeout_s: float | None = None) -> Any:
        """From within `work`. What is async is cancelled after `timeout_s`."""
        result = function()
        if not inspect.isawaitable(result):
            return result
        ended = asyncio.run_coroutine_threadsafe(_awaited(result, timeout_s), self._running_loop())
        result, error = ended.result()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        """Waits for all that has begun. It may be called again."""
        self._threads.shutdown()
        if self._own_loop is not None:
            thread, stop = self._own_loop
            with suppress(RuntimeError):  # The loop has closed already.
                stop()
            thread.join()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                started: Future[asyncio.AbstractEventLoop] = Future()
                stopping = asyncio.Event()

                async def serve() -> None:
                    started.set_result(asyncio.get_running_loop())
                    await stopping.wait()

                thread = threading.Thread(
                    target=lambda: asyncio.run(serve()), name="action-loop", daemon=True
                )
                thread.start()
                self._loop = started.result()
                self._own_loop = thread, partial(self._loop.call_soon_threadsafe, stopping.set)
            return self._loop


async def _awaited(
    result: Awaitable[Any], timeout_s: float | None
) -> tuple[Any, BaseException | None]:
    limit = asyncio.timeout(timeout_s)
    try:
        async with limit:
            return await result, None
    except (Exception, SystemExit) as error:  # A `SystemExit` would end the loop for all.
        return None, Cancelled() if limit.expired() else error
