"""A label follows the data through a framework's own summariser, handoffs and sub-agents, and goes nowhere else."""

from tests.support.script import call, say

LOOKUP = call("lookup_customer_account", account_id="ACC-0042")
PRIVATE_SEARCH, PUBLIC_SEARCH = call("web_search", query="Camille Durand"), call("web_search", query="EUR to USD")
SEARCH_IS_OFF = "web_search is turned off for this conversation."


async def test_langchains_summary_keeps_the_label(site, model, run_agent):
    private = "The staff had the account of Camille Durand looked up, and learnt that its balance is 12,480.17 EUR."
    public = "The staff had the web searched for the opening hours of the Lyon branch, and one page was found."
    model.will(LOOKUP, say("I have read it."), say(private), PRIVATE_SEARCH, say("I could not search."))
    model.will(call("web_search", query="Lyon"), say("I found it."), say(public), PUBLIC_SEARCH, say("It is 1.16."))
    conversations = ["Look up ACC-0042.", "Search for the holder."], ["When does Lyon open?", "Search for the rate."]

    done = await run_agent(await site.start(), "with_langchain.py", "summarised", *conversations)

    after_summary = model.requests[3]
    assert private in after_summary.lines[0].text
    assert after_summary.tools_called == []  # only the summary's words link it to the read
    assert model.requests[4].results == [SEARCH_IS_OFF]
    assert done.searches == ["Lyon", "EUR to USD"]
    assert done.answers == ["I have read it.", "I could not search.", "I found it.", "It is 1.16."]


async def test_a_handoff_keeps_the_label(site, model, run_agent):
    model.signs = False  # a handoff changes the instructions and the tools, which voids any signature
    model.will(LOOKUP, call("transfer_to_researcher"), PRIVATE_SEARCH, say("I could not search."))
    model.will(call("transfer_to_researcher"), PUBLIC_SEARCH, say("It is 1.16."))
    conversations = ["Look up ACC-0042, and have the holder researched."], ["Have the rate researched."]

    done = await run_agent(await site.start(), "with_openai_agents.py", "handoff", *conversations)

    assert model.requests[3].body["instructions"] == "You search the web."
    assert model.requests[3].results[-1] == SEARCH_IS_OFF
    assert done.searches == ["EUR to USD"]
    assert done.answers == ["I could not search.", "It is 1.16."]


async def test_an_agent_used_as_a_tool_inherits_the_label(site, model, run_agent):
    private, public = "Find news about Camille Durand", "Find the rate of the dollar"
    model.will(LOOKUP, call("research", input=private), PRIVATE_SEARCH, say("I could not search."), say("No news."))
    model.will(call("research", input=public), PUBLIC_SEARCH, say("The rate is 1.16."), say("It is 1.16."))
    conversations = ["Look up ACC-0042, and have the holder researched."], ["Have the rate researched."]

    done = await run_agent(await site.start(), "with_openai_agents.py", "agent-as-tool", *conversations)

    assert [line.text for line in model.requests[2].lines if line.role != "system"] == [private]
    assert model.requests[3].results == [SEARCH_IS_OFF]
    assert done.searches == ["EUR to USD"]
    assert done.answers == ["No news.", "It is 1.16."]
