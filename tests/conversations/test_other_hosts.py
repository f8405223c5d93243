"""Google's routes and keys, and the known dialects under the paths of other hosts."""

import pytest
from anthropic import AsyncAnthropicBedrockMantle, AsyncAnthropicFoundry, AsyncAnthropicVertex
from google import genai
from google.genai.errors import APIError
from google.oauth2.credentials import Credentials

from tests.conversations.clients import once, with_clients
from tests.conversations.steps import LOOK_UP, SEARCH, TURNED_OFF, may_search, play
from tests.support.agents import GeminiAgent, MessagesAgent, MistralAgent
from tests.support.proxies import BANK_POLICY
from tests.support.script import call, raw, say

HELLO = {"contents": [{"parts": [{"text": "Hello."}]}]}
PROJECT = "projects/p/locations/europe-west1"
KEYS = 'key_env = "AGENT_KEY"\nupstream_key_env = "PROVIDER_KEY"'


class GeminiInAProject(GeminiAgent):
    @property
    def sdk(self):
        options = {"base_url": self.url, "httpx_async_client": self.http}
        place = {"project": "p", "location": "europe-west1", "credentials": Credentials(self.key)}
        return genai.Client(vertexai=True, http_options=options, **place)


class ClaudeOnVertex(MessagesAgent):
    @property
    def sdk(self):
        place = {"project_id": "p", "region": "europe-west1", "access_token": self.key}
        return AsyncAnthropicVertex(base_url=f"{self.url}/v1", http_client=self.http, max_retries=0, **place)


class ClaudeOnFoundry(MessagesAgent):
    @property
    def sdk(self):
        return AsyncAnthropicFoundry(base_url=self.url, api_key=self.key, http_client=self.http, max_retries=0)


class ClaudeOnMantle(MessagesAgent):
    @property
    def sdk(self):
        return AsyncAnthropicBedrockMantle(base_url=self.url, api_key=self.key, http_client=self.http, max_retries=0)


class StoredMistralAgent(MistralAgent):
    async def _ask(self):
        request = self.request()
        del request["model"]
        return (await self.sdk.agents.complete_async(agent_id="ag_1", **request)).model_dump()


@pytest.fixture
def agent_of(site):
    def agent_of(kind, bank):
        agent = kind(bank.proxy.url, stream=bank.stream)
        site.stack.push_async_callback(agent.http.aclose)
        return agent

    return agent_of


@with_clients("chat", "chat streamed")
@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (GeminiInAProject, f"/v1beta1/{PROJECT}/publishers/google/models/scripted:"),
        (ClaudeOnVertex, f"/v1/{PROJECT}/publishers/anthropic/models/scripted:"),
    ],
)
async def test_a_project_on_vertex_is_guarded_and_its_token_exchanged(open_bank, site, agent_of, kind, path):
    site.environ |= {"AGENT_KEY": "agent-key", "PROVIDER_KEY": "providers-token"}
    bank = await open_bank(agent=KEYS)
    agent = agent_of(kind, bank)

    await play(bank, agent, LOOK_UP, SEARCH)

    assert agent.tools_run == ["lookup_customer_account"] and bank.model.last_tool_result == TURNED_OFF
    assert bank.model.last.path.startswith(path) and (":stream" in bank.model.last.path) == bank.stream
    assert bank.model.last.headers["authorization"] == "Bearer providers-token"
    assert "x-goog-api-key" not in bank.model.last.headers
    assert {record["model"] for record in await bank.log(kind="call")} == {"scripted"}
    assert await may_search(bank, agent_of(kind, bank))


@once
@pytest.mark.parametrize(("kind", "header"), [(ClaudeOnFoundry, "x-api-key"), (ClaudeOnMantle, "authorization")])
async def test_messages_under_another_hosts_path_is_guarded(open_bank, agent_of, kind, header):
    bank = await open_bank('[agents.default]\nupstream = "UPSTREAM/anthropic"\n' + BANK_POLICY)
    agent = agent_of(kind, bank)

    await play(bank, agent, LOOK_UP, SEARCH)

    assert agent.tools_run == ["lookup_customer_account"] and bank.model.last.path == "/anthropic/v1/messages"
    assert bank.model.last.headers[header].endswith("agent-key")


@with_clients("gemini")
async def test_a_count_of_tokens_has_the_hidden_rounds(bank, agent_of):
    bank.model.signs = False  # the SDK leaves out the instruction, which the scripted signatures cover
    claude = agent_of(ClaudeOnVertex, bank)
    for agent in bank.agent, claude:
        await play(bank, agent, LOOK_UP, SEARCH)
    bank.model.will(raw({"totalTokens": 7}), raw({"input_tokens": 8}))
    gemini, request = bank.agent.sdk, claude.request()
    del request["max_tokens"]

    assert (await gemini.aio.models.count_tokens(model="m", contents=bank.agent.history)).total_tokens == 7
    assert bank.model.last_tool_result == TURNED_OFF
    assert (await claude.sdk.messages.count_tokens(**request)).input_tokens == 8
    assert bank.model.last_tool_result == TURNED_OFF


@once
async def test_an_agent_that_mistral_stores_is_guarded_and_may_bring_any_hosted_tool(open_bank, agent_of):
    bank = await open_bank()
    agent = agent_of(StoredMistralAgent, bank)
    await play(bank, agent, LOOK_UP, SEARCH)
    assert agent.tools_run == ["lookup_customer_account"] and bank.model.last.path == "/v1/agents/completions"

    await bank.proxy.restart(BANK_POLICY.replace('["web_search"]', '["hosted.*"]'))
    agent.url = bank.proxy.url

    with pytest.raises(Exception, match=r"(?s)403.*hosted\.prompt"):
        await agent.run("Search.")


@once
@pytest.mark.parametrize("fields", [{}, {"agent_id": ""}, {"agent_id": 7}])
async def test_a_request_that_names_no_stored_agent_does_not_reach_mistral(open_bank, http, fields):
    bank = await open_bank()
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}], **fields}

    response = await http.post(f"{bank.proxy.url}/v1/agents/completions", json=body)

    assert response.status == 400 and "agent_id" in await response.text()
    assert not bank.model.requests


@once
@pytest.mark.parametrize(("base", "expected"), [("", ""), ("/v1beta", ""), ("/gemini", "/gemini")])
async def test_the_client_chooses_the_version(open_bank, http, base, expected):
    bank = await open_bank(f'[agents.default]\nupstream = "UPSTREAM{base}"')
    paths = [
        "/v1/models/m:generateContent",
        "/v1alpha/tunedModels/m:generateContent",
        "/v1beta/models/m:batchEmbedContents",
        f"/v1beta1/{PROJECT}/publishers/google/models/m:predict",
        "/upload/v1/files",
    ]
    for path in paths:
        bank.model.will(raw({"usageMetadata": {}}))
        assert (await http.post(bank.proxy.url + path, json=HELLO)).status == 200

    assert [asked.path for asked in bank.model.requests] == [expected + path for path in paths]


@once
async def test_what_cannot_be_judged_is_refused_with_the_reason_in_googles_shape(bank, http):
    cases = [
        ("/v1beta/cachedContents", {}, 403, "cached content"),
        (f"/v1beta1/{PROJECT}/cachedContents", {}, 403, "cached content"),
        ("/v1/models/m:generateContent", HELLO | {"cachedContent": "cachedContents/c1"}, 400, "cachedContents/c1"),
        ("/v1/interactions", {}, 403, "Interactions API"),
        ("/v1alpha/auth_tokens", {}, 403, "Live API"),
        ("/v1beta/models/m:batchGenerateContent", {}, 403, "could return a call"),
        (f"/v1/{PROJECT}/endpoints/1:predict", {}, 403, "could return a call"),
        ("/", HELLO, 403, "project and location"),
    ]
    for path, body, status, words in cases:
        reply = await http.post(bank.proxy.url + path, json=body, headers={"x-goog-api-key": "k"})
        error = (await reply.json())["error"]
        assert (reply.status, error["code"], error["status"].isupper()) == (status, status, True)
        assert words in error["message"]

    live = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
    reply = await http.get(bank.proxy.url + live, headers={"Upgrade": "websocket", "Connection": "Upgrade"})
    assert reply.status == 426 and "Live" in (await reply.json())["error"]["message"]
    assert bank.model.requests == []


@once
async def test_a_key_in_the_query_picks_its_agent_and_goes_no_further(open_bank, site, http):
    site.environ |= {"AGENT_KEY": "agent-key", "PROVIDER_KEY": "providers-key"}
    bank = await open_bank(agent=KEYS)
    url = f"{bank.proxy.url}/v1beta/models/m:streamGenerateContent?alt=sse&key="
    bank.model.will(say("Hello."))

    assert [(await http.post(url + key, json=HELLO)).status for key in ("agent-key", "wrong")] == [200, 401]
    assert bank.model.last.path.endswith("?alt=sse") and bank.model.last.headers["x-goog-api-key"] == "providers-key"


@once
async def test_a_key_in_the_query_reaches_the_provider_and_no_log(site, model, http, client, stream):
    proxy = await site.serve()
    model.will(call("web_search"), raw({"error": {"message": "Bad key: hunter2"}}), raw(b"{"), raw(status=307))
    for path in *["models/m:generateContent"] * 3, "interactions":
        assert (await http.post(f"{proxy.url}/v1beta/{path}?key=hunter2", json=HELLO)).status >= 400
    await proxy.stop()

    records = await proxy.log()
    assert model.last.path.endswith("?key=hunter2") and len(records) == 5 and records[-1]["kind"] == "refusal"
    assert "hunter2" not in str(records) + proxy.command.stdout + proxy.command.stderr


@with_clients("gemini streamed")
async def test_the_sdk_raises_an_error_that_comes_in_a_stream_that_has_begun(bank):
    quota = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Too many."}}
    bank.model.will(LOOK_UP, say("Searching.") + SEARCH, raw([quota], 429))

    with pytest.raises(APIError, match="Too many") as raised:
        await bank.agent.run("Go.")

    assert (raised.value.code, raised.value.status) == (429, "RESOURCE_EXHAUSTED")


@with_clients("vertex", "vertex streamed")
async def test_a_client_that_sends_no_id_back_keeps_its_counts_and_hidden_rounds(open_bank):
    bank = await open_bank('[[guards]]\nname = "two"\ntools = ["transfer_funds"]\nmax_calls = 2\n' + BANK_POLICY)
    pay = call("transfer_funds", amount=5)
    bank.model.will(LOOK_UP, SEARCH + pay, pay, pay, say("Done."))
    bank.agent.tell("Go.")

    while (await bank.agent.step())[1]:
        for part in bank.agent.history[-2]["parts"] + bank.agent.history[-1]["parts"]:
            (part.get("function_call") or part["function_response"]).pop("id")

    assert bank.agent.tools_run.count("transfer_funds") == 2
    assert [line.is_error for line in bank.model.last.lines if line.role == "tool"] == [False, True, False, False, True]


@with_clients("gemini")
@pytest.mark.parametrize("is_quoted", [False, True])
async def test_a_call_that_a_hand_over_reports_is_counted_once(open_bank, is_quoted):
    bank = await open_bank('[[guards]]\nname = "two"\ntools = ["transfer_funds"]\nmax_calls = 2\n')
    pay = call("transfer_funds", amount=5)
    said = "The first of the three bills, that of the plumber in Villeurbanne, is settled, and Ana does the rest."
    await play(bank, bank.agent, pay, say(said))
    transcript = ["For context:", "[desk] called tool `transfer_funds` with parameters: {'amount': 5}"]
    transcript += [f"[desk] said: {said}"] if is_quoted else []  # A quote makes the two share their counters.
    helper = bank.new_agent()
    helper.restore([{"role": "user", "parts": [{"text": text} for text in transcript]}])

    await play(bank, helper, pay, pay)

    assert helper.tools_run == ["transfer_funds"]


@once
@pytest.mark.parametrize(
    "path",
    [
        "/v1beta/models/m:streamGenerateContent",
        "/v1/agents/completions",
        f"/v1/{PROJECT}/publishers/anthropic/models/m:rawPredict",
    ],
)
async def test_a_newly_guarded_route_in_pass_routes_still_passes_with_a_warning(open_bank, http, caplog, path):
    bank = await open_bank(agent='pass_routes = ["/*"]')
    bank.model.otherwise = lambda asked: raw(b"as it came")

    for _ in range(2):
        assert await (await http.post(bank.proxy.url + path, data=b"")).read() == b"as it came"

    assert bank.model.last.path == path and caplog.text.count("CALLS ARE NOT JUDGED") == 1


@with_clients("chat", "responses", "messages", "gemini")
async def test_pass_routes_leaves_the_other_routes_guarded(open_bank, client):
    bank = await open_bank(agent=f'pass_routes = ["{"/v1/batches*" if client == "gemini" else "/*"}"]')
    bank.model.will(LOOK_UP, SEARCH, say("I cannot."))
    await bank.agent.run("Look up ACC-0042, then search.")
    assert bank.agent.tools_run == ["lookup_customer_account"]


@with_clients("chat", "responses", "messages")
@pytest.mark.parametrize(
    "fields",
    [
        {"model": "@preset/research"},
        {"model": "openai/gpt-5@preset/research"},
        {"models": ["@preset/research"]},
        {"preset": "research"},
        {"extra_body": {"google": {"cached_content": "cachedContents/c1"}}},
    ],
)
async def test_stored_settings_that_may_bring_tools_are_judged_as_a_stored_prompt(open_bank, http, fields):
    bank = await open_bank(BANK_POLICY + '[[guards]]\nname = "g"\ntools = ["hosted.*"]\nafter = ["private"]')
    bank.model.will(say("Hello."), LOOK_UP, say("Done."))
    bank.agent.tell("Hello.")
    url, body = bank.agent.on_the_wire()
    assert (await http.post(url, json=body | fields)).status == 200

    await bank.agent.run("Look up ACC-0042.")
    bank.agent.tell("Go on.")
    reply = await http.post(url, json=bank.agent.on_the_wire()[1] | fields)

    assert reply.status == 403 and "hosted.prompt" in await reply.text() and len(bank.model.requests) == 3
