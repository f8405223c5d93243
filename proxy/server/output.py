"""Writing to stdout or stderr from a thread, so that a reader who stalls or leaves holds up no request."""

import contextlib
import logging
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator

MOST_WAITING = 4 << 20  # characters; past this, lines are dropped and counted
GATHER = 0.1  # seconds: under load, many lines share one write
LAST_WORDS = 1.0


class Output:
    def __init__(self, descriptor: int, say_dropped: Callable[[int], str], *, is_shared: bool = False) -> None:
        """`is_shared`: other processes write there too, and their lines must not mix."""
        self._descriptor, self._say_dropped, self._is_shared = descriptor, say_dropped, is_shared
        self._lines: list[str] = []
        self._size = self._dropped = 0
        self._lock, self._has_news = threading.Lock(), threading.Event()
        self._is_writing = False
        threading.Thread(target=self._work, name="output", daemon=True).start()

    def put(self, line: str) -> None:
        with self._lock:
            if self._size > MOST_WAITING:
                self._dropped += 1
                return
            if not self._lines:
                self._has_news.set()
            self._lines.append(line)
            self._size += len(line)

    def flush(self) -> None:
        """For the end of the process. It gives up on a reader who stalls."""
        deadline = time.monotonic() + LAST_WORDS
        while (self._lines or self._is_writing) and time.monotonic() < deadline:
            time.sleep(0.005)

    def _work(self) -> None:
        while self._has_news.wait():
            with self._lock:
                self._is_writing = True
                lines, dropped = self._lines, self._dropped
                self._lines, self._size, self._dropped = [], 0, 0
                self._has_news.clear()
            if dropped:
                lines.append(self._say_dropped(dropped))
            with contextlib.suppress(OSError), self._turn():  # a closed pipe, a full disk
                self._write(("\n".join(lines) + "\n").encode(errors="backslashreplace"))
            self._is_writing = False
            time.sleep(GATHER)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if sys.platform == "win32" or not self._is_shared:
            yield
            return
        import fcntl

        with contextlib.suppress(OSError):  # not every system locks a pipe
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


class OutputHandler(logging.Handler):
    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        self._output.put(self.format(record))


def fill_standard_descriptors() -> None:
    """If stdout is closed at start, its number would go to the next socket or file, and the lines with it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
