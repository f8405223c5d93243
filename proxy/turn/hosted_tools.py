"""Hosted tools, such as a provider's own web search.

The provider runs them before any reply exists, so a call to one cannot be refused. They are judged when the request
offers them instead. One that the policy would refuse, ask about or count is taken out of the request. The others are
taken to run, and set their labels.
"""

from collections.abc import Sequence
from dataclasses import replace

from proxy.conversations.transaction import ConversationTx
from proxy.dialects.types import BadRequest, Hosted
from proxy.turn.calls import JudgedCall, PendingCall
from proxy.turn.context import TurnContext
from proxy.turn.hook_answers import HookAnswers
from proxy.turn.judging import Judgement, judge_hosted_tools, refuse_as_stopped
from proxy.turn.record import record_hosted_tools
from rules.facts import Facts
from rules.parse_call import parse_call


async def filter_hosted_tools(context: TurnContext) -> None:
    """Raises BadRequest, with status 403, if a refused tool cannot be taken out, as with a search model."""
    session, hosted = context.session, context.request.hosted
    offers = [PendingCall(index, parse_call(context.policy, tool.call, None)) for index, tool in enumerate(hosted)]
    facts = await context.facts_with_readers([offer.parsed for offer in offers])
    answers = HookAnswers(context)
    if await _nothing_to_record(context, offers, facts, answers):
        return

    async def judge_and_record(tx: ConversationTx) -> Judgement:
        current = replace(facts, labels=frozenset(tx.labels()))
        if await context.check_for_stop(tx):
            judgement = refuse_as_stopped(context, offers, current)
        else:
            judgement = judge_hosted_tools(context, offers, current, answers)
        if not judgement.needs_hook:
            is_request_sent = _refused_but_required(hosted, judgement.calls) is None
            record_hosted_tools(context, tx, judgement.calls, is_request_sent=is_request_sent)
        return judgement

    while True:
        judged, needs_hook = await session.transact(judge_and_record, index_keys=session.retry_keys())
        if not needs_hook:
            break
        await answers.ask(needs_hook)

    if required := _refused_but_required(hosted, judged):
        tool = required.call.parsed.call.tool
        message = f"This request always runs {tool}, which Ecluse's policy refuses here: {required.refusal}"
        raise BadRequest(message, 403)
    if refused := [hosted[offer.call.position] for offer in judged if offer.refusal is not None]:
        context.exchange.withdraw(refused)


async def _nothing_to_record(
    context: TurnContext, offers: Sequence[PendingCall], facts: Facts, answers: HookAnswers
) -> bool:
    """The same tools are offered in every request. If they pass again and set no new label, a commit is saved."""
    session = context.session
    if not session.row_shows_all_labels:
        return False
    if not all(session.conversation.has_used(offer.parsed.call.tool) for offer in offers):
        return False
    while True:
        judged, needs_hook = judge_hosted_tools(context, offers, facts, answers)
        if not needs_hook:
            break
        await answers.ask(needs_hook)
    if await context.check_for_stop():
        return False
    results = (offer.verdict.results[0] for offer in judged)
    return all(not result.violations and facts.labels.issuperset(result.sets) for result in results)


def _refused_but_required(hosted: Sequence[Hosted], judged: Sequence[JudgedCall]) -> JudgedCall | None:
    for offer in judged:
        if offer.refusal is not None and not hosted[offer.call.position].removable:
            return offer
    return None
