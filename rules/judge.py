"""(rulebook, attempt, facts) -> verdict."""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from rules import limits
from rules.attempts import Attempt
from rules.explanations import Explanation, explain_use
from rules.facts import Facts, Usage
from rules.guards import GuardRule, failure_of
from rules.rulebook import Rulebook, ToolRules
from rules.uses import Use, clip
from rules.verdicts import Finding, HookAnswer, HookQuestion, Objection, Verdict

Answers = Mapping[HookQuestion, HookAnswer]

_NO_ANSWERS: Answers = MappingProxyType({})
_AWAITS_HOOK = "A hook has not answered for this call."


def judge(rulebook: Rulebook, attempt: Attempt, facts: Facts, answers: Answers = _NO_ANSWERS) -> Verdict:
    """Never raises: what cannot be judged is denied."""
    try:
        return _judge(rulebook, attempt, facts, answers)
    except Exception as error:
        objection = failure_of("policy", error, attempt.uses[0])
        findings = [
            Finding(use.tool, _logged(attempt, use), facts.labels, (objection,), sets=_all_labels(rulebook, use))
            for use in attempt.uses
        ]
        return Verdict(tuple(findings), "deny", objection.reason)


def effects(rulebook: Rulebook, attempt: Attempt, facts: Facts) -> tuple[Finding, ...]:
    """The labels and charges of a call found in a history. It has run already, so nothing objects."""
    findings = _labelled(rulebook, attempt, facts)
    for use, finding in zip(attempt.uses, findings, strict=True):
        charges = (rule.charge_for(use, facts, finding.labels) for rule in rulebook.for_tool(use.tool).guards)
        finding.charges = tuple(filter(None, charges))
    return findings


def explain(rulebook: Rulebook, attempt: Attempt, facts: Facts, answers: Answers = _NO_ANSWERS) -> list[Explanation]:
    """The verdict, rule by rule."""
    verdict = judge(rulebook, attempt, facts, answers)
    return [
        explanation
        for index, finding in enumerate(verdict.findings)
        for explanation in explain_use(rulebook, attempt, index, finding, facts, answers)
    ]


def _judge(rulebook: Rulebook, attempt: Attempt, facts: Facts, answers: Answers) -> Verdict:
    findings = _labelled(rulebook, attempt, facts)
    if attempt.objection or attempt.opaque:
        findings[0].objections = _objections_to_form(rulebook, attempt)
    usage = facts.usage
    questions: list[HookQuestion] = []
    deciding = None
    for index, finding in enumerate(findings):
        use = attempt.uses[index]
        rules = rulebook.for_tool(use.tool)
        if rules.permission or rules.guards:
            questions += _apply(rules, use, index, finding, facts, usage, answers)
        if finding.charges and attempt.is_program:
            usage = {**usage, **{c.guard: limits.add(usage.get(c.guard, Usage()), c.amount) for c in finding.charges}}
        if finding.objections and (deciding is None or _rank(finding.objections[0]) < _rank(deciding)):
            deciding = finding.objections[0]
    if deciding and deciding.enforced and (deciding.decision == "deny" or not questions):
        return Verdict(findings, deciding.decision, deciding.reason)  # no hook is troubled for a call that is denied
    if questions:
        return Verdict(findings, "deny", _AWAITS_HOOK, tuple(questions))
    return Verdict(findings, "allow", None)


def _apply(
    rules: ToolRules, use: Use, index: int, finding: Finding, facts: Facts, usage: Mapping[str, Usage], answers: Answers
) -> list[HookQuestion]:
    """Fills in the finding, and returns what hooks have yet to answer."""
    objections, passed, charges, questions = list(finding.objections), [], [], []
    if rules.permission:
        try:
            objection = rules.permission.objection(use)
        except Exception as error:
            objection = failure_of(rules.permission.name, error, use)
        if objection:
            objections.append(objection)
        else:
            passed.append(rules.permission.name)
    for rule in rules.guards:
        _, objection, charge, needs_hook = rule.rule_on(use, facts, finding.labels, usage)
        if charge:
            charges.append(charge)
        if needs_hook:
            question = HookQuestion(rule.name, index, finding.labels)
            if question in answers:
                objection = _with_answer(rule, objection, answers[question], use)
            else:
                questions.append(question)
                if not objection:
                    continue
        if objection:
            objections.append(objection)
        else:
            passed.append(rule.name)
    finding.objections = tuple(sorted(objections, key=_rank))
    finding.passed, finding.charges = tuple(passed), tuple(charges)
    return questions


def _with_answer(rule: GuardRule, objection: Objection | None, answer: HookAnswer, use: Use) -> Objection | None:
    return min(filter(None, (objection, rule.hear(answer, use))), key=_rank, default=None)


def _rank(objection: Objection) -> tuple[bool, bool]:
    return not objection.enforced, objection.decision != "deny"


def _objections_to_form(rulebook: Rulebook, attempt: Attempt) -> tuple[Objection, ...]:
    objections = [attempt.objection] if attempt.objection else []
    if attempt.opaque and (rulebook.has_effect or rulebook.guards):
        reason = (
            f"This program was not run, because its tool calls cannot be checked: {clip(attempt.opaque, 300)}. "
            "Rewrite it to call each tool by its plain name, as in tools.client.name({ key: value }), "
            "and use `tools` in no other way."
        )
        objections.append(Objection("program", "deny", reason, enforced=rulebook.has_effect))
    return tuple(objections)


def _labelled(rulebook: Rulebook, attempt: Attempt, facts: Facts) -> tuple[Finding, ...]:
    """A finding for each use, with the labels that it is judged with and those that it sets."""
    if not attempt.is_program:
        return (_finding(rulebook, attempt, attempt.uses[0], facts),)
    findings = tuple(_finding(rulebook, attempt, use, facts) for use in attempt.uses)
    _share_labels(rulebook, list(zip(attempt.uses, findings, strict=True)), facts)
    if attempt.opaque:  # it could call anything
        findings[0].sets = tuple(dict.fromkeys(label.name for label in rulebook.call_labels))
    return findings


def _finding(rulebook: Rulebook, attempt: Attempt, use: Use, facts: Facts) -> Finding:
    return Finding(use.tool, _logged(attempt, use), facts.labels, sets=_sets(rulebook, use, facts, facts.labels))


def _share_labels(rulebook: Rulebook, program: list[tuple[Use, Finding]], facts: Facts) -> None:
    """Data can flow any way inside a program, so each call sees the labels of the others, and its own if it repeats.

    A label's `when` may read labels, hence the loop. It ends, because labels are only ever added.
    """
    growing = True
    while growing:
        growing = False
        setters = Counter(label for _, finding in program for label in finding.sets)
        for use, finding in program[1:]:
            own = () if use.repeats else finding.sets
            finding.labels = facts.labels.union(label for label, count in setters.items() if count > (label in own))
            if added := [label for label in _sets(rulebook, use, facts, finding.labels) if label not in finding.sets]:
                finding.sets += tuple(added)
                growing = True


def _sets(rulebook: Rulebook, use: Use, facts: Facts, labels: frozenset[str]) -> tuple[str, ...]:
    rules = rulebook.for_tool(use.tool)
    if not rules.labels_need_arguments:
        return rules.labels_by_name
    return tuple(dict.fromkeys(label.name for label in rules.labels if label.is_set_by(use, facts, labels)))


def _all_labels(rulebook: Rulebook, use: Use) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label.name for label in rulebook.for_tool(use.tool).labels))


def _logged(attempt: Attempt, use: Use) -> Any:
    if use.args is not None:
        return use.args
    if not use.in_program:
        return attempt.call.arguments
    if use.values is None:
        return "(computed)"
    return use.values | dict.fromkeys(sorted(use.computed), "(computed)")
