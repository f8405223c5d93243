"""The command as a child process. It keeps the terminal, and gets the signals that were meant for it."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")


class CannotRun(Exception):
    def __init__(self, program: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError)
        super().__init__(f"Cannot run {program}: {'no such command' if is_missing else error.strerror}.")
        self.status = 127 if is_missing else 126  # as a shell's


async def run_child(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Its exit status, or 128 plus the signal that ended it."""
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.Signals[name] for name in _PASSED_ON if hasattr(signal, name)):
        with contextlib.suppress(NotImplementedError):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup: the command inherits that
                asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)
    try:
        child = await asyncio.create_subprocess_exec(*command, env=environment)
    except OSError as error:
        raise CannotRun(command[0], error) from None
    passing = asyncio.create_task(_pass_on(received, child))
    status = await child.wait()
    passing.cancel()
    return status if status >= 0 else 128 - status


async def _pass_on(received: "asyncio.Queue[signal.Signals]", child: asyncio.subprocess.Process) -> None:
    while number := await received.get():
        # The terminal has told the command already, and many take a second Ctrl-C as an order to quit.
        if not (number.name in _FROM_KEYBOARD and _is_in_foreground()):
            with contextlib.suppress(ProcessLookupError):
                child.send_signal(number)


def _is_in_foreground() -> bool:
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
