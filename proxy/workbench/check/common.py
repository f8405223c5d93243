"""The rules of a file, each with where it stands and whom it is for."""

import difflib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.config.places import SettingPath
from proxy.config.settings import Settings
from rules.names import glob_match
from rules.policy import Guard, Label, Permission


class Doubt(NamedTuple):
    kind: str
    path: SettingPath
    message: str
    fix: str
    offset: int | None = None  # within an expression


class Placed(NamedTuple):
    path: SettingPath
    title: str
    rule: Guard | Label | Permission
    agents: list[str]

    def doubt(self, kind: str, where: SettingPath, message: str, fix: str, offset: int | None = None) -> Doubt:
        return Doubt(kind, (*self.path, *where), f"{self.title}: {message}", fix, offset)

    def expressions(self) -> Iterator[tuple[str, str]]:
        for setting in ("when", "require", "total"):
            if source := getattr(self.rule, setting, None):
                yield setting, source


def rules_of(settings: Settings) -> Iterator[Placed]:
    def placed(path: SettingPath, title: str, rule: Guard | Label | Permission) -> Placed:
        agents = [name for name in settings.agents if any(glob_match(pattern, name) for pattern in rule.agents)]
        return Placed(path, title, rule, agents)

    for index, label in enumerate(settings.labels):
        yield placed(("labels", index), f'label "{label.name}"', label)
    for index, permission in enumerate(settings.permissions):
        yield placed(("permissions", index), f"permissions[{index + 1}]", permission)
    for index, guard in enumerate(settings.guards):
        yield placed(("guards", index), f'guard "{guard.name}"', guard)


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f'Did you mean "{by_lower_case[close[0]]}"?' if close else None


def listed(names: Iterable[str], most: int = 12) -> str:
    ordered = sorted(set(names))
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
