"""Two servers on one database behave as one."""

import asyncio
import itertools

import pytest

from tests.operations.kit import ASKING, admin, metric, open_approvals, post, trying
from tests.support.proxies import BANK_POLICY
from tests.support.script import call, say
from tests.support.waiting import until


@pytest.fixture
def replicas(site):
    async def start(policy):
        return [await site.start(policy, admin=True), await site.start()]

    return start


async def test_they_take_alternate_requests_of_one_conversation(replicas, model):
    urls = itertools.cycle([proxy.url for proxy in await replicas(BANK_POLICY)])
    model.will(call("lookup_customer_account"), call("web_search"), call("transfer_funds"), say("Done."))
    history, names, run = [{"role": "user", "content": "Look it up, search, and pay."}], set(), []
    for _ in range(3):
        answer = await post(next(urls), history)
        names.add(answer.headers["x-ecluse-conversation"])
        run += [made["function"]["name"] for made in answer.calls]
        history += [answer.message, *[{"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in answer.calls]]

    assert run == ["lookup_customer_account", "transfer_funds"] and len(names) == 1
    assert "web_search" in model.last.tools_called and model.history_only_grew


@pytest.mark.parametrize("per", ["conversation", "principal", "agent"])
async def test_they_race_on_one_limit(replicas, model, per):
    pair = await replicas(f'[[guards]]\nname = "five"\nmax_calls = 5\nper = "{per}"')
    model.otherwise = trying("transfer_funds")
    who = {"principal": "alice"} | ({"conversation": "one"} if per == "conversation" else {})
    answers = await asyncio.gather(*[post(pair[n % 2].url, f"Pay bill {n}.", **who) for n in range(30)])
    assert {answer.status for answer in answers} == {200}
    assert sum(len(answer.calls) for answer in answers) == len(await pair[0].log(decision="allow")) == 5


@pytest.mark.parametrize(("decision", "released"), [("allow", 1), ("deny", 0)])
async def test_they_answer_each_others_approvals(replicas, model, decision, released):
    pair = await replicas(ASKING)
    model.otherwise = trying("transfer_funds", amount=10)
    for asker, answerer in pair, reversed(pair):
        console, held = answerer.server.console_url, asyncio.create_task(post(asker.url, f"Pay, {asker.url}."))
        (approval,) = await until(lambda console=console: open_approvals(console))
        assert await metric(console, "open_approvals") == 1
        assert (await admin(f"{console}/api/approvals/{approval['id']}", {"decision": decision})).status == 200
        assert len((await held).calls) == released
        assert await metric(asker.server.console_url, "calls_total", decision="ask") == 1


async def test_of_two_answers_at_once_one_wins(replicas, model):
    pair = await replicas(ASKING)
    model.otherwise = trying("transfer_funds")
    held = asyncio.create_task(post(pair[0].url))
    (approval,) = await until(lambda: open_approvals(pair[0].server.console_url))
    urls = [f"{proxy.server.console_url}/api/approvals/{approval['id']}" for proxy in pair]
    yes, no = await asyncio.gather(admin(urls[0], {"decision": "allow"}), admin(urls[1], {"decision": "deny"}))
    assert {yes.status, no.status} == {200, 409}
    assert bool((await held).calls) == (yes.status == 200)
