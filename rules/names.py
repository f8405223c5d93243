"""Globs, and which tools a rule's patterns name."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from rules.calls import CLIENT, Tool


def glob_match(pattern: str, text: str) -> bool:
    """Case-sensitive, on the whole text."""
    return _compiled(pattern).match(text) is not None


def matches(patterns: Iterable[str], tool: Tool, *, lets_through: bool = False) -> bool:
    """Whether any pattern names the tool.

    A pattern with no group matches in any group, so that a restriction cannot be dodged through another one. Where
    a match `lets_through` a call, it means the client's tool alone, for the same reason.
    """
    bare_name_counts = tool.group == CLIENT or not lets_through
    return any(
        pattern == "*"
        or (bare_name_counts and glob_match(pattern, tool.name))
        or ("." in pattern and glob_match(pattern, f"{tool.group}.{tool.name}"))
        for pattern in patterns
    )


def spells_out(pattern: str, tool: Tool) -> bool:
    """Whether the pattern writes the tool's name, or the namespace that it is in, with no wildcard."""
    group, _, name = pattern.rpartition(".")
    return name == tool.name or group == tool.group != CLIENT


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    # fnmatch writes each `*` as an atomic group, so a match never takes more than len(pattern) * len(text) steps.
    return re.compile(fnmatch.translate(pattern))
