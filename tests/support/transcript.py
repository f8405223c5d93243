"""A history as the scripted provider understands it, in any dialect, and what makes one valid."""

import hashlib
import json
import os
from dataclasses import dataclass, field

from tests.support.script import ToolCall


class Rejected(Exception):
    """A real provider would answer 400."""


@dataclass(frozen=True)
class Line:
    role: str  # system, user, assistant or tool
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    answers: str | None = None
    is_error: bool = False
    signature: str | None = field(default=None, compare=False)


def new_id(prefix):
    return prefix + os.urandom(12).hex()


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def read_call(name, arguments, id):
    """Clients re-encode arguments, so they are compared in one spelling."""
    try:
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        raise Rejected(f"the arguments of call {id} are not JSON") from None
    return ToolCall(name, json.dumps(value, sort_keys=True), id)


def signature_after(lines, tools):
    """Binds a reply to the tools and to all that came before it. Like a real signature, it is never the same twice."""
    return f"{new_id('')}-{_digest(lines, tools)}"


def _digest(lines, tools):
    prefix = [(line.role, line.text, line.calls, line.answers, line.is_error) for line in lines]
    return hashlib.sha256(repr((prefix, tools)).encode()).hexdigest()


def check_signatures(lines, tools):
    for index, line in enumerate(lines):
        if line.signature and line.signature.partition("-")[2] != _digest(lines[:index], tools):
            raise Rejected(f"the signature in message {index} does not fit what comes before it")


def check_order(lines):
    """Each call has one result, straight after its message."""
    unanswered = []
    for line in lines:
        if line.role == "tool":
            if line.answers not in unanswered:
                raise Rejected(f"the result for {line.answers} follows no such call")
            unanswered.remove(line.answers)
            continue
        if unanswered:
            break
        unanswered = [made.id for made in line.calls]
        if not all(unanswered) or len(set(unanswered)) < len(unanswered):
            raise Rejected(f"call ids are missing or doubled: {unanswered}")
    if unanswered:
        raise Rejected(f"no result for {unanswered}")


def pieces(text):
    """A text as the deltas of a stream."""
    size = max(7, len(text) // 3 + 1)
    return [text[start : start + size] for start in range(0, len(text), size)]


def named_frame(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
