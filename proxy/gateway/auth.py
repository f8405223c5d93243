"""Who is calling: the agent, by its path or its key, and what the request says about its end user."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from multidict import CIMultiDict, CIMultiDictProxy

from proxy.audit.trace_parent import read_trace_parent
from proxy.config.addresses import Address
from proxy.config.settings import HEADER_PREFIX, Agent
from proxy.conversations.store import Caller
from proxy.dialects import jsonio
from proxy.dialects.registry import GOOGLE_KEY_HEADER
from proxy.dialects.types import Json
from proxy.gateway.errors import Refused
from proxy.gateway.headers import KEY_HEADERS
from proxy.store.rows import MAX_NAME_CHARS
from proxy.turn.loaded_config import LoadedConfig
from rules.clients.table import Client, known_clients

# A context is stored with every record of the log, so it is kept small.
MAX_CONTEXT_LEVELS = 32

_OWN_HEADERS = ("x-ecluse-principal", "x-ecluse-conversation", "x-ecluse-context")
USER_FIELDS = ("user", "safety_identifier", "metadata.user_id")
_OUTER_USER_FIELDS = [name.partition(".")[0] for name in USER_FIELDS]

Headers = CIMultiDictProxy[str]


class Authenticator:
    """Says which agent a request is from. Once any agent has a key, every request needs one."""

    def __init__(self, loaded: LoadedConfig) -> None:
        self._agents = loaded.settings.agents
        # Keys are looked up by their digest, so that the time taken says nothing about a key.
        self._agent_by_digest: dict[bytes, str] = {}
        for name, agent in self._agents.items():
            if key := loaded.secrets.get(agent.key_env):
                self._agent_by_digest[_digest(key)] = name

    def agent_of(self, name_in_path: str | None, headers: Headers) -> str:
        if name_in_path is not None and name_in_path not in self._agents:
            raise Refused(404, f"There is no agent named {name_in_path[:100]!r} in Ecluse's configuration.")
        if self._agent_by_digest:
            return self._agent_by_key(name_in_path, headers)
        name = name_in_path or "default"
        if name not in self._agents:
            raise Refused(404, "Ecluse has no default agent. Use the base URL /agents/NAME/v1 of one that it has.")
        if self._agents[name].upstream_key_env and _is_from_another_site(headers):
            raise Refused(403, "A web page may not spend this agent's provider key. Give the agent a key_env.")
        return name

    def _agent_by_key(self, name_in_path: str | None, headers: Headers) -> str:
        for header in KEY_HEADERS:
            key = headers.get(header, "")
            scheme, _, token = key.partition(" ")
            if scheme.lower() == "bearer":
                key = token
            agent = self._agent_by_digest.get(_digest(key.strip())) if key else None
            if agent and name_in_path in (None, agent):
                return agent
        raise Refused(401, "Ecluse needs this agent's own key (its key_env), sent as the API key.")


def with_query_key(headers: Headers, query: Mapping[str, str]) -> Headers:
    """Google's clients may send their key as `?key=`, which stands for its header."""
    if "key" not in query or GOOGLE_KEY_HEADER in headers:
        return headers
    return CIMultiDictProxy(CIMultiDict([*headers.items(), (GOOGLE_KEY_HEADER, query["key"])]))


def caller_of(agent: str, headers: Headers, body: Json, settings: Agent) -> Caller:
    principal = conversation = None
    context: Json = {}
    if any(map(headers.__contains__, _OWN_HEADERS)):
        principal = _checked_name(_single_header(headers, "x-ecluse-principal"), "x-ecluse-principal")
        conversation = _checked_name(_single_header(headers, "x-ecluse-conversation"), "x-ecluse-conversation")
        context = _parse_context(_single_header(headers, "x-ecluse-context"))
    if principal is None and (field := settings.principal_from):
        principal = _checked_name(_body_field(body, field), f"The field {field!r}")
    if conversation is None and (part := settings.conversation_from):
        conversation = _checked_name(_part_of_request(part, headers, body), f"The value of {part!r}")
    key_digest = _digest("\0".join([headers.get(header, "") for header in KEY_HEADERS]))
    client = _known_client(headers, body)
    sessions = _session_ids(client, headers, body) if client else ()
    trace = read_trace_parent(headers.get("traceparent"))
    return Caller(agent, principal, conversation, context, _end_user(body), key_digest, client, sessions, trace)


def _end_user(body: Json) -> str:
    if body.keys().isdisjoint(_OUTER_USER_FIELDS):
        return ""
    return "\0".join(value for name in USER_FIELDS if isinstance(value := _body_field(body, name), str) and value)


def _session_ids(client: Client, headers: Headers, body: Json) -> tuple[str, ...]:
    ids = [_part_of_request(part, headers, body) for part in client.sessions]
    return tuple(dict.fromkeys(id for id in ids if id and isinstance(id, str)))


def _known_client(headers: Headers, body: Json) -> Client | None:
    for client in known_clients().values():
        for part, start in client.known_by.items():
            value = _part_of_request(part, headers, body)
            if isinstance(value, str) and value.startswith(start):
                return client
    return None


def _part_of_request(part: str, headers: Headers, body: Json) -> Any:
    """`part` is "header:NAME", or a field of the body."""
    if part.startswith(HEADER_PREFIX):
        return _single_header(headers, part.removeprefix(HEADER_PREFIX))
    return _body_field(body, part)


def _digest(key: str) -> bytes:
    return sha256(key.encode("utf-8", "surrogateescape")).digest()


def _is_from_another_site(headers: Headers) -> bool:
    """Any page that the user opens can make the browser post to a local port. The browser then sends `Origin`."""
    if "origin" not in headers:
        return False
    try:
        return not Address(urlsplit(headers["origin"]).hostname or "?", 0).is_loopback
    except ValueError:
        return True


def _single_header(headers: Headers, name: str) -> str | None:
    if name not in headers:
        return None
    if len(set(headers.getall(name))) > 1:
        raise Refused(400, f"{name} is sent twice, with different values.")
    return headers[name]


def _body_field(body: Json, dotted_path: str) -> Any:
    value: Any = body
    for name in dotted_path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return str(value) if type(value) is int else value


def _checked_name(value: Any, source: str) -> str | None:
    if value is None or value == "":
        return None
    if not isinstance(value, str) or not value.isprintable() or len(value) > MAX_NAME_CHARS:
        raise Refused(400, f"{source} must be printable text of at most {MAX_NAME_CHARS} characters.")
    return value


def _parse_context(text: str | None) -> Json:
    if not text:
        return {}
    try:
        context, is_unambiguous = jsonio.loads_exact(text.encode())
    except ValueError:
        raise Refused(400, "x-ecluse-context is not JSON.") from None
    if not isinstance(context, dict) or not is_unambiguous or jsonio.is_deeper_than(context, MAX_CONTEXT_LEVELS):
        raise Refused(
            400,
            f"x-ecluse-context must be a JSON object, with no repeated key and {MAX_CONTEXT_LEVELS} levels at most.",
        )
    return context
