"""Fingerprinting a reply's text and its calls' string arguments, which an application may hand to another conversation.

Hashing is slow, so it is done before the lock is taken. Which labels the text carries is known only under the lock,
so the fingerprints get their origin when they are stored.

Text that the reply merely repeats from the prompt, or from a result with no label, is left out. Other conversations
have the same prompts and documents, and must not be labelled for them.

A policy that reads origins must also know a planted order that the model copied into a task or a summary. Under one,
text from a result that is not trusted is left out only of a reply that may carry a label.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from proxy.conversations.authors import unlabelled_results, user_authored_text
from proxy.conversations.session import ConversationSession
from proxy.conversations.transaction import ConversationTx
from proxy.offload import offload_if_large
from proxy.taint.fingerprint import Fingerprint, Kind
from proxy.taint.index import make_fingerprints
from proxy.taint.origin import Origin
from rules.compiled import CompiledPolicy
from rules.parse_call import ParsedCall

MIN_STRING_CHARS = 4  # the shortest text that is traced has four words, and in some scripts a word is one character
MAX_STRINGS_PER_CALL = 64  # bounds the rows that one call adds; the longest strings are kept


class ReplyFingerprints(NamedTuple):
    of_text: list[Fingerprint]
    of_arguments: dict[int, list[Fingerprint]]  # by the call's position in the reply
    carries_counts: bool  # the policy has a limit per conversation
    traces_all_arguments: bool

    def store_text(self, tx: ConversationTx) -> None:
        """Call this before the reply's calls set their labels: the model wrote the text without their results."""
        if self.of_text:
            conversation = tx.conversation
            tx.add_fingerprints(self.of_text, "reply", Origin(sorted(conversation.labels), conversation.has_usage))

    def store_arguments(self, tx: ConversationTx, position: int) -> None:
        if position not in self.of_arguments:
            return
        # A task carries the counts even while none is used. Otherwise each sub-agent would get the whole limit.
        origin = Origin(sorted(tx.conversation.labels), self.carries_counts)
        if origin.carries or self.traces_all_arguments:
            tx.add_fingerprints(self.of_arguments[position], "argument", origin)


async def fingerprint_reply(
    session: ConversationSession, policy: CompiledPolicy, texts: Sequence[str], calls: Sequence[ParsedCall]
) -> ReplyFingerprints:
    conversation = session.conversation
    text_may_carry = bool(conversation.labels or conversation.has_usage or session.may_have_unstored_labels)
    arguments_may_carry = text_may_carry or policy.counts_conversations or _may_set_labels(policy, calls)

    strings: dict[int, list[str]] = {}
    size = sum(map(len, texts))
    if arguments_may_carry or session.traces_all_arguments:
        for position, parsed in enumerate(calls):
            size += len(parsed.call.arguments)
            if found := _strings_of(parsed):
                strings[position] = found
    if not strings and not any(texts):
        return ReplyFingerprints([], {}, policy.counts_conversations, session.traces_all_arguments)

    prompt_texts: dict[bool, list[str]] = {}

    def prompt_text(only_trusted: bool) -> list[str]:
        if only_trusted not in prompt_texts:
            user_text = user_authored_text(session.history, conversation, session.scan.inherited.quoted_spans)
            results = unlabelled_results(session.history, policy, only_trusted=only_trusted)
            prompt_texts[only_trusted] = user_text + results
        return prompt_texts[only_trusted]

    def fingerprints(kind: Kind, texts: Sequence[str], *, may_carry: bool) -> list[Fingerprint]:
        only_trusted = policy.uses_origins and (kind == "argument" or not may_carry)
        left_out = partial(prompt_text, only_trusted)
        with_kinds = [(kind, text) for text in texts if text]
        return make_fingerprints(session.keys.secret, with_kinds, conversation.principal, left_out)

    def hash_all() -> ReplyFingerprints:
        of_text = fingerprints("reply", texts, may_carry=text_may_carry)
        of_arguments = {at: fingerprints("argument", found, may_carry=True) for at, found in strings.items()}
        return ReplyFingerprints(of_text, of_arguments, policy.counts_conversations, session.traces_all_arguments)

    return await offload_if_large(size, hash_all)


def _may_set_labels(policy: CompiledPolicy, calls: Sequence[ParsedCall]) -> bool:
    return any(policy.may_label(invocation.tool) for parsed in calls for invocation in parsed.invocations)


def _strings_of(parsed: ParsedCall) -> list[str]:
    strings = parsed.strings if parsed.is_program else _strings_in(parsed.invocations[0].args)
    long_enough = {text for text in strings if len(text) >= MIN_STRING_CHARS}
    return sorted(long_enough, key=len, reverse=True)[:MAX_STRINGS_PER_CALL]


def _strings_in(value: Any) -> Iterator[str]:
    stack = [value]  # not recursion: arguments may nest as deeply as Python's own limit
    while stack:
        value = stack.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            stack += value.values()
        elif isinstance(value, list):
            stack += value
