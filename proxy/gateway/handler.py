"""One request from an agent, from its headers to the last byte of the answer.

The handler finds the route and the agent, and then does one of three things. A request for a reply becomes a turn,
in which each call is judged. A request to count tokens gets the hidden rounds, and is not judged. Any other allowed
request is relayed untouched. Whatever goes wrong on the way is worded in the client's dialect.
"""

import contextlib
import logging
import time
from functools import lru_cache, partial
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from proxy.config.settings import Agent
from proxy.dialects.base import Exchange
from proxy.dialects.registry import GOOGLE_KEY_HEADER, Endpoint, dialect_of_client
from proxy.dialects.types import ProviderFailed, Url
from proxy.gateway.auth import Authenticator, caller_of, with_query_key
from proxy.gateway.downstream import ClientGone, ClientReply, hang_up, read_body
from proxy.gateway.errors import Failure, ProviderError, Refused, describe
from proxy.gateway.headers import for_client, for_provider
from proxy.gateway.memory import MemoryBudget, Reservation
from proxy.gateway.refusals import log_refusal
from proxy.gateway.routes import Route, check_allowed, find_route
from proxy.gateway.upstream import GuardedProvider, Target, Upstream
from proxy.offload import offload_bytes_if_large
from proxy.store.errors import StoreError
from proxy.turn.runtime import Runtime
from proxy.turn.turn import Sink, Turn

CLIENT_GONE = 499  # This is nginx's status for a client that hung up. No client ever receives it.
# A request of many short messages takes much longer to read than its bytes take to copy.
READING_COST = 4

_NO_UPGRADE = (
    "Ecluse cannot judge the calls on a WebSocket or another upgraded connection, "
    "such as those of the Realtime and Live APIs. Use HTTP."
)

logger = logging.getLogger("ecluse")


class RequestHandler:
    def __init__(
        self,
        runtime: Runtime,
        authenticator: Authenticator,
        upstream: Upstream,
        memory: MemoryBudget,
        request: web.BaseRequest,
    ) -> None:
        self._runtime = runtime
        self._authenticator = authenticator
        self._upstream = upstream
        self._request = request
        self._loaded = runtime.loaded  # A reload does not change the settings of a request that is under way.
        self._limits = self._loaded.settings.limits
        self._memory = Reservation(memory, self._limits)
        self._route: Route | None = None
        self._is_observed = False

        # These are for the metrics and the spans.
        self.agent: str | None = None
        self.api = "other"
        self.host = ""  # the provider's, with its port
        self.turn: Turn | None = None
        self.status = CLIENT_GONE  # For a stream that broke, it is the status that the error would have had.
        self.added: float | None = None  # The seconds that the proxy itself took, if the turn came to its end.

    async def answer(self, *, is_draining: bool = False) -> web.StreamResponse:
        try:
            if is_draining:
                raise Refused(503, "Ecluse is stopping, and takes no new request. Try again shortly.")
            response = await self._dispatch()
        except ClientGone:
            return web.Response(status=CLIENT_GONE)
        except ProviderError as error:
            response = self._provider_error_response(error)
        except Exception as error:
            response = await self._own_error_response(error)
        finally:
            self._memory.release()
        if self.status == CLIENT_GONE:
            self.status = response.status
        return response

    async def _dispatch(self) -> web.StreamResponse:
        request = self._request
        what = "route"
        try:
            route = self._route = find_route(request.method, request.rel_url.raw_path)
            sent = with_query_key(request.headers, request.query)
            what = "agent"
            self.agent = self._authenticator.agent_of(route.agent, sent)
            what = "route"
            agent = self._loaded.settings.agents[self.agent]
            self._is_observed = agent.mode == "observe"
            # Some clients offer to upgrade to HTTP/2 (h2c) on every request, and go on without it.
            if request.headers.get("upgrade", "h2c").lower() != "h2c":
                raise Refused(426, _NO_UPGRADE)
            check_allowed(route, request.method, agent.pass_routes)
        except Refused as error:
            what = "key" if error.status == 401 else what
            log_refusal(self._runtime.bounded_log, self._loaded, request, self.agent, what, error.status)
            raise

        target = self._target(route, agent)
        self.host = target.url.host_port_subcomponent or ""
        headers = for_provider(request.headers, agent, route, self._loaded.secrets.get(agent.upstream_key_env))
        body = await read_body(request, self._limits, self._memory)
        if route.endpoint is None:
            return await self._relay(target, headers, body)
        if route.endpoint.can_be_passed and route.is_named_in(agent.pass_routes):
            self._runtime.unguarded.warn_of_passed_route(self._loaded.config.hash, self.agent)
            return await self._relay(target, headers, body)

        started = time.perf_counter()
        read = partial(self._read_exchange, route, route.endpoint, body)
        exchange = await offload_bytes_if_large(len(body) * READING_COST, read)
        caller = caller_of(self.agent, sent, exchange.request.body, agent)
        headers.setdefault("Content-Type", "application/json")
        reply = ClientReply(request, exchange, self._own_headers)
        provider = GuardedProvider(self._upstream, target, headers, self._limits, reply.start)
        turn = Turn(self._runtime, self._loaded, caller, exchange, provider, reply.send)
        if route.endpoint.counts_tokens:
            return await self._count_tokens(turn, target, headers)
        self.turn = turn
        policy = self._loaded.policies[self.agent]
        self._runtime.unguarded.check(self._loaded.config.hash, policy, exchange.request, caller.client)
        return await self._run_turn(turn, exchange, reply, started)

    def _read_exchange(self, route: Route, endpoint: Endpoint, body: bytes) -> Exchange:
        self.api = endpoint.exchange.name
        request = self._request
        url = Url(route.bare_path, request.rel_url.raw_query_string, request.headers.get("user-agent", ""))
        return endpoint.exchange(body, self._loaded.bounds, url)

    async def _run_turn(self, turn: Turn, exchange: Exchange, reply: ClientReply, started: float) -> web.StreamResponse:
        try:
            rest = await turn.run()
            self.added = max(0.0, time.perf_counter() - started - turn.waited)
        except ClientGone:
            raise
        except Exception as error:
            reply.stop_keep_alive()
            self._is_observed = exchange.request.observed  # A stop makes a turn enforce.
            self._remove_calls(error, turn)
            if not reply.has_begun:
                raise
            # The status has gone out already, so the error can only be the stream's last event.
            failure = await self._log_and_describe(error)
            self.status = failure.status
            rest = exchange.failure(failure.message, failure.status, failure.fields)
        finally:
            reply.stop_keep_alive()
        return await reply.end(rest, self._limits.silence)

    async def _count_tokens(self, turn: Turn, target: Target, headers: CIMultiDict[str]) -> web.StreamResponse:
        """The request holds the hidden rounds, so the provider's errors need the same care as in a turn."""
        response = web.Response()
        provider = GuardedProvider(self._upstream, target, headers, self._limits, response.headers.extend)
        try:
            response.body = await provider.ask_whole(await turn.body_for_token_count())
        except ProviderError as error:
            self._remove_calls(error, turn)
            raise
        return response

    async def _relay(self, target: Target, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        reply = web.StreamResponse()

        async def on_headers(response: aiohttp.ClientResponse) -> Sink:
            reply.set_status(response.status)
            reply.headers.extend(for_client(response.headers))
            await reply.prepare(self._request)
            return reply.write

        try:
            await self._upstream.fetch(self._request.method, target, headers, body, self._limits, on_headers)
        except Refused as error:
            if not reply.prepared:
                raise
            self.status = error.status
            hang_up(self._request)  # After a clean end, the client would take half a file for a whole one.
        return reply

    def _target(self, route: Route, agent: Agent) -> Target:
        client = dialect_of_client(route.bare_path, self._request.headers)
        query = self._request.rel_url.raw_query_string
        if query and (agent_key := self._loaded.secrets.get(agent.key_env)):
            # Some clients repeat their key in the query. An agent's own key must never reach the provider.
            query = "&".join(pair for pair in query.split("&") if agent_key not in unquote(pair))
        if query and agent.upstream_key_env and client.key_header == GOOGLE_KEY_HEADER:
            # Google would read the client's placeholder there, and not the key in the header.
            query = "&".join(pair for pair in query.split("&") if not pair.startswith("key="))
        urls = route.urls(agent.upstream, client)
        if query:
            return Target(*(URL(f"{url}?{query}", encoded=True) for url in urls))
        return Target(*map(_parse_url, urls))

    def _own_headers(self) -> dict[str, str]:
        if self.turn is None:
            return {}
        headers = {"x-ecluse-request": self.turn.log.request, "x-ecluse-conversation": self.turn.conversation}
        return {name: value for name, value in headers.items() if value}

    def _remove_calls(self, error: Exception, turn: Turn) -> None:
        if isinstance(error, ProviderError) and not self._is_observed:
            error.remove_calls(may_quote_refused=turn.may_hide_calls)

    def _provider_error_response(self, error: ProviderError) -> web.Response:
        response = web.Response(status=error.status, headers=error.headers, body=error.body)
        response.headers.update(self._own_headers())
        if not error.body and not self._is_observed:
            response.body = self._error_body(describe(error, self.host, is_observed=False))
            response.headers["Content-Type"] = "application/json"
        return response

    async def _own_error_response(self, error: Exception) -> web.Response:
        failure = await self._log_and_describe(error)
        headers = self._own_headers()
        if failure.status == 503:
            headers["Retry-After"] = "1"
        if failure.is_final:
            headers["x-should-retry"] = "false"
        body = self._error_body(failure)
        response = web.Response(status=failure.status, body=body, content_type="application/json", headers=headers)
        # A connection whose request was not read to its end cannot carry another request.
        if self._request.content.exception() or not self._request.content.is_eof():
            response.force_close()
        return response

    def _error_body(self, failure: Failure) -> bytes:
        if self._route and self._route.endpoint:
            exchange = self._route.endpoint.exchange
        else:
            exchange = dialect_of_client(self._route.bare_path if self._route else "", self._request.headers).exchange
        return exchange.error_body(failure.status, failure.message, failure.fields)

    async def _log_and_describe(self, error: Exception) -> Failure:
        """The failure of a turn also goes into the log."""
        if isinstance(error, StoreError):
            logger.error("The store failed, so a request was refused: %s", error)
            message = "Ecluse's store is not available, so no call can be recorded or released. Try again shortly."
            return Failure(503, message)
        failure = describe(error, self.host, is_observed=self._is_observed)
        if self.turn:
            message = self._for_the_log(error, failure.message)
            record = self.turn.log.error(self.turn.conversation, message, status=failure.status)
            with contextlib.suppress(StoreError):
                await self._runtime.store.log(record)
        return failure

    def _for_the_log(self, error: Exception, message: str) -> str:
        """A provider's own words can quote the caller's key, so they are never logged."""
        if isinstance(error, ProviderError):
            return str(error)
        if isinstance(error, ProviderFailed):
            return f"The provider at {self.host} reported an error in the middle of its reply."
        return message


@lru_cache(maxsize=256)
def _parse_url(url: str) -> URL:
    return URL(url, encoded=True)
