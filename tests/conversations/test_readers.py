"""A label's readers: how they narrow, pass on, and fail closed."""

import json

import pytest

from tests.conversations.clients import both_databases, each_api, once, with_clients
from tests.conversations.steps import LOOK_UP, gets_through, play
from tests.support.script import call, say

LABEL = '[[labels]]\nname = "customer"\ntools = ["lookup_customer_account"]\n'
READERS = """readers = '[result.email, "@bank.example"]'\n"""
GUARD = '[[guards]]\nname = "readers"\ntools = ["send_email"]\nrequire = "may_read(args.to)"\n'
POLICY = GUARD + LABEL + READERS
ANA, BEN, DESK = "ana@mail.example", "ben@mail.example", "desk@bank.example"
SUMMARY = "The holder owes the ironworks a large sum since March, and has asked twice for a longer delay to repay it."
TERMS = (
    "This statement is given for information only, and the general terms of the bank apply to every line of it. " * 2
)


async def read(bank, agent, email, *after, **record):
    agent.results["lookup_customer_account"] = json.dumps({"email": email, **record})
    await play(bank, agent, LOOK_UP, *after)


async def reached(bank, agent, asking="Please go on."):
    before = len(agent.calls_run)
    await play(bank, agent, *(call("send_email", to=to) for to in (ANA, BEN, DESK)), asking=asking)
    return [made.args["to"] for made in agent.calls_run[before:]]


@each_api
async def test_each_read_narrows_the_readers(open_bank):
    bank = await open_bank(POLICY)
    assert await reached(bank, bank.agent) == [ANA, BEN, DESK]
    await read(bank, bank.agent, ANA.upper())
    assert await reached(bank, bank.agent) == [ANA, DESK]
    await read(bank, bank.agent, BEN)
    assert await reached(bank, bank.agent) == [DESK]


@both_databases
async def test_readers_follow_a_summary_into_a_conversation_that_has_the_label_already(open_bank):
    bank = await open_bank(POLICY)
    await read(bank, bank.agent, ANA, say(SUMMARY))
    await bank.proxy.restart()
    assert await reached(bank, bank.new_agent(), asking=SUMMARY) == [ANA, DESK]

    other = bank.new_agent()
    await read(bank, other, BEN)
    assert await reached(bank, other, asking=SUMMARY) == [DESK]


@once
async def test_records_that_share_their_small_print_keep_their_own_readers(open_bank):
    bank = await open_bank(POLICY)
    await read(bank, bank.agent, ANA, terms=TERMS)
    other = bank.new_agent()
    await read(bank, other, BEN, terms=TERMS)
    assert await reached(bank, other) == [BEN, DESK]


@once
async def test_nobody_may_read_before_the_result_has_come(open_bank):
    bank = await open_bank(POLICY)
    bank.agent.results["lookup_customer_account"] = json.dumps({"email": ANA})
    await play(bank, bank.agent, LOOK_UP + call("send_email", to=DESK))
    assert bank.agent.tools_run == ["lookup_customer_account"]
    assert await gets_through(bank, bank.agent, call("send_email", to=DESK))


@once
async def test_nobody_may_read_while_a_result_is_missing_from_the_history(open_bank):
    bank = await open_bank(POLICY)
    await read(bank, bank.agent, ANA)
    bank.model.will(LOOK_UP)
    await bank.agent.step()
    del bank.agent.history[-2:]
    assert await reached(bank, bank.agent) == []


@once
async def test_nobody_may_read_if_the_expression_fails_and_the_log_says_why(open_bank):
    bank = await open_bank(POLICY)
    bank.agent.results["lookup_customer_account"] = '{"mail": "a"}'
    await play(bank, bank.agent, LOOK_UP)
    assert await reached(bank, bank.agent) == []
    [record] = await bank.log(kind="error")
    assert 'result has no field "email"' in record["error"]


@once
async def test_readers_that_a_later_policy_adds_are_read_from_the_history(open_bank):
    bank = await open_bank(GUARD + LABEL)
    await read(bank, bank.agent, ANA)
    await bank.proxy.restart(POLICY)
    assert await reached(bank, bank.agent) == [ANA, DESK]


@once
async def test_an_entry_without_readers_restricts_nobody(open_bank):
    bank = await open_bank(POLICY + '[[labels]]\nname = "customer"\ntools = ["web_search"]\n')
    await play(bank, bank.agent, call("web_search", query="rates"))
    assert await reached(bank, bank.agent) == [ANA, BEN, DESK]
    await read(bank, bank.agent, ANA)
    assert await reached(bank, bank.agent) == [ANA, DESK]


@once
@pytest.mark.parametrize("later_reads", [0, 17])
async def test_readers_cover_a_scope_however_many_conversations_label_it(open_bank, later_reads):
    bank = await open_bank(POLICY + 'scope = "agent"\n')
    await read(bank, bank.agent, ANA, call("send_email", to=ANA))
    assert bank.agent.tools_run[-1] == "send_email"
    for _ in range(later_reads):
        await read(bank, bank.new_agent(), BEN)
    assert await reached(bank, bank.new_agent()) == ([DESK] if later_reads else [ANA, DESK])


@once
async def test_readers_reach_a_sibling_under_another_agent(open_bank):
    bank = await open_bank(GUARD + LABEL + READERS + 'agents = ["default"]\n[agents.other]\nupstream = "UPSTREAM"\n')
    await read(bank, bank.new_agent(conversation="case-1"), ANA)
    assert await reached(bank, bank.new_agent(name="other", conversation="case-1")) == [ANA, DESK]


@once
async def test_a_link_is_judged_with_the_readers_of_the_result_that_has_just_come(open_bank):
    links = '[[guards]]\nname = "links"\ntools = ["reply.link"]\nrequire = \'may_read("web@" + host(args.url))\'\n'
    bank = await open_bank(links + LABEL + READERS)
    bank.agent.results["lookup_customer_account"] = json.dumps({"email": ANA})
    reply = say("See https://bank.example/a or https://other.example/b now.")

    assert await play(bank, bank.agent, reply) == reply.text
    assert await play(bank, bank.agent, LOOK_UP, reply) == "See https://bank.example/a or [link removed] now."


@with_clients("responses")
async def test_a_hosted_tool_is_withdrawn_once_its_provider_may_not_read(open_bank):
    hosted = '[[guards]]\nname = "hosted"\ntools = ["hosted.*"]\nrequire = \'may_read("the provider")\'\n'
    bank = await open_bank(hosted + LABEL + READERS)
    await read(bank, bank.agent, ANA, say(SUMMARY))

    for asking, is_offered in ("What are the rates?", True), (SUMMARY, False):
        await play(bank, bank.new_agent(hosted_tools=[{"type": "web_search"}]), asking=asking)
        assert ({"type": "web_search"} in bank.model.requests[-1].body["tools"]) == is_offered


@once
async def test_readers_follow_a_summary_to_an_agent_whose_own_labels_have_none(open_bank):
    bank = await open_bank(POLICY + 'agents = ["default"]\n[agents.other]\nupstream = "UPSTREAM"\n')
    await read(bank, bank.agent, ANA, say(SUMMARY))
    assert await reached(bank, bank.new_agent(name="other"), asking=SUMMARY) == [ANA, DESK]
