"""Labels follow the data: what a request's new messages take from other conversations.

A sub-agent, a summary and a fork each begin as a new conversation, but hold data from an old one. There are four ways
to find the old one:

| The request                                     | It takes the other conversation's                       |
|-------------------------------------------------|---------------------------------------------------------|
| continues a history that the other once had     | labels at that time, and counters if it had used any    |
| follows its reply, which the provider keeps     | labels and counters                                     |
| holds or mentions one of its ids                | labels and counters                                     |
| quotes its text (see quotes.py)                 | labels at that time, and counters if a model wrote it   |

Counters are shared only within one agent and principal; labels cross both. This module only reads. What it finds is
returned, and stored in the request's next transaction.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from proxy.conversations.history import MESSAGE_OVERHEAD_BYTES, MESSAGE_OVERHEAD_CHARS, History, NewMessages
from proxy.conversations.identify import Recognition
from proxy.conversations.keys import random_parts_in
from proxy.conversations.quotes import Sources
from proxy.conversations.state import Cause, Conversation, HopKind, QuotedSpans, Span, StoredReaders
from proxy.conversations.store import ConversationStore, IndexCache
from proxy.dialects.types import Message, Role
from proxy.offload import offload_bytes_if_large, offload_if_large
from proxy.taint.search import Quote, find_quotes
from rules.text.credentials import could_hold_credential

# A message this long is remembered by one hash of its whole text. A shorter one is cheaper to search than to store.
# The size is in UTF-8, since a Chinese or Japanese character says about as much as three letters.
MIN_REMEMBERED_BYTES = 200


class FoundLabel(NamedTuple):
    label: str
    cause: Cause
    is_new: bool  # evidence that may be older than an operator's dismissal does not bring the label back
    readers: StoredReaders | None = None  # those that it has in the conversation that it comes from


@dataclass(slots=True)
class Inherited:
    """What a request's new messages take from other conversations."""

    labels: list[FoundLabel] = field(default_factory=list)
    counter_owners: list[str] = field(default_factory=list)  # the conversations whose counters it now shares
    quoted_spans: QuotedSpans = field(default_factory=dict)  # the text that a model wrote, in the form that is stored
    quoted_by_index: dict[int, list[Span]] = field(default_factory=dict)  # the same, for the new messages
    # The keys of the long messages that quote nothing. If the conversation has no label either, they are stored as
    # "seen unlabelled": a prompt or a document that was there first is no quote of any later text, however similar,
    # and need not be searched again.
    unquoting_texts: list[int] = field(default_factory=list)
    # These hold indices of new messages. The first has those with a model's text that carries labels or counts. The
    # second has those that quote nothing of the kind, and may be boilerplate: long ones, and replies that were seeded.
    with_model_text: set[int] = field(default_factory=set)
    unfamiliar: list[int] = field(default_factory=list)


class _MessageKeys(NamedTuple):
    held_ids: dict[int, int]  # the key of each of the new messages' own ids, with the index of its message
    mentioned_ids: dict[int, list[int]]  # the key of each possible call id, with the messages that mention it
    long_texts: dict[int, int]  # by the index of each long message, the key of its whole text


async def propagate_labels(
    conversations: ConversationStore,
    recognition: Recognition,
    history: History,
    new: NewMessages,
    index: IndexCache,
    now: float,
) -> Inherited:
    return await _Propagation(conversations, recognition, history, new, index).run(now)


def is_remembered(text: str) -> bool:
    return len(text[:MIN_REMEMBERED_BYTES].encode(errors="replace")) >= MIN_REMEMBERED_BYTES


class _Propagation:
    def __init__(
        self,
        conversations: ConversationStore,
        recognition: Recognition,
        history: History,
        new: NewMessages,
        index: IndexCache,
    ) -> None:
        self._conversations = conversations
        self._keys = conversations.keys
        self._policies = conversations.policies
        self._recognition = recognition
        self._conversation = recognition.conversation
        self._history = history
        self._messages = history.messages
        self._new = new
        self._index = index
        self._sources = Sources(conversations, recognition.conversation)
        self._inherited = Inherited()
        self._could_hold_credential: dict[int, bool] = {}  # by a message's index, since it may hold many quotes

    async def run(self, now: float) -> Inherited:
        indices = self._new.indices
        size = sum([MESSAGE_OVERHEAD_CHARS + len(self._messages[index].text) for index in indices])
        keys = await offload_if_large(size, self._hash_messages)
        await self._index.fetch([*keys.held_ids, *keys.mentioned_ids, *keys.long_texts.values()])
        seen_unlabelled = {index for index, key in keys.long_texts.items() if key in self._index.entries}
        overhead = MESSAGE_OVERHEAD_BYTES * len(indices)
        searched = await offload_bytes_if_large(overhead, lambda: self._to_search(seen_unlabelled))
        quotes = await self._find_quotes(searched, now)

        # Usually the new messages only answer the conversation's own calls, and then no other is read.
        id_owners = self._owners_of_ids(keys)
        if quotes or id_owners or self._recognition.followed or self._recognition.forked_from:
            await self._take_from_sources(keys, id_owners, quotes)

        inherited = self._inherited
        for index, key in keys.long_texts.items():
            if index not in inherited.quoted_by_index and index not in seen_unlabelled:
                inherited.unquoting_texts.append(key)
        carrying = {quote.message for quote in quotes if quote.origin.carries and not quote.is_copy}
        carrying |= inherited.with_model_text
        for index in searched:
            if index not in carrying and (index in keys.long_texts or self._messages[index].role == "assistant"):
                inherited.unfamiliar.append(index)
        return inherited

    def _owners_of_ids(self, keys: _MessageKeys) -> dict[int, str]:
        """The conversation of each known id. This conversation's own ids are left out, unless a text mentions them."""
        owners = {}
        for key in (*keys.mentioned_ids, *keys.held_ids):
            entry = self._index.entries.get(key)
            if entry and (entry.conversation != self._conversation.key or key in keys.mentioned_ids):
                owners[key] = entry.conversation
        return owners

    async def _take_from_sources(self, keys: _MessageKeys, id_owners: dict[int, str], quotes: list[Quote]) -> None:
        inherited = self._inherited
        followed = self._recognition.followed.conversation if self._recognition.followed else ""
        source_keys = {followed, *id_owners.values(), *(quote.conversation for quote in quotes)}
        sources = {source.key: source for source in await self._sources.read(source_keys - {self._conversation.key})}

        self._take_from_fork()
        if followed in sources:
            self._take_all(sources[followed], "continuation", len(self._messages))
        for key, owner in id_owners.items():
            # A message that mentions a call id is a transcript. It holds results and a model's words throughout.
            for index in keys.mentioned_ids.get(key, ()):
                inherited.quoted_by_index[index] = [[0, len(self._messages[index].text)]]
                inherited.with_model_text.add(index)
            if owner in sources:
                index = keys.held_ids[key] if key in keys.held_ids else keys.mentioned_ids[key][-1]
                self._take_all(sources[owner], "call_id", index)
        for quote in quotes:
            inherited.quoted_by_index.setdefault(quote.message, []).append(list(quote.span))
            if quote.origin.carries and quote.kind != "result" and not quote.is_copy:
                inherited.with_model_text.add(quote.message)
            if quote.conversation != self._conversation.key:
                await self._take_from_quote(quote, quotes)
        for index, spans in inherited.quoted_by_index.items():
            if self._messages[index].role in ("user", "system"):
                inherited.quoted_spans[self._history.digest(self._messages[index]).hex()] = spans

    def _hash_messages(self) -> _MessageKeys:
        found = _MessageKeys({}, {}, {})
        for index in self._new.indices:
            message = self._messages[index]
            for key in self._history.id_keys_of(message):
                found.held_ids[key] = index
            if message.by_reference:
                for ref in message.refs:
                    found.held_ids[self._keys.ref(ref)] = index
            if is_remembered(message.text) and message.role != "assistant":
                found.long_texts[index] = self._key_of_text(message)
            for part in random_parts_in(message.text):
                found.mentioned_ids.setdefault(self._keys.call_id_part(part), []).append(index)
        return found

    def _key_of_text(self, message: Message) -> int:
        # A model may hand a whole result on as a task. The task must then be searched, or it would pass for the user's.
        if message.role == "tool" and self._conversations.traces_all_arguments:
            return self._keys.whole_text("tool\0", message.text)
        return self._keys.whole_text(message.text)

    def _to_search(self, seen_unlabelled: set[int]) -> dict[int, tuple[Role, str]]:
        """The role and the text of each message to search, by its index."""
        searched = {}
        for index in self._new.indices:
            message = self._messages[index]
            # The replies in a fork's history are known to come from the conversation that it forked from.
            is_known_reply = message.role == "assistant" and self._recognition.forked_from
            if message.text and not is_known_reply and index not in seen_unlabelled:
                searched[index] = message.role, message.text
        return searched

    async def _find_quotes(self, searched: dict[int, tuple[Role, str]], now: float) -> list[Quote]:
        if not searched:
            return []
        indices, texts = list(searched), list(searched.values())
        look_up = self._conversations.store.fingerprints
        async with self._conversations.search_slots:
            quotes = await find_quotes(self._keys.secret, texts, self._conversation.principal, now, look_up)
        return [quote._replace(message=indices[quote.message]) for quote in quotes]

    def _take_from_fork(self) -> None:
        """Take what all conversations with this history had. If one of them lacked a label, the history needs none."""
        sources = self._recognition.forked_from
        if not sources:
            return
        labels_then = [
            self._policies.own_labels_before(source.conversation, source.checkpoint.time) for source in sources
        ]
        latest = sources[-1].conversation
        self._inherited.quoted_spans |= latest.quoted_spans
        for name, label in labels_then[-1].items():
            if all(name in labels for labels in labels_then):
                cause = latest.pass_on(label["cause"], "history")
                self._inherited.labels.append(FoundLabel(name, cause, is_new=True, readers=label.get("readers")))
        if all(source.checkpoint.had_usage for source in sources):
            self._share_counters(latest)

    async def _take_from_quote(self, quote: Quote, all_quotes: list[Quote]) -> None:
        labels = await self._sources.labels(quote)
        if quote.is_copy:
            # Reading a source is no tie to whoever copied it. The copy holds only the labels of the source itself.
            originals = [
                other.origin for other in all_quotes if other.message == quote.message and other.origin.original
            ]
            labels = [label for label in labels if any(origin.may_have(label.name) for origin in originals)]
        else:
            self._add_counter_owners(await self._sources.counter_owners(quote))
        if self._is_no_sign_of_an_order(quote):
            labels = [label for label in labels if label.cause["kind"] != "shape"]
        of_credentials = self._policies.by_agent[self._conversation.agent].credential_labels
        if any(label.name in of_credentials for label in labels) and self._is_file_without_credential(quote):
            labels = [label for label in labels if label.name not in of_credentials]
        for name, source, cause in labels:
            self._take_label(name, source, cause, "quote", quote.message, text=quote.kind, words=quote.words)

    def _is_no_sign_of_an_order(self, quote: Quote) -> bool:
        """A result is scanned for shapes itself, so it takes `suspicious` only from what the other model wrote."""
        if self._messages[quote.message].role != "tool":
            return False
        if quote.kind == "result" or quote.is_copy:
            return True  # Two results may share everything but the planted order.
        # Two models may word a mail alike, and a tool often repeats what it was given.
        call = self._history.call_answered_by(quote.message)
        return quote.kind == "argument" and call is not None and len(call.arguments.split()) >= quote.words

    def _is_file_without_credential(self, quote: Quote) -> bool:
        """Whether the quote is of something that the other model stored, such as code, with no word that looks random.

        Otherwise one session that read a secret would label every later one that opens a file which it edited.
        """
        if quote.kind != "argument":
            return False
        message, (start, end) = self._messages[quote.message], quote.span
        is_pasted = any(block.start <= start and end <= block.end for block in self._history.pasted_in(message))
        if message.role != "tool" and not is_pasted:
            return False
        if quote.message not in self._could_hold_credential:
            self._could_hold_credential[quote.message] = could_hold_credential(message.text)
        return not self._could_hold_credential[quote.message]

    def _take_all(self, source: Conversation, how: HopKind, index: int) -> None:
        for name, label in self._policies.own_labels(source).items():
            self._take_label(name, source, label["cause"], how, index)
        self._share_counters(source)

    def _take_label(
        self, name: str, source: Conversation, cause: Cause, how: HopKind, index: int, **details: Any
    ) -> None:
        """`index` is that of the message which brought it. It is past the end if no message did."""
        if index < len(self._messages):
            details |= {"message": index + 1, "role": self._messages[index].role}
        cause = source.pass_on(cause, how, **details)
        readers = source.labels[name].get("readers") if name in source.labels else None
        self._inherited.labels.append(FoundLabel(name, cause, is_new=index >= self._new.certain_from, readers=readers))

    def _share_counters(self, source: Conversation) -> None:
        if (source.agent, source.principal) == (self._conversation.agent, self._conversation.principal):
            self._add_counter_owners(source.counter_owners)

    def _add_counter_owners(self, keys: list[str]) -> None:
        owners = self._inherited.counter_owners
        owners += [key for key in keys if key not in owners]
