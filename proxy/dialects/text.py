"""The two places where text can be changed on its way, in every dialect.

`rewrite_request` is where a request's text can be rewritten before the provider reads it. `ReplyText` is where a
reply's text passes before the client reads it. A dialect says where its text stands, and knows nothing of what a
rewrite or a filter does. With neither set, the text is left as it is and costs nothing.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from proxy.dialects.types import Json


class TextPlace(NamedTuple):
    """Where a text stands in a request. A rewrite that goes by nothing later gives each request the same prefix."""

    # How many of `Request.messages` the provider knew once it had first read, or written, this text.
    messages_sent: int
    is_reply: bool = False  # It is the client's copy of something that the model wrote.


TextRewrite = Callable[[str, TextPlace], str]


class RequestLayout(NamedTuple):
    """Where a dialect's request keeps its text."""

    history_field: str
    prompt_fields: tuple[str, ...]  # The model reads these before the history, such as the system prompt and the tools.
    # For the index of each reply in `Request.messages`, the positions of its entries in the history's field.
    reply_spans: Mapping[int, range]
    wrapper_fields: tuple[str, ...] = ()  # One of these may hold the request in its turn.


# The provider reads these as names or tokens, never as text. A changed one would make the request invalid.
_NOT_TEXT = frozenset(
    {
        "model",
        "role",
        "type",
        "status",
        "id",
        "call_id",
        "tool_call_id",
        "tool_use_id",
        "approval_request_id",
        "previous_response_id",
        "signature",
        "encrypted_content",
        "thoughtSignature",
        "thought_signature",
    }
)
# These hold a call's arguments or result, or the client's own data, so no key inside has a special meaning.
_FREE_FORM = frozenset({"input", "arguments", "args", "response", "metadata", "variables"})
# An object that has one of these is a tool, a call or a result, and so its `name` is the tool's.
_FIELDS_OF_A_TOOL = frozenset({"input", "arguments", "args", "response", "parameters", "input_schema"})


def rewrite_request(
    body: Json, layout: RequestLayout, message_count: int, rewrite: TextRewrite, is_opaque: Callable[[Json], bool]
) -> Json:
    """A copy of the request, with each text in each of its fields rewritten."""
    walk = _Walk(rewrite, is_opaque)
    replies = sorted(layout.reply_spans.items())
    at_the_start = TextPlace(replies[0][0] if replies else message_count)
    at_the_end = TextPlace(message_count)
    rewritten: Json = {}
    for field, value in body.items():
        if field in layout.wrapper_fields and isinstance(value, dict):
            rewritten[field] = rewrite_request(value, layout, message_count, rewrite, is_opaque)
        elif field == layout.history_field and isinstance(value, list):
            entries: list[Any] = []
            for index, span in replies:
                entries += walk.items(value[len(entries) : span.start], TextPlace(index))
                entries += walk.items(value[span.start : span.stop], TextPlace(index + 1, True))
            rewritten[field] = entries + walk.items(value[len(entries) :], at_the_end)
        else:
            rewritten |= walk.fields({field: value}, at_the_start if field in layout.prompt_fields else at_the_end)
    return rewritten


def rewrite_strings(part: Json, rewrite: Callable[[str], str], is_opaque: Callable[[Json], bool]) -> Json:
    """One object of a request or a reply, with each text rewritten. The object itself is not changed."""
    return _Walk(lambda text, _: rewrite(text), is_opaque).fields(part, TextPlace(0))


class _Walk(NamedTuple):
    """Every request repeats the whole history, and little of it changes. So only the objects that do are copied."""

    rewrite: TextRewrite
    is_opaque: Callable[[Json], bool]

    def items(self, items: list[Any], place: TextPlace) -> list[Any]:
        rewritten = []
        for item in items:
            if isinstance(item, dict):
                item = self.fields(item, place)
            elif isinstance(item, str):
                item = self.rewrite(item, place)
            elif isinstance(item, list):
                item = self.items(item, place)
            rewritten.append(item)
        return rewritten

    def fields(self, fields: Json, place: TextPlace) -> Json:
        changes = {}
        for key, item in fields.items():
            changed: Any
            if isinstance(item, str):
                if key in _NOT_TEXT or (key == "name" and not _FIELDS_OF_A_TOOL.isdisjoint(fields)):
                    continue
                changed = self.rewrite(item, place)
            elif key in _FREE_FORM:
                changed = self.free_form(item, place)
            elif isinstance(item, dict):
                changed = self.fields(item, place)
            elif isinstance(item, list):
                changed = self.items(item, place)
            else:
                continue
            if changed is not item and changed != item:
                changes[key] = changed
        return fields | changes if changes and not self.is_opaque(fields) else fields

    def free_form(self, value: Any, place: TextPlace) -> Any:
        """Here a key or a number can be text too."""
        if isinstance(value, list):
            return [self.free_form(item, place) for item in value]
        if isinstance(value, dict):
            return {self.rewrite(key, place): self.free_form(item, place) for key, item in value.items()}
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        changed = self.rewrite(text, place)
        return value if changed == text else changed


class TextFilter(Protocol):
    """Changes the text of one choice as it streams. It sees all of that text in order, across parts and rounds."""

    def feed(self, text: str) -> str:
        """What the client may be sent now. The filter may hold the end back until it has seen more."""

    def flush(self) -> str:
        """What was held back. A part of the reply ends here, though another part may follow."""


# A choice's index for its main text. With a field's name, it stands for a text beside that, such as a refusal.
Channel = int | tuple[int, str]


class ReplyText:
    """Every piece of a reply's visible text passes through here, exactly once and in order."""

    def __init__(self) -> None:
        self.make_filter: Callable[[], TextFilter] | None = None
        self._choices: dict[Channel, _FilteredChoice] = {}

    @property
    def is_filtered(self) -> bool:
        """If so, a dialect must relay no other copy of the text, such as log probabilities or a chunk's own bytes."""
        return self.make_filter is not None

    @property
    def is_changed(self) -> bool:
        """Whether the client has got other text than the provider wrote, in the parts that have ended."""
        return bool(self._choices) and any(choice.is_changed for choice in self._choices.values())

    def feed(self, text: str, choice: Channel = 0) -> str:
        """What the client gets now for this piece of a text part. It may be empty."""
        if self.make_filter is None:
            return text
        if choice not in self._choices:
            self._choices[choice] = _FilteredChoice(self.make_filter())
        return self._choices[choice].feed(text)

    def end_part(self, choice: Channel = 0) -> str:
        """The rest of a text part that is now complete."""
        if choice not in self._choices:
            return ""
        return self._choices[choice].end_part()

    def whole_part(self, text: str, choice: Channel = 0) -> str:
        """What the client gets for a text part that came in one piece."""
        return self.feed(text, choice) + self.end_part(choice)

    def keeps(self, citation: Any) -> bool:
        """Whether the client may get a citation or an annotation, which it would show as a link to its `url`."""
        if self.make_filter is None or not isinstance(citation, dict):
            return True
        url = citation.get("url") or citation.get("uri")
        if not isinstance(url, str):
            return all(map(self.keeps, citation.values()))
        as_link = f"[](<{url}>)\n"
        return self.whole_part(as_link, (0, "url")) == as_link

    def with_kept(self, holder: Json, key: str) -> Json:
        """The object with only those citations under this key that the client may get."""
        citations = holder.get(key)
        if not isinstance(citations, list) or all(map(self.keeps, citations)):
            return holder
        return {**holder, key: list(filter(self.keeps, citations))}


class _FilteredChoice:
    def __init__(self, text_filter: TextFilter) -> None:
        self.is_changed = False
        self._filter = text_filter
        self._received: list[str] = []
        self._sent: list[str] = []

    def feed(self, text: str) -> str:
        self._received.append(text)
        self._sent.append(self._filter.feed(text))
        return self._sent[-1]

    def end_part(self) -> str:
        rest = self._filter.flush()
        if "".join(self._sent) + rest != "".join(self._received):
            self.is_changed = True
        self._received.clear()
        self._sent.clear()
        return rest
