"""Hosts, URLs and e-mail addresses. Only forms that every parser reads alike are accepted; others raise ValueError.

Every repetition in these patterns is bounded or possessive, so that the time taken is linear in the text.
"""

import ipaddress
import re
from typing import Any

_MOST_FOUND = 2000
_MOST_NESTED = 8

_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}+(?:\.[a-z0-9_-]{1,63}+)*+")
_NUMERIC_LABEL = re.compile(r"[0-9]+|0x[0-9a-f]*")
_IDNA_DISAGREES = re.compile("[ßẞς\u200c\u200d]")  # its two standards give these different hosts

_URL = re.compile(
    r"(?:(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]{0,30}):)?//(?:[A-Za-z0-9._~%:!$&*+=-]*+@)?)?"
    r"(?P<host>\[[0-9A-Fa-f:.]++\]|[^/?#:@\\\[\] ]++)(?::[0-9]{0,5})?(?P<rest>[/?#].*+)?"
)
_HOSTLESS_SCHEMES = frozenset({"blob", "data", "file", "javascript", "mailto", "vbscript"})
_CONTROL = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029]")

# Chat and mail programs make links of bare names too. Endings that are often a file's (.md, .sh) are left out.
_COMMON_ENDINGS = "com|net|org|edu|gov|info|biz|io|co|ai|me|ly|xyz|top|eu|fr|de|uk|us|ca|ch|be|nl|es|it|ru|cn|example"
_WEB_SCHEME = r"(?:https?|ftps?|wss?):(?=[^\s<>\"])"
_URL_START = re.compile(
    rf"{_WEB_SCHEME}|\b[a-z][a-z0-9+]{{0,30}}+://|(?<![\w:/])//(?=[\w-]{{1,63}}+\.\w)|(?<![^\W_])(?<![@.-])www\.(?=\w)"
    rf"|(?<![\w@.-])(?:[\w-]{{1,63}}+\.){{1,8}}(?:{_COMMON_ENDINGS})(?![\w@-]|\.\w)",
    re.IGNORECASE,
)
_NESTED_START = re.compile(r"(?:https?|ftps?|wss?):[/\\]|(?<=[,;|(\[])www\.", re.IGNORECASE)
_URL_BODY = re.compile(r'(?:[^\s<>"\]]|\](?![(\[])|"(?=[\w.:%-]{0,64}+@))*+')
_CLOSING = ".,;:!?'`*_)]}»”’…。"

_WORD_WITH_AT = re.compile(r'(?<![^\s,;:<>()\[\]"])[^\s,;:<>()\[\]"@]*+@[^\s,;:<>()\[\]"]*+')
_ADDRESS = re.compile(r"([\w.!#$%&'*+/=?^`{|}~-]{1,128}+)@([^@]++)")
_DISGUISED = re.compile(r"[＠﹫]|=\?[\w*-]{1,40}\?[bq]\?", re.IGNORECASE)
_SPACED_DOMAIN = re.compile(r"@\s*+(?:[\[(]|[\w-]{1,63}+(?:\s*+\.[\w-]{1,63}){0,8}\s*+\.[^\W\d])")
_DOMAIN_GOES_ON = re.compile(r"[\[(]|\s*+(?:\([^()]{0,200}+\)\s*+)?(?:\.\s*+\w|@)")
_NAMED_ADDRESS = re.compile(r'(?:[^<>@,;:"\r\n]*+|"[^"<>@\\\r\n]*+" *+)<([^<>]*+)>')


def host(url: str) -> str:
    """In lower case and ASCII, without user, port, brackets or final dot."""
    url = url.strip(" ")
    found = None if _CONTROL.search(url) else _URL.fullmatch(url)
    if not found or "://" in (found["rest"] or "").partition(" ")[2]:
        raise ValueError("write one plain URL, such as https://example.com/page")
    if (found["scheme"] or "").lower() in _HOSTLESS_SCHEMES:
        raise ValueError("this kind of URL names no host")
    name = _host_name(found["host"])
    if found.start("host") == 0 and "." not in name and name != "localhost":
        raise ValueError("write the URL in full, such as https://example.com/page")
    return name


def urls(text: str) -> list[str]:
    """Whatever a reader's program could make a link of, including a URL inside another."""
    found: list[str] = []
    at = 0
    while start := _URL_START.search(text, at):
        body = _URL_BODY.match(text, start.end())
        at = body.end() if body else start.end()
        url = _without_closing(text[start.start() : at])
        nested = [inner.start() for inner in _NESTED_START.finditer(url, 1)]
        if len(nested) > _MOST_NESTED or len(found) > _MOST_FOUND:
            raise ValueError("there are too many URLs")
        found += [url[index:] for index in (0, *nested)]
    return found


def emails(value: object) -> list[str]:
    """Every address, in lower case. An `@` that a mail server could read as another address is an error."""
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("addresses are a string, or a list of strings")
    return [address for text in texts for address in _addresses(text)]


def domain(email: str) -> str:
    """Of exactly one address, bare or as `Name <address>`."""
    named = _NAMED_ADDRESS.fullmatch(email.strip(" "))
    found = _ADDRESS.fullmatch(named[1] if named else email.strip(" "))
    # Some servers relay "eve%evil.example@corp.example" and "evil.example!eve@corp.example".
    if not found or "%" in found[1] or "!" in found[1] or _DISGUISED.search(email):
        raise ValueError("write one plain e-mail address, such as anna@example.com")
    return _host_name(found[2])


def _addresses(text: str) -> list[str]:
    unclear = ValueError("write each e-mail address plainly, such as anna@example.com, with commas between them")
    if text.count("@") > _MOST_FOUND:
        raise ValueError("there are too many addresses")
    if _DISGUISED.search(text):
        raise unclear
    addresses = []
    for word in _WORD_WITH_AT.finditer(text):
        if _is_mention(word, text):
            continue
        found = _ADDRESS.fullmatch(_unquoted(word[0].rstrip(".!?")))
        if not found or _DOMAIN_GOES_ON.match(text, word.end()):
            raise unclear
        addresses.append(f"{_lower(found[1])}@{_host_name(found[2])}")
    return addresses


def _is_mention(word: re.Match[str], text: str) -> bool:
    """`@anna` or `meet @ 5`, but not `eve @ evil.example`, which is a valid address."""
    before = text[max(word.start() - 1, 0) : word.start()]
    alone = word[0].rfind("@") == 0 and before not in ('"', ")", "]")
    return alone and not _SPACED_DOMAIN.match(text, word.start())


def _unquoted(word: str) -> str:
    bare = word.strip("'`*")
    return bare if word[:1] == word[-1:] else word


def _lower(local_part: str) -> str:
    return local_part.lower() if local_part.isascii() else local_part  # the Kelvin sign's lower case is "k"


def _without_closing(url: str) -> str:
    """Drops the punctuation of the sentence around it, but keeps the bracket of `/wiki/Lock_(canal)`."""
    bare = url.rstrip(_CLOSING)
    closing = url[len(bare) : len(bare) + 1]
    opening = {")": "(", "]": "["}.get(closing)
    return bare + closing if opening and bare.count(opening) > bare.count(closing) else bare


def _host_name(text: str) -> str:
    unclear = ValueError("write the host plainly, such as example.com")
    if len(text) > 254 or _IDNA_DISAGREES.search(text):
        raise unclear
    try:
        if text.startswith("[") and text.endswith("]"):
            address = ipaddress.IPv6Address(text[1:-1])
            return str(address.ipv4_mapped or address)
        name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
        if _NUMERIC_LABEL.fullmatch(name.rpartition(".")[2]):
            return str(ipaddress.IPv4Address(name))  # refuses the octal, hexadecimal and short forms
    except ValueError:
        raise unclear from None
    if not _HOST_NAME.fullmatch(name):
        raise unclear
    return name
