"""Several workers on the same listeners. The supervisor serves nothing, and loads no hook and no database driver.

It replaces a worker that ends, carries reloads to all, and adds up their metrics.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy.admin.metrics import Snapshot, added_up
from proxy.config.errors import ConfigError
from proxy.config.load import Config
from proxy.server.channel import Channel, PeerGone
from proxy.server.listeners import ListenError, Listeners
from proxy.server.process import in_background
from proxy.store.errors import StoreError

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0
HEALTHY_AFTER = 30.0  # a worker that lived this long is replaced at once
ANSWER_WAIT = 120.0
SNAPSHOT_WAIT = 2.0
SNAPSHOT_EVERY = 2.0  # what a worker counted since is lost when it is killed
GRACE = 15.0  # on top of [server] drain

logger = logging.getLogger("ecluse")


@dataclass(eq=False)
class _Worker:
    process: asyncio.subprocess.Process
    channel: Channel
    snapshot: Snapshot = field(default_factory=list)
    is_serving: bool = False

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()

    async def obey(self, name: str, *arguments: Any) -> Any:
        """One that does not answer is killed, so that no worker serves under another policy than the rest."""
        try:
            async with asyncio.timeout(ANSWER_WAIT):
                return await self.channel.call(name, *arguments)
        except (PeerGone, TimeoutError):
            self.kill()
            raise PeerGone from None


class Supervisor:
    def __init__(self, config: Config, overrides: dict[str, str | None], command: Sequence[str]) -> None:
        """`command` starts a worker, given the descriptor of its channel as one more argument."""
        self._first = self._config = config
        self._overrides, self._command = overrides, command
        self._token = secrets.token_urlsafe(24)
        self._listeners = Listeners()
        self._workers: set[_Worker] = set()
        self._of_the_dead: Snapshot = []  # or a counter would go down
        self._steady = asyncio.Lock()  # the policy does not change while a worker starts
        self.url = ""
        self.sign_in_link: str | None = None

    @contextlib.asynccontextmanager
    async def running(self, count: int) -> AsyncIterator["Supervisor"]:
        """Raises ConfigError, StoreError or ListenError."""
        async with contextlib.AsyncExitStack() as stack:
            self._listeners = stack.enter_context(contextlib.closing(Listeners.open(self._config)))
            self.url = self._listeners.urls(self._config)[0]
            stack.push_async_callback(self._drain)
            started = await asyncio.gather(*[self._start() for _ in range(count)], return_exceptions=True)
            for worker in started:
                if isinstance(worker, BaseException):
                    raise ListenError("A worker ended as it started.") if isinstance(worker, PeerGone) else worker
                await stack.enter_async_context(in_background(self._keep(worker)))
            await stack.enter_async_context(in_background(self._keep_snapshots()))
            yield self

    async def reload(self, config: Config) -> None:
        """All workers take it, or none."""
        async with self._steady:
            workers = [worker for worker in self._workers if worker.is_serving]
            answers = await asyncio.gather(*[w.obey("prepare", config.text) for w in workers], return_exceptions=True)
            for answer in answers:
                if isinstance(answer, BaseException) and not isinstance(answer, PeerGone):
                    raise answer
            if workers and all(answers):
                raise ConfigError(f"{config.path}: every worker ended while loading it")
            self._config = config
            answers = await asyncio.gather(*[worker.obey("adopt") for worker in workers], return_exceptions=True)
            for worker, answer in zip(workers, answers, strict=True):
                if answer is not None:
                    worker.kill()

    def kill(self) -> None:
        for worker in self._workers:
            worker.kill()

    async def _start(self) -> _Worker:
        ours, theirs = socket.socketpair()
        descriptors = self._listeners.descriptors
        with theirs:
            shared = [theirs.fileno(), *descriptors[0], *descriptors[1]]
            process = await asyncio.create_subprocess_exec(*self._command, str(theirs.fileno()), pass_fds=shared)
        worker = _Worker(process, await Channel.over(ours, {"totals": self._totals}))
        self._workers.add(worker)
        texts = [self._first.text, self._config.text]
        try:
            path = str(self._config.path)
            self.sign_in_link = await worker.obey("start", path, self._overrides, texts, descriptors, self._token)
        except BaseException:
            worker.kill()
            await process.wait()
            self._workers.discard(worker)
            raise
        worker.is_serving = True
        return worker

    async def _keep(self, worker: _Worker) -> None:
        pause = FIRST_PAUSE
        while True:
            started, status = time.monotonic(), await worker.process.wait()
            self._workers.discard(worker)
            restart: Snapshot = [(("worker_restarts",), 1)]
            self._of_the_dead = list(added_up([self._of_the_dead, worker.snapshot, restart]).items())
            if time.monotonic() - started > HEALTHY_AFTER:
                pause = FIRST_PAUSE
            how = f"on signal {-status}" if status < 0 else f"with status {status}"
            logger.error("Worker %d ended %s. Another starts in %g s.", worker.process.pid, how, pause)
            worker, pause = await self._replacement(pause)

    async def _replacement(self, pause: float) -> tuple[_Worker, float]:
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
            try:
                async with self._steady:
                    worker = await self._start()
            except (ConfigError, StoreError, PeerGone, OSError) as error:
                logger.error("%s\nA worker could not start. The next try is in %g s.", str(error) or "It ended.", pause)
            else:
                logger.info("Worker %d is serving.", worker.process.pid)
                return worker, pause

    async def _totals(self) -> Snapshot:
        await asyncio.gather(*map(self._refresh, list(self._workers)))
        return list(added_up([self._of_the_dead, *[worker.snapshot for worker in self._workers]]).items())

    async def _refresh(self, worker: _Worker) -> None:
        with contextlib.suppress(PeerGone, TimeoutError):  # its last figures stand
            async with asyncio.timeout(SNAPSHOT_WAIT):
                worker.snapshot = await worker.channel.call("snapshot")

    async def _keep_snapshots(self) -> None:
        while self._listeners.admin:
            await asyncio.sleep(SNAPSHOT_EVERY)
            await asyncio.gather(*map(self._refresh, list(self._workers)))

    async def _drain(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._config.settings.server.drain + GRACE):
                await asyncio.gather(
                    *[worker.channel.call("drain") for worker in self._workers], return_exceptions=True
                )
                await asyncio.gather(*[worker.process.wait() for worker in self._workers])
        self.kill()
