"""Requests, replies and decisions in a form that is the same for every dialect.

The rest of the proxy works with these types alone. No code outside this folder reads or writes a wire format.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from proxy.dialects import jsonio
from proxy.dialects.tokens import Tokens
from rules.calls import Call, Declaration, Tool

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]

# The token limit can cut a call before its arguments begin. That must not pass for a call with no arguments,
# so the rules are given this text instead, which is not valid JSON.
CUT_OFF = "{"

# A provider wants a result for every call. This one stands in when the client sent none. The wording is part of
# the history that thinking signatures cover, so it must not change.
NO_RESULT = "No result was given for this call."

# The reasons with which providers end a reply that the model had not finished: a limit, a filter or a fault.
_STOPPED_BY_PROVIDER = frozenset(
    "length model_length max_tokens model_context_window_exceeded content_filter refusal safety sensitive "
    "server_timeout schema_enforcement_failed abort insufficient_system_resource".split()
)


def is_stopped_by_provider(reason: Any) -> bool:
    """Takes a finish reason or a stop reason. Gemini adds its own reason after a colon."""
    return isinstance(reason, str) and reason.partition(":")[0].lower() in _STOPPED_BY_PROVIDER


class BadRequest(Exception):
    """The client's request cannot be read, or leans on state that the proxy cannot see."""

    def __init__(self, message: str, status: int = 400, fields: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields  # More fields for the error's object, if clients act on any.


class BadReply(Exception):
    """The provider's reply cannot be read whole. The message may reach the client, so it quotes no call."""

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient  # It was cut or garbled on its way, so a retry is worth its price.


class ProviderFailed(BadReply):
    """The provider reported an error inside a reply that began well. The message is its own, less any call."""

    def __init__(self, message: str, reported: Json) -> None:
        super().__init__(message)
        self.reported = reported  # The error's object as the provider wrote it, which may hold a call.


class Url(NamedTuple):
    """Where a request was sent. Some APIs name the model, or ask for a stream, there and not in the body."""

    path: str = ""  # It is decoded, and has no agent or version prefix, as in "chat/completions".
    query: str = ""
    user_agent: str = ""  # Of the client that sent it.

    @property
    def model(self) -> str:
        """The model in one of Google's paths, such as "models/gemini-pro:generateContent". Otherwise empty."""
        resource = self.path.rpartition(":")[0]
        return resource.partition("models/")[2] or resource

    @property
    def verb(self) -> str:
        """What follows the colon in such a path, in lower case."""
        return self.path.rpartition(":")[2].lower()


NO_URL = Url()  # For a request that did not come over HTTP, as in a policy test.
_MAX_COUNTED_BYTES = 8192  # In a longer text, counting the brackets takes longer than walking the value.


class Bounds(NamedTuple):
    """The settings of `[limits]` that a dialect enforces."""

    nesting: int = 200
    calls_per_reply: int = 128

    def is_too_deep(self, value: Any, text: bytes) -> bool:
        """`text` is the value as JSON. Each level takes two brackets, so most short texts need no walk of the value."""
        if len(text) <= 2 * self.nesting:
            return False
        if len(text) <= _MAX_COUNTED_BYTES and text.count(b"{") + text.count(b"[") <= self.nesting:
            return False
        return jsonio.is_deeper_than(value, self.nesting)

    def check_reply_depth(self, value: Any, text: bytes) -> None:
        if self.is_too_deep(value, text):
            raise BadReply(f"its reply is nested more than {self.nesting} levels deep ([limits] nesting)")

    def check_call_count(self, count: int) -> None:
        if count > self.calls_per_reply:
            raise BadReply(f"its reply has more than {self.calls_per_reply} tool calls ([limits] calls_per_reply)")


@dataclass(slots=True)
class Message:
    """One step of a history. An assistant message is one whole reply; each tool result is a message of its own."""

    role: Role
    text: str  # Its parts are joined with a line feed, except an assistant's, which are joined with nothing.
    calls: Sequence[Call] = ()  # Those that the client is to run.
    answers: str = ""  # For a tool result, the id of its call.
    refs: Sequence[str] = ()  # The provider's other unique tokens that clients send back: item ids and signatures.
    by_reference: bool = False  # Some of it is kept by the provider, and the request only names it in `refs`.
    hosted: Sequence[Call] = ()  # The calls that the provider ran itself.
    reported: Sequence[Call] = ()  # The calls of another agent, which the client tells this one about.
    failed: bool = False  # For a tool result, whether it has the API's mark for an error.
    # What the client sent as its content, if that may hold more than text. Only the methods here read it.
    content: Any = field(default=None, compare=False, repr=False)

    def text_parts(self) -> list[str]:
        """The parts that `text` was joined from, for any message but an assistant's."""
        if isinstance(self.content, list):
            parts = [
                part["text"] for part in self.content if isinstance(part, dict) and isinstance(part.get("text"), str)
            ]
            if "\n".join(parts) == self.text:
                return parts
        return [self.text]

    def media_digest(self) -> bytes:
        """A digest of its images, audio and files; empty if it has none. They can be large, so ask only when needed."""
        if self.content is None:
            return b""
        digests = b""
        for part in self.content if isinstance(self.content, list) else [self.content]:
            if isinstance(part, dict) and not isinstance(part.get("text"), str):
                # Clients move their cache markers from one request to the next.
                fields = {name: part[name] for name in sorted(part) if name != "cache_control"}
                digests += jsonio.digest(fields)
        return digests


@dataclass(slots=True)
class Hosted:
    """A tool that the provider would run itself. The call's arguments are its settings, without credentials."""

    call: Call
    removable: bool = True  # False if no edit can switch it off, as with a model that always searches.


@dataclass(slots=True)
class Request:
    body: Json  # As the client sent it. It is never changed.
    model: str
    stream: bool
    messages: list[Message]  # The system prompt comes first, wherever the dialect keeps it.
    tools: dict[Tool, Declaration]
    hosted: list[Hosted] = field(default_factory=list)
    follows: str | None = None  # The id of a reply that this request continues, whose history the provider keeps.
    references: Sequence[str] = ()  # Ids of content that the provider keeps. Ecluse must have seen each.
    observed: bool = False  # In observe mode nothing is refused, so the provider's mistakes are not corrected either.


@dataclass(slots=True)
class Reply:
    """What the provider said in one round."""

    choices: list[list[Call]]  # The calls of each choice. There is always at least one choice.
    tokens: Tokens = field(default_factory=Tokens)
    unjudged: str | None = None  # Names a part of it that could be a call and cannot be judged.
    is_stopped: bool = False  # The provider ended it early, and would do so again if it were asked again.
    # The name of the sequence that a tool's calls belong to, if they depend on their order, as a click and the keys
    # typed after it do. No call is released after a refused call of the same sequence.
    sequences: dict[Tool, str] = field(default_factory=dict)


class CallDecision(NamedTuple):
    """What becomes of one call."""

    client_id: str  # The id that the client gets, which no other conversation has.
    upstream_id: str  # The provider's own id, unless that was missing or repeated.
    refusal: str | None = None  # The reason that the model will read. None releases the call.
    arguments: str | None = None  # What the client gets in place of the provider's arguments, if they differ.


Decisions = Sequence[Sequence[CallDecision]]  # One list for each of `Reply.choices`.

_refusal_of = attrgetter("refusal")


def all_refused(decisions: Sequence[CallDecision]) -> bool:
    """Whether a choice has calls, and none of them is released."""
    return bool(decisions) and None not in map(_refusal_of, decisions)


def has_changed_arguments(decisions: Iterable[CallDecision]) -> bool:
    """If so, the reply needs a hidden round: the provider must get its own arguments back."""
    return any(decision.arguments is not None for decision in decisions)


def reasons_as_text(decisions: Iterable[CallDecision]) -> str:
    """Each different reason once, a line each."""
    reasons = [decision.refusal for decision in decisions if decision.refusal is not None]
    return "\n".join(dict.fromkeys(reasons))


class ClientView(NamedTuple):
    """One choice, as the client will hold it and send it back in its next request."""

    message: Message  # Its text, call ids and refs equal those that will be read from that request.
    hidden: Json | None = None  # The hidden round to store for `splice`. None if the client saw everything.
    replaces_last: bool = False  # It takes the place of the request's last message, which the reply continued.


class Outcome(NamedTuple):
    """What a released reply leaves behind. `hidden` and `continuation` are stored, so their forms never change."""

    client_views: list[ClientView]
    reply_id: str | None = None  # A later request may give this as `follows`.
    continuation: Json | None = None  # For that request's `resume`. None if it will need no edit.
