"""What an operator is shown, as plain data. The API sends it as it is, and the console draws it."""

from typing import Any

from aiohttp import web

from proxy.admin.access import SERVICES, Refusal, require
from proxy.audit.causes import tell
from proxy.audit.records import iso
from proxy.memory.conversation import Conversation
from proxy.store import inbox
from proxy.store.log import Filter
from proxy.store.rows import Approval
from proxy.store.search import Page, search
from proxy.turn.approvals.rows import masked, shown


def records_of(page: Page) -> list[dict[str, Any]]:
    """The oldest first."""
    return [{"id": id, **record} for id, record in sorted(page.found, key=lambda logged: logged.id)]


def approval_for(request: web.Request, approval: Approval) -> dict[str, Any]:
    if "approve" in require(request, "read", "approve").may:
        return shown(approval)
    return masked(shown(approval), request.app[SERVICES].setup.redactor)


async def stored_approval(request: web.Request, id: str) -> Approval | None:
    return await request.app[SERVICES].store.approval(id) if id.isascii() and id.isprintable() else None


async def open_approvals(request: web.Request, limit: int, after: str | None) -> tuple[list[dict[str, Any]], bool]:
    """A page of them, and whether there are more."""
    start = await stored_approval(request, after) if after else None
    if after and start is None:
        raise Refusal(400, '"after" must be the id of an approval.')
    found, more = await inbox.waiting(request.app[SERVICES].store, limit, start)
    return [approval_for(request, approval) for approval in found], more and bool(found)


async def conversation(request: web.Request, limit: int, before: int | None) -> tuple[dict[str, Any], int | None]:
    """Its labels and latest records, and where the earlier ones go on from."""
    store, name = request.app[SERVICES].store, request.match_info["id"]
    threads = [Conversation.from_row(row) for row in await inbox.conversations_named(store, name)]
    page = await search(store, Filter(conversation=name), limit, start=before)
    if not threads and not page.found and before is None:
        raise Refusal(404, "No conversation has this id. It may be past its retention.")
    story = {
        "id": name,
        "labels": sorted({label for thread in threads for label in thread.labels}),
        "threads": [_thread(thread) for thread in threads],
        "events": records_of(page),
    }
    return story, page.go_on_from


def _thread(thread: Conversation) -> dict[str, Any]:
    labels = [
        {"label": name, "time": iso(label["time"]), "cause": label["cause"], "story": tell(label["cause"])}
        for name, label in thread.labels.items()
    ]
    times = {"created": iso(thread.created), "touched": iso(thread.touched)}
    return {"agent": thread.agent, "principal": thread.principal, **times, "labels": labels}
