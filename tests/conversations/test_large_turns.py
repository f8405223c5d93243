"""A large turn is worked on in threads and slices, and comes out as a small one does."""

import pytest

from proxy.conversations import keys
from tests.conversations.clients import each_api, each_stream
from tests.conversations.steps import LOOK_UP, SEARCH, TURNED_OFF
from tests.support.script import call, say

MIB = 1 << 20


def numbered(characters):
    """No two parts are alike, so one that is lost, doubled or moved shows."""
    return " ".join(f"{number:-<999}" for number in range(characters // 1000))


@each_api
async def test_a_large_history_goes_upstream_whole_and_keeps_its_label(bank):
    bank.agent.results["lookup_customer_account"] = numbered(3 * MIB)
    bank.model.will(LOOK_UP, SEARCH, say("I could not search."))

    await bank.agent.run("Look up ACC-0042, then search for the holder.")

    assert bank.model.requests[1].raw == bank.agent.sent[1]
    assert bank.model.requests[1].headers["Content-Length"] == str(len(bank.agent.sent[1]))
    assert (bank.agent.tools_run, bank.model.last_tool_result) == (["lookup_customer_account"], TURNED_OFF)


async def check_large_reply(bank):
    text, query = numbered(MIB // 4), numbered(2 * MIB + MIB // 4)
    bank.model.will(say(text) + call("web_search", query=query))
    bank.agent.tell("Search.")

    answer, [made] = await bank.agent.step()

    assert (answer, made.args) == (text, {"query": query})


@each_api
async def test_a_large_reply_reaches_the_client_whole(bank):
    await check_large_reply(bank)


@each_stream
async def test_a_large_stream_reaches_the_client_whole(bank):
    await check_large_reply(bank)


@pytest.mark.parametrize("before", [" ", "\\n", "\\u000a"])
def test_an_id_is_found_across_every_edge_of_a_window(before, monkeypatch):
    monkeypatch.setattr(keys, "SEARCH_WINDOW_CHARS", 100)
    random_part = "Zk81hQ72mXa0p3Rt" * 4
    for position in range(20, 110):
        assert random_part in keys.random_parts_in(f"{'.' * position}{before}{random_part}{before}.")
