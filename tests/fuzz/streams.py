"""Fuzz the event splitter and the assembly of chat calls. Needs atheris, so pytest does not collect it.

    python -m tests.fuzz.streams -max_total_time=90 -rss_limit_mb=1024

Each input becomes a stream of odd chunks. It must read alike however it is cut, fail only with BadReply, and give the
client exactly the calls that were released and the text that the echo records.
"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from proxy.dialects.chat import ChatExchange
    from proxy.dialects.neutral import BadReply, Bounds, Ruling
    from proxy.dialects.sse import BOM, Splitter

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("ok", "no")] + [{"type": "image_generation"}]
ODD = [None, "", 0, 1, True, [], {}, [1], [{}], {"a": 1}, "null", "tool", "\ud83d", "\ude00", 2**70]
LIKELY = {
    "id": ["a", "b"],
    "index": [0, 1],
    "type": ["function", "custom", "text", "thinking"],
    "name": ["ok", "no", "o", "k"],
    "arguments": ["{}", "{", "}", '{"a":', {"a": 1}],
    "input": ["x"],
    "content": ["x", " ", '"'],
    "text": ["y"],
    "role": ["assistant", "tool"],
    "tool_call_id": ["a"],
    "finish_reason": ["stop", "tool_calls", "length"],
    "reasoning_content": ["r"],
    "prefix": [True],
}
MESSAGE = ["content", "tool_calls", "function_call", "role", "tool_call_id", "reasoning_content", "details", "prefix"]
OBJECTS = {
    "delta": MESSAGE,
    "message": MESSAGE,
    "function": ["name", "arguments", "input"],
    "function_call": ["name", "arguments"],
    "custom": ["name", "input"],
    "logprobs": ["content"],
}
LISTS = {
    "choices": ["delta", "index", "finish_reason", "message", "messages", "logprobs"],
    "tool_calls": ["function", "id", "index", "type", "custom", "details"],
    "messages": MESSAGE,
    "content": ["type", "text", "thinking"],
    "thinking": ["type", "text"],
    "details": ["index", "type", "text"],
}


def value(source, key):
    way = source.ConsumeIntInRange(0, 63)
    if way == 63:
        return source.PickValueInList(ODD)
    if key in OBJECTS:
        return fields(source, OBJECTS[key])
    if key in LISTS and (key not in LIKELY or way > 47):
        return [fields(source, LISTS[key]) for _ in range(1 + (way > 56))]
    return source.PickValueInList(LIKELY[key])


def fields(source, keys):
    chosen = source.ConsumeIntInRange(0, 255) & (source.ConsumeIntInRange(0, 255) | 0b11)  # the first two most often
    return {key: value(source, key) for bit, key in enumerate(keys) if chosen >> bit & 1}


def split(raw, size):
    splitter = Splitter()
    batches = [splitter.feed(raw[start : start + size]) for start in range(0, len(raw), size)]
    return [*batches, splitter.close()]


def new_exchange(stream, *messages):
    body = {"stream": stream, "tools": TOOLS, "messages": list(messages)}
    return ChatExchange(json.dumps(body).encode(), Bounds(calls_per_reply=8))


def play(stream, batches=None, whole=None):
    """The calls that were judged, their echoes and all that the client got; or None for a bad reply."""
    chat = new_exchange(stream)
    try:
        if whole:
            reply, early = chat.read_whole(whole)
        else:
            early = b"".join([chat.read_events(batch) for batch in batches])
            reply = chat.end_of_stream()
    except BadReply:
        return None
    if reply.unjudged:
        return None
    rulings = [
        [Ruling(f"c{n}", f"p{n}", None if call.tool.name == "ok" else "Off.") for n, call in enumerate(choice)]
        for choice in reply.choices
    ]
    return reply.choices, chat.outcome(rulings).echoes, early + chat.release(rulings)


def check(stream, played):
    if played is None:
        return
    _, echoes, received = played
    # The client's view: what it got, read as a provider's reply.
    again = play(False, split(received, len(received))) if stream else play(False, whole=received)
    assert again or (stream and b'"index"' not in received)
    for echo, calls, seen in zip(echoes, *(again or ([], []))[:2], strict=again is not None):
        assert [(c.tool, c.arguments) for c in calls] == [(c.tool, c.arguments) for c in echo.message.calls], received
        assert seen.message.text == echo.message.text, received
        if echo.hidden:
            later = new_exchange(False, {"role": "assistant", "content": ""}, {"role": "user", "content": ""})
            later.splice({0: json.loads(json.dumps(echo.hidden))})
            assert json.loads(later.body())["messages"][-1]["role"] == "user"


def run(data):
    source = atheris.FuzzedDataProvider(data)
    stream, size = source.ConsumeBool(), source.ConsumeIntInRange(1, 250)
    newline = source.PickValueInList([b"\n", b"\r", b"\r\n"])
    chunks = []
    while source.remaining_bytes() and len(chunks) < 12:
        chunk = json.dumps({"id": "r", "choices": value(source, "choices")}).encode()
        chunks += [chunk] * source.PickValueInList([1, 1, 1, 3])  # a run of like chunks takes the fast path
    raw = (BOM + b"".join(b"data: %b\n\n" % chunk for chunk in [*chunks, b"[DONE]"])).replace(b"\n", newline)
    try:
        played = play(stream, split(raw, len(raw)))
        assert play(stream, split(raw, size)) == played
        check(stream, played)
        for chunk in chunks[:1]:
            check(stream, play(stream, whole=chunk))
    except Exception:
        print(f"stream={stream}", *map(bytes.decode, chunks), sep="\n")
        raise
    at_once, in_pieces = ([event for batch in split(data, n) for event in batch] for n in (len(data) + 1, size))
    assert at_once == in_pieces


if __name__ == "__main__":
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
