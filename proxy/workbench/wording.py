"""Small helpers for what the commands print."""

import shlex
from pathlib import Path


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown(path: Path) -> str:
    """As short as it can be from the current folder, without going up."""
    path = path.absolute()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def config_flag(path: Path) -> str:
    return f"--config {shlex.quote(shown(path))}"
