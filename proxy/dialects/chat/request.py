"""Reads the client's request as neutral messages and tool declarations.

Each item of `messages` becomes exactly one message, so an index means the same in both lists.
"""

from typing import Any

from proxy.dialects import jsonio
from proxy.dialects.chat.content import visible_text
from proxy.dialects.chat.prose_calls import read_prose_calls
from proxy.dialects.types import BadRequest, Json, Message, Request, Role
from rules.calls import CLIENT, Call, Declaration, Tool

# Groq and vLLM accept documents.
PROMPT_FIELDS = ("tools", "functions", "response_format", "documents")

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "model": "assistant",
}
_MEDIA_WORDS = ("image", "audio", "video", "file", "_url")  # A part whose type has one of these is not read as text.

# A rewrite must miss no text, so it skips only parts of these exact types.
_MEDIA_FIELDS = frozenset({"image_url", "image_embeds", "input_audio", "audio_url", "video_url", "document_url"})
_MEDIA_TYPES = _MEDIA_FIELDS | {"image", "input_image", "audio", "video", "file", "input_file", "file_url"}
_ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
_SIGNABLE_TYPES = ("thinking", "reasoning.text", "reasoning.summary")
_GEMINI_SIGNATURE_FIELDS = frozenset({"thought_signature", "thought_signatures"})
_SPOKEN_REPLY_FIELDS = frozenset({"id", "data", "transcript"})


def read_request(body: Json) -> Request:
    model, messages = body.get("model"), body.get("messages")
    if model is not None and not isinstance(model, str):
        raise BadRequest("`model` must be a string.")
    if not isinstance(messages, list):
        raise BadRequest("`messages` must be a list of messages.")
    return Request(body, model or "", bool(body.get("stream")), _read_messages(messages), _read_declarations(body))


def id_text(value: Any) -> str:
    """The id of a call as text. Some servers give a number."""
    if type(value) is str:
        return value
    return str(value) if type(value) is int else ""


def is_opaque(part: Json) -> bool:
    """Whether this object holds an image, audio, a file or signed reasoning, which a rewrite of text would break."""
    kind = part.get("type")
    if kind is None:
        # vLLM accepts media with no type, and neither Gemini's signatures nor a message's `audio` have one.
        fields = part.keys()
        return fields <= _MEDIA_FIELDS or fields <= _GEMINI_SIGNATURE_FIELDS or fields >= _SPOKEN_REPLY_FIELDS
    if kind in _SIGNABLE_TYPES:
        return bool(part.get("signature"))
    if kind in _ENCRYPTED_TYPES:
        return True
    return isinstance(kind, str) and kind in _MEDIA_TYPES and "text" not in part


# Messages


def _read_messages(items: list[Any]) -> list[Message]:
    """Every request repeats the whole history, so this loop is most of the cost of reading a long one.

    Nearly all messages have one of three plain shapes, which are read here with as few steps as possible.
    `_read_message` reads any shape, and gives the same result for those three.
    """
    messages: list[Message] = []
    for item in items:
        try:
            role, content, field_count = item["role"], item["content"], len(item)
            is_text = type(content) is str
            if field_count == 2 and is_text:
                messages.append(Message(_ROLES[role], content))
                continue
            if field_count == 3:
                if role == "tool" and is_text and type(call_id := item["tool_call_id"]) is str:
                    messages.append(Message("tool", content, (), call_id))
                    continue
                if role == "assistant" and (is_text or content is None):
                    messages.append(Message("assistant", content or "", _read_plain_calls(item["tool_calls"])))
                    continue
        except (KeyError, TypeError):
            pass  # It has another shape.
        try:
            messages.append(_read_message(item))
        except BadRequest as error:
            raise BadRequest(f"`messages[{len(messages)}]` {error}.") from None
    read_prose_calls(messages)
    return messages


def _read_plain_calls(entries: Any) -> list[Call]:
    """Raises KeyError or TypeError unless each is a function's call, with its id, name and arguments as text."""
    calls = []
    for entry in entries:
        function = entry["function"]
        call_id, name, arguments = entry["id"], function["name"], function["arguments"]
        if type(call_id) is not str or type(name) is not str or type(arguments) is not str:
            raise TypeError
        calls.append(Call(call_id, Tool(CLIENT, name), arguments))
    return calls


def _read_message(item: Any) -> Message:
    if not isinstance(item, dict):
        raise BadRequest("must be an object")
    if not isinstance(item.get("role"), str):
        raise BadRequest("needs a `role`")
    # A message with an unknown role must not be trusted as the user's own words, so it is read as a result.
    role = _ROLES.get(item["role"].lower(), "tool")
    content = item.get("content")

    if role == "assistant" or item.get("tool_calls") or item.get("function_call"):
        text = content if type(content) is str else visible_text(_parts_of(content))
        return Message("assistant", text, _read_calls(item))

    text = content if type(content) is str else _text_of_parts(_parts_of(content))
    if role == "tool":
        return Message(role, text, answers=id_text(item.get("tool_call_id")), content=content)
    return Message(role, text, content=content)


def _parts_of(content: Any) -> list[Any]:
    if content is None:
        return []
    parts = content if isinstance(content, list) else [content]
    if not all(isinstance(part, (dict, str)) for part in parts):
        raise BadRequest("has a `content` that is neither text nor a list of parts")
    return parts


def _text_of_parts(parts: list[Any]) -> str:
    return "\n".join(filter(None, map(_text_of_part, parts)))


def _text_of_part(part: Json | str) -> str:
    if isinstance(part, str):
        return part
    if isinstance(text := part.get("text"), str):
        return text
    kind = jsonio.string_or_empty(part.get("type"))
    if any(word in kind for word in _MEDIA_WORDS):
        return ""
    return jsonio.dumps(part).decode()  # Some servers show the model any other object as JSON.


def _read_calls(message: Json) -> list[Call]:
    entries = message.get("tool_calls") or []
    if not isinstance(entries, list):
        raise BadRequest("has `tool_calls` that are not a list")
    calls = [_read_call(entry) for entry in entries]
    if legacy := message.get("function_call"):
        calls.append(_read_call({"function": legacy}))
    return calls


def _read_call(entry: Any) -> Call:
    if not isinstance(entry, dict):
        raise BadRequest("has a tool call that is not an object")
    is_custom = not entry.get("function") and bool(entry.get("custom"))
    # Some clients put the name and the arguments in the entry itself.
    details = entry.get("custom" if is_custom else "function") or entry
    if not isinstance(details, dict) or not isinstance(name := details.get("name") or "", str):
        raise BadRequest("has a tool call whose name cannot be read")

    arguments = details.get("input" if is_custom else "arguments")
    if arguments is None:
        arguments = ""
    elif type(arguments) is not str:
        arguments = jsonio.dumps(arguments).decode()
    return Call(id_text(entry.get("id")), Tool(CLIENT, name), arguments, is_custom)


# Tools


def objects_in(body: Json, key: str) -> list[Json]:
    items = body.get(key)
    if not items:
        return []
    if not isinstance(items, list) or set(map(type, items)) != {dict}:
        raise BadRequest(f"`{key}` must be a list of objects.")
    return items


def is_client_tool(tool: Json) -> bool:
    """Whether the client runs this tool. The provider runs any other."""
    kind = tool.get("type")
    if kind is None:
        return "function" in tool or "name" in tool
    return kind in ("function", "custom")


def _read_declarations(body: Json) -> dict[Tool, Declaration]:
    declared = {}
    for tool in (*objects_in(body, "functions"), *filter(is_client_tool, objects_in(body, "tools"))):
        is_custom = tool.get("type") == "custom"
        details = tool.get("custom" if is_custom else "function") or tool
        name = details.get("name") if isinstance(details, dict) else None
        if not name or not isinstance(name, str):
            raise BadRequest("Every tool that the client runs needs a `name`.")
        declared[Tool(CLIENT, name)] = Declaration(details.get("parameters"), is_custom, details.get("description"))
    return declared
