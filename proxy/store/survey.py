"""What the store has seen of tools, for the commands that work on a policy."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from sqlalchemy import func, or_, select, tuple_

from proxy.store.rows import ToolRow, decode
from proxy.store.store import Store
from proxy.store.tables import conversations, events, policies, tools

PAGE = 500


class Called(NamedTuple):
    agent: str
    tool: str  # as it is logged
    calls: int


async def declared_tools(store: Store) -> list[ToolRow]:
    return [ToolRow._make(row) for row in await store.queries.rows(select(tools).order_by(tools.c.agent, tools.c.tool))]


async def called_tools(store: Store) -> list[Called]:
    """Without the calls that were refused for their form, whose names a model may have made up."""
    query = (
        select(events.c.agent, events.c.tool, func.count())
        .where(events.c.kind == "call", or_(events.c.rule.is_(None), events.c.rule != "arguments"))
        .group_by(events.c.agent, events.c.tool)
    )
    return [Called._make(row) for row in await store.queries.rows(query) if row[0] and row[1]]


async def conversation_states(store: Store) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """Each conversation's agent and state, a page at a time."""
    key, last = (conversations.c.family, conversations.c.agent), ("", "")
    query = select(*key, conversations.c.state).where(conversations.c.agent != "").order_by(*key).limit(PAGE)
    while page := await store.queries.rows(query.where(tuple_(*key) > last)):
        for _, agent, state in page:
            yield agent, decode(state)
        last = page[-1][0], page[-1][1]


async def last_event(store: Store) -> int:
    return int((await store.queries.rows(select(func.max(events.c.id))))[0][0] or 0)


async def policy_text(store: Store, hash: str) -> str | None:
    found = await store.queries.rows(select(policies.c.text).where(policies.c.hash == hash))
    return found[0][0] if found else None
