"""A finding told rule by rule, for whoever writes the policy."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from rules.attempts import Attempt
from rules.calls import Tool
from rules.facts import Facts
from rules.guards import GuardRule
from rules.permissions import PermissionRule
from rules.rulebook import Rulebook
from rules.uses import Use
from rules.verdicts import Finding, HookAnswer, HookQuestion, Objection

Outcome = Literal["skipped", "passed", "objected", "failed", "unanswered", "set"]
Kind = Literal["arguments", "program", "permission", "guard", "label"]

_OTHER_TOOLS = "it does not name this tool"


class Explanation(NamedTuple):
    use: int  # which of the attempt's uses
    tool: Tool
    kind: Kind
    rule: str
    outcome: Outcome
    detail: str  # why it was skipped, the reason of an objection, or the cause of a failure
    objection: Objection | None = None


def explain_use(
    rulebook: Rulebook,
    attempt: Attempt,
    index: int,
    finding: Finding,
    facts: Facts,
    answers: Mapping[HookQuestion, HookAnswer],
) -> Iterator[Explanation]:
    use, rules = attempt.uses[index], rulebook.for_tool(finding.tool)
    objections = {objection.rule: objection for objection in finding.objections}

    def told(kind: Kind, rule: str, outcome: Outcome, detail: str) -> Explanation:
        objection = None if kind == "label" else objections.get(rule)
        if objection:
            outcome, detail = ("failed", objection.error) if objection.error else ("objected", objection.reason)
        return Explanation(index, use.tool, kind, rule, outcome, detail, objection)

    if index == 0:
        yield told("arguments", "arguments", "passed", "they are well formed")
        if attempt.is_program:
            detail = f"it is opaque, and no rule cares: {attempt.opaque}" if attempt.opaque else "its calls can be seen"
            yield told("program", "program", "passed", detail)
    yield from (told("permission", *ruling) for ruling in _permissions(rulebook, rules.permission))
    for guard in rulebook.guard_rules:
        if guard in rules.guards:
            answered = HookQuestion(guard.name, index, finding.labels) in answers
            yield told("guard", guard.name, *_guard(guard, use, facts, finding.labels, answered=answered))
        else:
            yield told("guard", guard.name, "skipped", _OTHER_TOOLS)
    for name in dict.fromkeys(label.name for label in rulebook.call_labels):
        if name in finding.sets:
            yield told("label", name, "set", "if the call is released")
        else:
            named = any(label.name == name for label in rules.labels)
            yield told("label", name, "skipped", "its `when` is false" if named else _OTHER_TOOLS)


def _permissions(rulebook: Rulebook, deciding: PermissionRule | None) -> Iterator[tuple[str, Outcome, str]]:
    why_not = _OTHER_TOOLS
    for rule in rulebook.permission_rules:
        if rule is deciding:
            why_not = "an earlier permission decides"
            yield rule.name, "passed", "it allows this call"
        else:
            yield rule.name, "skipped", why_not
    if deciding not in rulebook.permission_rules:
        yield "unlisted", "passed", "no permission names this tool"


def _guard(rule: GuardRule, use: Use, facts: Facts, labels: frozenset[str], *, answered: bool) -> tuple[Outcome, str]:
    if missing := [label for label in rule.guard.after_all if label not in labels]:
        return "skipped", f"the conversation is not labelled {' or '.join(missing)}"
    if not rule.labels_select(labels):
        return "skipped", f"the conversation is not labelled {' or '.join(rule.guard.after)}"
    if not rule.rule_on(use, facts, labels, facts.usage).applies:
        return "skipped", "its `when` is false"
    if rule.guard.hook and not answered:
        return "unanswered", "its hook was not asked"
    return "passed", "its checks pass"
