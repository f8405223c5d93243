"""One serving process: its parts, put together and taken apart in order."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from proxy.config.addresses import Address
from proxy.config.load import Config
from proxy.config.secrets import read_secrets
from proxy.gateway.gateway import Gateway
from proxy.gateway.upstream import Upstream
from proxy.store.errors import StoreError
from proxy.store.store import open_store
from proxy.turn.outbound import Outbound
from proxy.turn.services import Services
from proxy.turn.setup import Setup


class ListenError(Exception):
    pass


class Server:
    def __init__(self, services: Services, outbound: Outbound, upstream: Upstream) -> None:
        self.services, self.outbound = services, outbound
        self.store = services.store
        self.gateway = Gateway(services, upstream, self.health)
        self.is_draining = False
        self.url = ""

    async def health(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/readyz":
            if self.is_draining:
                return web.json_response({"status": "draining"}, status=503)
            try:
                await self.store.log()
            except StoreError:
                return web.json_response({"status": "the store is not available"}, status=503)
        return web.json_response({"status": "ok"})


@contextlib.asynccontextmanager
async def running(config: Config, environ: Mapping[str, str] = os.environ) -> AsyncIterator[Server]:
    """A server that is listening. Raises ConfigError, StoreError or ListenError."""
    settings = config.settings.server
    async with contextlib.AsyncExitStack() as stack:
        outbound = Outbound(config.resolve(settings.upstream_ca) if settings.upstream_ca else None)
        stack.push_async_callback(outbound.close)
        setup = Setup(config, read_secrets(config, environ), outbound)
        store = await stack.enter_async_context(open_store(config.database(environ)))
        await store.keep_policy(config.hash, config.text)
        upstream = Upstream(outbound)
        stack.push_async_callback(upstream.close)
        server = Server(Services(store, setup), outbound, upstream)
        runner = web.ServerRunner(server.gateway.http_server(), shutdown_timeout=settings.drain)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, settings.listen.host, settings.listen.port, backlog=2048).start()
        except OSError as error:
            raise ListenError(f"Cannot listen on {settings.listen}: {os.strerror(error.errno or 0)}.") from None
        server.url = f"http://{Address(settings.listen.host, runner.addresses[0][1])}"
        try:
            yield server
        finally:
            server.is_draining = True
            server.services.waiting_room.close()
