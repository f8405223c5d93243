"""Which headers cross the proxy, in each direction."""

from multidict import CIMultiDict, CIMultiDictProxy

from proxy.config.settings import Agent
from proxy.dialects.registry import DIALECTS, GOOGLE_KEY_HEADER, dialect_of_client
from proxy.gateway.routes import Route

_AZURE_KEY_HEADER = "api-key"
KEY_HEADERS = (*dict.fromkeys(dialect.key_header for dialect in DIALECTS), _AZURE_KEY_HEADER)

# These belong to one connection.
_HOP_BY_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    "upgrade".split()
)
# These describe bytes that are decompressed or edited on the way.
_OF_THE_BYTES = frozenset({"content-length", "content-encoding", "content-md5", "content-digest", "digest"})
# A method or a path in a header could turn an allowed route into a refused one.
_ROUTE_OVERRIDES = frozenset(
    {"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}
)
_NOT_UPSTREAM = _HOP_BY_HOP | _OF_THE_BYTES | _ROUTE_OVERRIDES | {"host", "expect", "accept-encoding"}
_NOT_DOWNSTREAM = _HOP_BY_HOP | _OF_THE_BYTES | {"date", "server", "alt-svc", "strict-transport-security", "set-cookie"}


def for_provider(sent: CIMultiDictProxy[str], agent: Agent, route: Route, upstream_key: str | None) -> CIMultiDict[str]:
    headers = _without(sent, _NOT_UPSTREAM)
    headers["Accept-Encoding"] = "gzip"
    # An agent's own key is for Ecluse alone, and must never reach the provider.
    if agent.key_env or upstream_key:
        for name in KEY_HEADERS:
            headers.popall(name, None)
    if upstream_key:
        _set_key(headers, upstream_key, route, sent)
    return headers


def for_client(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _without(received, _NOT_DOWNSTREAM)


def _set_key(headers: CIMultiDict[str], key: str, route: Route, sent: CIMultiDictProxy[str]) -> None:
    key_header = dialect_of_client(route.bare_path, sent).key_header
    if key_header == "Authorization" and (route.is_azure or _AZURE_KEY_HEADER in sent):
        key_header = _AZURE_KEY_HEADER
    if key_header == GOOGLE_KEY_HEADER:
        # Google checks each credential that it gets. Only a project on Vertex AI takes a token in place of a key.
        takes_token = "authorization" in sent and route.bare_path.startswith("projects/")
        headers.update({"Authorization": f"Bearer {key}"} if takes_token else {key_header: key})
        return
    if key_header != "Authorization":
        headers[key_header] = key
    # Some servers, such as vLLM and Groq, read only a bearer token on any route. Their clients show it by sending one.
    # On Azure's older paths, a bearer token is an identity's, and a key in its place may be rejected.
    is_azure_identity = key_header == _AZURE_KEY_HEADER and not route.path.startswith("/openai/v1/")
    if key_header == "Authorization" or ("authorization" in sent and not is_azure_identity):
        headers["Authorization"] = f"Bearer {key}"


def _without(headers: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    # `Connection` may name more headers that belong to this connection alone.
    connection = headers.get("connection", "").lower()
    if connection not in ("", "keep-alive", "close"):
        dropped = dropped.union(name.strip() for name in connection.split(","))
    kept = headers.copy()
    for name in map(str.lower, headers):
        if name in dropped or name.startswith("x-ecluse-"):
            kept.popall(name, None)
    return kept
