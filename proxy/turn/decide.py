"""Deciding what becomes of a reply: the transaction in which its calls are judged (judging.py) and recorded.

A reply's calls are judged and recorded in one transaction, under the conversation's lock. So no other request can set
a label or use up a limit between a verdict and its record, and nothing is released that is not on record.

No hook and no person is waited for while the lock is held. The transaction ends instead and returns what it needs.
When that has arrived, the whole reply is judged again, because anything may have changed meanwhile:

    judge and record ─┬─ NeedsHook ───────▶ ask the hook ───────────────▶ again
                      ├─ NeedsApproval ───▶ wait for a person ──────────▶ again
                      ├─ NeedsNotices ────▶ add them to the reply ──────▶ again
                      ├─ NeedsOrigins ────▶ search the history ─────────▶ again
                      ├─ NeedsIndexKeys ──▶ declare them ───────────────▶ again
                      └─ Decided

If the configuration was reloaded while a reply waited for approval, the reply is judged again under the new policy, and
what the old one said against its calls still stands.

The *id index* is the table that leads from a call id, or from the hash of a history, to its conversation. A transaction
locks and reads only the index keys that it declared when it began.
"""

from collections.abc import Sequence
from typing import NamedTuple

from proxy.conversations import counters
from proxy.conversations.reply_fingerprints import ReplyFingerprints, fingerprint_reply
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.types import CallDecision, Outcome, Reply
from proxy.offload import MIN_OFFLOAD_CHARS, offload_if_large
from proxy.store.rows import Approval
from proxy.turn import record
from proxy.turn.calls import PendingCall, arguments_size, read_calls, read_calls_again, replace_released_ids
from proxy.turn.context import TurnContext
from proxy.turn.hook_answers import HookAnswers, NeedsHook
from proxy.turn.judging import Judgement, judge_in_order, refuse_as_stopped
from proxy.turn.notices import Notices
from proxy.turn.origins import FoundOrigins, NeedsOrigins
from rules.facts import Facts
from rules.judge import counters_read
from rules.verdicts import Verdict, Violation

# To evaluate a guard costs about as much as to read this much text. It decides whether judging goes to a thread.
GUARD_COST_CHARS = 100


class Decided(NamedTuple):
    """The decisions are on record."""

    decisions: list[list[CallDecision]]  # for each choice of the reply
    ask_again: bool  # every call was refused, and the model is to be told so and asked again


class NeedsApproval(NamedTuple):
    approvals: list[Approval]  # they are open, and on record
    notices: list[str]  # to give before the wait


class NeedsNotices(NamedTuple):
    """The reply is stored as the client will hold it, so its notices must be in it first."""

    notices: list[str]


class NeedsIndexKeys(NamedTuple):
    """Refusals have changed the reply, and with it the keys that it is stored under."""

    keys: set[int]


_Need = NeedsHook | NeedsApproval | NeedsNotices | NeedsOrigins | NeedsIndexKeys


async def decide_reply(context: TurnContext, reply: Reply, notices: Notices | None, *, may_ask_again: bool) -> Decided:
    calls = await read_calls(context, reply)
    parsed_calls = [call.parsed for call in calls]
    # Nearly always every call is released, so all that can be is prepared for that case before the lock is taken.
    decisions = _decisions(context, reply, [(call, None) for call in calls])
    expected = _Expected(decisions, context.exchange.outcome(decisions))
    texts = [view.message.text for view in expected.outcome.client_views]
    fingerprints = await fingerprint_reply(context.session, context.policy, texts, parsed_calls)
    facts = await context.facts(parsed_calls)
    return await _ReplyDecider(context, reply, calls, facts, expected, fingerprints, notices, may_ask_again).decide()


class _Expected(NamedTuple):
    """What the client would get if no call were refused."""

    decisions: list[list[CallDecision]]
    outcome: Outcome


class _ReplyDecider:
    def __init__(
        self,
        context: TurnContext,
        reply: Reply,
        calls: list[PendingCall],
        facts: Facts,
        expected: _Expected,
        fingerprints: ReplyFingerprints,
        notices: Notices | None,
        may_ask_again: bool,
    ) -> None:
        self._context = context
        self._session = context.session
        self._reply = reply
        self._calls = calls
        self._facts = facts  # the latest that are known
        self._expected = expected
        self._fingerprints = fingerprints
        self._notices = notices
        # A second ask cannot continue several choices, and would be stopped just as this reply was.
        self._may_ask_again = may_ask_again and len(reply.choices) == 1 and not reply.is_stopped
        self._needs = context.policy.needs(*[call.parsed for call in calls])
        self._answers = HookAnswers(context)
        self._origins = FoundOrigins(context)
        self._is_held = False  # the log has records of calls that wait for approval
        self._verdicts_before_wait: dict[int, Verdict] = {}  # by a call's position

        self._index_keys = set(self._session.reply_keys(expected.outcome, has_new_call_id=False))
        for call in calls:
            if call.index_key is not None:
                self._index_keys.add(call.index_key)
        if calls:
            self._index_keys.update(self._session.retry_keys())

    async def decide(self) -> Decided:
        while True:
            if self._verdicts_before_wait:
                await self._follow_reload()
            await self._precompute_unlocked()
            locks = [counters.lock_of(guard) for guard in self._needs.limits]
            match await self._session.transact(self._judge_and_record, index_keys=self._index_keys, locks=locks):
                case Decided() as decided:
                    return decided
                case NeedsHook() as needed:
                    await self._answers.ask(needed)
                case NeedsNotices(notices):
                    await self._give(notices)
                case NeedsApproval(approvals, notices):
                    await self._give(notices)
                    if self._context.approvals.may_wait:
                        await self._context.approvals.wait(approvals)
                    # The data sources may have changed during the wait.
                    self._facts = await self._context.facts([call.parsed for call in self._calls])
                case NeedsOrigins() as unknown:
                    await self._origins.find(unknown)
                case NeedsIndexKeys(keys):
                    self._index_keys |= keys

    async def _give(self, notices: list[str]) -> None:
        if self._notices and notices:
            await self._notices.give(notices)
            self._expected = self._expected._replace(decisions=[])  # the reply has changed, so no decisions fit it

    async def _follow_reload(self) -> None:
        """A wait can be long, so a held call must also pass the policy that is in force when it is released."""
        context = self._context
        if context.is_agent_removed:
            removed = Violation("policy", "deny", "This tool call was not run, because its agent has been removed.")
            self._calls = [call._replace(standing_violations=[removed]) for call in self._calls]
        if not await context.adopt_reload():
            return
        self._calls = await read_calls_again(context, self._calls)
        for position, verdict in self._verdicts_before_wait.items():
            violations = [violation for result in verdict.results for violation in result.violations]
            # A call is out of sequence only for as long as an earlier one waits.
            standing = [violation for violation in violations if violation.enforced and violation.rule != "sequence"]
            self._calls[position] = self._calls[position]._replace(standing_violations=standing)
        parsed_calls = [call.parsed for call in self._calls]
        texts = [view.message.text for view in self._expected.outcome.client_views]
        self._fingerprints = await fingerprint_reply(self._session, context.policy, texts, parsed_calls)
        self._facts = await context.facts(parsed_calls)
        self._needs = context.policy.needs(*parsed_calls)
        self._answers.forget_guards()
        self._origins = FoundOrigins(context)

    async def _precompute_unlocked(self) -> None:
        """Judge the calls once before the lock is taken. The verdicts are thrown away; this only saves time.

        Guards' hooks are asked here, which spares a transaction that could only say that it needs them. And large
        arguments or many guards are judged in a thread, which fills the caches that the transaction then reads.
        """
        context = self._context
        size = arguments_size(self._reply)
        invocations = [invocation for call in self._calls for invocation in call.parsed.invocations]
        size += GUARD_COST_CHARS * sum(len(context.policy.for_tool(one.tool).guards) for one in invocations)
        if self._needs.provenance:
            size += sum(len(message.text) for message in context.history.messages)
        if size < MIN_OFFLOAD_CHARS and not self._needs.hooks:
            return

        def judge_and_mask() -> NeedsHook | None:
            judgement = judge_in_order(context, self._calls, self._facts, self._answers)
            for judged in judgement.calls:
                for result in judged.verdict.results:
                    context.log.masked(result.args)
            return judgement.needs_hook

        while needed := await offload_if_large(size, judge_and_mask):
            await self._answers.ask(needed)

    async def _judge_and_record(self, tx: ConversationTx) -> Decided | _Need:
        context = self._context
        judged, needs_hook = await self._judge(tx)
        if needs_hook:
            if needs_hook.for_approval:
                self._verdicts_before_wait[needs_hook.call.position] = needs_hook.verdict
            return needs_hook
        if needs_origins := self._origins.missing(judged):
            return needs_origins
        judged = [self._origins.added_to(call) for call in judged]

        waiting = [call.approval.approval for call in judged if call.approval and call.approval.is_open]
        notices = self._notices.due(judged) if self._notices else []
        # A notice names an approval, which must be on record by then even if nobody is waited for.
        if waiting and (notices or context.approvals.may_wait):
            self._end_earlier_hold(tx)
            record.record_hold(context, tx, judged)
            self._is_held = True
            self._verdicts_before_wait = {call.call.position: call.verdict for call in judged}
            return NeedsApproval(waiting, notices)
        if notices:
            return NeedsNotices(notices)

        decisions = _decisions(context, self._reply, [(call.call, call.refusal) for call in judged])
        released = [call for call in judged if call.refusal is None]
        if self._may_ask_again and judged and not released:
            self._end_earlier_hold(tx)
            record.record_refused_round(context, tx, judged)
            return Decided(decisions, ask_again=True)

        outcome = self._expected.outcome
        if decisions != self._expected.decisions:
            outcome = context.exchange.outcome(decisions)
            if undeclared := set(record.keys_for_release(context, tx, judged, outcome)) - self._index_keys:
                return NeedsIndexKeys(undeclared)
        self._end_earlier_hold(tx)
        record.record_release(context, tx, judged, outcome, self._fingerprints, unjudged=self._reply.unjudged)
        return Decided(decisions, ask_again=False)

    async def _judge(self, tx: ConversationTx) -> Judgement:
        context = self._context
        if not self._calls:
            return Judgement([])
        is_stopped = await context.check_for_stop(tx)
        if context.enforcing:
            self._calls = replace_released_ids(context.keys, tx, self._calls)
        self._facts.now = tx.now
        self._facts.conversation = tx.conversation.name
        self._facts.labels = frozenset(tx.labels())
        self._facts.readers = tx.readers.current(tx.now)
        if is_stopped:
            if context.request.hosted:
                self._may_ask_again = False  # the provider could run its own tools in another round
            return refuse_as_stopped(context, self._calls, self._facts)
        if self._needs.limits:
            parsed_calls = [call.parsed for call in self._calls]
            self._facts.usage = await tx.usage(counters_read(context.policy, parsed_calls, self._facts))

        # Approvals cost a read under the lock, so the calls are first judged without them, to see if any call asks.
        judgement = judge_in_order(context, self._calls, self._facts, self._answers)
        if context.enforcing and any(call.verdict.decision == "ask" for call in judgement.calls):
            approvals = await context.approvals.load(tx)
            judgement = judge_in_order(context, self._calls, self._facts, self._answers, approvals)
        return judgement

    def _end_earlier_hold(self, tx: ConversationTx) -> None:
        if self._is_held:
            record.drop_held_records(self._context, tx)


def _decisions(
    context: TurnContext, reply: Reply, refusals: Sequence[tuple[PendingCall, str | None]]
) -> list[list[CallDecision]]:
    """The decisions in the form that an exchange takes: a list for each choice."""
    decisions: list[list[CallDecision]] = [[] for _ in reply.choices]
    for call, refusal in refusals:
        judged = call.parsed.call
        written = reply.choices[call.choice][len(decisions[call.choice])]
        decision = CallDecision(call.client_id, call.upstream_id)
        if refusal is not None:
            refusal = context.without_refused_links(context.masking.hide_in_refusal(refusal, judged))
            decision = decision._replace(refusal=refusal)
        elif judged.arguments != written.arguments:
            decision = decision._replace(arguments=judged.arguments)
        decisions[call.choice].append(decision)
    return decisions
