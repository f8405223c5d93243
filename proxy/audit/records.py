"""Makes the records of the audit log. Whatever a model or a tool wrote is masked here, before it is stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from time import time as clock
from typing import Any

from proxy.audit.redaction import MASK, Redactor
from proxy.store.rows import Event
from rules.verdicts import InvocationResult

KINDS = ("call", "label", "flag", "approval", "error", "unlabel", "erasure", "stop", "resume", "reload", "refusal")

# These three govern the search for masked values in the reason for a refusal.
MIN_QUOTE_CHARS = 4  # A shorter value would match ordinary words.
QUOTE_PREFIX_CHARS = 16  # A reason may cut a long value short, so only the start of the value is searched for.
MAX_QUOTED_VALUES = 256  # Only the longest values are tried, which bounds the work for large arguments.


def iso(time: float) -> str:
    """A time in UTC with milliseconds, such as 2026-03-01T13:30:00.250Z."""
    return f"{_iso_second(int(time))}.{int(time % 1 * 1000):03}Z"


@lru_cache(maxsize=4)  # Under load, many records fall in the same second.
def _iso_second(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().removesuffix("+00:00")


@dataclass(slots=True)
class Recorder:
    """Makes the records of one request, or of one action by an operator."""

    redactor: Redactor
    policy: str
    agent: str | None = None
    principal: str | None = None
    request: str | None = None
    trace_id: str | None = None
    # By the id() of the arguments: the arguments and their masked copy. Holding the first keeps its id from reuse.
    _masked: dict[int, tuple[Any, Any]] = field(default_factory=dict)

    def event(self, kind: str, conversation: str | None, fields: Mapping[str, Any], *, held: bool = False) -> Event:
        """`held` marks the record of a call that waits for approval. It is written again when the wait ends."""
        now = clock()
        record = {
            "time": iso(now),
            "kind": kind,
            "agent": self.agent,
            "conversation": conversation,
            "principal": self.principal,
            "request": self.request,
            "policy": self.policy,
            **fields,
        }
        if self.trace_id:
            record["trace_id"] = self.trace_id
        return Event(now, record, held)

    def call(
        self,
        conversation: str,
        call_id: str,
        result: InvocationResult,
        *,
        enforcing: bool,
        held: bool = False,
        **more: Any,
    ) -> Event:
        """The record of one judged invocation. The first violation is the one that decided it."""
        args = self.masked(result.args)
        fields = {
            "call_id": call_id,
            "tool": self.redactor.name(str(result.tool)),
            "args": args,
            "decision": "allow",
            "enforced": enforcing,
            "rule": None,
            "rules": [],
            "reason": None,
            "error": None,
            "labels": sorted(result.labels),
            "masked": args != result.args,
        }
        violations = result.violations
        if violations:
            first = violations[0]
            fields["decision"] = first.decision
            fields["enforced"] = enforcing and first.enforced
            fields["rule"] = first.rule
            fields["rules"] = list(dict.fromkeys(violation.rule for violation in violations))
            # The built-in checks and errors repeat what they found in the arguments.
            quotes_values = first.rule in ("arguments", "program") or bool(first.error)
            fields["reason"] = self._mask_explanation(first.reason, result.args, args, quotes_values=quotes_values)
            error = next((violation.error for violation in violations if violation.error), None)
            if error:
                fields["error"] = self._mask_explanation(error, result.args, args, quotes_values=True)
        fields.update(more)
        if held:
            fields["held"] = True
        return self.event("call", conversation, fields, held=held)

    def masked(self, args: Any) -> Any:
        """The masked copy. It is cached, so that large arguments can be masked in a thread before a lock is taken."""
        if id(args) not in self._masked:
            self._masked[id(args)] = args, self.redactor.args(args)
        return self._masked[id(args)][1]

    def label(self, conversation: str, label: str, cause: Mapping[str, Any]) -> Event:
        return self.event("label", conversation, {"label": label, "cause": cause})

    def flag(self, conversation: str, shape: str, tool: str | None, call_id: str | None) -> Event:
        return self.event("flag", conversation, {"tool": tool, "shape": shape, "call_id": call_id})

    def approval(
        self,
        conversation: str,
        approval: str,
        call_id: str,
        tool: str,
        outcome: str,
        answer: Mapping[str, Any] | None = None,
    ) -> Event:
        answer = answer or {}
        note = answer.get("note")
        fields = {
            "approval": approval,
            "call_id": call_id,
            "tool": tool,
            "outcome": outcome,
            "by": answer.get("by"),
            "relayed_by": answer.get("relayed_by"),
            "approved_by": [given["by"] for given in answer.get("answers", ())],
            "note": self.redactor.text(note) if note else None,
            "scope": answer.get("scope"),
        }
        return self.event("approval", conversation, fields)

    def error(self, conversation: str | None, error: str, **fields: Any) -> Event:
        return self.event("error", conversation, {"error": self.redactor.text(error), **fields})

    def _mask_explanation(self, text: str, args: Any, masked_args: Any, *, quotes_values: bool) -> str:
        """A reason or an error may quote a value that was masked in the arguments. It must be masked here too."""
        if quotes_values and self.redactor.hides_all_values:
            return MASK
        return mask_quoted_values(text, args, masked_args, self.redactor)


def mask_quoted_values(text: str, args: Any, masked_args: Any, redactor: Redactor) -> str:
    if masked_args != args:
        hidden = set(_leaf_values(args)) - set(_leaf_values(masked_args))
        for value in sorted(hidden, key=len, reverse=True)[:MAX_QUOTED_VALUES]:
            text = mask_quote(text, value)
    return redactor.text(text)


def mask_quote(text: str, value: str, mask: str = MASK) -> str:
    """Masks as much of the value as the text quotes."""
    if len(value) < MIN_QUOTE_CHARS:
        return text
    start = text.find(value[:QUOTE_PREFIX_CHARS])
    if start < 0:
        return text
    length = 0
    for in_value, in_text in zip(value, text[start:], strict=False):
        if in_value != in_text:
            break
        length += 1
    return text.replace(value[:length], mask)


def _leaf_values(value: Any) -> Iterator[str]:
    """Every string and number in a JSON value, as text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _leaf_values(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
