import json

import pytest

from proxy.dialects.sse import Splitter
from proxy.dialects.types import BadReply, Bounds, ProviderFailed
from tests.dialects.chat.wire import (
    DONE,
    END,
    NEEDLE,
    OFF,
    ROLE,
    SEARCH,
    STOP,
    TIME,
    TOOLS,
    USAGE,
    Turn,
    calls,
    chunk,
    completion,
    decide,
    entry,
    event,
    exchange,
    reply_with,
    result,
    streamed,
    waiting,
)

PLAIN = ROLE + calls(TIME) + calls(SEARCH, index=1) + END
OPENING, REST = {**SEARCH, **entry("web_search", '{"query": ')}, '"needle"}'
BOTH = {"tool_calls": [TIME, SEARCH]}

ODD = {
    "plain": PLAIN,
    "all at index 0": calls(TIME) + calls(SEARCH) + END,
    "all at index 0, no ids": calls(entry("get_time", "{}")) + calls(entry("web_search", NEEDLE)) + END,
    "no index, and stop": calls(TIME, OPENING, index=None) + calls(entry(None, REST), index=None) + STOP,
    "no index, interleaved": calls(OPENING, TIME, entry(None, REST, id="search1"), index=None) + END,
    "indices with gaps": calls(SEARCH, index=7) + calls(TIME, index=3) + END,
    "new id on each fragment": calls(OPENING) + calls(entry(None, REST, id="other")) + calls(TIME, index=1) + END,
    "id null": calls(OPENING) + calls(entry("", REST, id="null")) + calls(TIME, index=1) + END,
    "name repeated": calls(OPENING) + calls(entry("web_search", REST)) + calls(TIME, index=1) + END,
    "name in pieces": calls(entry("web_", id="s")) + calls(entry("search", NEEDLE)) + calls(TIME, index=1) + END,
    "a call sent twice": calls(TIME) + calls(TIME) + calls(SEARCH, index=1) + END,
    "a finish after each": calls(OPENING, finish="stop") + calls(entry(None, REST), TIME, finish="stop") + DONE,
    "object arguments": calls(TIME) + calls({**SEARCH, **entry("web_search", {"query": "needle"})}, index=1) + END,
    "empty first chunk": event(id="", object="", created=0, model="", choices=[], prompt_filter_results=[]) + PLAIN,
    "filter chunk": ROLE + event(id="", choices=[{"index": 0, "content_filter_results": {"hate": {}}}]) + PLAIN,
    "message beside delta": chunk({}, choice={"message": BOTH}) + END,
    "message repeats delta": calls(TIME) + calls(SEARCH, index=1) + chunk({}, "stop", choice={"message": BOTH}),
    "placeholders": chunk({"tool_calls": [], "function_call": {"name": "", "arguments": ""}}) + PLAIN,
    "CRLF": PLAIN.replace(b"\n", b"\r\n"),
    "CR, BOM, no last line": b"\xef\xbb\xbf" + PLAIN.replace(b"\n", b"\r").rstrip(),
    "comments and ids": b": hello\n\nid: 1\nretry: 5\n\nevent: ping\ndata: ping\n\n" + PLAIN,
    "no DONE": PLAIN.removesuffix(DONE),
    "no finish": calls(TIME, SEARCH) + DONE,
    "more after DONE": PLAIN + calls(SEARCH, index=2),
}


@pytest.mark.parametrize("name", ODD)
def test_only_the_allowed_call_comes_out_of_an_odd_stream(name, stream):
    turn = Turn(exchange(stream=stream), ODD[name])
    assert {tool: json.loads(text) for tool, text in turn.calls} == {"get_time": {}, "web_search": json.loads(NEEDLE)}
    assert len(turn.calls) == 2
    assert b"get_time" not in turn.early and b"needle" not in turn.received and b"web_search" not in turn.received
    (choice,) = turn.completion.choices
    assert [call.function.name for call in choice.message.tool_calls] == ["get_time"]
    assert (choice.finish_reason, choice.message.role, turn.completion.id) == ("tool_calls", "assistant", "chatcmpl-1")
    assert Turn(exchange(stream=stream), ODD[name], size=1).received == turn.received


@pytest.mark.parametrize(
    ("ending", "error", "words"),
    [
        (b"", BadReply, "ended before"),
        (chunk({}, "stop") + calls(SEARCH, index=1), BadReply, "ended before"),
        (b"data: {broken\n\n" + END, BadReply, "not a JSON object"),
        (b"data: []\n\n" + END, BadReply, "not a JSON object"),
        (chunk({"tool_calls": SEARCH}) + END, BadReply, "not a list"),
        (chunk({"content": 3}) + END, BadReply, "content"),
        (chunk("text") + END, BadReply, "not an object"),
        *[(chunk({}, index=index) + END, BadReply, "index") for index in ("0", -1, 2**63)],
        (calls({"custom": {"input": "x"}}) + END, BadReply, "two kinds"),
        (chunk({"x": json.loads("[" * 300 + "]" * 300)}) + END, BadReply, "nested"),
        (event(error={"message": "Overloaded."}), ProviderFailed, "Overloaded"),
        (b'event: error\ndata: {"message": "Overloaded."}\n\n', ProviderFailed, "Overloaded"),
        (chunk({}, "error") + DONE, ProviderFailed, "error"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_stream_ends_in_an_error_frame_and_releases_nothing(ending, error, words, size):
    chat = exchange(stream=True)
    with pytest.raises(error, match=words):
        Turn(chat, chunk({"content": "Well"}) + calls(TIME) + ending, size=size)
    rest = chat.failure("It broke.")
    last = rest.split(b"\n\n")[-2]
    assert json.loads(last.removeprefix(b"data: "))["error"]["message"] == "It broke."
    assert b"get_time" not in rest and DONE not in rest


def test_text_that_came_with_the_fault_is_not_lost():
    chat = waiting(stream=True)
    with pytest.raises(BadReply):
        chat.read_events(Splitter().feed(chunk({"content": "Well"}) + b"data: {broken\n\n"))
    assert b"Well" in chat.failure("It broke.").split(b"\n\n")[0]


def test_the_number_of_calls_is_bounded(upstream):
    reply, bounds = reply_with(upstream, "", TIME, SEARCH), Bounds(calls_per_reply=2)
    assert len(Turn(exchange(bounds=bounds), reply).calls) == 2
    with pytest.raises(BadReply, match="calls_per_reply"):
        Turn(exchange(bounds=bounds._replace(calls_per_reply=1)), reply)


def test_each_piece_of_text_goes_out_as_it_comes():
    chat, splitter = waiting(stream=True), Splitter()
    for text in ["One", ' "two"', "\n", "é", "\ud83d", "\ude00", "six", "seven"]:
        frame = json.loads(chat.read_events(splitter.feed(chunk({"content": text}, x_new=1))).removeprefix(b"data: "))
        assert (frame["choices"][0]["delta"]["content"], frame["x_new"]) == (text, 1)
    chat.read_events(splitter.feed(STOP))
    chat.end_of_stream()
    assert chat.outcome([[]]).client_views[0].message.text == 'One "two"\né😀sixseven'


def test_openais_padding_is_passed_on_and_hides_no_call(size):
    paddings = ["a", "bc", "", "d,e", "f", "g", "h"]
    raw = b"".join(chunk({"content": "x"}, obfuscation=padding) for padding in paddings)
    turn = Turn(
        exchange(stream=True), raw + chunk({"content": "y", "tool_calls": [SEARCH]}, obfuscation="i") + END, size=size
    )
    assert [data["obfuscation"] for data in turn.chunks[:7]] == paddings and b"needle" not in turn.received
    assert turn.message["content"] == turn.client_views[0].message.text == f"xxxxxxxy\n\n{OFF}"


def test_a_call_in_a_chunk_shaped_like_its_neighbours_is_still_held(size):
    text = chunk({"content": "a"})
    disguised = chunk({"content": "b", "tool_calls": [SEARCH], "x": "c"})
    doubled = text.replace(
        b'"a"', b'"d", "tool_calls": [%b], "tool_calls": null, "x": "e"' % json.dumps(SEARCH).encode()
    )
    turn = Turn(exchange(stream=True), text * 3 + disguised + text * 2 + doubled + END, size=size)
    assert turn.calls == [("web_search", NEEDLE)] and b"needle" not in turn.received
    assert turn.message["content"] == turn.client_views[0].message.text == f"aaabaad\n\n{OFF}"


@pytest.mark.parametrize(
    "strings",
    [[b'"b","c"'], [rb'"b\"', b'","c"'], [b'"b",["c"', b'"d"', b'"e"],"f"']],
    ids=["two strings", "a string that runs on", "a list that runs on"],
)
def test_chunks_that_are_json_only_when_joined_are_not_relayed(strings):
    text, chat = chunk({"content": "a"}), waiting(stream=True)
    chat.read_events(Splitter().feed(text * 3))
    with pytest.raises(BadReply, match="not a JSON object"):
        chat.read_events(Splitter().feed(b"".join(text.replace(b'"a"', string) for string in strings)))
    assert b'"b' not in chat.failure("It failed.")


def test_repeated_keys_in_object_arguments_reach_the_rules(size):
    raw = calls(entry("get_time", {"a": 1}, id="t")).replace(b'"a": 1', b'"a": 1, "a": 18446744073709551617')
    assert Turn(exchange(), raw + END, size=size).calls == [("get_time", '{"a":1,"a":18446744073709551617}')]


def logprobs(*tokens):
    return {"logprobs": {"content": [{"token": token, "logprob": -1.0, "top_logprobs": []} for token in tokens]}}


@pytest.mark.parametrize(("call", "kept"), [(SEARCH, ["Hi"]), (TIME, ["Hi", "!", "needle", "needle"])])
def test_log_probabilities_that_show_a_call_wait_for_its_decision(call, kept, size):
    raw = chunk({"content": "Hi"}, choice=logprobs("Hi")) + chunk({"content": "!"}, choice=logprobs("!", "needle"))
    raw += chunk({"tool_calls": [call]}, choice=logprobs("needle"))
    turn = Turn(exchange(stream=True), raw + END, size=size)
    assert b"needle" not in turn.early
    assert [token.token for token in turn.completion.choices[0].logprobs.content] == kept


@pytest.mark.parametrize(
    "misplaced_call",
    [
        chunk({"Tool_Calls": [SEARCH]}),
        chunk({"content": [{"type": "tool_use", "input": "needle"}]}),
        chunk({}, choice={"tool_calls": [SEARCH]}),
        chunk({}, message={"tool_calls": [SEARCH]}),
    ],
)
def test_a_call_in_a_strange_place_is_reported_and_not_relayed(misplaced_call, size):
    turn = Turn(exchange(stream=True), ROLE + misplaced_call + STOP, size=size)
    assert turn.reply.unjudged and b"needle" not in turn.received


def test_a_repeated_key_hides_no_call_in_a_strange_place(size):
    delta = {"tool_calls": [entry("get_time", {}, index=0)], "extra": {"a": 1, "tool_calls": [SEARCH]}}
    raw = chunk(delta).replace(b'"a": 1', b'"a": 1, "a": 2')
    turn = Turn(exchange(stream=True), ROLE + raw + END, size=size)
    assert turn.reply.unjudged and b"needle" not in turn.received


def test_custom_and_legacy_calls_are_assembled(size):
    custom = calls({"id": "c", "type": "custom", "custom": {"name": "get_time", "input": "n"}})
    turn = Turn(exchange(stream=True), custom + calls({"custom": {"input": "ow"}}) + END, size=size)
    assert turn.reply.choices[0][0].free_text
    assert turn.chunks[1]["choices"][0]["delta"]["tool_calls"][0]["custom"] == {"name": "get_time", "input": "now"}

    legacy = chunk({"function_call": {"name": "get_time", "arguments": "{"}}) + chunk(
        {"function_call": {"arguments": "}"}}
    )
    turn = Turn(exchange(stream=True), legacy + STOP, size=size)
    assert turn.message["function_call"] == TIME["function"] and turn.client_views[0].message.calls[0].id == ""
    assert turn.completion.choices[0].finish_reason == "function_call"


def test_keep_alives_are_harmless_before_and_after_the_role():
    chat = waiting(stream=True)
    first = chat.keep_alive()
    started = chat.read_events(Splitter().feed(calls(SEARCH) + END))
    second = chat.keep_alive()
    chat.ask_again(decide(chat.end_of_stream())[0])
    turn = Turn(chat, streamed("Hi"))
    turn.received = first + started + second + turn.received
    assert first.startswith(b":") and first.count(b"\n") == 1
    assert turn.chunks[1]["choices"] == [{"index": 0, "delta": {}, "finish_reason": None}]
    assert turn.message == {"role": "assistant", "content": "Hi"}
    assert exchange().keep_alive() == b""


@pytest.mark.parametrize("alone", [False, True])
def test_usage_comes_last_and_in_the_providers_manner(alone, size):
    ending = chunk({}, "stop") + event(choices=[], usage=USAGE) if alone else chunk({}, "stop", usage=USAGE)
    turn = Turn(exchange(stream=True), chunk({"content": "Hi"}, usage={"total_tokens": 1}) + ending + DONE, size=size)
    *earlier, last = turn.chunks
    assert (last["usage"], bool(last["choices"]), turn.reply.tokens.total) == (USAGE, not alone, 15)
    assert not any("usage" in data for data in earlier)


@pytest.mark.parametrize(("sent", "got"), [("length", "length"), ("tool_calls", "stop"), (None, "stop")])
def test_the_finish_reason_matches_a_reply_with_no_call(sent, got, stream):
    turn = Turn(exchange(stream=stream), chunk({"content": "Hi"}, sent) + DONE)
    assert turn.completion.choices[0].finish_reason == got


def test_a_tool_that_mistral_ran_itself_is_relayed_and_no_other(size):
    image = entry("generate_image", "{}", id="image1")
    raw = calls(image) + chunk(result("image1", "a.png")) + calls(SEARCH) + chunk(result("search1")) + END
    turn = Turn(exchange(stream=True, tools=[*TOOLS, {"type": "image_generation"}]), raw, size=size)
    assert turn.calls == [("web_search", NEEDLE)] and b"a.png" in turn.early and b"needle" not in turn.received
    assert len(Turn(exchange(stream=True), raw, size=size).calls) == 2


def test_like_calls_with_no_id_are_two_only_in_places_of_their_own():
    time = entry("get_time", "{}")
    assert len(Turn(exchange(), calls(time) + calls(time) + END).calls) == 1
    assert len(Turn(exchange(), calls(time) + calls(time, index=1) + END).calls) == 2
    assert len(Turn(exchange(), calls(time, time, index=None) + END).calls) == 2


def test_a_signature_survives_when_a_fuller_copy_replaces_its_call():
    signature = {"google": {"thought_signature": "signed"}}
    raw = calls({**TIME, "extra_content": signature}) + calls({**TIME, **entry("get_time", '{"zone": "UTC"}')})
    (call,) = Turn(exchange(), raw + END).message["tool_calls"]
    assert (call["function"]["arguments"], call["extra_content"]) == ('{"zone": "UTC"}', signature)


def test_free_text_is_taken_as_resent_only_if_the_whole_call_is():
    whole = calls({"id": "c", "type": "custom", "custom": {"name": "get_time", "input": "ha"}})
    assert Turn(exchange(stream=True), whole * 3 + END).calls == [("get_time", "ha")]
    assert Turn(exchange(stream=True), whole + calls({"custom": {"input": "ha"}}) + END).calls == [("get_time", "haha")]


def test_only_the_clients_own_metadata_may_look_like_a_call(upstream):
    metadata = {"type": "tool_call"}
    raw = chunk({"content": "Hi"}, metadata=metadata) + STOP
    if not upstream:
        raw = completion({"content": "Hi"}, finish="stop", metadata=metadata)
    turn = Turn(exchange(metadata=metadata), raw)
    assert not turn.reply.unjudged and json.loads(turn.received)["metadata"] == metadata
    assert Turn(exchange(metadata={"type": "other"}), raw).reply.unjudged


@pytest.mark.parametrize(("history", "is_shown"), [({"content": "needle"}, True), ({"tool_calls": [SEARCH]}, False)])
def test_openrouters_echo_of_the_request_is_no_call_and_shows_none(history, is_shown):
    echo = event(choices=[], debug={"echo_upstream_body": {"messages": [history]}})
    turn = Turn(exchange(stream=True), echo + streamed("Hi"))
    assert (turn.reply.unjudged, turn.text, b"needle" in turn.received) == (None, "Hi", is_shown)
