"""What a verdict may depend on besides the call. The proxy gathers it; the rules only read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import Any, NamedTuple

from rules.call_history import CallHistory, PastCall
from rules.provenance import Evidence
from rules.readers.sets import Readers

# Totals are often money, so they must never be rounded. This precision is enough to add any two doubles exactly.
EXACT = Context(prec=1000)


class Usage(NamedTuple):
    """What released calls have used of one limit."""

    calls: int = 0
    total: Decimal = Decimal(0)

    def plus(self, amount: Decimal) -> "Usage":
        """The usage after one more call, which adds this amount."""
        return Usage(self.calls + 1, EXACT.add(self.total, amount))


class Unavailable(NamedTuple):
    """Stands for a data source that could not be read. A rule that needs it fails."""

    cause: str


@dataclass(slots=True)
class Facts:
    agent: str
    now: float  # In seconds since the epoch.
    model: str = ""
    principal: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()
    usage: Mapping[str, Usage] = field(default_factory=dict)  # By counter. One that is missing is unused.
    data: Mapping[str, Any] = field(default_factory=dict)  # By source name: its value, or Unavailable.
    evidence: Evidence = field(default_factory=Evidence)
    history: CallHistory = field(default_factory=CallHistory)
    conversation: str = ""  # Its name.
    workspace: str | None = None
    readers: Readers = field(default_factory=Readers)
    answered: PastCall | None = None  # For a label's `readers`, the call whose result they read.
