"""A coding agent's session, as Claude Code holds one: Messages, streamed, with many tools and a long history."""

import itertools
import random
import secrets
from collections.abc import AsyncIterator, Iterator

import orjson

from benchmarks.speed import servers
from benchmarks.speed.lone_client import Turn, median, play, scripted_url
from benchmarks.speed.servers import Running
from benchmarks.speed.stream_events import Json, block_events, named_events, pieces
from benchmarks.speed.text import prose

POLICY = '[[include]]\nbuiltin = "coding"\n'
HEADERS = {"User-Agent": "claude-cli/2.1.0 (external, cli)", "anthropic-version": "2023-06-01"}
TOOLS_BYTES = 60_000
SYSTEM_CHARS = 12_000
RESULT_CHARS = 4000
DELTA_CHARS = 20
REPORTED_HISTORY_KB = (100, 250, 500, 1000)
TURNS_PER_FIGURE = 21
RANDOM = random.Random(4)


async def by_history(provider: Running) -> AsyncIterator[str]:
    """Each figure is the median of the turns just before the history has that size."""
    upstream = scripted_url(provider)
    with servers.relay(upstream) as relay, servers.ecluse(upstream, policy=POLICY) as ecluse:
        turns = session()
        for kilobytes in REPORTED_HISTORY_KB:
            timings = await play(provider, [relay, ecluse], _until(turns, 1000 * kilobytes))
            bare, guarded = (median(of_server[-TURNS_PER_FIGURE:]) for of_server in timings)
            later = guarded.first_token_ms - bare.first_token_ms
            first_tokens = f"{bare.first_token_ms:.1f} | {guarded.first_token_ms:.1f} | {later:.1f}"
            yield f"| {kilobytes:,} KB | {first_tokens} | {bare.cpu_ms:.1f} | {guarded.cpu_ms:.1f} |"


def _until(turns: Iterator[Turn], history_bytes: int) -> Iterator[Turn]:
    for turn in turns:
        yield turn
        if len(orjson.dumps(turn.request["messages"])) >= history_bytes:
            return


def session(earlier_turns: int = 0, scale: int = 1) -> Iterator[Turn]:
    """The agent reads, edits and runs commands by turns. `scale` multiplies the size of its edits and commands."""
    request = {"model": "m", "max_tokens": 32000, "stream": True, "system": prose(RANDOM, SYSTEM_CHARS)}
    request["tools"] = _tools()
    headers = HEADERS | {"x-claude-code-session-id": secrets.token_hex(16)}
    messages: list[Json] = [{"role": "user", "content": prose(RANDOM, 300)}]
    for number in itertools.count():
        text, call = {"type": "text", "text": prose(RANDOM, 200)}, _call(number, scale)
        if number >= earlier_turns:
            yield Turn(
                "/v1/messages", request | {"messages": messages}, _stream(text, call), call["id"].encode(), headers
            )
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": _lines(RESULT_CHARS)}
        messages = [*messages, {"role": "assistant", "content": [text, call]}, {"role": "user", "content": [result]}]


def _tools() -> list[Json]:
    fields = {"Read": ["file_path"], "Edit": ["file_path", "old_string", "new_string"], "Bash": ["command"]}
    fields |= {f"mcp__tracker__tool_{number}": ["query", "project", "state", "cursor"] for number in range(37)}
    tools = []
    for name, names in fields.items():
        properties = {field: {"type": "string", "description": prose(RANDOM, 100)} for field in names}
        schema = {"type": "object", "properties": properties, "required": names, "additionalProperties": False}
        tool = {"name": name, "input_schema": schema, "description": ""}
        tools.append(tool | {"description": prose(RANDOM, TOOLS_BYTES // len(fields) - len(orjson.dumps(tool)))})
    return tools


def _call(number: int, scale: int) -> Json:
    path = f"{servers.WORKSPACE}/src/module_{number}.py"
    command = f"python -m pytest -q tests/test_{number}.py 2>&1 | tail -20 && git diff --stat"
    name, arguments = [
        ("Read", {"file_path": path}),
        ("Edit", {"file_path": path, "old_string": _lines(200 * scale), "new_string": _lines(400 * scale)}),
        ("Bash", {"command": "; ".join([command] * scale)}),
    ][number % 3]
    return {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": name, "input": arguments}


def _lines(characters: int) -> str:
    return "\n".join(
        f'{number:4}\t    {prose(RANDOM, 8)} = "{prose(RANDOM, 27)}"' for number in range(characters // 50)
    )


def _stream(text: Json, call: Json) -> bytes:
    message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant", "model": "m"}
    events: list[Json] = [{"type": "message_start", "message": message | {"content": [], "usage": {"input_tokens": 9}}}]
    words, arguments = pieces(text["text"], DELTA_CHARS), pieces(orjson.dumps(call["input"]).decode(), DELTA_CHARS)
    events += block_events(0, text | {"text": ""}, "text_delta", "text", words)
    events += block_events(1, call | {"input": {}}, "input_json_delta", "partial_json", arguments)
    events.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}})
    events.append({"type": "message_stop"})
    return named_events(events)
