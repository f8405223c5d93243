"""Writing down what judging.py decided. All of it is added to the transaction in which the calls were judged.

A round ends in one of three ways, with a function for each:

| The round      | The log gets                       | The conversation gets                                    |
|----------------|------------------------------------|----------------------------------------------------------|
| is held        | the calls that have an approval    | the new approvals                                        |
| is refused     | every call, refused                | nothing yet: the round is stored with the final reply    |
| is released    | every call                         | the released calls' labels, counts and ids; the reply    |
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from proxy.conversations.keys import new_call_id
from proxy.conversations.reply_fingerprints import ReplyFingerprints
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.types import Outcome
from proxy.turn.calls import JudgedCall, was_released
from proxy.turn.context import TurnContext
from rules.invocations import clip
from rules.verdicts import Verdict


def record_hold(context: TurnContext, tx: ConversationTx, calls: Sequence[JudgedCall]) -> None:
    """The whole reply waits for an approval. Its records stand until `drop_held_records`."""
    _note_declared_tools(context, tx)
    for judged in calls:
        if judged.approval:
            context.approvals.record(tx, judged.approval, judged.call.client_id, held=True)
            _log_call(context, tx, judged, held=True)
    context.session.save_retry_point(tx)  # the client may give up waiting, and send its request again


def drop_held_records(context: TurnContext, tx: ConversationTx) -> None:
    """A wait is over, and the records that this transaction writes take the place of those from before it."""
    tx.changes.ended_holds.append(context.log.request or "")


def record_refused_round(context: TurnContext, tx: ConversationTx, calls: Sequence[JudgedCall]) -> None:
    """Every call was refused, and the provider will be asked again."""
    _note_declared_tools(context, tx)
    _use_approvals(context, tx, calls)
    for judged in calls:
        _log_call(context, tx, judged)
    if any(judged.approval for judged in calls):
        context.session.save_retry_point(tx)  # from now on, no other request with this history may have the approval


def record_release(
    context: TurnContext,
    tx: ConversationTx,
    calls: Sequence[JudgedCall],
    outcome: Outcome,
    fingerprints: ReplyFingerprints,
    *,
    unjudged: str | None,
) -> None:
    """The reply goes to the client, without its refused calls."""
    _note_declared_tools(context, tx)
    _use_approvals(context, tx, calls)
    fingerprints.store_text(tx)
    shown_ids = _shown_ids(outcome)
    has_new_call_id = False
    for judged in calls:
        _log_call(context, tx, judged)
        if judged.refusal is None:
            has_new_call_id |= _release_call(tx, judged, fingerprints, shown_ids)
    if unjudged:
        problem = f"Released without a verdict, in observe mode: {unjudged}"
        tx.changes.events.append(context.log.error(tx.conversation.name, problem))
    context.session.record_reply(tx, outcome, has_new_call_id=has_new_call_id)


def keys_for_release(
    context: TurnContext, tx: ConversationTx, calls: Sequence[JudgedCall], outcome: Outcome
) -> list[int]:
    """The keys of the id index that `record_release` will read, besides those of the calls."""
    shown_ids = _shown_ids(outcome)
    has_new_call_id = any(_gives_new_id(tx, judged, shown_ids) for judged in calls)
    return context.session.reply_keys(outcome, has_new_call_id=has_new_call_id)


def record_hosted_tools(
    context: TurnContext, tx: ConversationTx, offers: Sequence[JudgedCall], *, is_request_sent: bool
) -> None:
    """A hosted tool that stays in the request is taken to run, so it sets its labels."""
    conversation = tx.conversation
    labels_before = len(conversation.labels)
    for judged in offers:
        result = judged.verdict.results[0]
        stays = is_request_sent and judged.refusal is None
        # A tool is offered again in every request, so one that no rule objects to is logged only the first time.
        if result.violations or (stays and not conversation.has_used(result.tool)):
            _log_call(context, tx, judged)
        if stays:
            tx.release([replace(result, charges=())], call_id="")
    if len(conversation.labels) != labels_before:
        context.session.save_retry_point(tx)  # the provider may fail, and the client send its request again


def record_link(context: TurnContext, tx: ConversationTx, verdict: Verdict, *, released: bool) -> None:
    """A link of the reply's text is logged as a call, under an id of its own."""
    call_id, result = new_call_id(), verdict.results[0]
    fields = _fields_of_request(context) | {"released": released}
    event = context.log.call(tx.conversation.name, call_id, result, enforcing=context.enforcing, **fields)
    if result.labels:
        event.record["causes"] = tx.label_causes(result, verdict, call_id)
    tx.changes.events.append(event)


def _release_call(tx: ConversationTx, judged: JudgedCall, fingerprints: ReplyFingerprints, shown_ids: set[str]) -> bool:
    """Returns whether the call gives the client a new id."""
    call, results = judged.call, judged.verdict.results
    gives_new_id = _gives_new_id(tx, judged, shown_ids)
    # A direct call's arguments were written before its result existed, so they do not carry the labels that it sets.
    # A program can pass what one of its calls reads to another, so its strings do.
    if not call.parsed.is_program:
        fingerprints.store_arguments(tx, call.position)
    if gives_new_id:
        tx.release(results, call.client_id, call.index_key)
    else:
        tx.release(results, call.client_id)
        if call.index_key is not None and call.client_id in shown_ids:
            tx.register_reused_call_id(call.index_key, results)
    if call.parsed.is_program:
        fingerprints.store_arguments(tx, call.position)
    return gives_new_id


def _shown_ids(outcome: Outcome) -> set[str]:
    """The call ids that the client gets. A call in the legacy `function_call` form shows none."""
    return {call.id for view in outcome.client_views for call in view.message.calls}


def _gives_new_id(tx: ConversationTx, judged: JudgedCall, shown_ids: set[str]) -> bool:
    """Whether this call gives the client an id that identifies the conversation from now on."""
    call = judged.call
    if judged.refusal is not None or call.index_key is None:
        return False
    return call.client_id in shown_ids and not was_released(tx, call)


def _use_approvals(context: TurnContext, tx: ConversationTx, calls: Sequence[JudgedCall]) -> None:
    for judged in calls:
        if judged.approval:
            context.approvals.record(tx, judged.approval, judged.call.client_id, held=False)


def _note_declared_tools(context: TurnContext, tx: ConversationTx) -> None:
    """An injected order in a description sets no label: it would be in every conversation, before anything is read."""
    rows, shapes = context.seen_tools.news(context.caller.agent, context.request)
    tx.changes.tools += rows
    for tool, shape in shapes:
        event = context.log.flag(tx.conversation.name, shape, context.log.redactor.text(clip(str(tool))), None)
        event.record["in_description"] = True
        tx.changes.events.append(event)


def _fields_of_request(context: TurnContext) -> dict[str, Any]:
    fields: dict[str, Any] = {"model": context.request.model}
    if context.policy.workspace:  # `ecluse run` may have supplied it, and then the stored policy does not say it.
        fields["workspace"] = context.policy.workspace
    if given := context.caller.context:
        fields["context"] = context.log.masked(given)
        fields["context_masked"] = fields["context"] != given
    return fields


def _log_call(context: TurnContext, tx: ConversationTx, judged: JudgedCall, *, held: bool = False) -> None:
    """One record for the call, and one for each call inside it if it is a program."""
    log, name = context.log, tx.conversation.name
    parsed, call_id, verdict = judged.call.parsed, judged.call.client_id, judged.verdict
    fields = {"released": judged.refusal is None and not held} | _fields_of_request(context)
    if judged.approval:
        fields["approval"] = judged.approval.approval.id

    for index, (invocation, result) in enumerate(zip(parsed.invocations, verdict.results, strict=True)):
        event = log.call(name, call_id, result, enforcing=context.enforcing, held=held, **fields)
        if invocation.in_program:
            event.record["in_program"] = True
        if index in judged.origins:
            event.record["origins"] = judged.origins[index]
        if result.violations and result.labels:
            event.record["causes"] = tx.label_causes(result, verdict, call_id)
        tx.changes.events.append(event)

    if parsed.schema_fault and not held:
        tool = parsed.call.tool
        problem = f"The schema of {tool} is not checked in full: {parsed.schema_fault}"
        tx.changes.events.append(log.error(name, problem, tool=str(tool)))
