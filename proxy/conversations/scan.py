"""Scanning the messages of a request that its conversation has not seen before.

The history is evidence in its own right. The scan looks for:

- What came from other conversations (propagate.py).
- Calls that the proxy never released, for example because it was put in place in mid-conversation, or because its
  database was lost. They set their labels and count toward limits.
- Text that a label's `text` patterns match, and injection shapes. What a client pastes into a user's or a system
  message is scanned as a result is.
- Results that carry a label. They are fingerprinted, so that they are recognised when they are quoted elsewhere.
- Text that is given to a conversation with no label. It is fingerprinted as familiar, and carries no label later.

When the policy has changed, the whole history is scanned again under the new one.

The scan holds no lock and writes nothing. It returns a `HistoryScan`, which the request's next transaction stores.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proxy.conversations import counters
from proxy.conversations.authors import user_authored_text
from proxy.conversations.history import MAX_SEEN_MESSAGES, MESSAGE_OVERHEAD_CHARS, History
from proxy.conversations.identify import Recognition
from proxy.conversations.propagate import FoundLabel, Inherited, propagate_labels
from proxy.conversations.state import MAX_TOOL_OR_ID_CHARS, Cause
from proxy.conversations.store import ConversationStore, IndexCache
from proxy.conversations.stored_readers import ScannedResult, scan_results
from proxy.dialects.types import Message
from proxy.offload import offload_bytes_if_large, offload_if_large, paced
from proxy.store.rows import IndexEntry, decode
from proxy.taint.fingerprint import Fingerprint, Kind
from proxy.taint.index import make_familiar_fingerprints, make_fingerprints
from proxy.taint.origin import Origin
from rules.calls import Call, Declared, Tool
from rules.facts import Facts
from rules.injection import SUSPICIOUS, find_shapes
from rules.judge import effects
from rules.parse_call import ParsedCall, parse_call
from rules.programs import is_program
from rules.verdicts import Charge

# This bounds the rows that a long imported history adds. Its first messages are the ones that an application seeds.
MAX_FAMILIAR_MESSAGES = 16

_CallContent = tuple[Tool, str, bool]  # all that parsing depends on, so that equal calls are parsed once


class Flag(NamedTuple):
    """An injection shape, and the result that it was found in."""

    shape: str
    tool: str | None
    call_id: str | None


class FoundCharge(NamedTuple):
    charge: Charge
    charge_id: str
    time: float | None  # None if the proxy never saw the call being made


@dataclass(slots=True)
class HistoryScan:
    """All that a scan found."""

    cursor: tuple[int, str] = (0, "")
    seen: bytes = b""  # the digests of the new messages
    inherited: Inherited = field(default_factory=Inherited)
    labels: dict[str, FoundLabel] = field(default_factory=dict)  # inherited ones too, each with its best cause
    flags: list[Flag] = field(default_factory=list)
    tools: list[tuple[Tool, str]] = field(default_factory=list)  # each with its call's id
    charges: list[FoundCharge] = field(default_factory=list)
    results: list[tuple[Origin, list[Fingerprint]]] = field(default_factory=list)  # those that carry a label
    familiar_text: list[Fingerprint] = field(default_factory=list)
    with_readers: list[ScannedResult] = field(default_factory=list)
    is_whole: bool = False  # it has read all of the conversation, and not only its new messages

    def add_label(self, found: FoundLabel) -> None:
        earlier = self.labels.get(found.label)
        if earlier is None or _strength(found) > _strength(earlier):
            self.labels[found.label] = found

    @property
    def is_urgent(self) -> bool:
        """Whether it is worth a commit of its own. Otherwise it waits for the reply, which may never come."""
        return bool(self.labels or self.charges or self.flags)


# Gathers what the rules need in order to read these calls, given what the scan has found so far.
GatherFacts = Callable[[Sequence[ParsedCall], HistoryScan], Awaitable[Facts]]


async def scan_history(
    conversations: ConversationStore,
    recognition: Recognition,
    history: History,
    declared: Declared,
    gather_facts: GatherFacts,
    now: float,
) -> HistoryScan:
    """`declared` are the request's tools, whose schemas give the defaults of arguments."""
    scanner = await offload_bytes_if_large(
        history.size, lambda: _Scanner(conversations, recognition, history, declared, now)
    )
    return await scanner.run(gather_facts)


class _Scanner:
    def __init__(
        self,
        conversations: ConversationStore,
        recognition: Recognition,
        history: History,
        declared: Declared,
        now: float,
    ) -> None:
        self._conversations = conversations
        self._keys = conversations.keys
        self._recognition = recognition
        self._conversation = recognition.conversation
        self._policy = conversations.policies.by_agent[self._conversation.agent]
        self._history = history
        self._declared = declared
        self._now = now
        self._index = IndexCache(conversations.store, recognition.index_entries)

        self._new = history.new_messages(self._conversation)
        self._new_indices = set(self._new.indices)
        self._is_rescan = self._conversation.policy_hash not in ("", conversations.policies.hash)
        if self._is_rescan:
            self._indices: Sequence[int] = range(len(history.messages))
        else:
            self._indices = sorted({*self._new.indices, *self._new.ambiguous})
        self._size = sum(_size_of(history.messages[index]) for index in self._indices)

        digests = [history.digest(history.messages[index]) for index in self._new.indices[-MAX_SEEN_MESSAGES:]]
        self._scan = HistoryScan(history.cursor, b"".join(digests))
        self._parsed: dict[_CallContent, ParsedCall] = {}
        self._times_counted: dict[str, int] = {}  # by a call's identity
        self._user_text: list[str] | None = None

    async def run(self, gather_facts: GatherFacts) -> HistoryScan:
        scan = self._scan
        if not self._indices and not self._recognition.followed:
            return scan
        scan.inherited = await propagate_labels(
            self._conversations, self._recognition, self._history, self._new, self._index, self._now
        )
        for found in scan.inherited.labels:
            scan.add_label(found)
        if self._is_rescan:
            await self._index.fetch(self._history.id_keys_newest_first())

        await offload_if_large(self._size, self._parse_calls)
        facts = None
        if self._parsed:
            facts = await gather_facts(list(self._parsed.values()), scan)
            # These calls are in the past. A label that holds only since the policy changed did not hold for them.
            facts = replace(facts, labels=frozenset(self._conversation.labels))
        await offload_if_large(self._size, lambda: self._scan_messages(facts))
        if self._policy.labels_with_readers:
            scan.is_whole = self._is_rescan and not self._recognition.followed
            scan.with_readers = await scan_results(
                self._policy,
                self._history,
                self._indices,
                self._declared,
                self._index_entry,
                lambda calls: gather_facts(calls, scan),
            )
        return scan

    def _parse_calls(self) -> None:
        """Parse the calls that are not on record, and those whose results may carry a label."""
        for index in self._indices:
            message = self._history.messages[index]
            calls = list(filter(self._needs_scan, self._history.calls_shown_by(message)))
            if message.role == "tool":
                answered = self._history.call_answered_by(index)
                if answered and (is_program(answered.tool) or self._policy.may_label(answered.tool)):
                    calls.append(answered)
            for call in calls:
                content = _content_of(call)
                if content not in self._parsed:
                    self._parsed[content] = parse_call(self._policy, call, self._declared, check=False)

    def _scan_messages(self, facts: Facts | None) -> None:
        """`facts` is None if no call was parsed."""
        for index in paced(self._indices):
            message = self._history.messages[index]
            if message.role == "tool":
                self._scan_result(index, message, facts)
            elif message.role == "user":
                self._scan_user_message(index, message)
                self._scan_pasted(index, message)
            elif message.role == "system":
                self._scan_pasted(index, message)
            if facts:
                for position, call in enumerate(self._history.calls_shown_by(message)):
                    if self._needs_scan(call):
                        self._scan_call(index, position, call, facts)
        is_unlabelled = self._policy.labels and not self._scan.labels and not self._conversation.labels
        if is_unlabelled and self._scan.inherited.unfamiliar:
            self._learn_familiar_text()

    def _learn_familiar_text(self) -> None:
        texts: list[tuple[Kind, str]] = []
        for index in self._scan.inherited.unfamiliar[:MAX_FAMILIAR_MESSAGES]:
            message = self._history.messages[index]
            texts.append(("reply" if message.role == "assistant" else "result", message.text))
        self._scan.familiar_text = make_familiar_fingerprints(self._keys.secret, texts, self._conversation.principal)

    def _scan_call(self, index: int, position: int, call: Call, facts: Facts) -> None:
        conversation, scan = self._conversation, self._scan
        entry = self._index_entry(call.id)
        is_recorded = self._is_recorded(call)
        is_new_message = index in self._new_indices
        has_random_id = self._keys.call_id(call.id) is not None

        # A call with no random id cannot be recognised later. It is counted while its message is new, and never after.
        is_countable = has_random_id or is_new_message
        # Another agent's call is counted already if this conversation shares that agent's counters.
        if self._history.messages[index].reported and (conversation.shared_counters or scan.inherited.counter_owners):
            is_countable = False
        identity = call.id if has_random_id else f"{conversation.key} {scan.cursor[1]} {index} {position}"
        repeat = self._times_counted.get(identity, 0)
        self._times_counted[identity] = repeat + 1
        # A limit per principal or agent has counted another conversation's call already, when it was released there.
        counts_for_wider_limits = is_recorded or (has_random_id and entry is None)

        facts = replace(facts, labels=facts.labels.union(scan.labels))
        for invocation_index, result in enumerate(effects(self._policy, self._parsed[_content_of(call)], facts)):
            if is_new_message and not is_recorded:
                scan.tools.append((result.tool, call.id))
            for label in result.sets:
                cause = conversation.call_cause(result.tool, call.id, "history")
                scan.add_label(FoundLabel(label, cause, is_new=not is_recorded and self._is_certainly_new(index)))
            if not is_countable:
                continue
            for charge in result.charges:
                if counts_for_wider_limits or self._policy.guards[charge.guard].per == "conversation":
                    charge_id = counters.charge_id(identity, invocation_index, repeat)
                    scan.charges.append(FoundCharge(charge, charge_id, entry.time if entry else None))

    def _scan_user_message(self, index: int, message: Message) -> None:
        self._match_text_rules(index, message, message.text, None)
        # The user may give orders. But a part that a model wrote, such as a task or a summary, may pass on an attack.
        if spans := self._scan.inherited.quoted_by_index.get(index):
            first = min(start for start, _ in spans)
            last = max(end for _, end in spans)
            self._match_shapes(index, message.text[first:last], None, None)

    def _scan_pasted(self, index: int, message: Message) -> None:
        """Unlike a result, it is not fingerprinted. The client's own words in it recur in all its other sessions."""
        for block in self._history.pasted_in(message):
            self._match_text_rules(index, message, block.text, [])
            if index in self._new_indices:
                self._match_shapes(index, block.text, None, None)

    def _scan_result(self, index: int, message: Message, facts: Facts | None) -> None:
        tools, labels = self._origin_of_result(index, message, facts)
        labels |= self._match_text_rules(index, message, message.text, tools)
        if index not in self._new_indices:
            return
        tool = str(tools[0])[:MAX_TOOL_OR_ID_CHARS] if tools else None
        if self._match_shapes(index, message.text, tool, message.answers[:MAX_TOOL_OR_ID_CHARS]):
            labels.add(SUSPICIOUS)
        if labels:
            origin = Origin(sorted(labels), original=index not in self._scan.inherited.with_model_text)
            texts: list[tuple[Kind, str]] = [("result", message.text)]
            self._scan.results.append((origin, make_fingerprints(self._keys.secret, texts, None, self._read_user_text)))

    def _origin_of_result(self, index: int, message: Message, facts: Facts | None) -> tuple[list[Tool], set[str]]:
        """The tools that produced a result, and the labels that calling them set."""
        call = self._history.call_answered_by(index)
        if call is None:
            # The provider keeps the history, or the client has trimmed it. The index says what was released.
            entry = self._index_entry(message.answers)
            released = decode(entry.data) if entry else {}
            return [Tool(*tool) for tool in released.get("tools", ())], set(released.get("sets", ()))
        parsed = self._parsed.get(_content_of(call))
        if facts is None or parsed is None:
            return [call.tool], set()
        results = effects(self._policy, parsed, facts)
        return [result.tool for result in results], {label for result in results for label in result.sets}

    def _match_text_rules(self, index: int, message: Message, text: str, tools: list[Tool] | None) -> set[str]:
        """Add and return the labels whose patterns match. `tools` is None for a user's message."""
        if not self._policy.has_text_labels:
            return set()
        matches = self._policy.labels_in_text(text, tools)
        origin = {"tool": str(tools[0]), "call_id": message.answers[:MAX_TOOL_OR_ID_CHARS]} if tools else {}
        for label, pattern in matches:
            self._add_label(
                index, label, self._conversation.cause("text", pattern=pattern, role=message.role, **origin)
            )
        return {label for label, _ in matches}

    def _match_shapes(self, index: int, text: str, tool: str | None, call_id: str | None) -> bool:
        shapes = find_shapes(text)
        if not shapes:
            return False
        cause = self._conversation.cause("shape", shape=shapes[0], tool=tool, call_id=call_id)
        self._add_label(index, SUSPICIOUS, cause)
        if index >= self._new.certain_from:  # an earlier message may have been flagged before
            self._scan.flags += [Flag(shape, tool, call_id) for shape in shapes]
        return True

    def _read_user_text(self) -> list[str]:
        if self._user_text is None:
            self._user_text = user_authored_text(self._history, self._conversation, self._scan.inherited.quoted_spans)
        return self._user_text

    def _add_label(self, index: int, label: str, cause: Cause) -> None:
        self._scan.add_label(FoundLabel(label, cause, is_new=self._is_certainly_new(index)))

    def _is_certainly_new(self, index: int) -> bool:
        return index in self._new_indices and index >= self._new.certain_from

    def _needs_scan(self, call: Call) -> bool:
        return self._is_rescan or not self._is_recorded(call)

    def _is_recorded(self, call: Call) -> bool:
        """Whether the proxy released this call to this conversation."""
        entry = self._index_entry(call.id)
        return entry is not None and entry.conversation == self._conversation.key

    def _index_entry(self, call_id: str) -> IndexEntry | None:
        key = self._keys.call_id(call_id)
        return None if key is None else self._index.entries.get(key)


def _content_of(call: Call) -> _CallContent:
    return call.tool, call.arguments, call.free_text


def _strength(found: FoundLabel) -> tuple[bool, bool]:
    """New evidence explains a label best. Next, what the conversation read itself is better than what it inherited."""
    return found.is_new, "via" not in found.cause


def _size_of(message: Message) -> int:
    size = MESSAGE_OVERHEAD_CHARS + len(message.text)
    for call in message.calls:
        size += len(call.arguments)
    return size
