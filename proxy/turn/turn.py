"""One turn: a client's request, and every round that the provider is asked on its behalf.

    client -> recognise -> mask -> splice -> scan -> provider --- text -> filter ------------------------> client
                                                       ^  |
                                                       |  +- calls, whole -> judge -> record -> release -> client
                                                       +-- all refused: add their results --+

`run` does the first step, `_prepare_request` the next three, and `_ask_until_released` the rest.

The way of a refused call:

1. `_ask_provider` passes the reply's text to the client as it comes. The exchange keeps back every byte of a call.
2. `decide_reply` (decide.py) judges the call and gives it a refusal, which is the text that the model will read. In
   the same transaction, record.py logs it. It sets no label and is not counted.
3. If all of the reply's calls were refused, `exchange.ask_again` adds them to the provider's request, with the
   refusals as their results, and the provider is asked again.
4. If some call may run, or after `max_reasks` such re-asks, `exchange.release` gives the client the reply without
   the refused calls. If no call is left, the client gets the refusals as text.
5. What the client did not see is a hidden round. It is stored with the reply that the client did see. In each later
   turn, `session.splice` puts it back, so the model remembers the refusal.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from proxy.audit.records import Recorder
from proxy.content.reply_filter import ReplyFilter
from proxy.conversations.session import ConversationSession
from proxy.conversations.store import Caller
from proxy.dialects.base import Exchange
from proxy.dialects.tokens import Tokens
from proxy.dialects.types import Reply
from proxy.offload import offload_bytes_if_large
from proxy.store.errors import StoreError
from proxy.turn.context import TurnContext
from proxy.turn.decide import decide_reply
from proxy.turn.hosted_tools import filter_hosted_tools
from proxy.turn.link_guards import LinkGuards
from proxy.turn.loaded_config import LoadedConfig
from proxy.turn.masking import Masking
from proxy.turn.notices import Notices, keep_notices_from_provider
from proxy.turn.receive import Receiver
from proxy.turn.runtime import Runtime

# Takes the next bytes of a reply. It returns True when it needs no more.
Sink = Callable[[bytes], Awaitable[bool | None]]


class Provider(Protocol):
    async def ask(self, body: bytes, receive: Sink) -> None:
        """Send a request, and hand over the bytes of a successful reply as they come. Anything else raises."""


@dataclass(slots=True)
class Round:
    """One request to the provider. Its times are those of `time.perf_counter`."""

    started: float
    ended: float
    tokens: Tokens | None = None  # None unless a whole reply was read


class Turn:
    # These are set by `run`.
    masking: Masking
    _links: LinkGuards

    def __init__(
        self,
        runtime: Runtime,
        loaded: LoadedConfig,
        caller: Caller,
        exchange: Exchange,
        provider: Provider,
        client: Sink,
    ) -> None:
        self.log = Recorder(loaded.redactor, loaded.config.hash, caller.agent, caller.principal, _new_request_id())
        self.log.trace_id = caller.trace.trace_id if caller.trace else None
        self.trace = caller.trace
        self.model = exchange.request.model
        self.rounds: list[Round] = []
        self.reasks = 0
        self.hidden_tokens = 0
        self.waited = 0.0  # seconds spent on the provider, the client and approvals, and so not the proxy's own time

        self._runtime = runtime
        self._loaded = loaded
        self._caller = caller
        self._exchange = exchange
        self._provider = provider
        self._client = client
        self._agent = loaded.settings.agents[caller.agent]
        self._conversations = runtime.conversations(loaded)
        self._session: ConversationSession | None = None
        self._background_scan: asyncio.Task[None] | None = None
        self._has_spliced = False
        exchange.request.observed = self._agent.mode == "observe"
        self._notices: Notices | None = None
        if self._agent.notices:
            self._notices = Notices(exchange, runtime.answering, client)
            keep_notices_from_provider(exchange)

    @property
    def conversation(self) -> str | None:
        """The conversation's name, as far as it is known yet."""
        return self._session.conversation.name if self._session else self._caller.conversation

    @property
    def may_hide_calls(self) -> bool:
        """Whether a request to the provider, and so an error that quotes it, may hold a call that was refused."""
        if self.reasks or self._has_spliced:
            return True
        return self._session is not None and self._session.conversation.has_hidden_rounds

    async def run(self) -> bytes:
        """Returns the rest of the reply, which is on record by then. Cancel it if the client goes."""
        session = await self._recognise()
        context = TurnContext(self._runtime, self._loaded, session, self._exchange, self.log)
        try:
            if not context.enforcing:
                await context.check_for_stop()  # a stop changes how the reply is read
            self.masking, self._links = context.masking, LinkGuards(context)
            try:
                await self._prepare_request(context)
                return await self._ask_until_released(context)
            except Exception:
                await self._finish_after_error(context)
                raise
        finally:
            if self._background_scan:
                self._background_scan.cancel()
            await session.close()

    async def body_for_token_count(self) -> bytes:
        """The request as the provider would get it, for counting its tokens. Nothing is recorded."""
        session = await self._recognise(read_only=True)
        await Masking(self._loaded, session).apply_to(self._exchange)
        self._has_spliced = await session.splice(self._exchange)
        return await self._body()

    async def _body(self) -> bytes:
        return await offload_bytes_if_large(self._exchange.size_bytes, self._exchange.body)

    async def _recognise(self, *, read_only: bool = False) -> ConversationSession:
        request, strict = self._exchange.request, self._agent.mode == "enforce"
        self._session = await ConversationSession.open(
            self._conversations,
            self._caller,
            request,
            self.log,
            strict=strict,
            read_only=read_only,
            size_bytes=self._exchange.size_bytes,
        )
        return self._session

    async def _prepare_request(self, context: TurnContext) -> None:
        await self.masking.apply_to(self._exchange)
        self._filter_reply_text(context)
        self._has_spliced = await context.session.splice(self._exchange)
        await self._start_scan(context)
        if self._exchange.request.hosted:
            await filter_hosted_tools(context)
        if not self._background_scan:
            await self._links.gather_facts()

    def _filter_reply_text(self, context: TurnContext) -> None:
        values = self.masking.hidden or None
        is_refused = self._links.is_refused if self._links.may_refuse else None
        if is_refused:
            context.without_refused_links = self._links.filter_refusal
        if values or is_refused:
            self._exchange.filter_reply_text(lambda: ReplyFilter(values, is_refused))

    async def _start_scan(self, context: TurnContext) -> None:
        """Scan the history's new messages, now or while the provider thinks."""
        request, session = self._exchange.request, context.session

        async def scan_in_background() -> None:
            await asyncio.sleep(0)  # lets the request go out first
            await session.scan_history(request.tools, context.facts_for_scan)
            await self._links.gather_facts()

        # Hosted tools are judged before the request goes out, so they need the scan's labels first. A short scan costs
        # less than a task of its own. But a stream's first word should not wait even for that.
        if not request.hosted and (request.stream or session.has_much_to_scan):
            self._background_scan = asyncio.create_task(scan_in_background())
        else:
            await session.scan_history(request.tools, context.facts_for_scan)

    async def _finish_scan(self) -> None:
        if self._background_scan:
            await self._background_scan

    async def _finish_after_error(self, context: TurnContext) -> None:
        """The labels that the request showed are stored, whatever became of the reply."""
        with contextlib.suppress(StoreError):
            await self._finish_scan()
            await self._links.record()
            if not context.enforcing:
                await context.check_for_stop()  # a provider's error can hold a call

    async def _ask_until_released(self, context: TurnContext) -> bytes:
        while True:
            reply = await self._ask_provider()
            if reply.unjudged:
                await context.check_for_stop()  # observe mode would release it, but a stop may have come meanwhile
            await self._finish_scan()
            await self._links.record()
            may_ask_again = self.reasks < self._agent.max_reasks
            decided = await decide_reply(context, reply, self._notices, may_ask_again=may_ask_again)
            if not decided.ask_again:
                self.waited += context.approvals.waited
                self._links.observe(decided.decisions)
                await self._links.record()
                return self._exchange.release(decided.decisions)
            self._exchange.ask_again(decided.decisions[0])
            self.reasks += 1
            self.hidden_tokens += reply.tokens.total

    async def _ask_provider(self) -> Reply:
        """One round. Text goes to the client as it arrives, and the calls are returned when the reply is whole."""
        receiver = Receiver(self._exchange, self._loaded.settings.limits.body_bytes)

        async def receive(data: bytes) -> bool:
            arrived = time.perf_counter()
            if self._links.may_refuse:
                await self._finish_scan()  # a link is judged as it is read, by the labels that the scan finds
            text = receiver.feed(data)
            self.waited -= time.perf_counter() - arrived  # reading the reply is the proxy's own time
            if text:
                await self._client(text)
            return self._exchange.has_ended

        body = await self._body()
        started = time.perf_counter()
        try:
            await self._provider.ask(body, receive)
        finally:
            ended = time.perf_counter()
            self.waited += ended - started
            self.rounds.append(Round(started, ended))
        # A stream's keep-alive uses the exchange at any time, so no thread may write to that stream.
        unread = 0 if self._exchange.request.stream else receiver.unread_bytes
        reply, text = await offload_bytes_if_large(unread, receiver.close)
        self.rounds[-1].tokens = reply.tokens
        if text:
            await self._client(text)
        return reply


def _new_request_id() -> str:
    """It begins with the time, so the log's index of requests grows at one end, which is cheapest to write."""
    return f"r-{time.time_ns() // 1_000_000:011x}{random.getrandbits(32):08x}"
