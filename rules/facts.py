"""What a verdict may depend on besides the call. The proxy gathers it; the rules only read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from rules.provenance import Evidence


class Usage(NamedTuple):
    """What released calls have used of one limit."""

    calls: int = 0
    total: Decimal = Decimal(0)


class Unavailable(NamedTuple):
    """Stands for a data source that could not be read. A rule that needs it fails."""

    cause: str


@dataclass(slots=True)
class Facts:
    agent: str
    now: float  # seconds since the epoch
    model: str = ""
    principal: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)
    labels: frozenset[str] = frozenset()
    usage: Mapping[str, Usage] = field(default_factory=dict)  # by guard name; a missing one is unused
    data: Mapping[str, Any] = field(default_factory=dict)  # by source name: its value, or Unavailable
    evidence: Evidence = field(default_factory=Evidence)
