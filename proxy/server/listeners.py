"""The listening sockets and their certificate. They are opened first, so that workers can share them."""

import contextlib
import errno
import os
import socket
import ssl
from dataclasses import dataclass, field
from typing import Self

from proxy.config.addresses import Address
from proxy.config.load import Config

BACKLOG = 2048

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ListenError(Exception):
    """A listener cannot be opened. Its text is the whole message."""


@dataclass
class Listeners:
    agents: list[socket.socket] = field(default_factory=list)
    admin: list[socket.socket] = field(default_factory=list)

    @classmethod
    def open(cls, config: Config) -> Self:
        settings, listeners = config.settings.server, cls()
        try:
            _bind(settings.listen, listeners.agents, "--listen, or listen under [server]")
            if settings.admin:
                _bind(settings.admin, listeners.admin, 'admin under [server], which may also be "off"')
        except ListenError:
            listeners.close()
            raise
        return listeners

    @classmethod
    def inherit(cls, descriptors: list[list[int]]) -> Self:
        agents, admin = ([socket.socket(fileno=number) for number in numbers] for numbers in descriptors)
        for listener in *agents, *admin:
            listener.set_inheritable(False)  # a program that a hook starts must not keep the port
        return cls(agents, admin)

    @property
    def descriptors(self) -> list[list[int]]:
        return [[listener.fileno() for listener in group] for group in (self.agents, self.admin)]

    def urls(self, config: Config) -> tuple[str, str | None]:
        """Where a client on this machine finds the agents' listener, and the admin's."""
        settings = config.settings.server
        scheme = "https" if settings.tls_cert else "http"

        def url(address: Address, bound: list[socket.socket]) -> str:
            return f"{scheme}://{Address(_ANY_ADDRESS.get(address.host, address.host), bound[0].getsockname()[1])}"

        return url(settings.listen, self.agents), url(settings.admin, self.admin) if settings.admin else None

    def close(self) -> None:
        for listener in *self.agents, *self.admin:
            with contextlib.suppress(OSError):  # the event loop has closed those that it served
                listener.close()


def _bind(address: Address, bound: list[socket.socket], setting: str) -> None:
    """One socket for each address of the host, as "localhost" has two."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        places = list(dict.fromkeys((family, place) for family, _, _, _, place in found))
        for family, place in sorted(places, key=lambda pair: pair[0]):
            port = bound[0].getsockname()[1] if bound else address.port
            try:
                bound.append(socket.create_server((place[0], port, *place[2:]), family=family, backlog=BACKLOG))
            except OSError as error:
                if not bound or error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):  # IPv6 may be off
                    raise
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise ListenError(f"Cannot listen on {address}: {cause}.\nChoose another address with {setting}.") from None


def tls_context(config: Config, context: ssl.SSLContext | None = None) -> ssl.SSLContext | None:
    """A new context, or the given one with the certificate that is in the files now. Raises ConfigError."""
    settings = config.settings.server
    if not (settings.tls_cert and settings.tls_key):
        return None
    files = {"tls_cert": config.resolve(settings.tls_cert), "tls_key": config.resolve(settings.tls_key)}
    for name, file in files.items():
        try:
            file.open("rb").close()
        except OSError as error:
            raise config.error(("server", name), f'"{name}" cannot be read: {file}: {error.strerror}') from None
    context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(files["tls_cert"], files["tls_key"], password=b"")  # OpenSSL would prompt for one
    except OSError as error:
        mismatch = "MISMATCH" in str(error)
        fault = "do not belong together" if mismatch else "cannot be read as a certificate and its key"
        hint = "Both are PEM files: the certificate with its chain, and its private key with no passphrase."
        raise config.error(("server", "tls_cert"), f'"tls_cert" and "tls_key" {fault}', hint) from None
    return context
