"""The calls of a reply, and the choice that holds them.

A call is read once, for the rules, and keeps the entry in which the provider wrote it. That entry is what the client
gets if the call is released, and what the provider gets back in a hidden round. So the client can run only what was
judged, provided that every parser reads the entry alike. An entry that could be read in two ways is a BadReply.

There are three kinds of call: a function's, a custom tool's (its input is free text), and the legacy `function_call`,
which has no id.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from proxy.dialects import jsonio
from proxy.dialects.chat.content import visible_text
from proxy.dialects.chat.request import id_text
from proxy.dialects.repeats import NULL_ID, have_same_effect, with_snapshot
from proxy.dialects.tool_names import name_for_history
from proxy.dialects.types import BadReply, Bounds, CallDecision, Json, is_stopped_by_provider
from rules.calls import CLIENT, Call, Declared, Tool

CALL_FIELDS = ("tool_calls", "function_call")  # The fields of a message. They are also the finish reasons for calls.
ARGUMENTS_FIELD = {"function": "arguments", "custom": "input"}  # By the kind of call.
# These fields of a choice or a reply give the model's raw output, so they repeat its text and its calls.
RAW_OUTPUT_FIELDS = ("logprobs", "token_ids", "raw_output", "text", "__verbose")
OUT_OF_TOKENS = ("length", "model_length")

_DETAIL_FIELDS = frozenset({"name", *ARGUMENTS_FIELD.values()})
_CONTAINERS = (dict, list)
_WORDS_FOR_A_CALL = frozenset({"toolcalls", "toolcall", "functioncall", "functioncalls", "tooluse", "customtoolcall"})


@dataclass(slots=True)
class WireCall:
    call: Call
    entry: Json  # As the provider wrote it. A legacy call is wrapped as {"function": ...}.
    is_legacy: bool = False

    @property
    def _kind(self) -> str:
        return "custom" if self.call.free_text else "function"

    def with_fields_of(self, copy: "WireCall") -> "WireCall":
        """A field such as Gemini's signature may stand in only one copy of a call, and the provider needs it back."""
        if self.is_legacy or copy.is_legacy:
            return self
        other_fields = jsonio.without(copy.entry, "id", "type", *ARGUMENTS_FIELD, *_DETAIL_FIELDS)
        return WireCall(self.call, other_fields | self.entry)

    def for_client(self, decision: CallDecision) -> Json:
        entry = {**self.entry, "id": decision.client_id, "type": self.entry.get("type") or self._kind}
        if decision.arguments is not None:
            key = ARGUMENTS_FIELD[self._kind]
            details = entry[self._kind]
            # Some servers give the arguments as an object, and their clients expect one.
            arguments = decision.arguments if isinstance(details[key], str) else json.loads(decision.arguments)
            entry[self._kind] = {**details, key: arguments}
            if entry.get(key) is not None:
                entry[key] = arguments
        return entry

    def as_client_will_send(self, decision: CallDecision) -> Call:
        """The released call, as it will be read from the client's next request."""
        call_id = "" if self.is_legacy else decision.client_id
        return Call(call_id, self.call.tool, decision.arguments or self.call.arguments, self.call.free_text)

    def for_provider(self, decision: CallDecision, declared: Declared) -> Json:
        entry = dict(self.entry)
        if not self.is_legacy:
            entry["id"] = decision.upstream_id
        if decision.refusal is None:
            return entry

        # A refused call may be malformed. If the provider cannot read it back, every later request fails.
        details = entry[self._kind] = dict(entry.get(self._kind) or {})
        details["name"] = name_for_history(self.call.tool, declared)
        if self.call.free_text:
            details["input"] = self.call.arguments
        elif not is_json_object(self.call.arguments):
            details["arguments"] = "{}"
        return entry


@dataclass(slots=True)
class Choice:
    """One choice of a round, whether it came whole or as a stream."""

    index: int
    message: Json  # As the provider wrote it, but without its calls.
    calls: list[WireCall]
    finish_reason: Any
    extras: Json  # The choice's other fields, unless they have been relayed already.
    hosted_steps: list[Json]  # The messages in which Mistral called its own tools and answered itself.
    message_fields: Sequence[str] = ("message",)  # Where the provider put the message, and the client expects it.

    # What the client gets in place of `message` and `hosted_steps`. Only a text filter makes them differ.
    client_message: Json = field(init=False)
    client_steps: list[Json] = field(init=False)

    def __post_init__(self) -> None:
        self.client_message = self.message
        self.client_steps = self.hosted_steps

    @classmethod
    def empty(cls) -> "Choice":
        return cls(index=0, message={}, calls=[], finish_reason=None, extras={}, hosted_steps=[])

    @property
    def is_text_changed(self) -> bool:
        if self.client_steps != self.hosted_steps:
            return True
        if self.client_message is self.message:
            return False
        return visible_text(self.client_message.get("content")) != visible_text(self.message.get("content"))

    def released(self, decisions: Sequence[CallDecision]) -> list[tuple[WireCall, CallDecision]]:
        pairs = zip(self.calls, decisions, strict=True)
        return [(call, decision) for call, decision in pairs if decision.refusal is None]

    def client_finish_reason(self, decisions: Sequence[CallDecision], observed: bool) -> Any:
        """Agents branch on the finish reason, so it has to match the calls that they get."""
        given = self.finish_reason
        if is_stopped_by_provider(given):
            return given
        if observed and given:
            return given
        if released := self.released(decisions):
            first_call, _ = released[0]
            return "function_call" if first_call.is_legacy else "tool_calls"
        if self.calls or given in CALL_FIELDS:
            return "stop"
        return given or "stop"

    def is_untouched(self, decisions: Sequence[CallDecision]) -> bool:
        """Whether each call is released under its own id, and the finish reason already makes agents run it."""
        for call, decision in zip(self.calls, decisions, strict=True):
            if decision.refusal is not None or decision.arguments is not None:
                return False
            if not call.is_legacy and decision.client_id != call.call.id:
                return False
        if not self.calls or self.finish_reason in CALL_FIELDS:
            return True
        return bool(self.finish_reason == self.client_finish_reason(decisions, observed=False))


# Reading calls


def calls_in(message: Json) -> list[WireCall]:
    """The calls of a whole message."""
    calls = list(map(read_call, entries_in(message)))
    if message.get("function_call") is not None:
        calls.append(read_call({"function": message["function_call"]}, is_legacy=True))
    return list(filter(None, calls))


def entries_in(message: Json) -> list[Json]:
    """The `tool_calls` of a message or a delta."""
    entries = message.get("tool_calls")
    if entries is None:
        return []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadReply("its `tool_calls` are not a list of objects")
    return entries


def kind_and_details(entry: Json) -> tuple[str, Json]:
    """The kind of a call, "function" or "custom", and the object that holds its name and arguments."""
    function, custom = entry.get("function"), entry.get("custom")
    if not isinstance(function, dict | None) or not isinstance(custom, dict | None):
        raise BadReply("it holds a tool call that is not an object")
    if not custom or not any(custom.values()):
        return "function", function or {}
    if function and any(function.values()):
        raise BadReply("it holds a tool call of two kinds at once")
    return "custom", custom


def read_call(entry: Json, *, is_legacy: bool = False) -> WireCall | None:
    """Gives None for an entry with no name, arguments or id. Some servers send one as a placeholder."""
    kind, details = kind_and_details(entry)
    name, arguments = details.get("name"), details.get(ARGUMENTS_FIELD[kind])
    if entry.get("type") not in (kind, None, ""):
        raise BadReply("it holds a tool call of an unknown type")
    if kind == "custom" and not isinstance(arguments, str | None):
        raise BadReply("it holds a custom tool call whose input is not text")
    # A lenient client may take the name or the arguments from the entry itself, so those must not differ.
    for key in entry.keys() & _DETAIL_FIELDS:
        if entry[key] not in (None, details.get(key)):
            raise BadReply("it holds a tool call that can be read in two ways")

    if arguments is None:
        arguments = ""
    elif not isinstance(arguments, str):
        arguments = jsonio.as_written(arguments)
    call_id = id_text(entry.get("id"))
    if not name and not arguments and call_id in ("", NULL_ID):
        return None
    tool = Tool(CLIENT, jsonio.string_or_empty(name))
    return WireCall(Call(call_id, tool, arguments, kind == "custom"), entry, is_legacy)


def combined(
    earlier: list[WireCall], snapshot: list[WireCall], bounds: Bounds, *, ids_may_change: bool = True
) -> list[WireCall]:
    """Each call of two lists that tell of one choice, once."""
    if len(earlier) + len(snapshot) < 2:
        return earlier + snapshot
    earlier, snapshot = without_legacy_copies(earlier), without_legacy_copies(snapshot)
    calls = with_snapshot(earlier, snapshot, bounds, WireCall.with_fields_of, ids_may_change=ids_may_change)
    return without_legacy_copies(calls)


def without_legacy_copies(calls: list[WireCall]) -> list[WireCall]:
    """Some servers repeat a call as a legacy `function_call`. A legacy call that is no such copy is put last."""
    legacy = [call for call in calls if call.is_legacy]
    if not legacy:
        return calls
    modern = [call for call in calls if not call.is_legacy]
    legacy = [call for call in legacy if not any(have_same_effect(call.call, other.call) for other in modern)]
    if len(legacy) > 1:
        raise BadReply("it holds several legacy function calls in one message")
    return modern + legacy


def is_json_object(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict)
    except orjson.JSONDecodeError:
        return False


def holds_misplaced_call(*values: Any) -> bool:
    """Whether something shaped like a call stands anywhere in these values, which should hold none."""
    pending = list(values)
    for value in pending:  # The list grows as we go, so deep nesting needs no recursion.
        if isinstance(value, list):
            pending += value
        elif value and isinstance(value, dict):
            kind = value.get("type")
            if isinstance(kind, str) and _is_word_for_a_call(kind):
                return True
            if jsonio.holds_only_scalars(value):
                continue
            for key, item in value.items():
                if isinstance(item, _CONTAINERS) and item:
                    if _is_word_for_a_call(key):
                        return True
                    pending.append(item)
    return False


def _is_word_for_a_call(word: str) -> bool:
    """Some parsers ignore the case of a key, so `Tool_Calls` and `toolCalls` count too."""
    return word.casefold().replace("_", "").replace("-", "") in _WORDS_FOR_A_CALL


# Writing calls


def with_calls(message: Json, calls: list[tuple[WireCall, Json]]) -> Json:
    """A copy of the message with each call's entry. It never has `tool_calls: []`, which OpenAI rejects."""
    message = dict(message)
    for call, entry in calls:
        if call.is_legacy:
            message["function_call"] = entry["function"]
        else:
            message.setdefault("tool_calls", []).append(entry)
    return message
