"""`with` blocks that end even when Ctrl-C skips their `__exit__`.

Python can raise `KeyboardInterrupt` on the last line of `__enter__`, or before the first line of
`__exit__`, where no `try` reaches. But a `with` statement holds the `__exit__` that it looked up
for just as long as it runs. So each look-up gets an object of its own, and a weak reference to
that object tells when the statement has gone.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, TypeVar, cast
from weakref import ref

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
T = TypeVar("T")


class Block:
    """`__enter__` begins with `_watch`. `__exit__` is `@watched`, and ends with `_unwatch`."""

    _offered_exit: "ref[Any] | None" = None
    _exit_watch: "ref[Any] | None" = None

    def _abandon(self) -> None:
        """End as after an exception, from any point of entering or leaving, or a second time."""
        raise NotImplementedError

    def _watch(self) -> None:
        # There is none if the block is entered by hand, as `ExitStack` does it.
        if held := self._offered_exit and self._offered_exit():
            self._exit_watch = ref(held, lambda _: self._abandon())

    def _unwatch(self) -> None:
        self._exit_watch = None


class _WatchedExit:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, block: Block | None, kind: type | None = None) -> Callable[..., Any]:
        if block is None:
            return self._method
        offered = partial(self._method, block)
        block._offered_exit = ref(offered)  # noqa: SLF001
        return offered


def watched(method: F) -> F:
    return cast(F, _WatchedExit(method))


def surely_ended(steps: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T]]:
    """`contextmanager`, for a block that holds a snapshot, a lock or a connection."""
    make = contextmanager(steps)

    @wraps(steps)
    def block(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[T]:
        return _Steps(make(*args, **kwargs))

    return block


class _Steps(Block, Generic[T]):
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __enter__(self) -> T:
        self._watch()
        return self._inner.__enter__()  # type: ignore[no-any-return]

    @watched
    def __exit__(self, *exception: object) -> Any:
        is_handled = self._inner.__exit__(*exception)
        self._unwatch()
        return is_handled

    def _abandon(self) -> None:
        self._inner.gen.close()
