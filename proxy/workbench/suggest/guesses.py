"""What a tool probably does, from the words in its name and the names of its arguments. Nothing more is known."""

import re
from typing import Any, Literal

from proxy.workbench.traffic import fields_of
from rules.calls import Tool

Role = Literal["private", "outside", "way_out", "change"]
Guesses = dict[Role, str]  # each with its ground

_READS = set("get read list lookup look find search fetch query retrieve view show check describe load grep".split())
_SENDS = set(
    "send post publish share upload forward reply tweet notify invite push submit webhook transfer pay wire spawn "
    "export handoff delegate".split()
)
_CHANGES = set(
    "add append apply approve book cancel close create delete deploy drop edit insert merge modify move patch purchase "
    "refund remove rename reserve reset restart revoke save schedule set update write".split()
)
_PRIVATE = set(
    "account address balance billing calendar card contact credential crm customer database db doc document drive "
    "email employee env file iban inbox invoice mail medical memory message note order password patient payroll "
    "profile record salary secret sql statement ticket transaction user".split()
)
_OUTSIDE = set(
    "attachment channel comment doc document email feed inbox issue mail message news page review rss ticket".split()
)
_WEB = set("browse browser crawl curl download google http internet navigate scrape url web webpage website".split())
_SHELLS = set("bash cmd computer exec interpreter powershell python sh shell stdin terminal".split())
_ADDRESSES = set("url uri link endpoint".split())
_RECIPIENTS = set("to cc bcc recipient recipients participants attendees".split())


def guess(tool: Tool, outline: Any) -> Guesses:
    words, fields = _words(tool.name), set(fields_of(outline) or ())

    def named(vocabulary: set[str]) -> str | None:
        return next((f'"{word}" in its name' for word in words if {word, word.removesuffix("s")} & vocabulary), None)

    def takes(vocabulary: set[str]) -> str | None:
        return next((f'it takes "{name}"' for name in sorted(fields) if name.lower() in vocabulary), None)

    if ground := named(_SHELLS) or takes({"command", "cmd"}):
        return dict.fromkeys(("private", "outside", "way_out"), f"{ground}, and a command can do anything")
    # The first verb says what it does: "get_post" reads, and "post_search_results" sends.
    verb = next((word for word in words if word in _READS | _SENDS | _CHANGES), "")
    web = named(_WEB) or takes(_ADDRESSES) or ('it is named "search"' if words == ["search"] else None)
    guesses: dict[Role, str | None]
    if verb in _SENDS:
        guesses = {"way_out": f'"{verb}" in its name'}
    elif way_out := None if verb in _READS else takes(_RECIPIENTS):
        guesses = {"way_out": way_out}
    elif web:
        guesses = {"outside": web, "way_out": f"{web}, and a query or a URL can carry data"}
    elif verb in _CHANGES:
        guesses = {"change": f'"{verb}" in its name'}
    else:
        reads_files = takes({"path", "file_path", "filename"})
        guesses = {"private": named(_PRIVATE) or reads_files, "outside": named(_OUTSIDE)}
    return {role: ground for role, ground in guesses.items() if ground}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
