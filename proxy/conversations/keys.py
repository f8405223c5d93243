"""Ids, and the keyed hashes that the store keeps in place of ids and text.

Each kind of hash has its own prefix, so that two kinds never collide. The hashes outlive releases: neither a prefix
nor the order of the parts may ever change.

A call id can identify a conversation only if it is random. `call_Zk81hQ72mXa0` is; `call_0` and `functions.search:0`
are not. An id is hashed by its random part alone, so it is still found when a client changes its prefix or quotes
it inside a transcript.
"""

import re
import secrets
import string
from functools import lru_cache
from hashlib import blake2b, sha256

from proxy.store.rows import FAMILY_LENGTH
from rules.text.slices import hash_texts

# Nine letters and digits is the one form of id that every provider accepts, so no shorter id is in use as a random one.
MIN_RANDOM_CHARS = 9
MAX_RANDOM_CHARS = 64  # a longer run is known by its start
MIN_DISTINCT_CHARS = 5  # fewer, as in `call00000001`, is a counter with padding
MIN_RANDOM_DIGITS = 16  # a shorter run of digits alone is likely a timestamp or a counter
MAX_LETTERS_PER_CAPITAL = 4  # random letters are half capitals; a word or a name in camelCase has far fewer
SEARCH_WINDOW_CHARS = 1 << 16
SEARCH_OVERLAP_CHARS = len("\\u0000") + MAX_RANDOM_CHARS

# An id comes back in every later request of its conversation, so the hashes of recent ids are cached.
MAX_CACHED_IDS = 4096
MAX_CACHED_ID_CHARS = 128

_ALPHANUMERIC_RUN = re.compile(f"[A-Za-z0-9]{{{MIN_RANDOM_CHARS},}}")
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9A-Fa-f]{4}|[nrt])")
_ALPHABET = string.ascii_letters + string.digits


class Keys:
    """Makes keyed hashes with one database's secret."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._hasher = blake2b(key=secret, digest_size=8)
        self._cached_if_random = lru_cache(MAX_CACHED_IDS)(self._hash_if_random)

    def digest(self, *parts: str) -> bytes:
        """Of the parts joined. A long text is best given as a part of its own, so that it is not copied."""
        hasher = self._hasher.copy()
        hash_texts(hasher, parts)
        return hasher.digest()

    def call_id(self, call_id: str) -> int | None:
        """None if the id is not random enough to identify a conversation."""
        return self._if_random("call", call_id)

    def call_id_part(self, random_part: str) -> int:
        """The same key as `call_id` gives, for one who has found only the id's random part."""
        return self._hash("call", random_part)

    def ref(self, token: str) -> int:
        """For the provider's other tokens that clients send back: response ids, item ids and signatures."""
        return self._hash("ref", token)

    def random_ref(self, token: str) -> int | None:
        """Like `ref`, but None if the token is not random enough to identify a conversation."""
        return self._if_random("ref", token)

    def history(self, agent: str, principal: str | None, digest: str) -> int:
        """For a history that ends on a reply, which the next request will continue."""
        return self._hash("point", agent, principal or "", digest)

    def retried_history(self, agent: str, principal: str | None, digest: str) -> int:
        """For the history of a request that got no reply, and may be sent again as it is."""
        return self.history(agent, principal, "again" + digest)

    def exact_history(self, history_hash: int, traits: str) -> int:
        """For a history together with all else that its request shows of who sent it."""
        return self._hash("exact", str(history_hash), traits)

    def user(self, user_field: str) -> int:
        return self._hash("user", user_field)

    def whole_text(self, *parts: str) -> int:
        return int.from_bytes(self.digest("text\0", *parts), signed=True)

    def reply(self, text: str, call_ids: list[str]) -> int:
        return self._hash("echo", text, *call_ids)

    def reply_position(self, reply_key: int, last_call_id: str, replies_since: int, previous_text: str) -> int:
        return self._hash("place", str(reply_key), last_call_id, str(replies_since), previous_text)

    def counter(self, guard: str, per: str, owner: str, key: str = "") -> int:
        if key:
            return self._hash("keyed tally", guard, per, key, owner)
        return self._hash("tally", guard, per, owner)

    def reader(self, name: str) -> str:
        return self.digest(f"reader\0{name}").hex()

    def charge(self, charge_id: str) -> int:
        return self._hash("charge", charge_id)

    def approval(self, tool_group: str, tool_name: str, arguments: str) -> int:
        return self._hash("approval", tool_group, tool_name, arguments)

    def masked_value(self, agent: str, principal: str | None, value: str) -> bytes:
        """For a placeholder. It leaves the conversation out, whose name changes when a history forks."""
        return self.digest("\0".join(("mask", agent, principal or "", value)))

    def _hash(self, *parts: str) -> int:
        return int.from_bytes(self.digest("\0".join(parts)), signed=True)

    def _if_random(self, prefix: str, token: str) -> int | None:
        if len(token) <= MAX_CACHED_ID_CHARS:
            return self._cached_if_random(prefix, token)
        return self._hash_if_random(prefix, token)

    def _hash_if_random(self, prefix: str, token: str) -> int | None:
        random_part = random_part_of(token)
        if random_part is None:
            return None
        return self.call_id_part(random_part) if prefix == "call" else self.ref(token)


def family_of(name: str, principal: str | None) -> str:
    """Conversations with the same name and principal, under any agent, are a family. They share labels and a lock."""
    return sha256(f"{name}\0{principal or ''}".encode("utf-8", "surrogatepass")).hexdigest()[:FAMILY_LENGTH]


def random_part_of(call_id: str) -> str | None:
    """The longest random run of letters and digits in an id, if it has one."""
    runs: list[str] = _ALPHANUMERIC_RUN.findall(call_id)
    for run in sorted(runs, key=len, reverse=True):
        if _is_random(run):
            return run[:MAX_RANDOM_CHARS]
    return None


def random_parts_in(text: str) -> set[str]:
    """Everything in a text that could be the random part of an id."""
    runs: set[str] = set()
    # One long search would hold the interpreter's lock throughout, even in a thread, and stall the event loop.
    for start in range(0, len(text), SEARCH_WINDOW_CHARS):
        window = text[start : start + SEARCH_WINDOW_CHARS + SEARCH_OVERLAP_CHARS]
        if "\\" in window:
            window = _JSON_ESCAPE.sub(" ", window)  # or the `n` of an escaped line break would join the id after it
        runs.update(_ALPHANUMERIC_RUN.findall(window))
    return {run[:MAX_RANDOM_CHARS] for run in runs if _is_random(run)}


def new_call_id() -> str:
    """A random id in the form that every provider accepts."""
    while True:
        call_id = "".join(secrets.choice(_ALPHABET) for _ in range(MIN_RANDOM_CHARS))
        if _is_random(call_id) and not call_id.isalpha():
            return call_id


def _is_random(run: str) -> bool:
    if run.isalpha():
        if run.islower() or run.isupper():
            return False
        capitals = sum(map(str.isupper, run[1:]))
        return capitals * MAX_LETTERS_PER_CAPITAL >= len(run) - 1
    if run.isdigit() and len(run) < MIN_RANDOM_DIGITS:
        return False
    return len(set(run)) >= MIN_DISTINCT_CHARS
