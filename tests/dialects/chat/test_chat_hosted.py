import json

import pytest

from tests.dialects.chat.wire import TOOLS, USER, exchange

PLAIN = {"model": "m", "messages": [USER], "tools": TOOLS}
SEARCH, IMAGES = {"type": "web_search"}, {"type": "image_generation"}


def names(chat):
    return [str(hosted.call.tool) for hosted in chat.request.hosted]


def withdrawn(chat, count=None):
    chat.withdraw(chat.request.hosted[:count])
    return json.loads(chat.body())


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        ({"type": "web_search_premium"}, "web_search"),
        ({"type": "openrouter:web_search"}, "web_search"),
        ({"type": "browser_search"}, "web_search"),
        ({"google_search": {}}, "web_search"),
        ({"type": "builtin_function", "function": {"name": "$web_search"}}, "web_search"),
        ({"type": "openrouter:web_fetch"}, "web_fetch"),
        ({"type": "code_execution_20250825"}, "code_execution"),
        ({"type": "document_library", "library_ids": ["a"]}, "document_library"),
        ({"type": "something_new", "limit": 2**70 + 1, "ratio": float("nan")}, "something_new"),
    ],
)
@pytest.mark.parametrize("text", ["Hello.", "\ud83d"])  # each is read by another parser
def test_a_typed_tool_is_hosted_and_can_be_removed(tool, name, text):
    chat = exchange({"role": "user", "content": text}, tools=[tool, *TOOLS])
    assert names(chat) == [f"hosted.{name}"]
    assert withdrawn(chat)["tools"] == TOOLS
    assert len(chat.request.body["tools"]) == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"web_search_options": {}},
        {"model": "m:online"},
        {"plugins": [{"id": "web", "max_results": 2}]},
        {"search_parameters": {"mode": "auto"}},
        {"enable_search": True},
        {"compound_custom": {"tools": {"enabled_tools": ["web_search"]}}},
    ],
)
def test_a_switch_for_web_search_can_be_turned_off(fields):
    chat = exchange(**fields)
    assert names(chat) == ["hosted.web_search"] and chat.request.hosted[0].removable
    assert withdrawn(chat) == PLAIN


@pytest.mark.parametrize(
    "fields",
    [
        {"web_search_options": None},
        {"plugins": [{"id": "web", "enabled": False}, {"id": "file-parser"}]},
        {"search_parameters": {"mode": "off"}},
        {"enable_search": False},
        {"model": "research-preview"},
    ],
)
def test_what_is_switched_off_is_no_offer(fields):
    assert names(exchange(**fields)) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "gpt-4o-mini-search-preview-2025-03-11"},
        {"model": "groq/compound-mini"},
        {"model": "perplexity/sonar-pro"},
        {"models": ["openai/gpt-4o-search-preview"]},
    ],
)
def test_a_search_model_cannot_be_disarmed(fields):
    chat = exchange(**fields)
    assert "hosted.web_search" in names(chat) and not any(hosted.removable for hosted in chat.request.hosted)


def test_settings_are_the_arguments_and_hold_no_credential():
    tool = {"type": "connector", "connector_id": "crm", "authorization": {"value": "s"}, "more": [{"api_key": "s"}]}
    assert json.loads(exchange(tools=[tool]).request.hosted[0].call.arguments) == {"connector_id": "crm", "more": [{}]}


def allowed(*tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": list(tools)}}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SEARCH, "auto"),
        (IMAGES, IMAGES),
        (TOOLS[0], TOOLS[0]),
        (allowed(SEARCH, TOOLS[0]), allowed(TOOLS[0])),
        (allowed(SEARCH), "none"),
    ],
)
def test_tool_choice_never_names_a_removed_tool(before, after):
    body = withdrawn(exchange(tools=[SEARCH, IMAGES, *TOOLS], tool_choice=before), 1)
    assert (body["tools"], body["tool_choice"]) == ([IMAGES, *TOOLS], after)


def test_the_last_tool_takes_its_settings_with_it_and_no_number_changes():
    chat = exchange(tools=[SEARCH], tool_choice="required", parallel_tool_calls=True, seed=2**64 + 1)
    assert withdrawn(chat) == {"model": "m", "messages": [USER], "seed": 2**64 + 1}
