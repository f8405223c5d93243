"""A request's history, hashed so that new messages can be told from those that were scanned before.

Clients send the whole history with every request, and scanning it all each time would cost too much. A conversation
therefore stores two things:

- A cursor: the length and the digest of its last history. Usually the next history begins with exactly that, and
  only the messages after it are new.
- The digests of its latest messages, one by one. They are used when the client has trimmed or edited the history.

Only what every client sends back unchanged is hashed. Clients rewrite a call's arguments and trim the space around a
reply, so those are left out.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from proxy.conversations.keys import Keys, random_part_of
from proxy.conversations.state import Conversation
from proxy.dialects.types import Message
from rules.calls import Call
from rules.clients.pasted import Pasted, find_pasted, reads_of
from rules.clients.table import Client
from rules.text.slices import hash_texts

DIGEST_BYTES = 8
MAX_SEEN_MESSAGES = 256  # their digests take 2 KB of the conversation's row
MAX_SEEN_BYTES = MAX_SEEN_MESSAGES * DIGEST_BYTES

# How far to walk back over results to the reply that made their calls. It bounds the cost of a history of results.
MAX_RESULTS_PER_REPLY = 256
# Even an empty message costs about as much as scanning so many characters, or hashing so many bytes.
MESSAGE_OVERHEAD_CHARS = 100
MESSAGE_OVERHEAD_BYTES = 500
HASHED_AHEAD_STEP_CHARS = 500_000

# Every request passes over its whole history with these. In `map`, they are several times quicker than a loop.
_text_of, _calls_of, _id_of = attrgetter("text"), attrgetter("calls"), attrgetter("id")


class NewMessages(NamedTuple):
    """The messages of a history that its conversation has no record of."""

    indices: list[int]
    # Those before this index may not be new at all: their digests may have been dropped to make room.
    certain_from: int = 0
    # These look like messages that were scanned, but their calls' ids are not random, so they may be new calls.
    ambiguous: Sequence[int] = ()


class History:
    def __init__(self, keys: Keys, messages: list[Message], client: Client | None = None) -> None:
        self.messages = messages
        self._client = client
        self._keys = keys
        self._hashers = {0: sha256(keys.secret)}  # by the number of messages that each has read
        self._calls_by_id: dict[str, Call] | None = None
        self._media_digests: dict[int, bytes] | None = None  # by the index of each message that has any
        self._id_keys: list[int] | None = None  # the newest first
        # The work of one quick pass over it, as so many bytes to copy or hash.
        self.size = MESSAGE_OVERHEAD_BYTES * len(messages) + sum(map(len, map(_text_of, messages)))

    @property
    def cursor(self) -> tuple[int, str]:
        return len(self.messages), self.prefix_digest(len(self.messages))

    def hash_ahead(self) -> None:
        """Hash a large history in steps, so that no digest that is asked for later has far to go."""
        unhashed = 0
        for index, message in enumerate(self.messages):
            unhashed += MESSAGE_OVERHEAD_CHARS + len(message.text)
            if unhashed >= HASHED_AHEAD_STEP_CHARS:
                self.prefix_digest(index + 1)
                unhashed = 0
        self.media_digest(0)
        self._id_keys = list(self.id_keys_newest_first())

    def prefix_digest(self, length: int, *appended: Message) -> str:
        """A digest of the first `length` messages, and then of `appended`.

        It goes on from the longest prefix that was hashed before, so asking in rising order hashes each byte once.
        """
        hasher = self._hashers.get(length)
        if hasher is None:
            start = max([hashed for hashed in self._hashers if hashed < length])
            hasher = self._hashers[length] = self._hashers[start].copy()
            hash_texts(hasher, _canonical_form(self.messages[start:length]))
        if appended:
            hasher = hasher.copy()
            hash_texts(hasher, _canonical_form(appended))
        return hasher.hexdigest()[:32]

    def media_digest(self, length: int) -> str:
        """A digest of the images, audio and files in the first `length` messages, and of where they stand."""
        if self._media_digests is None:
            digests = (message.media_digest() for message in self.messages)
            self._media_digests = {index: digest for index, digest in enumerate(digests) if digest}
        hasher = sha256()
        for index, digest in self._media_digests.items():
            if index < length:
                hasher.update(b"%d %b" % (index, digest))
        return hasher.hexdigest()

    def digest(self, message: Message) -> bytes:
        return self._keys.digest(*_canonical_form([message]))

    def pasted_in(self, message: Message) -> Iterator[Pasted]:
        """The files and the tool output that the client put in a user's or a system message."""
        return find_pasted(message.text_parts(), self._client)

    def calls_shown_by(self, message: Message) -> tuple[Call, ...]:
        """A file that the client pasted counts as read, so that a label on its path is set."""
        pasted = self.pasted_in(message) if message.role in ("user", "system") else ()
        return *message.calls, *message.hosted, *message.reported, *reads_of(pasted, self._client)

    def new_messages(self, conversation: Conversation) -> NewMessages:
        count = len(self.messages)
        scanned, digest = conversation.cursor
        if not scanned:
            return NewMessages(list(range(count)))
        if scanned <= count and self.prefix_digest(scanned) == digest:
            added = range(scanned, count)
            return NewMessages([index for index in added if not self._is_own_reply(index, scanned, conversation.seen)])
        return self._compare_one_by_one(conversation.seen)

    def _is_own_reply(self, index: int, first_added: int, seen: bytes) -> bool:
        """Whether a message that the client added is a reply that the proxy released and recorded."""
        message = self.messages[index]
        if message.role != "assistant":
            return False
        if message.calls and index != first_added:
            return False  # only the first can be the last reply; a later call that looks like it is another call
        return self.digest(message) in seen

    def _compare_one_by_one(self, seen: bytes) -> NewMessages:
        """For a history that the client trimmed, edited or branched."""
        known = {seen[start : start + DIGEST_BYTES] for start in range(0, len(seen), DIGEST_BYTES)}
        new, ambiguous = [], []
        last_known = 0
        for index, message in enumerate(self.messages):
            if self.digest(message) not in known:
                new.append(index)
                continue
            last_known = index
            if any(random_part_of(call.id) is None for call in message.calls):
                ambiguous.append(index)
        may_have_dropped_digests = len(seen) >= MAX_SEEN_BYTES
        return NewMessages(new, last_known if may_have_dropped_digests else 0, ambiguous)

    def id_keys_newest_first(self) -> Iterator[int]:
        """The index keys of all the ids in the history that could identify a conversation."""
        if self._id_keys is not None:
            yield from self._id_keys
            return
        for message in reversed(self.messages):
            if message.answers or message.role == "assistant":
                yield from self.id_keys_of(message)

    def id_keys_of(self, message: Message) -> list[int]:
        if message.answers:
            key = self._keys.call_id(message.answers)
            return [] if key is None else [key]
        keys = [self._keys.call_id(call.id) for call in message.calls]
        keys += [self._keys.random_ref(ref) for ref in message.refs]
        return [key for key in keys if key is not None]

    def last_reply_index(self) -> int | None:
        for index in reversed(range(len(self.messages))):
            if self.messages[index].role == "assistant":
                return index
        return None

    def has_call(self, call_id: str) -> bool:
        return call_id in map(_id_of, chain.from_iterable(map(_calls_of, self.messages)))

    def call_answered_by(self, index: int) -> Call | None:
        """The call whose result is the message at `index`."""
        call_id = self.messages[index].answers
        # Ids may repeat or be missing, so the reply just before this run of results is tried first.
        reply = index - 1
        while reply > max(0, index - MAX_RESULTS_PER_REPLY) and self.messages[reply].role == "tool":
            reply -= 1
        if reply >= 0:
            for call in self.messages[reply].calls:
                if call.id == call_id:
                    return call
        if not call_id:
            return None
        if self._calls_by_id is None:
            self._calls_by_id = {call.id: call for message in self.messages for call in message.calls}
        return self._calls_by_id.get(call_id)


def _canonical_form(messages: Sequence[Message]) -> list[str]:
    """The text that is hashed for these messages, in parts. The digests are stored, so it can never change."""
    parts: list[str] = []
    for message in messages:
        if message.role != "assistant":
            parts += f"{message.role}\0{message.answers}\0", message.text, "\1"
            continue
        # A reference to a stored item, or an encrypted summary, can be told from others only by its refs.
        ids = "" if message.calls or message.text else " ".join(message.refs)
        for call in message.calls:
            ids += f"{call.id} {call.tool.name} "
        parts += f"\2{ids}\0", message.text.strip(), "\1"
    return parts
