"""Reads one round of the provider's reply, whether it comes whole or as a stream.

Both forms end as a list of `Choice`. Calls are looked for wherever a known server puts them: in `message`, in `delta`
and in Mistral's `messages`, of every choice. Something shaped like a call in any other place cannot be judged, so the
reply is reported as `unjudged`, and that part is not relayed.

A streaming client gets the text at once. The calls, the finish reasons, the usage and any raw output that could show
a call are held, and `client_stream.py` writes them after the decisions. No chunk is passed on as it came. Each is
written again from what we parsed, so the client cannot read anything in it that we did not.

With a text filter, the text passes through it here, and the raw output, which repeats the text, is dropped.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from proxy.dialects import jsonio
from proxy.dialects.base import RoundReader
from proxy.dialects.chat.calls import (
    CALL_FIELDS,
    OUT_OF_TOKENS,
    RAW_OUTPUT_FIELDS,
    Choice,
    WireCall,
    calls_in,
    combined,
    holds_misplaced_call,
    without_legacy_copies,
)
from proxy.dialects.chat.client_stream import ClientStream, ReplyIdentity
from proxy.dialects.chat.content import (
    checked_message,
    listed_messages,
    map_visible_text,
    merged_content,
    merged_message,
    values_by_field,
)
from proxy.dialects.chat.fragments import ChoiceDraft
from proxy.dialects.chat.hosted_tools import provider_may_run
from proxy.dialects.chat.text_fast_path import TextChunkTemplate
from proxy.dialects.jsonio import without
from proxy.dialects.provider_errors import provider_failed
from proxy.dialects.sse import Event
from proxy.dialects.text import Channel, ReplyText
from proxy.dialects.tokens import read_tokens
from proxy.dialects.types import CUT_OFF, BadReply, Bounds, Json, ProviderFailed, Reply, Request

_MISPLACED_CALL = "something shaped like a tool call, outside `tool_calls`"
_KNOWN_CHOICE_FIELDS = frozenset({"index", "finish_reason", "message", "delta", "messages"})
# Each index of a choice costs memory. OpenAI allows 128 choices, so this leaves room for other servers.
_MAX_CHOICES = 1024
# Some servers vary every chunk. After this many templates in a row that fit no chunk, making more would waste time.
_MAX_UNUSED_TEMPLATES = 4


class ChatRoundReader(RoundReader):
    def __init__(
        self,
        request: Request,
        bounds: Bounds,
        identity: ReplyIdentity,
        reply_text: ReplyText,
        stream: ClientStream | None,
    ) -> None:
        self.head: Json = {}  # The reply's fields beside `choices` and `usage`.
        self.choices: list[Choice] = []
        self.must_be_rewritten = False  # The provider's own bytes are not fit for the client, whatever is decided.

        self._request = request
        self._bounds = bounds
        self._identity = identity
        self._reply_text = reply_text
        self._stream = stream
        self._unjudged: str | None = None
        self._came_whole = False

        self._drafts: dict[int, ChoiceDraft] = {}
        self._template: TextChunkTemplate | None = None
        self._unused_templates = 0

    def finish(self) -> Reply:
        if not self._came_whole:
            self._finish_drafts()
        for choice in self.choices:
            _mark_cut_off_call(choice)
        calls = [[call.call for call in choice.calls] for choice in self.choices]

        if self._reply_text.is_filtered:
            for choice in self.choices:
                self._finish_filtering(choice)
        if self._stream and self._came_whole and not self._unjudged:
            self._bounds.check_call_count(sum(map(len, calls)))  # No text of a reply that will fail is sent.
            self._stream.relay_whole(self.head, self.choices)
        tokens = read_tokens(self.usage, ["prompt_tokens"], ["completion_tokens"])
        return Reply(calls or [[]], tokens, self._unjudged)

    def relay_withheld_reply(self) -> None:
        """A whole reply with a misplaced call reaches a streaming client only if it is released all the same."""
        if self._stream and self._came_whole and self._unjudged:
            self._stream.relay_whole(self.head, self.choices)

    # A reply that comes whole

    def read_whole(self, body: Json) -> None:
        self._came_whole = True
        choices = _checked_choices(body)
        if body.get("choices") is None:
            raise BadReply("its reply has no `choices`")
        self.choices = [self._read_whole_choice(index, choice) for index, choice in enumerate(choices)]
        self.usage = body.get("usage")
        head = without(body, "choices", "usage")
        echoed = self._echoed_fields(head)
        if holds_misplaced_call(without(head, *echoed) if echoed else head, self.usage):
            self._unjudged = _MISPLACED_CALL
        self.head = self._without_text_copies(head)
        self._identity.learn(head)

    def _read_whole_choice(self, index: int, choice: Json) -> Choice:
        hosted_steps, listed = _split_hosted_steps(listed_messages(choice), self._request)
        direct = [checked_message(choice[key]) for key in ("message", "delta") if choice.get(key) is not None]
        messages = direct + listed
        calls = self._distinct_calls(direct, listed)

        rest = [without(message, *CALL_FIELDS) for message in messages]
        extras = _extras_of(choice)
        if holds_misplaced_call(*rest, extras, *[without(step, "tool_calls") for step in hosted_steps]):
            self._unjudged = _MISPLACED_CALL

        for message in messages:
            # The client would send an empty list back, and OpenAI rejects that in a history.
            if message.get("tool_calls") == [] and not self._request.observed:
                self.must_be_rewritten = True
        if self._reply_text.is_filtered and len(messages) > 1:
            self.must_be_rewritten = True  # Only one message is filtered, so the client must get no other.

        if direct:
            message = rest[0]
        else:
            message = merged_message(values_by_field(part for part in rest if part.get("role") != "tool"))
        extras = self._without_text_copies(extras)
        result = Choice(index, message, calls, choice.get("finish_reason"), extras, hosted_steps)
        if choice.get("messages"):
            result.message_fields = ("message", "messages") if direct else ("messages",)
        return result

    def _distinct_calls(self, direct: list[Json], listed: list[Json]) -> list[WireCall]:
        """The calls of a choice, each once. Its `message`, its `delta` and its `messages` may repeat one another."""
        calls: list[WireCall] = []
        written_count = 0
        for position, message in enumerate([*listed, *direct]):
            found = calls_in(message)
            if "functions" in self._request.body:
                found = without_legacy_copies(found)  # Such a client reads only the legacy copy, so that may stay.
            written_count += len(found)
            calls = combined(calls, found, self._bounds, ids_may_change=position >= len(listed))
        if len(calls) < written_count:
            self.must_be_rewritten = True
        return calls

    # A reply that comes as a stream

    def read_events(self, events: Iterable[Event]) -> None:
        unread = deque(events)
        while unread:
            if self._template and (count := self._template.relay_while_fitting(unread)):
                self._unused_templates = 0
                unread = deque(islice(unread, count, None))
            if unread:
                self._template = None
                self._read_event(*unread.popleft())

    def _read_event(self, name: bytes, data: bytes) -> None:
        if self.has_ended or name == b"ping":
            return
        if data.startswith(b"[DONE]"):
            self.has_ended = True
            return
        chunk = self._parse_chunk(name, data)
        choices = _checked_choices(chunk)
        self._read_chunk_head(chunk, has_choices=bool(choices))
        for choice in choices:
            draft = self._draft_for(choice)
            frame = self._read_chunk_choice(draft, choice)
            if frame and len(choices) == 1:
                self._make_template(data, chunk, frame, draft)

    def _make_template(self, data: bytes, chunk: Json, frame: bytes, draft: ChoiceDraft) -> None:
        if self._unused_templates >= _MAX_UNUSED_TEMPLATES:
            return
        assert self._stream is not None
        self._unused_templates += 1
        filter_content = partial(self._filter_piece, draft) if self._reply_text.is_filtered else None
        frames = self._stream.frames
        self._template = TextChunkTemplate.from_chunk(data, chunk, frame, draft.fields, frames, filter_content)

    def _parse_chunk(self, name: bytes, data: bytes) -> Json:
        try:
            chunk = jsonio.loads_exact(data)[0] if _may_have_object_arguments(data) else jsonio.loads(data)
        except ValueError:
            chunk = None
        if name == b"error":
            raise _failure_in(chunk if isinstance(chunk, dict) else {})
        if not isinstance(chunk, dict):
            raise BadReply("its stream holds an event that is not a JSON object", is_transient=True)
        self._bounds.check_reply_depth(chunk, data)
        return chunk

    def _read_chunk_head(self, chunk: Json, has_choices: bool) -> None:
        head = without(chunk, "choices")
        # On request, OpenRouter shows what it sent upstream. That has the calls of the history, hidden ones included.
        if "debug" in head and not self._request.observed and holds_misplaced_call(head["debug"]):
            del head["debug"]
        if holds_misplaced_call(head):
            echoed = self._echoed_fields(head)
            head = self._without_misplaced_calls(without(head, *echoed)) | echoed
        usage = head.pop("usage", None)
        if usage is not None:
            self.usage = usage
        self.head.update(self._without_text_copies(head))
        self._identity.learn(head)
        if self._stream:
            self._stream.add_to_next_chunk(head)
            if usage is not None and not has_choices:
                self._stream.has_usage_chunk = True

    def _draft_for(self, choice: Json) -> ChoiceDraft:
        index = choice.get("index") or 0
        # A client that indexes a list with -1 would add the delta to another choice.
        if type(index) is not int or not 0 <= index < _MAX_CHOICES:
            raise BadReply("one of its choices has an index that is not valid")
        if index not in self._drafts:
            self._drafts[index] = ChoiceDraft(index, self._request, self._bounds)
        return self._drafts[index]

    def _read_chunk_choice(self, draft: ChoiceDraft, choice: Json) -> bytes | None:
        """Gives the frame that the client got, if the choice held only a delta, and that was relayed unchanged."""
        delta, has_calls = draft.add_chunk(choice)
        if delta.get("role") == "tool":
            steps = draft.add_hosted_result(self._without_misplaced_calls(without(delta, *CALL_FIELDS)))
            if self._stream:
                self._stream.relay_hosted_steps(draft.index, steps)
            return None

        delta = self._without_misplaced_calls(without(delta, "role", *CALL_FIELDS))
        for key, piece in delta.items():
            draft.fields.setdefault(key, []).append(piece)
        if extras := _extras_of(choice):
            extras = self._without_text_copies(self._without_misplaced_calls(extras))
            extras = draft.hold_extras(extras, delta, has_calls)
        if not self._stream:
            return None

        if self._reply_text.is_filtered:
            delta = self._filter_other_fields(delta, draft.index, self._reply_text.feed)
            if "content" in delta:
                delta = {**delta, "content": self._filter_piece(draft, delta["content"])}
        if has_calls:
            # The empty fields that come with each fragment of a call are not worth a chunk.
            delta = {key: piece for key, piece in delta.items() if piece}
        frame = self._stream.relay(draft.index, delta, extras)
        if has_calls or choice.get("finish_reason") or self._unjudged:
            return None
        if self._reply_text.is_filtered and not self._stream.has_text_this_round(draft.index):
            return None  # The round's first text is still held back, and may need a blank line before it.
        return frame

    def _echoed_fields(self, head: Json) -> Json:
        """The client's own `metadata` comes back in the reply. Whatever it looks like, it is no call of the model's."""
        if "metadata" in head and head["metadata"] == self._request.body.get("metadata"):
            return {"metadata": head["metadata"]}
        return {}

    def _without_misplaced_calls(self, fields: Json) -> Json:
        if not holds_misplaced_call(fields):
            return fields
        self._unjudged = _MISPLACED_CALL
        return fields if self._request.observed else {}

    def _finish_drafts(self) -> None:
        drafts = [self._drafts[index] for index in sorted(self._drafts)]
        # Some servers send no [DONE], and others no finish reason. Either one shows that the reply is complete.
        is_complete = self.has_ended or all(draft.is_finished for draft in drafts)
        if not drafts or not is_complete:
            raise BadReply("its stream ended before the reply did", is_transient=True)
        self.choices = [draft.to_choice() for draft in drafts]

    # The text filter

    def _filter(self, content: Any, index: int) -> Any:
        return map_visible_text(content, lambda text: self._reply_text.feed(text, index))

    def _filter_piece(self, draft: ChoiceDraft, content: Any) -> Any:
        draft.filtered_content.append(self._filter(content, draft.index))
        return draft.filtered_content[-1]

    def _filter_other_fields(self, message: Json, index: int, change: Callable[[str, Channel], str]) -> Json:
        """A message or a delta, with what a client shows beside its content passed through the filter."""
        message = self._reply_text.with_kept(message, "annotations")
        if isinstance(refusal := message.get("refusal"), str):
            message = {**message, "refusal": change(refusal, (index, "refusal"))}
        audio = message.get("audio")
        if isinstance(audio, dict) and isinstance(transcript := audio.get("transcript"), str):
            message = {**message, "audio": {**audio, "transcript": change(transcript, (index, "transcript"))}}
        return message

    def _finish_filtering(self, choice: Choice) -> None:
        if self._stream and not self._came_whole:
            # The text has passed as it came. Only what the filter held back is left.
            pieces = self._drafts[choice.index].filtered_content
            if rest := self._reply_text.end_part(choice.index):
                pieces.append(rest)
                self._stream.relay(choice.index, {"content": rest}, {})
            if rest := self._reply_text.end_part((choice.index, "refusal")):
                self._stream.relay(choice.index, {"refusal": rest}, {})
            if rest := self._reply_text.end_part((choice.index, "transcript")):
                self._stream.relay(choice.index, {"audio": {"transcript": rest}}, {})
            choice.client_message = {**choice.message, "content": merged_content(pieces)}
            return
        choice.client_steps = [
            step if step.get("role") == "tool" else self._filter_message(step, choice.index)
            for step in choice.hosted_steps
        ]
        choice.client_message = self._filter_message(choice.message, choice.index)

    def _filter_message(self, message: Json, index: int) -> Json:
        message = self._filter_other_fields(message, index, self._reply_text.whole_part)
        if not message.get("content"):
            return message
        content = self._filter(message["content"], index)
        if rest := self._reply_text.end_part(index):
            content = merged_content([content, rest])
        return {**message, "content": content}

    def _without_text_copies(self, fields: Json) -> Json:
        """The fields of a reply or a choice, less the raw output if that would show the text unfiltered."""
        if not self._reply_text.is_filtered:
            return fields
        if any(fields.get(key) for key in RAW_OUTPUT_FIELDS):
            self.must_be_rewritten = True
        return without(fields, *RAW_OUTPUT_FIELDS)


def _checked_choices(body: Json) -> list[Json]:
    """The choices of a reply or a chunk. Raises ProviderFailed if it reports an error."""
    if body.get("error") or body.get("object") == "error":
        raise _failure_in(body)
    choices = body.get("choices")
    if choices is None:
        return []
    if not isinstance(choices, list):
        raise BadReply("its `choices` are not a list")
    for choice in choices:
        if not isinstance(choice, dict):
            raise BadReply("one of its choices is not an object")
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise _failure_in(choice)
    return choices


def _extras_of(choice: Json) -> Json:
    return {} if choice.keys() <= _KNOWN_CHOICE_FIELDS else without(choice, *_KNOWN_CHOICE_FIELDS)


def _failure_in(source: Json) -> ProviderFailed:
    return provider_failed(source.get("error") or source)


def _may_have_object_arguments(data: bytes) -> bool:
    """Arguments that come as an object need the exact parser. The fast one hides repeated keys and long numbers."""
    count = data.count(b'"arguments"')
    if count == 1:
        return b'"arguments":"' not in data and b'"arguments": "' not in data
    return count > 1


def _split_hosted_steps(messages: list[Json], request: Request) -> tuple[list[Json], list[Json]]:
    """The leading messages in which the provider called its own tools and answered every call; and the rest."""
    end = 0
    unanswered: set[str] = set()
    for position, message in enumerate(messages):
        is_result = message.get("role") == "tool"
        if calls := [call.call for call in calls_in(message)]:
            if is_result or not all(provider_may_run(call, request) for call in calls):
                break
            unanswered.update(call.id for call in calls)
        elif is_result and (call_id := str(message.get("tool_call_id"))) in unanswered:
            unanswered.remove(call_id)
            if not unanswered:
                end = position + 1
    return messages[:end], messages[end:]


def _mark_cut_off_call(choice: Choice) -> None:
    """If the token limit came before the last call's arguments began, it must not pass for a call that has none."""
    if not choice.calls or choice.finish_reason not in OUT_OF_TOKENS:
        return
    last = choice.calls[-1].call
    if not last.free_text and not last.arguments:
        last.arguments = CUT_OFF
