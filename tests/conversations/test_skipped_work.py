"""An ordinary turn skips some work. Each turn here differs from an ordinary one in just one way, and so needs it."""

import asyncio
import json

import pytest

from proxy.turn import turn
from tests.conversations.clients import both_databases, once, with_clients
from tests.conversations.steps import LOOK_UP, SEARCH, TRANSFER, gets_through, may_search, on_transfers, play
from tests.support.proxies import BANK_POLICY
from tests.support.script import say

SESSION = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "5f0c2a9e-77b1-4c3d-9a10-6e2f8d4b1c55"}


@both_databases
async def test_a_label_that_is_set_while_the_provider_thinks_holds_for_its_reply(bank):
    slow, quick = bank.new_agent(conversation="case-1"), bank.new_agent(conversation="case-1")
    await play(bank, slow)
    has_read = asyncio.Event()
    bank.model.will(SEARCH.after(has_read), LOOK_UP, say("Found."), say("I could not search."))
    searching = asyncio.create_task(slow.run("Search."))
    await bank.model.was_asked(2)

    await quick.run("Look up ACC-0042.")
    has_read.set()
    await searching

    assert (quick.tools_run, slow.tools_run) == (["lookup_customer_account"], [])


@once
async def test_a_transaction_that_fails_leaves_nothing_for_the_next(bank, monkeypatch):
    agent, decide_reply = bank.new_agent(conversation="case-1"), turn.decide_reply
    await play(bank, agent, LOOK_UP)

    async def fail(tx):
        tx.conversation.labels.clear()
        raise RuntimeError

    async def decide_after_a_failure(context, *arguments, **options):
        with pytest.raises(RuntimeError):
            await context.session.transact(fail)
        return await decide_reply(context, *arguments, **options)

    monkeypatch.setattr(turn, "decide_reply", decide_after_a_failure)
    assert not await may_search(bank, agent)


@once
@pytest.mark.parametrize("link", [{"conversation": "case-1"}, {"headers": SESSION}], ids=["sibling", "session"])
async def test_a_conversation_that_has_begun_stores_the_label_that_a_linked_one_sets_later(open_bank, link):
    bank = await open_bank(BANK_POLICY + '[agents.other]\nupstream = "UPSTREAM"\n')
    other = bank.new_agent(name="other", **link)
    await play(bank, other)
    await play(bank, bank.new_agent(**link), LOOK_UP)

    assert not await may_search(bank, other)
    assert [record["agent"] for record in await bank.log(kind="label")] == ["default", "other"]


@with_clients("chained")
async def test_a_reply_that_another_principal_continues_passes_its_labels_on(bank):
    ann, bob = bank.new_agent(principal="ann"), bank.new_agent(principal="bob")
    await play(bank, ann, LOOK_UP)
    bob.restore(ann.snapshot())

    assert not await may_search(bank, bob)


@once
async def test_a_message_that_mentions_the_conversations_own_call_is_not_the_users(open_bank):
    bank = await open_bank(on_transfers("""require = 'last_user.startsWith("Yes")'"""))
    await play(bank, bank.agent, LOOK_UP)

    assert not await gets_through(bank, bank.agent, TRANSFER, asking=f"Yes, says {bank.agent.calls_run[0].id}.")
    assert await gets_through(bank, bank.agent, TRANSFER, asking="Yes, pay.")


@once
@pytest.mark.parametrize(
    ("header", "value", "requirement"),
    [("principal", "ann", 'principal == "ann"'), ("context", json.dumps({"tier": "gold"}), 'context.tier == "gold"')],
)
async def test_each_header_is_read_when_it_comes_alone(open_bank, header, value, requirement):
    bank = await open_bank(on_transfers(f"require = '{requirement}'"))

    assert await gets_through(bank, bank.new_agent(headers={f"x-ecluse-{header}": value}), TRANSFER)
    assert not await gets_through(bank, bank.agent, TRANSFER)


@once
@pytest.mark.parametrize("field", ["user", "safety_identifier", "metadata"])
async def test_each_field_for_the_end_user_tells_two_people_apart_when_it_comes_alone(bank, field):
    ann, bob = (bank.new_agent(**{field: {"user_id": id} if field == "metadata" else id}) for id in ("ann", "bob"))
    await play(bank, ann)
    bob.restore(ann.snapshot())

    await play(bank, bob)

    assert bob.conversation != ann.conversation
