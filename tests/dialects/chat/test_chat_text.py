"""The two places where text can be changed: a filter on the reply, and a rewrite of the request."""

import json

import pytest

from proxy.dialects.sse import Splitter
from tests.dialects.chat.wire import (
    END,
    OFF,
    ROLE,
    SEARCH,
    STOP,
    TIME,
    TOOLS,
    USER,
    Turn,
    calls,
    chunk,
    completion,
    entry,
    exchange,
    reply_with,
    result,
)
from tests.dialects.filters import Censor

TEXT, CENSORED = "A secret, a secret, a sec", "A [hidden], a [hidden], a sec"
CUTS = range(len(TEXT) + 1)
THANKS = {"role": "user", "content": "Thanks."}
LOGPROBS = {"logprobs": {"content": [{"token": "secret", "logprob": -1.0, "top_logprobs": []}]}}


def filtered(make_filter=Censor, **fields):
    chat = exchange(**fields)
    chat.filter_reply_text(make_filter)
    return chat


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def text_part(text):
    return {"type": "text", "text": text}


def thinking(text, **fields):
    return {"type": "thinking", "thinking": [text_part(text)], **fields}


@pytest.mark.parametrize("cut", CUTS)
def test_the_client_gets_filtered_text_and_the_provider_its_own_wherever_a_stream_is_cut(cut, stream, size):
    raw = ROLE + chunk({"content": TEXT[:cut]}) + chunk({"content": TEXT[cut:]}) + STOP
    turn = Turn(filtered(stream=stream), raw, size=size)
    assert turn.message == assistant(CENSORED) and b"secret" not in turn.received
    assert turn.continued(THANKS) == [USER, assistant(TEXT), THANKS]


@pytest.mark.parametrize("cut", CUTS)
def test_text_parts_are_filtered_as_one_text_and_thinking_is_not(cut, stream, upstream):
    parts = [text_part(TEXT[:cut]), thinking("My secret."), text_part(TEXT[cut:])]
    raw = b"".join(chunk({"content": [part]}) for part in parts) + STOP if upstream else completion({"content": parts})
    turn = Turn(filtered(stream=stream), raw)
    assert turn.text == CENSORED and turn.received.count(b"secret") == turn.received.count(b"My secret.") == 1
    assert turn.continued(reply=assistant(CENSORED)) == [USER, assistant(parts)]


def test_filtered_text_still_streams_and_what_was_held_comes_before_the_calls():
    chat, splitter = filtered(stream=True), Splitter()
    chat.body()
    frames = [chat.read_events(splitter.feed(chunk({"content": text}))) for text in ("One ", "two ", "sec", "ret")]
    deltas = [json.loads(frame.removeprefix(b"data: "))["choices"][0]["delta"] for frame in frames if frame]
    assert [delta["content"] for delta in deltas] == ["One ", "two ", "[hidden]"]

    received = Turn(filtered(stream=True), chunk({"content": "A sec"}) + calls(TIME) + END).received
    assert received.index(b'"sec"') < received.index(b"get_time")


def test_the_filter_sees_each_rounds_text_once_and_no_reasoning_or_closing_text(stream, upstream):
    seen = []

    class Recorder:
        def feed(self, text):
            seen.append(text)
            return text

        def flush(self):
            seen.append("|")
            return ""

    second = completion({"content": "Two.", "reasoning_content": "Hm.", "tool_calls": [SEARCH]})
    turn = Turn(filtered(Recorder, stream=stream), reply_with(upstream, "One.", SEARCH), second)
    assert "".join(seen) == "One.|Two.|" and turn.text.endswith(f"Two.\n\n{OFF}")


def test_every_round_is_filtered_for_the_client_and_none_for_the_provider(stream, upstream):
    replies = reply_with(upstream, TEXT, SEARCH), reply_with(upstream, "No secret.", TIME)
    turn = Turn(filtered(stream=stream), *replies, rename="x-")
    assert turn.text == (f"{CENSORED}\n\nNo [hidden]." if stream else "No [hidden].")
    refused = [USER, assistant(TEXT, tool_calls=[SEARCH]), result("search1", OFF)]
    assert turn.sent[1]["messages"] == refused
    assert turn.continued(result("x-time1")) == [*refused, assistant("No secret.", tool_calls=[TIME]), result("time1")]


def test_each_choice_has_its_own_filter_and_only_a_changed_one_is_stored(stream):
    pieces = [(0, "sec"), (1, "ret"), (0, "ret"), (1, "urn")]
    raw = b"".join(chunk({"content": text}, index=index) for index, text in pieces) + STOP
    turn = Turn(filtered(stream=stream, n=2), raw)
    assert [choice.message.content for choice in turn.completion.choices] == ["[hidden]", "return"]
    assert [view.hidden for view in turn.client_views] == [{"messages": [assistant("secret")], "results": []}, None]


COPIES = {
    "log probabilities": completion({"content": "Hi"}, choice=LOGPROBS),
    "raw output of a choice": completion({"content": "Hi"}, choice={"text": "secret"}),
    "raw output of the reply": completion({"content": "Hi"}, __verbose={"content": "secret"}),
    "a second message": completion({"content": "Hi"}, choice={"delta": {"content": "secret"}}),
    "a list of messages": completion({"content": "Hi"}, choice={"messages": [assistant("secret")]}),
    "streamed log probabilities": chunk({"content": "secret"}, choice=LOGPROBS) + STOP,
    "log probabilities of a call": chunk({"tool_calls": [TIME]}, choice=LOGPROBS) + END,
    "streamed raw output": chunk({"content": "Hi"}, __verbose={"content": "secret"}) + STOP,
    "a snapshot": chunk({"content": "secret"}) + chunk({}, choice={"message": assistant("secret")}) + STOP,
    "the fast path": ROLE + chunk({"content": "Hi "}) * 3 + chunk({"content": "secret"}) + STOP,
}


@pytest.mark.parametrize("name", COPIES)
def test_no_other_copy_of_the_text_goes_around_a_filter(name, stream):
    assert b"secret" not in Turn(filtered(stream=stream), COPIES[name]).received
    assert b"secret" in Turn(exchange(), COPIES[name]).received


def test_the_text_beside_a_call_that_mistral_ran_itself_is_filtered(stream):
    drawing = assistant("A secret.", tool_calls=[entry("generate_image", "{}", id="i")])
    raw = completion(choices=[{"messages": [drawing, result("i", "a.png"), assistant("Here.")]}])
    turn = Turn(filtered(stream=stream, tools=[*TOOLS, {"type": "image_generation"}]), raw)
    assert b"secret" not in turn.received and b"A [hidden]." in turn.received and b"a.png" in turn.received


def test_a_reply_that_the_filter_leaves_alone_is_the_providers_own_bytes():
    raw = completion({"content": "A sec"}, finish="stop", choice={"logprobs": None})
    turn = Turn(filtered(), raw)
    assert turn.received is raw and turn.client_views[0].hidden is None


def rewriting(*messages, **fields):
    chat = exchange(*messages, **fields)
    chat.rewrite_request_text(lambda text, _: text.replace("secret", "[hidden]"))
    return chat


def test_a_rewrite_reaches_all_the_text_of_a_request():
    custom = {"id": "c", "type": "custom", "custom": {"name": "shell", "input": "cat secret"}}
    made = [entry("f", '{"a": "secret"}', id="a"), entry("f", {"type": "file", "id": "secret"}, id="b"), custom]
    chat = rewriting(
        {"role": "system", "content": "secret"},
        {"role": "user", "content": [text_part("secret"), "secret", {"type": "file", "text": "secret"}]},
        assistant([thinking("secret")], reasoning_content="secret", refusal="secret", tool_calls=made),
        result("a", {"type": "profile", "data": "secret"}),
        result("b", {"id": 1, "data": "secret", "signature": "s"}),
        assistant(None, function_call={"name": "old", "arguments": "secret"}),
        prediction={"type": "content", "content": "secret"},
        documents=[{"text": "secret"}],
    )
    assert json.loads(chat.body()) == json.loads(json.dumps(chat.request.body).replace("secret", "[hidden]"))


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,secret"}}]},
        {"content": [{"image_url": "data:image/png;base64,secret"}]},
        {"content": [{"type": "input_audio", "input_audio": {"data": "secret", "format": "wav"}}]},
        {"content": [{"type": "file", "file": {"file_data": "secret"}}]},
        {"content": [{"type": "document_url", "document_url": "data:application/pdf;base64,secret"}]},
        {"content": [thinking("secret", signature="s")]},
        {"audio": {"id": "a", "data": "secret", "transcript": "Hi"}},
        {"reasoning_details": [{"type": "reasoning.text", "text": "secret", "signature": "s"}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "secret"}]},
        {"tool_calls": [{**TIME, "extra_content": {"google": {"thought_signature": "secret"}}}]},
    ],
)
def test_a_rewrite_leaves_media_and_signed_reasoning_alone(fields):
    message = {"role": "assistant", **fields}
    sent = json.loads(rewriting({"role": "user", "content": "secret"}, message).body())["messages"]
    assert sent == [{"role": "user", "content": "[hidden]"}, message]


def test_a_rewrite_leaves_hidden_rounds_as_the_provider_knows_them(stream, upstream):
    record = {"messages": [assistant("An old secret.")], "results": []}
    chat = rewriting(USER, assistant("Old."), THANKS, stream=stream)
    chat.splice({1: record})
    turn = Turn(chat, reply_with(upstream, "A secret.", SEARCH), reply_with(upstream, "No."))
    texts = [message["content"] for message in turn.sent[1]["messages"]]
    assert texts == ["Hello.", "An old secret.", "Thanks.", "A secret.", OFF]
    assert record["messages"] == [assistant("An old secret.")]
    assert turn.client_views[0].hidden["messages"][0]["content"] == "A secret."


def test_padded_chunks_are_filtered_and_lose_no_text(size):
    raw = b"".join(chunk({"content": letter}, obfuscation="x" * (index % 3)) for index, letter in enumerate(TEXT))
    assert Turn(filtered(stream=True), ROLE + raw + STOP, size=size).text == CENSORED
