"""Warns once when nothing guards an agent, since all would look well while every call is released.

That happens if no rule matches its tools, if it declares none, or if `pass_routes` names a route that Ecluse can guard.
"""

import logging

from proxy.audit.escape import escape_invisible
from proxy.dialects.types import Request
from rules.calls import CLIENT, Tool
from rules.clients.table import Client
from rules.compiled import CompiledPolicy
from rules.programs import is_program
from rules.tool_patterns import matches

MAX_NAMED_TOOLS = 8
MAX_SHOWN_NAME_CHARS = 60

_UNMATCHED = (
    "Warning: NO RULE MATCHES ANY TOOL of agent {agent}, so no guard or label applies to its calls. "
    "It declares {tools}. `ecluse tools` lists them."
)
_NO_TOOLS = (
    "Warning: NO TOOLS ARE DECLARED by agent {agent} so far. If it reads its calls from the reply's text, "
    "Ecluse cannot see them and guards nothing. Turn on its native tool calling."
)
_PASSED_ROUTE = (
    "Warning: CALLS ARE NOT JUDGED for agent {agent} on a route that Ecluse can guard, because pass_routes names it. "
    "Narrow pass_routes to have them judged."
)

logger = logging.getLogger("ecluse")


class UnguardedWarnings:
    """What this process has seen of each agent, under the policy in force."""

    def __init__(self) -> None:
        self._policy_hash = ""
        self._covered: set[str] = set()
        self._warned: dict[str, str] = {}  # the latest warning about each agent
        self._warned_of_route: set[str] = set()

    def check(self, policy_hash: str, policy: CompiledPolicy, request: Request, client: Client | None) -> None:
        self._follow_reload(policy_hash)
        agent = policy.agent
        if agent in self._covered:
            return
        tools = [*request.tools, *(offer.call.tool for offer in request.hosted)]
        if not tools:
            # A coding agent asks for titles and summaries with no tools, often before anything else.
            if not (client and client.programs) and agent not in self._warned:
                self._warn(agent, _NO_TOOLS, tools)
        elif _has_no_rules(policy) or any(_is_covered(tool, policy, client) for tool in tools):
            self._covered.add(agent)
        elif self._warned.get(agent) != _UNMATCHED:
            self._warn(agent, _UNMATCHED, tools)

    def warn_of_passed_route(self, policy_hash: str, agent: str) -> None:
        self._follow_reload(policy_hash)
        if agent not in self._warned_of_route:
            self._warned_of_route.add(agent)
            logger.warning(_PASSED_ROUTE.format(agent=agent))

    def _follow_reload(self, policy_hash: str) -> None:
        if policy_hash != self._policy_hash:
            self._policy_hash, self._covered, self._warned, self._warned_of_route = policy_hash, set(), {}, set()

    def _warn(self, agent: str, warning: str, tools: list[Tool]) -> None:
        self._warned[agent] = warning
        names = [escape_invisible(str(tool)[:MAX_SHOWN_NAME_CHARS]) for tool in tools[:MAX_NAMED_TOOLS]]
        more = f" and {len(tools) - len(names)} more" if len(tools) > len(names) else ""
        logger.warning(warning.format(agent=agent, tools=", ".join(names) + more))


def _has_no_rules(policy: CompiledPolicy) -> bool:
    """Whoever only logs an agent's calls knows that nothing guards them."""
    return not (policy.guards or policy.labels or policy.permissions)


def _is_covered(tool: Tool, policy: CompiledPolicy, client: Client | None) -> bool:
    if _has_rules(tool, policy):
        return True
    # A request does not name the tools that a program may call. Only a known client's can be looked up.
    return is_program(tool) and (client is None or any(_has_rules(Tool(CLIENT, name), policy) for name in client.tools))


def _has_rules(tool: Tool, policy: CompiledPolicy) -> bool:
    rules = policy.for_tool(tool)
    if rules.guards or any(matches(label.tools, tool) for label in policy.labels):
        return True
    return rules.permission is not None and (rules.permission.permission.can_object or policy.unlisted != "allow")
