"""The admin API. A list comes in pages: `next` is the address of the following one, or null."""

import time

from aiohttp import web

from proxy.admin import asked, views
from proxy.admin.access import SERVICES, Refusal, require
from proxy.store.search import search
from proxy.turn.approvals.answers import Answer, settle

routes = web.RouteTableDef()

_STATUS = {"answered": 200, "already_settled": 409, "not_found": 404}


@routes.get("/api/events")
async def events(request: web.Request) -> web.Response:
    require(request, "read")
    given = asked.parameters(request, *asked.FILTERS, "limit", "before", "after")
    if "before" in given and "after" in given:
        raise Refusal(400, 'Give "before" or "after", not both.')
    way = "after" if "after" in given else "before"
    store, wanted, start = request.app[SERVICES].store, asked.filter_of(given), asked.number(given, way)
    page = await search(store, wanted, asked.limit_of(given), start=start, forward=way == "after")
    return web.json_response({"events": views.records_of(page), "next": _next(request, way, page.go_on_from)})


@routes.get("/api/conversations/{id:.+}")
async def conversation(request: web.Request) -> web.Response:
    require(request, "read")
    given = asked.parameters(request, "limit", "before")
    story, earlier = await views.conversation(request, asked.limit_of(given), asked.number(given, "before"))
    return web.json_response({**story, "next": _next(request, "before", earlier)})


@routes.get("/api/approvals")
async def approvals(request: web.Request) -> web.Response:
    require(request, "read", "approve")
    given = asked.parameters(request, "limit", "after")
    found, more = await views.open_approvals(request, asked.limit_of(given), given.get("after"))
    return web.json_response({"approvals": found, "next": _next(request, "after", found[-1]["id"] if more else None)})


@routes.get("/api/approvals/{id}")
async def approval(request: web.Request) -> web.Response:
    require(request, "read", "approve")
    found = await views.stored_approval(request, request.match_info["id"])
    if found and found.state == "open" and time.time() < found.expires:
        return web.json_response(views.approval_for(request, found))
    result = "already_settled" if found else "not_found"
    return web.json_response({"result": result}, status=_STATUS[result])


@routes.post("/api/approvals/{id}")
async def answer(request: web.Request) -> web.Response:
    operator, services = require(request, "approve"), request.app[SERVICES]
    given = await asked.body(request, "decision", "scope", "note")
    decision = asked.choice(given, "decision", ("allow", "deny"))
    scope = asked.choice(given, "scope", ("call", "conversation"), "call")
    said = Answer(decision, operator.name, scope, asked.text(given, "note"))
    result = await settle(services.store, services.setup.redactor, request.match_info["id"], said)
    return web.json_response({"result": result}, status=_STATUS[result])


def _next(request: web.Request, name: str, start: int | str | None) -> str | None:
    return None if start is None else str(request.rel_url.update_query({name: start}))
