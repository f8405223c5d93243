"""Where the proxy listens, and the URLs that it calls. No message here repeats a URL, which may hold a secret."""

import difflib
import ipaddress
import re
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

PROVIDERS = {
    "openai": "https://api.openai.com/v1",
    "mistral": "https://api.mistral.ai/v1",
    "anthropic": "https://api.anthropic.com/v1",
}

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[A-Za-z0-9._-]+)):(?P<port>[0-9]{1,5})")
_HOST_NAME = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?")


class Address(NamedTuple):
    host: str  # an IPv6 address has no brackets here
    port: int  # 0 lets the system choose

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = _HOST_AND_PORT.fullmatch(text)
        if not found or not _is_host(found["ipv6"] or found["host"]):
            raise ValueError('must be a host and a port, such as "127.0.0.1:8484" or "[::1]:8484"')
        if int(found["port"]) > 65535:
            raise ValueError("must have a port between 0 and 65535")
        return cls(found["ipv6"] or found["host"], int(found["port"]))

    @property
    def is_loopback(self) -> bool:
        return _is_loopback(self.host)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def http_url(text: str) -> str:
    """Checks a URL that the proxy will call."""
    parts = _split(text)
    if "@" in parts.netloc:
        raise ValueError("must not hold a user or a password: name the secret's variable in a *_env setting")
    return text


def upstream_url(text: str) -> str:
    """The base URL, with no trailing slash, that an `upstream` setting stands for."""
    if text in PROVIDERS:
        return PROVIDERS[text]
    parts = urlsplit(http_url(text if "://" in text else _with_scheme(text)))
    if "?" in text or "#" in text:
        raise ValueError("must be a base URL, with no query or fragment: the client's own query is passed on")
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValueError('must be a base URL: leave out "/chat/completions"')
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/') or '/v1'}"


def _with_scheme(text: str) -> str:
    host = text.partition("/")[0]
    if host == "localhost" or "." in host.strip(".") or ":" in host:
        return f"http://{text}" if _is_loopback(_split(f"http://{text}").hostname or "") else f"https://{text}"
    close = difflib.get_close_matches(text.lower(), PROVIDERS, n=1)
    hint = f'\nDid you mean "{close[0]}"?' if close else ""
    raise ValueError(f'must be "openai", "mistral", "anthropic" or a base URL{hint}')


def _split(text: str) -> SplitResult:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and _is_host(parts.hostname or "") and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not text.isprintable() or " " in text or "\\" in text:
        raise ValueError('must be an http or https URL, such as "https://example.com/path"')
    return parts


def _is_host(host: str) -> bool:
    if ":" not in host and not re.fullmatch(r"[0-9.]+", host):
        return bool(_HOST_NAME.fullmatch(host))
    try:
        return host.isprintable() and bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
