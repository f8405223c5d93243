"""The life of a serving process: its event loop, its limits, its signals, and the order of start and stop."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from proxy.config.load import Config
    from proxy.server.reloads import Reloader

T = TypeVar("T")

MAX_OPEN_FILES = 1024 * 1024  # This is the usual ceiling on Linux.
MAX_OPEN_FILES_ON_MACOS = 10240  # macOS refuses more than this, even where its hard limit is higher.
# A thread that works on a large input holds up the event loop for this long at a time. Python's default is 5 ms.
THREAD_SWITCH_SECONDS = 0.001
# The garbage collector runs after this many new objects. A request frees its own objects when it ends, so with a high
# threshold the collector seldom has to walk them.
GC_THRESHOLD_OBJECTS = 30_000
# No other thread runs during a collection. So the middle generation is collected often, which keeps each pass short
# in a history of many messages, and the oldest about as seldom as by default.
GC_THRESHOLDS_OF_OLDER = 1, 40

logger = logging.getLogger("ecluse")


def run(main: Coroutine[Any, Any, T]) -> T:
    _allow_many_connections()
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


def begin_loading() -> None:
    """Turns off garbage collection until `finish_loading`. Nearly everything that start-up creates is kept anyway."""
    gc.disable()


def finish_loading() -> None:
    """Turns garbage collection on again, for the objects that are created from now on."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD_OBJECTS, *GC_THRESHOLDS_OF_OLDER)
    gc.enable()


def on_signal(name: str, handler: Callable[[], object]) -> None:
    """Does nothing where the system has no such signal."""
    if not hasattr(signal, name):
        return
    loop = asyncio.get_running_loop()
    number = getattr(signal, name)
    try:
        loop.add_signal_handler(number, handler)
    except NotImplementedError:  # The event loops of Windows have no signal handlers.
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))


@contextlib.asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs the work as a task for the length of the block, and cancels it at the end."""
    task = asyncio.create_task(work)
    task.add_done_callback(_report_failure)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def _report_failure(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and task.exception():
        logger.error("A background task ended on a fault in Ecluse.", exc_info=task.exception())


def _allow_many_connections() -> None:
    """Each request takes two descriptors, and the usual soft limit is 1024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in MAX_OPEN_FILES, hard, MAX_OPEN_FILES_ON_MACOS:
        if 0 <= soft < wanted:  # A negative limit means that there is none.
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


class Serving(Protocol):
    """A single server, or the supervisor of several workers."""

    url: str
    sign_in_link: str | None

    async def reload(self, config: "Config") -> None: ...


async def serve_until_stopped(
    running: contextlib.AbstractAsyncContextManager[Serving],
    reloader: "Reloader",
    *,
    watch: bool,
    on_ready: Callable[[Serving], None],
    end_now: Callable[[], None],
) -> None:
    """SIGHUP reloads the configuration. SIGTERM or SIGINT drains the server, and a second one calls `end_now`."""
    stopping = asyncio.Event()

    def stop() -> None:
        if stopping.is_set():
            end_now()
        stopping.set()

    on_signal("SIGHUP", reloader.request_reload)
    on_signal("SIGTERM", stop)
    on_signal("SIGINT", stop)
    async with contextlib.AsyncExitStack() as stack:
        serving = await stack.enter_async_context(running)
        await stack.enter_async_context(in_background(reloader.run(serving.reload)))
        if watch:
            await stack.enter_async_context(in_background(reloader.watch()))
        on_ready(serving)
        finish_loading()
        await stopping.wait()
        logger.info("Stopping, once the requests under way have ended. A second signal ends them now.")
