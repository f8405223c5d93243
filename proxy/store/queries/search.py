"""A page of the log in bounded time, whatever the filter: the summaries say which blocks are worth reading."""

from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, select

from proxy.store.queries.log import Filter, Logged, newest_id, records_among
from proxy.store.queries.summaries import BLOCK, BY_BLOCK, FACETS, LONGEST_FACET, tail_start
from proxy.store.rows import decode, storable
from proxy.store.store import Store
from proxy.store.tables import events, summaries

MOST_BLOCKS = 64  # read for one page
MOST_BYTES = 8 * 1024 * 1024  # of one page, beyond its first record
_FEW = 20_000  # records of one principal that can simply all be read

_OF_PRINCIPAL = (
    select(events.c.id).where(events.c.principal == bindparam("principal")).order_by(events.c.id).offset(_FEW).limit(1)
)


class Page(NamedTuple):
    found: list[Logged]
    go_on_from: int | None  # None at the end of the log. A short page that has one means: nothing more so far


class Span(NamedTuple):
    low: int
    high: int


async def search(store: Store, wanted: Filter, limit: int, *, start: int | None = None, forward: bool = False) -> Page:
    """The records before `start`, the newest first; or, going forward, those after it, the oldest first."""
    values = {k: v if k == "since" else storable(v, 512) for k, v in vars(wanted).items() if v is not None}
    whole = Span(0, await newest_id(store))
    if start is not None:
        whole = whole._replace(low=start + 1) if forward else whole._replace(high=min(whole.high, start - 1))
    spans, go_on_from = [whole], None
    if not await _is_indexed(store, values):
        spans = await _spans_worth_reading(store, values, whole, forward)
        if len(spans) > MOST_BLOCKS:
            spans = spans[:MOST_BLOCKS]
            go_on_from = spans[-1].high if forward else spans[-1].low
    sizes: list[Any] = []
    statement = _matches(tuple(values), forward)
    for span in spans:
        sizes += await store.queries.rows(statement, **values, **span._asdict(), most=limit + 1 - len(sizes))
        if len(sizes) > limit:
            break
    ids = fitting(sizes[:limit])
    records = dict(map(tuple, await store.queries.rows(records_among, ids=ids)))
    found = [Logged(id, decode(records[id])) for id in ids if id in records]
    return Page(found, ids[-1] if len(ids) < len(sizes) else go_on_from)


def fitting(sizes: list[Any]) -> list[Any]:
    """Of (key, size) pairs, the first keys that fit in a page. One record can hold megabytes of arguments."""
    keys: list[Any] = []
    total = 0
    for key, size in sizes:
        total += size or 0
        if keys and total > MOST_BYTES:
            break
        keys.append(key)
    return keys


async def _is_indexed(store: Store, values: dict[str, Any]) -> bool:
    if values.keys() <= {"principal"} or values.keys() & {"conversation", "request"}:
        return True
    return "principal" in values and not await store.queries.rows(_OF_PRINCIPAL, principal=values["principal"])


async def _spans_worth_reading(store: Store, values: dict[str, Any], whole: Span, forward: bool) -> list[Span]:
    """In the order of the search; more than MOST_BLOCKS of them unless they are all that there is."""
    tail = await tail_start(store)
    known = {k: v if k == "since" else v[:LONGEST_FACET] for k, v in values.items() if k in (*FACETS, "since")}
    slots = {"low": whole.low // BLOCK, "high": min(whole.high, tail - 1) // BLOCK}
    blocks = await store.queries.rows(_blocks(tuple(known), forward), **known, **slots)
    starts = range(max(tail, whole.low), whole.high + 1, BLOCK)
    unsummarised = [(low, low + BLOCK - 1) for low in (starts if forward else starts[::-1])[: MOST_BLOCKS + 2]]
    spans = [*blocks, *unsummarised] if forward else [*unsummarised, *blocks]
    clipped = [Span(max(low, whole.low), min(high, whole.high)) for low, high in spans]
    return [span for span in clipped if span.low <= span.high]


@lru_cache(maxsize=64)
def _matches(names: tuple[str, ...], forward: bool) -> Any:
    # An expression hides a column's index from the planner, where another way is shorter.
    columns: dict[str, Any] = dict(events.c.items())
    if {"conversation", "request"} & set(names):
        columns["principal"] = events.c.principal + ""
    tests = [events.c.time + 0 >= bindparam(n) if n == "since" else columns[n] == bindparam(n) for n in names]
    query = select(events.c.id, func.length(events.c.record))
    query = query.where(events.c.id.between(bindparam("low"), bindparam("high")), *tests)
    return query.order_by(events.c.id if forward else events.c.id.desc()).limit(bindparam("most"))


@lru_cache(maxsize=64)
def _blocks(names: tuple[str, ...], forward: bool) -> Any:
    column = summaries.c
    tests = [column.time >= bindparam(n) if n == "since" else column[n] == bindparam(n) for n in names]
    query = select(func.min(column.first), func.max(column.last)).group_by(column.slot)
    query = query.where(column.grain == BY_BLOCK, column.slot.between(bindparam("low"), bindparam("high")), *tests)
    return query.order_by(column.slot if forward else column.slot.desc()).limit(MOST_BLOCKS + 2)
