"""Judging several calls together: those of one reply, or the hosted tools of one request. Nothing here waits or writes.

A call is released if its verdict is "allow", or if it is "ask" and an approval covers it. Every other call gets a
refusal. In observe mode the verdicts are the same, and no call gets a refusal. An operator's stop comes before
all of that: it refuses every call, in either mode.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from proxy.approvals.gate import ApprovalMatcher
from proxy.turn.calls import JudgedCall, PendingCall
from proxy.turn.context import TurnContext
from proxy.turn.hook_answers import HookAnswers, NeedsHook
from rules.compiled import CompiledPolicy
from rules.facts import Facts, Usage
from rules.judge import effects, judge, with_violations
from rules.readers.sets import NOBODY
from rules.verdicts import STOPPED, Verdict, Violation

_STOP = Violation(STOPPED, "deny", "This tool call was not run, because an operator has stopped all calls here.")


class Judgement(NamedTuple):
    """The result of one pass over some calls."""

    calls: list[JudgedCall]  # all of them, unless a hook is needed
    needs_hook: NeedsHook | None = None


def judge_in_order(
    context: TurnContext,
    calls: Sequence[PendingCall],
    facts: Facts,
    answers: HookAnswers,
    approvals: ApprovalMatcher | None = None,
) -> Judgement:
    """Judge a reply's calls. Each sees the labels and the counts of those that are released before it.

    Without `approvals`, a call that needs one is refused.
    """
    judged: list[JudgedCall] = []
    for call in calls:
        if judged and judged[-1].refusal is None:
            facts = _facts_after_release(context.policy, facts, judged[-1].verdict)
        verdict = judge(context.policy, call.parsed, facts, answers.from_guards(call))
        if verdict.questions:
            return Judgement(judged, NeedsHook(call, verdict))
        if call.standing_violations:
            verdict = with_violations(verdict, call.standing_violations)
        if call.sequence and verdict.decision != "deny":
            verdict = _deny_if_out_of_sequence(call, verdict, judged)

        if verdict.decision == "allow" or not context.enforcing:
            judged.append(JudgedCall(call, verdict, refusal=None))
        elif verdict.decision == "ask" and approvals is not None:
            hook_answer = answers.from_approval_hook(call, verdict)
            check = approvals.check(call.parsed.call, call.client_id, verdict, hook_answer)
            if check.needs_hook:
                return Judgement(judged, NeedsHook(call, verdict, for_approval=True))
            judged.append(JudgedCall(call, verdict, check.refusal, check.use))
        else:
            judged.append(JudgedCall(call, verdict, verdict.reason))
    return Judgement(judged)


def judge_hosted_tools(
    context: TurnContext, offers: Sequence[PendingCall], facts: Facts, answers: HookAnswers
) -> Judgement:
    """Judge the hosted tools that a request offers.

    The provider may run them in any order, so each sees the labels of all the others that are not refused. Nobody can
    approve a call that the provider makes, so "ask" refuses too.
    """
    labels_set_by = {offer.position: effects(context.policy, offer.parsed, facts)[0].sets for offer in offers}
    judged: list[JudgedCall] = []
    for offer in offers:
        from_others = [labels for position, labels in labels_set_by.items() if position != offer.position]
        facts_for_offer = replace(facts, labels=facts.labels.union(*from_others))
        verdict = judge(context.policy, offer.parsed, facts_for_offer, answers.from_guards(offer))
        if verdict.questions:
            return Judgement(judged, NeedsHook(offer, verdict))
        if context.enforcing and verdict.decision == "allow":
            verdict = _deny_if_limited(context, verdict)

        if verdict.decision == "allow" or not context.enforcing:
            judged.append(JudgedCall(offer, verdict, refusal=None))
        else:
            judged.append(JudgedCall(offer, verdict, verdict.reason))
            del labels_set_by[offer.position]
    return Judgement(judged)


def refuse_as_stopped(context: TurnContext, calls: Sequence[PendingCall], facts: Facts) -> Judgement:
    """No rule, hook or approval has a say."""
    judged = []
    for call in calls:
        results = tuple(replace(result, violations=(_STOP,)) for result in effects(context.policy, call.parsed, facts))
        judged.append(JudgedCall(call, Verdict(results, "deny", _STOP.reason), _STOP.reason))
    return Judgement(judged)


def _deny_if_limited(context: TurnContext, verdict: Verdict) -> Verdict:
    """The proxy cannot see how often the provider runs a hosted tool, so it could not hold one to a limit."""
    result = verdict.results[0]
    for charge in result.charges:
        if context.policy.guards[charge.guard].mode == "enforce":
            reason = f"{result.tool} is under a limit, and the provider's own calls cannot be counted."
            return _denied(verdict, charge.guard, reason)
    return verdict


def _deny_if_out_of_sequence(call: PendingCall, verdict: Verdict, earlier: Sequence[JudgedCall]) -> Verdict:
    """Keys that were meant for the field that a refused click would have chosen must not be typed into another."""
    for other in earlier:
        is_same_sequence = (other.call.choice, other.call.sequence) == (call.choice, call.sequence)
        if is_same_sequence and (other.refusal is not None or other.verdict.decision == "deny"):
            reason = f"This call was not run, because it depends on an earlier {call.sequence} action that was refused."
            return _denied(verdict, "sequence", reason)
    return verdict


def _denied(verdict: Verdict, rule: str, reason: str) -> Verdict:
    return with_violations(verdict, [Violation(rule, "deny", reason)])


def _facts_after_release(policy: CompiledPolicy, facts: Facts, verdict: Verdict) -> Facts:
    labels = set(facts.labels)
    usage = dict(facts.usage)
    for result in verdict.results:
        labels.update(result.sets)
        if policy.awaiting_readers(result.tool, result.sets):
            facts = replace(facts, readers=NOBODY)
        for charge in result.charges:
            usage[charge.counter] = usage.get(charge.counter, Usage()).plus(charge.amount)
    return replace(facts, labels=frozenset(labels), usage=usage)
