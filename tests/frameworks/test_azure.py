"""The OpenAI SDK's Azure client, which has its own paths and its own header for the key."""

import pytest
from openai import AsyncAzureOpenAI

from tests.support.agents import ChatAgent, ResponsesAgent
from tests.support.proxies import BANK_POLICY
from tests.support.script import call, say


@pytest.mark.parametrize(
    ("client", "path"),
    [(ChatAgent, "/openai/deployments/scripted/chat/completions"), (ResponsesAgent, "/openai/responses")],
)
async def test_azures_routes_are_guarded(site, model, client, path):
    class OnAzure(client):
        @property
        def sdk(self):
            return AsyncAzureOpenAI(
                azure_endpoint=self.url, api_key=self.key, api_version="2025-04-01-preview", http_client=self.http
            )

    proxy = await site.start(BANK_POLICY + '[agents.azure]\nupstream = "UPSTREAM"')
    agent = OnAzure(f"{proxy.url}/agents/azure")
    model.will(call("web_search"), call("lookup_customer_account"), call("web_search"), say("I could not search."))

    async with agent.http:
        await agent.run("Search for the rate, look up ACC-0042, then search for the holder.")

    assert agent.tools_run == ["web_search", "lookup_customer_account"]
    assert model.last.path == f"{path}?api-version=2025-04-01-preview"
    assert model.last.headers["api-key"] == agent.key
