"""The functions of expressions.

A value that two programs would read differently raises ValueError. An error denies the call, whereas any answer would
be the wrong one either in a `require` or in a `when`.
"""

import posixpath
import re
import shlex
from collections.abc import Callable
from urllib.parse import unquote

from rules.expressions.addresses import domain, emails, host, urls

__all__ = ["KEY_FUNCTIONS", "domain", "emails", "host", "iban", "inside", "runs", "urls"]

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_EXPANDED = re.compile(r"~|\$[{(A-Z]|%\w+%|[A-Za-z][\w+.-]{0,30}:/|file:|[A-Za-z]:")


def iban(text: str) -> str:
    compact = "".join(text.split())
    if not compact.isascii():  # the upper case of a dotless i is "I"
        raise ValueError("an IBAN holds only ASCII letters and digits")
    return compact.upper()


def inside(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies in it. Only the text is read: links on the disk are not followed."""
    if not folder:
        raise ValueError("the folder is empty")
    if _DRIVE.match(folder) or folder.startswith("\\\\"):
        path, folder = _from_windows(path), _from_windows(folder)
    elif _DRIVE.match(path):
        return False
    elif folder.startswith("~"):
        path, folder = "/" + path if path.startswith("~") else path, "/" + folder
    if _EXPANDED.match(path) or path != path.strip():
        raise ValueError("write the path in full, with no ~, variable, scheme or surrounding space")
    answers = {_lies_in(reading, folder) for reading in {path, path.replace("\\", "/"), unquote(path)}}
    if len(answers) > 1:
        raise ValueError("write the path with plain slashes and no percent-encoding")
    return answers.pop()


def _from_windows(path: str) -> str:
    return ("/" if _DRIVE.match(path) else "") + path.replace("\\", "/").lower()


def _lies_in(path: str, folder: str) -> bool:
    whole, start = _parts(posixpath.join(folder, path)), _parts(folder)
    return whole[: len(start)] == start and not {"..", "/"} & set(whole[len(start) :])


def _parts(path: str) -> list[str]:
    names = [name for name in posixpath.normpath(path).split("/") if name not in ("", ".")]
    return ["/", *names] if path.startswith("/") else names


def runs(line: object, command: str) -> bool:
    from rules import shell

    if isinstance(line, list) and all(isinstance(word, str) for word in line):
        line = shlex.join(line)  # some shell tools take ["bash", "-lc", "…"]
    if not isinstance(line, str):
        raise ValueError("a command is a string, or a list of strings")
    return shell.runs(line, command)


# Cheap and pure, so `data.payees[iban(args.to)]` can be narrowed to one row before CEL runs.
KEY_FUNCTIONS: dict[str, Callable[[str], str]] = {"iban": iban, "host": host, "domain": domain}
