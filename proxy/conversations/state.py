"""The stored state of one conversation.

A conversation is one row, which is read at every request. Every collection in it has a bound, so that a long
conversation costs no more than a short one.
"""

import copy
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, Literal, NamedTuple, NotRequired, Self, TypedDict, cast

from proxy.conversations.keys import family_of
from proxy.store.rows import FAMILY_LENGTH, ConversationRow, decode, encode
from rules.calls import Tool

# These bound the size of the row. Each is far above what an ordinary conversation needs.
MAX_TOOLS = 512
MAX_SHARED_COUNTERS = 32
MAX_HOPS = 8
MAX_QUOTING_MESSAGES = 512
MAX_TOOL_OR_ID_CHARS = 200  # of a tool's name or a call's id, both of which the model chooses
MAX_GROUP_CHARS = 100

# The least time between two things on record. It keeps them in order when the replicas' clocks disagree.
TICK_SECONDS = 1e-5

# Stands among a conversation's shared counters for those that could not be traced. It has used up every limit.
UNKNOWN_COUNTER = "?" * FAMILY_LENGTH

# The stored JSON key of each field. Fields may be renamed, but the keys are in users' databases and never change.
STORED_KEYS = {
    "labels": "labels",
    "dismissed": "dismissed",
    "tools": "tools",
    "shared_counters": "tallies",
    "has_usage": "charged",
    "policy_hash": "policy",
    "cursor": "cursor",
    "resume_hash": "head",
    "claimed_by": "claimed_by",
    "heartbeat": "heartbeat",
    "has_hidden_rounds": "has_rounds",
    "has_approvals": "has_approvals",
    "quoted_spans": "borrowed",
    "all_quoted": "all_borrowed",
    "sessions": "sessions",
}
_FIELD_NAMES = {key: name for name, key in STORED_KEYS.items()}
_stored_values = attrgetter(*STORED_KEYS)

CauseKind = Literal["call", "history", "text", "shape", "dropped"]
HopKind = Literal["name", "session", "scope", "call_id", "continuation", "history", "quote"]

# One step of a label's way from conversation to conversation. It has this syntax because `from` is a keyword.
Hop = TypedDict(
    "Hop",
    {
        "how": HopKind,
        "from": str,  # the name of the conversation that had the label
        "agent": str,
        "scope": str,
        "message": int,  # which message brought the label, counted from 1
        "role": str,
        "text": str,  # what kind of text was quoted
        "words": int,  # how many words of it
    },
    total=False,
)


class Cause(TypedDict, total=False):
    """Why a label was set. The log and the admin API show it as it is."""

    kind: CauseKind
    conversation: str  # where it was first set
    agent: str
    tool: str | None
    call_id: str | None
    pattern: str  # of the text rule that matched
    role: str  # of the message that it matched in
    shape: str  # the injection shape that was found
    via: list[Hop]  # how it came here from that conversation


class StoredReaders(TypedDict):
    """See stored_readers.py."""

    entries: list[str] | None
    awaited: list[str]


class Label(TypedDict):
    time: float  # when it was set
    cause: Cause
    readers: NotRequired[StoredReaders]


class ToolUse(NamedTuple):
    first_used: float
    last_used: float
    last_call_id: str


Span = list[int]  # the start and the end of a part of a message, in characters
QuotedSpans = dict[str, list[Span]]  # by the message's digest, in hexadecimal


@dataclass(slots=True)
class Conversation:
    # These are the columns of its row.
    family: str
    agent: str
    name: str
    principal: str | None
    created: float
    touched: float = 0.0  # zero until it is first stored
    seen: bytes = b""  # the digests of the latest messages that were scanned

    # These are stored as JSON, under STORED_KEYS.
    labels: dict[str, Label] = field(default_factory=dict)  # its own; `effective_labels` gives all that hold
    dismissed: dict[str, float] = field(default_factory=dict)  # when an operator last removed each label
    tools: dict[str, ToolUse] = field(default_factory=dict)  # by "group.name", so that a later policy can label them
    shared_counters: list[str] = field(default_factory=list)  # the conversations whose counts it shares, if any
    has_usage: bool = False  # it has used some of a per-conversation limit, or shares one
    policy_hash: str = ""  # of the policy that its history was last scanned under
    cursor: tuple[int, str] = (0, "")  # the length and the digest of its latest history
    resume_hash: int = 0  # the history by which a request with no ids may continue it; 0 for none
    claimed_by: str = ""  # the last request that claimed it (see claim.py)
    heartbeat: int = 0  # it rises while that request is under way, and is 0 afterwards
    has_hidden_rounds: bool = False
    has_approvals: bool = False  # it has had one, whatever became of it
    quoted_spans: QuotedSpans = field(default_factory=dict)  # parts of user and system messages that a model wrote
    all_quoted: bool = False  # there were too many spans to keep, so no text can be trusted to be the user's
    sessions: list[str] = field(default_factory=list)  # the families of its latest request's sessions (see labels.py)

    # These are not stored: they are set when the row is read.
    read_from: ConversationRow | None = field(default=None, compare=False, repr=False)
    has_siblings: bool = False  # its name and principal are also in use under another agent

    @classmethod
    def begin(cls, agent: str, principal: str | None, now: float, name: str | None = None) -> Self:
        name = name or "c-" + secrets.token_hex(8)
        return cls(family_of(name, principal), agent, name, principal, now)

    @classmethod
    def from_row(cls, row: ConversationRow) -> Self:
        state = {_FIELD_NAMES[key]: value for key, value in decode(row.state).items()}
        if "tools" in state:
            state["tools"] = {name: ToolUse._make(use) for name, use in state["tools"].items()}
        if "cursor" in state:
            state["cursor"] = tuple(state["cursor"])
        state["read_from"] = row
        return cls(row.family, row.agent, row.name, row.principal, row.created, row.touched, row.seen, **state)

    def to_row(self) -> ConversationRow:
        # An empty field is left out, to keep the row small.
        state = dict(filter(itemgetter(1), zip(STORED_KEYS.values(), _stored_values(self), strict=True)))
        if self.tools:
            state["tools"] = {name: tuple(use) for name, use in self.tools.items()}  # orjson writes no named tuple
        return ConversationRow(
            self.family, self.agent, self.name, self.principal, self.created, self.touched, self.seen, encode(state)
        )

    @property
    def key(self) -> str:
        """What other rows refer to it by."""
        return self.family + self.agent

    @property
    def counter_owners(self) -> list[str]:
        """The keys of the conversations under whose counters its calls are counted."""
        return self.shared_counters or [self.key]

    @property
    def resume_state(self) -> tuple[int, str]:
        """It changes when a request continues or claims the conversation."""
        return self.resume_hash, self.claimed_by

    @property
    def has_grants(self) -> bool:
        """Whether it may have a hidden round or an approval, which pass to no other conversation."""
        return self.has_hidden_rounds or self.has_approvals

    def fork(self, now: float, *, shares_counters: bool = False) -> "Conversation":
        """A copy under a new name, with all its restrictions and none of its grants.

        A counter that has been used is shared, whatever `shares_counters` says.
        """
        new = Conversation.begin(self.agent, self.principal, now)
        fork = copy.deepcopy(self)
        fork.family, fork.name, fork.created = new.family, new.name, new.created
        for label in fork.labels.values():
            label["cause"] = self.pass_on(label["cause"], "history")
        if shares_counters or self.has_usage:
            fork.shared_counters = list(self.counter_owners)
        fork.resume_hash, fork.claimed_by, fork.heartbeat = 0, "", 0
        fork.has_hidden_rounds = fork.has_approvals = fork.has_siblings = False
        return fork

    def tick(self, now: float) -> float:
        """Move its clock on, and return a time that is later than everything on record here."""
        self.touched = max(now, self.touched + TICK_SECONDS)
        return self.touched

    def is_dismissed(self, label: str, set_at: float) -> bool:
        """Whether an operator has removed this label since that time. Only a later cause brings it back."""
        return set_at <= self.dismissed.get(label, 0)

    def note_tool(self, tool: Tool, call_id: str, time: float) -> None:
        name = _stored_name(tool)
        if name in self.tools:
            self.tools[name] = ToolUse(self.tools[name].first_used, time, call_id[:MAX_TOOL_OR_ID_CHARS])
        elif len(self.tools) < MAX_TOOLS:
            self.tools[name] = ToolUse(time, time, call_id[:MAX_TOOL_OR_ID_CHARS])

    def has_used(self, tool: Tool) -> bool:
        return _stored_name(tool) in self.tools

    def used_tools(self) -> list[tuple[Tool, ToolUse]]:
        return [(Tool(*name.split(".", 1)), use) for name, use in self.tools.items()]

    def cause(self, kind: CauseKind, **details: Any) -> Cause:
        """The cause of a label that is first set in this conversation."""
        return cast(Cause, {"kind": kind, **details, "conversation": self.name, "agent": self.agent})

    def call_cause(self, tool: Tool, call_id: str, kind: CauseKind = "call") -> Cause:
        return self.cause(kind, tool=str(tool)[:MAX_TOOL_OR_ID_CHARS], call_id=call_id[:MAX_TOOL_OR_ID_CHARS])

    def pass_on(self, cause: Cause, how: HopKind, **details: Any) -> Cause:
        """The cause of one of its labels, with one more hop: for another conversation that takes the label from it."""
        hop = cast(Hop, {"how": how, "from": self.name, "agent": self.agent, **details})
        hops = [*cause.get("via", ()), hop]
        return {**cause, "via": hops[-MAX_HOPS:]}

    def share_counters(self, owners: Iterable[str], *, is_new: bool) -> None:
        # A new conversation has counted nothing, so it needs no counter of its own. A long chain of summaries, each
        # a new conversation, then stays on one counter.
        kept = self.shared_counters if is_new else self.counter_owners
        # The unknown counter goes first, so that the bound never drops it.
        shared = sorted(dict.fromkeys([*kept, *owners]), key=lambda owner: owner != UNKNOWN_COUNTER)
        self.shared_counters = shared[:MAX_SHARED_COUNTERS]
        self.has_usage = True

    def add_quoted_spans(self, spans: QuotedSpans) -> None:
        self.quoted_spans |= spans
        if len(self.quoted_spans) > MAX_QUOTING_MESSAGES:
            self.quoted_spans = dict(list(self.quoted_spans.items())[-MAX_QUOTING_MESSAGES:])
            self.all_quoted = True


def split_key(key: str) -> tuple[str, str]:
    """The family and the agent of a conversation's key."""
    return key[:FAMILY_LENGTH], key[FAMILY_LENGTH:]


def family_in(key: str) -> str:
    """The family of a conversation's key, which is also the name of its lock."""
    return key[:FAMILY_LENGTH]


def _stored_name(tool: Tool) -> str:
    return f"{tool.group[:MAX_GROUP_CHARS]}.{tool.name[:MAX_TOOL_OR_ID_CHARS]}"
