"""Large requests and replies, as each dialect writes them."""

import json
import random
import secrets
from collections.abc import Sequence

from benchmarks.speed.lone_client import Turn
from benchmarks.speed.provider import chunk
from benchmarks.speed.stream_events import Json, block_events, named_events, pieces
from benchmarks.speed.text import prose

DECLARATIONS = [{"name": name, "parameters": {"type": "object"}} for name in ("act", "get_time", "read")]
DELTA_CHARS = 200


def text(characters: int) -> str:
    return prose(random.Random(characters), characters)


def calls(count: int, characters: int) -> list[Json]:
    """The arguments of so many calls, each with a text of about this length."""
    return [{"n": n, "text": text(characters + n)} for n in range(count)]


def _id() -> str:
    return "call_" + secrets.token_hex(12)


def user(content: object) -> Json:
    return {"role": "user", "content": content}


def chat(history: Sequence[Json], arguments: Sequence[Json] = ({},), stream: bool = False, **more: object) -> Turn:
    tools = [{"type": "function", "function": declaration} for declaration in DECLARATIONS]
    request = {"model": "m", "stream": stream, "tools": tools, "messages": history, **more}
    made = [_chat_call(_id(), "act", json.dumps(one)) for one in arguments]
    if stream:
        chunks = [chunk({"role": "assistant"})]
        for index, call in enumerate(made):
            chunks.append(chunk({"tool_calls": [_chat_call(call["id"], "act", "") | {"index": index}]}))
            for delta in pieces(call["function"]["arguments"], DELTA_CHARS):
                chunks.append(chunk({"tool_calls": [{"index": index, "function": {"arguments": delta}}]}))
        reply = b"".join([*chunks, chunk({}, "tool_calls"), b"data: [DONE]\n\n"])
    else:
        choice = {"index": 0, "message": {"role": "assistant", "tool_calls": made}, "finish_reason": "tool_calls"}
        reply = json.dumps({"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}).encode()
    return Turn("/v1/chat/completions", request, reply, made[-1]["id"].encode())


def _chat_call(call_id: str, tool: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}


def chat_image(data: str) -> list[Json]:
    return [user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}])]


def chat_result(result: str) -> list[Json]:
    reply = {"role": "assistant", "tool_calls": [_chat_call("call_1", "read", "{}")]}
    return [user("Read it."), reply, {"role": "tool", "tool_call_id": "call_1", "content": result}]


def short_messages(count: int) -> list[Json]:
    return [{"role": "assistant" if n % 2 else "user", "content": f"Message {n}."} for n in range(count + 1)]


def messages(history: Sequence[Json], arguments: Sequence[Json] = ({},)) -> Turn:
    """It is streamed, as the turns of the dialects below are."""
    tools = [{"name": one["name"], "input_schema": one["parameters"]} for one in DECLARATIONS]
    request = {"model": "m", "max_tokens": 9, "stream": True, "tools": tools, "messages": history}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": [], "usage": {"input_tokens": 9}}
    events: list[Json] = [{"type": "message_start", "message": message}]
    for index, one in enumerate(arguments):
        call: Json = {"type": "tool_use", "id": _id(), "name": "act", "input": {}}
        events += block_events(index, call, "input_json_delta", "partial_json", pieces(json.dumps(one), DELTA_CHARS))
    events += [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]
    return Turn("/v1/messages", request, named_events(events), call["id"].encode())


def messages_images(count: int, data: str) -> list[Json]:
    """The text has an address. Under a mask, the proxy must then write the whole request again, images and all."""
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    return [user([{"type": "text", "text": "Send these to ann@corp.example."}, *[image] * count])]


def messages_result(result: str) -> list[Json]:
    reply = {"role": "assistant", "content": [{"type": "tool_use", "id": "call_1", "name": "read", "input": {}}]}
    return [user("Read it."), reply, user([{"type": "tool_result", "tool_use_id": "call_1", "content": result}])]


def responses(history: Sequence[Json], arguments: Sequence[Json] = ({},)) -> Turn:
    tools = [{"type": "function", **declaration} for declaration in DECLARATIONS]
    request = {"model": "m", "stream": True, "tools": tools, "input": history}
    response: Json = {"id": "resp_1", "object": "response", "status": "in_progress", "output": []}
    events: list[Json] = [{"type": "response.created", "response": response}]
    items = [_responses_call(_id(), "act", json.dumps(one)) for one in arguments]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        events.append({"type": "response.output_item.added", **at, "item": item | {"arguments": ""}})
        for delta in pieces(item["arguments"], DELTA_CHARS):
            events.append({"type": "response.function_call_arguments.delta", **at, "delta": delta})
        events.append({"type": "response.output_item.done", **at, "item": item})
    events.append({"type": "response.completed", "response": response | {"status": "completed", "output": items}})
    return Turn("/v1/responses", request, named_events(events), items[-1]["call_id"].encode())


def _responses_call(call_id: str, tool: str, arguments: str) -> Json:
    return {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": tool, "arguments": arguments}


def responses_result(result: str) -> list[Json]:
    output = {"type": "function_call_output", "call_id": "call_1", "output": result}
    return [user("Read it."), _responses_call("call_1", "read", "{}"), output]


def gemini(history: Sequence[Json], arguments: Sequence[Json] = ({},)) -> Turn:
    request = {"tools": [{"functionDeclarations": DECLARATIONS}], "contents": history}
    made: list[Json] = [{"id": _id(), "name": "act", "args": one} for one in arguments]
    candidates: list[Json] = [{"content": {"role": "model", "parts": [{"functionCall": call}]}} for call in made]
    candidates[-1]["finishReason"] = "STOP"
    reply = "".join(f"data: {json.dumps({'candidates': [one]})}\n\n" for one in candidates).encode()
    return Turn("/v1beta/models/m:streamGenerateContent?alt=sse", request, reply, made[-1]["id"].encode())


def gemini_result(result: str) -> list[Json]:
    return [
        {"role": "user", "parts": [{"text": "Read it."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"output": result}}}]},
    ]
