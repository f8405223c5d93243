"""Keyed hashes: what the store keeps in place of ids and text. They outlive releases, so none may ever change."""

from hashlib import blake2b, sha256


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def family_of(name: str, principal: str | None) -> str:
    """Conversations of one name and principal, under whichever agent, are a family: they share labels and a lock."""
    return sha256(utf8(f"{name}\0{principal or ''}")).hexdigest()[:FAMILY_LENGTH]


FAMILY_LENGTH = 24


class Keys:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._keyed = blake2b(key=secret, digest_size=8)

    def digest(self, text: str) -> bytes:
        hasher = self._keyed.copy()
        hasher.update(utf8(text))
        return hasher.digest()

    def number(self, *parts: str) -> int:
        """The first part says what kind of thing the others name."""
        return int.from_bytes(self.digest("\0".join(parts)), signed=True)
