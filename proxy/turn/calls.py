"""The calls of one reply, parsed and given the ids that the client will see.

A call's id is how later requests are recognised, so it must identify one conversation. An id that is missing, is not
random (`call_0`) or was used before is replaced for the client. The provider gets its own id back, unless that was
missing or doubled. In observe mode no id is replaced.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxy.approvals.gate import ApprovalUse
from proxy.audit.origins import StoredOrigins
from proxy.conversations.keys import Keys, new_call_id, random_part_of
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.types import BadReply, Reply
from proxy.offload import offload_if_large
from proxy.turn.context import TurnContext
from rules.calls import Call
from rules.parse_call import ParsedCall, parse_call
from rules.verdicts import Verdict, Violation


class PendingCall(NamedTuple):
    """A call that is yet to be judged. A hosted tool that a request offers is one too, with no ids."""

    position: int  # among all the calls of the reply
    parsed: ParsedCall
    choice: int = 0
    client_id: str = ""
    upstream_id: str = ""
    index_key: int | None = None  # of `client_id`; None if that is not random
    has_new_id: bool = False  # the proxy made `client_id`, so it cannot be in the id index
    sequence: str | None = None  # see `Reply.sequences`
    # What the policy before a reload said against it while its reply was held. A reload lifts none of these.
    standing_violations: Sequence[Violation] = ()


class JudgedCall(NamedTuple):
    """What is to become of a call. Only judging.py makes these."""

    call: PendingCall
    verdict: Verdict  # what the rules say
    refusal: str | None  # what the model reads instead of a result; None if the call is released
    approval: ApprovalUse | None = None
    origins: Mapping[int, StoredOrigins] = {}  # by the index of an invocation; see origins.py


def arguments_size(reply: Reply) -> int:
    size = 0
    for choice in reply.choices:
        for call in choice:
            size += len(call.arguments)
    return size


async def read_calls(context: TurnContext, reply: Reply) -> list[PendingCall]:
    """The calls of all choices, in order. Raises BadReply if they cannot all be judged."""
    if reply.unjudged and context.enforcing:
        raise BadReply(f"its reply holds {reply.unjudged}, which could be a call and cannot be judged")
    if not any(reply.choices):
        return []

    def parse_all() -> list[list[ParsedCall]]:
        return [[_parse(context, context.masking.revealed(call)) for call in choice] for choice in reply.choices]

    return _give_ids(context, reply, await offload_if_large(arguments_size(reply), parse_all))


async def read_calls_again(context: TurnContext, calls: Sequence[PendingCall]) -> list[PendingCall]:
    """The same calls, with the same ids, as a new policy reads them."""

    def parse_all() -> list[PendingCall]:
        return [call._replace(parsed=_parse(context, call.parsed.call)) for call in calls]

    return await offload_if_large(sum(len(call.parsed.call.arguments) for call in calls), parse_all)


def replace_released_ids(keys: Keys, tx: ConversationTx, calls: Sequence[PendingCall]) -> list[PendingCall]:
    """An id may look random and still have been released before, to any conversation. Only the index can tell."""
    return [_with_new_id(keys, call) if was_released(tx, call) else call for call in calls]


def was_released(tx: ConversationTx, call: PendingCall) -> bool:
    if call.index_key is None or call.has_new_id:
        return False
    return tx.is_registered(call.index_key)


def _parse(context: TurnContext, call: Call) -> ParsedCall:
    parsed = parse_call(context.policy, call, context.request.tools)
    parsed.objections += context.masking.observed_violations(call)
    return parsed


def _give_ids(context: TurnContext, reply: Reply, choices: list[list[ParsedCall]]) -> list[PendingCall]:
    calls: list[PendingCall] = []
    used_keys: set[int | None] = set()
    for choice, parsed_calls in enumerate(choices):
        ids_in_choice = set()
        for parsed in parsed_calls:
            given_id = parsed.call.id
            key = _index_key(context.keys, parsed.call)
            sequence = reply.sequences.get(parsed.call.tool)
            call = PendingCall(len(calls), parsed, choice, given_id, given_id, key, sequence=sequence)
            if context.enforcing and (key is None or key in used_keys or context.history.has_call(given_id)):
                call = _with_new_id(context.keys, call)
                if given_id in ("", "null") or given_id in ids_in_choice:
                    call = call._replace(upstream_id=call.client_id)
            calls.append(call)
            used_keys.add(call.index_key)
            ids_in_choice.add(given_id)
    return calls


def _index_key(keys: Keys, call: Call) -> int | None:
    name = call.tool.name
    if name in call.id and (random_part_of(call.id) or "") in name:
        return None  # in `functions.base64encode:0`, only the tool's name looks random
    return keys.call_id(call.id)


def _with_new_id(keys: Keys, call: PendingCall) -> PendingCall:
    client_id = new_call_id()
    return call._replace(client_id=client_id, index_key=keys.call_id(client_id), has_new_id=True)
