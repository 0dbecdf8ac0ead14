"""The API without `await`. Each run has an event loop in a thread of its own, so the caller is free to block."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import partial, update_wrapper

from anyio.from_thread import start_blocking_portal

from browser_runner.api.calls import open_run_async, run_job_async


def _blocking[**P, T](function: Callable[P, Awaitable[T]], name: str) -> Callable[P, T]:
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with start_blocking_portal() as portal:
            return portal.call(partial(function, *args, **kwargs))

    return _named(call, function, name)


def _blocking_block[**P, T](
    function: Callable[P, AbstractAsyncContextManager[T]], name: str
) -> Callable[P, AbstractContextManager[T]]:
    @contextmanager
    def enter(*args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(function(*args, **kwargs)) as value:
            yield value

    return _named(enter, function, name)


def _named[F: Callable[..., object]](wrapper: F, wrapped: Callable[..., object], name: str) -> F:
    """So that `help` shows the wrapped function's parameters and text."""
    update_wrapper(wrapper, wrapped, assigned=["__doc__"])
    wrapper.__name__ = wrapper.__qualname__ = name
    return wrapper


run_job = _blocking(run_job_async, "run_job")
open_run = _blocking_block(open_run_async, "open_run")
