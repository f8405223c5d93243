"""Writes the one stream that the client gets, however many rounds the provider is asked.

The SDKs add the chunks up, and each is strict in its own way. So the stream keeps to these rules:

- Every chunk has the same id. The Go SDK drops a chunk with another.
- Each choice has its role once, in its first delta. OpenAI's SDK would join a second role to the first.
- Each call is one whole delta, and the calls are numbered from 0 with no gap. Mistral's SDK rejects a fragment with no
  name, and OpenAI's fails on a gap.
- Each choice has one finish reason, and the stream has one [DONE]. Clients stop at the first.
- The usage comes last, summed over the rounds. OpenAI's SDK keeps only that of the last chunk.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from proxy.dialects import jsonio, sse
from proxy.dialects.chat.calls import RAW_OUTPUT_FIELDS, Choice, entries_in, with_calls
from proxy.dialects.chat.content import merged_content, separator, visible_text
from proxy.dialects.types import CallDecision, Json, Request

# OpenAI's SDK takes these from the last chunk alone, so every chunk repeats them.
_REPEATED_FIELDS = ("system_fingerprint", "service_tier")
_FIELDS_NOT_COPIED = frozenset({"id", "created", "model", "object", "choices", "usage", *RAW_OUTPUT_FIELDS})


class ReplyIdentity:
    """The id, time and model of the client's reply. Each is the first that the provider gave and was not empty."""

    def __init__(self, requested_model: str) -> None:
        self._requested_model = requested_model
        self._id = self._model = ""
        self._created = 0

    def learn(self, head: Json) -> None:
        if not self._id and type(id := head.get("id")) is str:
            self._id = id
        if not self._created and type(created := head.get("created")) is int:
            self._created = created
        if not self._model and type(model := head.get("model")) is str:
            self._model = model

    def fields(self, object_type: str) -> Json:
        """Mistral's SDK needs all of these, so any that the provider has not given is made up."""
        self._id = self._id or "chatcmpl-" + secrets.token_hex(12)
        model = self._model or self._requested_model
        return {"id": self._id, "object": object_type, "created": self._created, "model": model}


class ClientStream:
    def __init__(self, frames: sse.FrameBuffer, identity: ReplyIdentity, request: Request) -> None:
        self.frames = frames
        # Some clients fail on a chunk with no choice. The usage gets such a chunk of its own only if the client asked
        # for that, or the provider sent one anyway.
        self.has_usage_chunk = _asks_for_usage(request.body)
        self._identity = identity
        self._request = request
        self._repeated_fields: Json = {}
        self._pending_fields: Json = {}

        # These go by the index of a choice.
        self._earlier_text: dict[int, str] = {}  # Its text before this round's message. Only a begun choice is here.
        self._later_text: dict[int, str] = {}  # The notices after this round's message.
        self._call_counts: dict[int, int] = {}
        self._has_text_this_round: set[int] = set()

    # While the provider is answering

    def add_to_next_chunk(self, head: Json) -> None:
        """Keep the fields beside `choices`, so that none is lost when the chunk that brought it is held back."""
        if head.keys() <= _FIELDS_NOT_COPIED:
            return
        for key, value in head.items():
            if key in _FIELDS_NOT_COPIED:
                continue
            if key in _REPEATED_FIELDS:
                self._repeated_fields[key] = value
            else:
                self._pending_fields[key] = value

    def relay(self, index: int, delta: Json, extras: Json) -> bytes | None:
        """Pass on a delta that holds no call. Gives the frame that was written, if the delta needed no change."""
        is_changed = False
        if index not in self._earlier_text:
            self._earlier_text[index] = ""
            delta = {"role": "assistant", **delta}
            is_changed = True
        elif not delta and not any(extras.values()):
            return None

        if index not in self._has_text_this_round and visible_text(delta.get("content")):
            self._has_text_this_round.add(index)
            if self._earlier_text[index]:
                delta = {**delta, "content": self._after_earlier_text(index, delta["content"])}
                is_changed = True

        frame = self._write_chunk([{"index": index, "delta": delta, **extras, "finish_reason": None}])
        return None if is_changed else frame

    def has_text_this_round(self, index: int) -> bool:
        return index in self._has_text_this_round

    def _after_earlier_text(self, index: int, content: Any) -> Any:
        """A round's first content, changed so that it reads well after the text of the rounds before."""
        earlier = self._earlier_text[index]
        # Mistral begins every round with the client's prefix. If that is all the client has, it need not get it twice.
        if isinstance(content, str) and content.startswith(earlier) and earlier == _prefix_of(self._request):
            self._earlier_text[index] = ""
            return content.removeprefix(earlier)
        if space := separator(earlier, visible_text(content)):
            return merged_content([space, content])
        return content

    def relay_hosted_steps(self, index: int, steps: list[Json]) -> None:
        """Pass on the messages in which the provider called its own tools and answered itself."""
        self.relay(index, {}, {})  # This sends the role, if the choice has not begun.
        for step in steps:
            delta = jsonio.without(step, "tool_calls")
            if step.get("role") != "tool":
                delta.pop("role", None)
                self._earlier_text[index] += visible_text(step.get("content"))
            if entries := entries_in(step):
                delta["tool_calls"] = [self._numbered(index, entry) for entry in entries]
            self._write_delta(index, delta)

    def relay_whole(self, head: Json, choices: list[Choice]) -> None:
        """Pass on all but the calls of a reply that came as one body, though the provider was asked for a stream."""
        self.add_to_next_chunk(head)
        for choice in choices:
            self.relay_hosted_steps(choice.index, choice.client_steps)
            self.relay(choice.index, jsonio.without(choice.client_message, "role"), {})

    def keep_alive(self) -> None:
        """A comment does not reset every client's idle timer, so a choice that has begun gets an empty delta."""
        if self._earlier_text:
            self._write_delta(next(iter(self._earlier_text)), {})
        else:
            self.frames.write(sse.KEEP_ALIVE_COMMENT)

    # After the decisions

    def text_of(self, choice: Choice) -> str:
        """All the text that the client has of this choice, from this round and those before."""
        earlier = self._earlier_text.get(choice.index, "")
        text = visible_text(choice.client_message.get("content"))
        return earlier + separator(earlier, text) + text + self._later_text.get(choice.index, "")

    def write_notice(self, choice: Choice, text: str) -> None:
        paragraph = separator(self.text_of(choice), text) + text
        self._later_text[choice.index] = self._later_text.get(choice.index, "") + paragraph
        self.relay(choice.index, {}, {})  # This sends the role, if the choice has not begun.
        self._write_delta(choice.index, {"content": paragraph})

    def end_round(self, choice: Choice) -> None:
        """The provider will be asked again, and its next text continues this choice."""
        self._earlier_text[choice.index] = self.text_of(choice)
        self._later_text.clear()
        self._has_text_this_round.clear()

    def release(self, choice: Choice, decisions: Sequence[CallDecision], closing_text: str) -> Json:
        """Write a choice's released calls and its closing text. Gives the choice's ending, for `finish`."""
        released = choice.released(decisions)
        for call, decision in released:
            entry = self._numbered(choice.index, call.for_client(decision))
            self._write_delta(choice.index, with_calls({}, [(call, entry)]))
        if closing_text:
            self._write_delta(choice.index, {"content": separator(self.text_of(choice), closing_text) + closing_text})

        extras = choice.extras
        if len(released) < len(choice.calls):
            extras = jsonio.without(extras, *RAW_OUTPUT_FIELDS)
        finish_reason = choice.client_finish_reason(decisions, self._request.observed)
        return {"index": choice.index, "delta": {}, **extras, "finish_reason": finish_reason}

    def finish(self, endings: list[Json], usage: Any) -> None:
        for ending in endings[:-1]:
            self._write_chunk([ending])
        last = endings[-1:]
        if usage is None:
            self._write_chunk(last)
        elif self.has_usage_chunk:
            self._write_chunk(last)
            self._write_chunk([], usage=usage)
        else:
            self._write_chunk(last, usage=usage)
        self.frames.write(sse.frame(b"[DONE]"))

    def _numbered(self, index: int, entry: Json) -> Json:
        position = self._call_counts.get(index, 0)
        self._call_counts[index] = position + 1
        return {**entry, "index": position}

    def _write_delta(self, index: int, delta: Json) -> None:
        self._write_chunk([{"index": index, "delta": delta, "finish_reason": None}])

    def _write_chunk(self, choices: list[Json], **more: Any) -> bytes:
        identity = self._identity.fields("chat.completion.chunk")
        chunk = {**identity, "choices": choices, **self._repeated_fields, **self._pending_fields, **more}
        self._pending_fields.clear()
        frame = sse.frame(jsonio.dumps(chunk))
        self.frames.write(frame)
        return frame


def _asks_for_usage(body: Json) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


def _prefix_of(request: Request) -> str:
    """The text that the client asked the model to continue, if any."""
    messages = request.body["messages"]
    if messages and messages[-1].get("prefix") is True:
        return request.messages[-1].text
    return ""
