"""Which proxies a command needs, and the environment that points it at them."""

import contextlib
import secrets
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from proxy.config.addresses import PROVIDERS, Address, http_url, upstream_url
from proxy.config.load import Config, ConfigError, load, loads, upstream_option
from proxy.config.secrets import secret_variables
from proxy.config.settings import ADMIN_TOKEN, Settings
from proxy.workbench import toml
from proxy.workbench.wording import agent_named

OBSERVING = Path(".ecluse", "observe.toml")
NO_KEY = "held-by-ecluse"  # SDKs refuse to start with no key at all

_PROVIDER_KEYS = {f"{provider.upper()}_API_KEY" for provider in PROVIDERS}


class Variable(NamedTuple):
    name: str
    provider: str | None  # where clients go while it is unset; None: it is left alone then
    has_version: bool  # clients expect it to end in /v1; else they add that themselves


VARIABLES = (
    Variable("OPENAI_BASE_URL", "openai", True),
    Variable("OPENAI_API_BASE", "openai", True),
    Variable("ANTHROPIC_BASE_URL", "anthropic", False),
    Variable("ANTHROPIC_API_URL", "anthropic", False),
    Variable("MISTRAL_API_URL", "mistral", False),
    Variable("MISTRAL_BASE_URL", "mistral", True),
    Variable("AZURE_OPENAI_ENDPOINT", None, False),
    Variable("GROQ_BASE_URL", None, False),
    Variable("DEEPSEEK_API_BASE", None, True),
    Variable("OPENROUTER_BASE_URL", None, True),
)


class Route(NamedTuple):
    upstream: str
    suffix: str  # what follows the proxy's address in the variable


@dataclass(frozen=True)
class Plan:
    """Each upstream gets a proxy of its own. No path tells them apart, as Mistral's agents discard a URL's path."""

    config: Config
    agent: str
    routes: dict[str, Route]  # by variable
    main: str  # the upstream behind {url}
    is_observing: bool

    @property
    def upstreams(self) -> list[str]:
        return list(dict.fromkeys([self.main, *(route.upstream for route in self.routes.values())]))

    def with_agents_key(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Only the command and its proxy need agree on the agent's own key, so one that is unset is made up."""
        variable = self.config.settings.agents[self.agent].key_env
        if variable and not environ.get(variable, "").strip():
            return {**environ, variable: secrets.token_urlsafe(24)}
        return dict(environ)

    def config_for(self, upstream: str, environ: Mapping[str, str]) -> Config:
        """On a free loopback port, with no console. Another agent whose keys are not at hand is left out."""
        settings = self.config.settings
        agents = {
            name: agent
            for name, agent in settings.agents.items()
            if all(environ.get(variable) for variable in (agent.key_env, agent.upstream_key_env) if variable)
        }
        agents[self.agent] = settings.agents[self.agent].model_copy(update={"upstream": upstream})
        private = {"listen": Address("127.0.0.1", 0), "admin": None, "tls_cert": None, "tls_key": None, "drain": 2.0}
        update = {"server": settings.server.model_copy(update=private), "agents": agents, "operators": {}}
        return replace(self.config, settings=settings.model_copy(update=update))

    def environment(self, urls: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
        """`urls` has each upstream's proxy."""
        # With an operator's token the command could approve its own calls; with a provider's key, go round the proxy.
        agent = self.config.settings.agents[self.agent]
        withheld = {ADMIN_TOKEN, *secret_variables(self.config.settings)} - {agent.key_env}
        if not (agent.key_env or agent.upstream_key_env):  # it brings its own key, which another agent may spend too
            withheld -= _PROVIDER_KEYS
        changed = {name: value for name, value in environ.items() if name not in withheld}
        changed |= {name: urls[route.upstream] + route.suffix for name, route in self.routes.items()}
        if agent.key_env or agent.upstream_key_env:
            key = environ.get(agent.key_env or "", NO_KEY).strip()
            changed |= dict.fromkeys(_PROVIDER_KEYS, key)
        direct = environ.get("no_proxy") or environ.get("NO_PROXY")
        if direct != "*" and any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
            changed["no_proxy"] = changed["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
        return changed


def make_plan(config: Config | None, agent: str | None, upstream: str | None, environ: Mapping[str, str]) -> Plan:
    """Raises ConfigError."""
    only = None if upstream is None else upstream_option(upstream)
    if config:
        agent = agent_named(config.settings, agent)
        only = only or config.settings.agents[agent].upstream
    variables = [variable for variable in VARIABLES if variable.provider or (environ.get(variable.name) and not only)]
    routes = {variable.name: _route(variable, only, environ) for variable in variables}
    main, agent = only or _likeliest(routes, environ), agent or "default"
    return Plan(config or write_observing(_observing_path(), agent, main), agent, routes, main, config is None)


def write_observing(path: Path, agent: str, upstream: str) -> Config:
    """The file that `logs` and `suggest` find the database by. It keeps the agents of earlier runs."""
    upstreams = {}
    with contextlib.suppress(ConfigError):
        upstreams = _upstreams(load(path).settings)
    short = {url: name for name, url in PROVIDERS.items()}
    tables = [
        toml.table(("agents", name), {"upstream": short.get(url, url), "mode": "observe"})
        for name, url in (upstreams | {agent: upstream}).items()
    ]
    heading = toml.comment("`ecluse run` writes this file anew each time. It observes every call, and refuses none.")
    config = loads("\n\n".join([heading, *tables]) + "\n", path)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(config.text)
    Path(file.name).replace(path)  # another run may be reading it
    return config


def _upstreams(settings: Settings) -> dict[str, str]:
    return {name: agent.upstream for name, agent in settings.agents.items()}


def _observing_path() -> Path:
    try:
        OBSERVING.parent.mkdir(mode=0o700, exist_ok=True)
        (OBSERVING.parent / ".gitignore").write_text("*\n")
    except OSError:
        return Path(tempfile.mkdtemp(prefix="ecluse-"), OBSERVING.name)
    return OBSERVING.absolute()


def _route(variable: Variable, only: str | None, environ: Mapping[str, str]) -> Route:
    before = environ.get(variable.name, "").strip().rstrip("/")
    suffix = "/v1" if variable.has_version or before.endswith("/v1") else ""
    if only:
        return Route(only, suffix)
    if not before:  # a client may read either of a provider's variables, so this one follows the other
        twins = (v for v in VARIABLES if v.provider == variable.provider and environ.get(v.name, "").strip())
        twin = next(twins, None)
        return Route(_route(twin, None, environ).upstream if twin else PROVIDERS[variable.provider or ""], suffix)
    try:
        upstream_url(http_url(before))
    except ValueError as error:
        raise ConfigError(f"The variable {variable.name} {error}") from None
    return Route(before if suffix else f"{before}/v1", suffix)


def _likeliest(routes: Mapping[str, Route], environ: Mapping[str, str]) -> str:
    """The first provider that has a base URL set, else the first that has a key."""
    by_url = (variable for variable in VARIABLES if environ.get(variable.name))
    by_key = (v for v in VARIABLES if v.provider and environ.get(f"{v.provider.upper()}_API_KEY"))
    return routes[(next(by_url, None) or next(by_key, VARIABLES[0])).name].upstream
