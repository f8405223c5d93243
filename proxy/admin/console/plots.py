"""The overview's figures, with every length as a percentage, so that its SVG fits any screen."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from proxy.audit.records import iso
from proxy.store.queries.summaries import DAY, HOUR, MINUTE, Count

DECISIONS = ("deny", "ask", "allow")  # from the axis outwards: the few that matter are compared most easily there
MOST_RANKED = 8


class Period(NamedTuple):
    title: str
    grain: int
    slots: int
    slots_to_a_tick: int


PERIODS = {
    "1h": Period("Hour", MINUTE, 60, 15),
    "24h": Period("Day", HOUR, 24, 6),
    "7d": Period("Week", DAY, 7, 2),
    "30d": Period("Month", DAY, 30, 7),
}


class Segment(NamedTuple):
    decision: str
    start: float
    length: float


class Bar(NamedTuple):
    name: str
    counts: Mapping[str, int]
    total: int
    segments: list[Segment]


class Plot(NamedTuple):
    totals: Counter[str]
    top: int
    over_time: list[Bar]  # each is named by its start
    rules: list[Bar]
    tools: list[Bar]


def plot(counts: Iterable[Count], period: Period, first_slot: int) -> Plot:
    slots: list[Counter[str]] = [Counter() for _ in range(period.slots)]
    rules: dict[str, Counter[str]] = defaultdict(Counter)
    tools: dict[str, Counter[str]] = defaultdict(Counter)
    for slot, tool, decision, rule, calls in counts:
        slots[min(slot - first_slot, period.slots - 1)][decision] += calls  # another replica's clock may be ahead
        tools[tool][decision] += calls
        if rule:
            rules[rule][decision] += calls
    top = _round_up(max(slot.total() for slot in slots))
    bars = [_bar(iso((first_slot + place) * period.grain), slot, top) for place, slot in enumerate(slots)]
    return Plot(sum(slots, Counter()), top, bars, _ranked(rules), _ranked(tools))


def _ranked(groups: Mapping[str, Counter[str]]) -> list[Bar]:
    largest = sorted(groups.items(), key=lambda group: (-group[1].total(), group[0]))[:MOST_RANKED]
    return [_bar(name, counts, largest[0][1].total()) for name, counts in largest]


def _bar(name: str, counts: Counter[str], full: int) -> Bar:
    segments, start = [], 0.0
    for decision in filter(counts.__getitem__, DECISIONS):
        segments.append(Segment(decision, round(start, 2), round(length := 100 * counts[decision] / full, 2)))
        start += length
    return Bar(name, counts, counts.total(), segments)


def _round_up(count: int) -> int:
    """To a number whose half is round too."""
    unit: int = 10 ** int(math.log10(max(count, 1)))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= count and step * unit % 2 == 0)
