"""One request's use of its conversation, from recognising it to recording the reply.

A session holds no lock while the provider thinks. `conversation` is only the state as this request last saw it, and
other requests may change the stored one at any time. Whatever must be exact happens inside `transact`, which reads
the row again under its lock.

An ordinary request makes one read to recognise its conversation, and one transaction to record the reply. The scan of
its history is stored by that same transaction, unless it found something that must not be lost.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, Self, TypeVar

from proxy.audit.records import Recorder
from proxy.conversations import counters
from proxy.conversations.claim import Claim
from proxy.conversations.hidden_rounds import HiddenRounds
from proxy.conversations.history import History
from proxy.conversations.identify import Recognition, recognise
from proxy.conversations.labels import Scope, effective_labels, scope_families, session_family
from proxy.conversations.resume_points import PointKeys
from proxy.conversations.scan import GatherFacts, HistoryScan, scan_history
from proxy.conversations.state import Conversation, family_in
from proxy.conversations.store import Caller, ConversationStore
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.base import Exchange
from proxy.dialects.types import Outcome, Request
from proxy.offload import MIN_OFFLOAD_BYTES
from proxy.store.rows import Changes, HiddenRoundRow, decode, encode
from proxy.store.transaction import Transaction
from rules.calls import Declared
from rules.readers.sets import Readers

T = TypeVar("T")

MAX_QUICK_SCAN_CHARS = 2000  # this much text takes under a millisecond to scan

_NOT_SCANNED = HistoryScan()  # Sessions can share it, since only the scanner changes a scan, and it makes its own.


class _NeedsFamilies(NamedTuple):
    """The request turned out to be a branch, and the owners of the counters that it will share were not locked."""

    families: set[str]


class ConversationSession:
    def __init__(
        self,
        conversations: ConversationStore,
        caller: Caller,
        history: History,
        recognition: Recognition,
        claim: Claim,
        log: Recorder,
    ) -> None:
        self.caller = caller
        self.history = history
        self.keys = conversations.keys
        self.clock = conversations.clock
        self.conversation = recognition.conversation
        self._sessions = [session_family(id, caller.principal) for id in caller.sessions]
        self.conversation.sessions = self._sessions
        self.scan = _NOT_SCANNED
        self.traces_all_arguments = conversations.traces_all_arguments
        self._conversations = conversations
        self._store = conversations.store
        self._policies = conversations.policies
        self._recognition = recognition
        self._claim = claim
        self._log = log
        self._is_scan_stored = False
        self._departure = recognition.departure  # until it is stored
        self._hidden_rounds = HiddenRounds(self.keys, history.messages)

        # With no name and no id, only its history tells this request from another client's that is just like it.
        self._is_unnamed = not (caller.conversation or recognition.by_id)
        # If set, the stored conversation is this request's only for as long as it has this resume state.
        self._expected_state = self.conversation.resume_state if recognition.by_history else None

    @classmethod
    async def open(
        cls,
        conversations: ConversationStore,
        caller: Caller,
        request: Request,
        log: Recorder,
        *,
        strict: bool,
        read_only: bool = False,
        size_bytes: int = 0,
    ) -> Self:
        """Recognise the request's conversation. Unless the session is `read_only`, the caller must `close` it."""
        history = History(conversations.keys, request.messages, caller.client)
        if max(size_bytes, history.size) >= MIN_OFFLOAD_BYTES:
            await asyncio.to_thread(history.hash_ahead)
        claim = Claim(conversations.store, log.request or "")
        try:
            recognition = await recognise(
                conversations,
                caller,
                request,
                history,
                None if read_only else claim,
                conversations.clock(),
                strict=strict,
            )
        except BaseException:
            await claim.close()
            raise
        return cls(conversations, caller, history, recognition, claim, log)

    async def close(self) -> None:
        await self._claim.close()

    def adopt(self, conversations: ConversationStore, log: Recorder) -> None:
        """Go on under the policies of a later configuration. The history must then be scanned again."""
        self._conversations = conversations
        self._policies = conversations.policies
        self.traces_all_arguments = conversations.traces_all_arguments
        self._log = log
        self._recognition = replace(self._recognition, conversation=self.conversation, forked_from=())

    # Before the provider is asked

    async def splice(self, exchange: Exchange) -> bool:
        """Put back into the request what the model saw and the client did not. Returns whether there was any."""
        is_edited = False
        followed = self._recognition.followed
        if followed and decode(followed.data).get("sequel") and await self._belongs_to_caller(followed.conversation):
            continuation = await self._store.continuation(followed.conversation, followed.key)
            if continuation:
                exchange.resume(decode(continuation.data))
                is_edited = True
        if self.conversation.has_hidden_rounds:  # the flag saves every other conversation a read
            rows = await self._store.hidden_rounds(self.conversation.key)
            self._hidden_rounds = HiddenRounds(self.keys, self.history.messages, rows)
            if hidden := self._hidden_rounds.to_splice():
                exchange.splice(hidden)
                is_edited = True
        return is_edited

    async def _belongs_to_caller(self, key: str) -> bool:
        if key == self.conversation.key:
            return self.caller.owns(self.conversation)
        other = (await self._conversations.read([key])).get(key)
        return other is not None and self.caller.owns(other)

    @property
    def has_much_to_scan(self) -> bool:
        scanned = self.conversation.cursor[0]
        return sum(len(message.text) for message in self.history.messages[scanned:]) > MAX_QUICK_SCAN_CHARS

    async def scan_history(self, declared: Declared, gather_facts: GatherFacts) -> None:
        self.scan = await scan_history(
            self._conversations, self._recognition, self.history, declared, gather_facts, self.clock()
        )
        self._is_scan_stored = False
        if self.scan.is_urgent:

            async def store_scan(tx: ConversationTx) -> None:
                self.save_retry_point(tx)  # `transact` itself stores the scan

            await self.transact(store_scan, index_keys=self.retry_keys())

    # Labels, without the lock

    @property
    def may_have_unstored_labels(self) -> bool:
        """Whether a sibling, a session or a changed policy may give it labels that its row does not show."""
        conversation = self.conversation
        return (
            conversation.has_siblings
            or bool(self._sessions)
            or conversation.policy_hash not in ("", self._policies.hash)
        )

    @property
    def row_shows_all_labels(self) -> bool:
        return not self._policies.scopes and not self.may_have_unstored_labels

    def known_labels(self) -> frozenset[str]:
        """The labels that hold by the conversation's own row, as this request last saw it."""
        return frozenset(effective_labels(self.conversation, (), (), self._policies, self.clock()))

    async def read_labels(self) -> frozenset[str]:
        """Those of its siblings and scopes too. That costs a read, if it has either."""
        conversation = self.conversation
        families = list(scope_families(conversation, self._policies.scopes).values())
        if conversation.has_siblings:
            families.append(conversation.family)
        if not families:
            return self.known_labels()
        siblings, scopes = [], []
        for row in await self._store.families(families):
            if not row.agent:
                scopes.append(Scope(row.family, row))
            elif row.agent != conversation.agent:
                siblings.append(Conversation.from_row(row))
        return frozenset(effective_labels(conversation, siblings, scopes, self._policies, self.clock()))

    async def read_readers(self) -> Readers:
        """Who may read, with this request's results counted in. That costs a transaction."""

        async def read(tx: ConversationTx) -> Readers:
            self.save_retry_point(tx)  # `transact` stores the scan, and the request may end with no reply
            return tx.readers.current(tx.now)

        return await self.transact(read, index_keys=self.retry_keys())

    # Transactions

    async def transact(
        self,
        work: Callable[[ConversationTx], Awaitable[T]],
        *,
        index_keys: Collection[int] = (),
        locks: Collection[str] = (),
    ) -> T:
        """Do `work` on the conversation as it is now stored, under its lock. Returns once the changes are durable.

        `work` may read only those entries of the id index whose keys are declared in `index_keys`.
        """

        async def step(transaction: Transaction, changes: Changes) -> T | _NeedsFamilies:
            conversation = self._current_state(transaction)
            is_continued = self._recognition.by_history and conversation.key == self._recognition.conversation.key
            departure = self._departure
            branched_from = departure.counters_to_share(transaction) if departure and not is_continued else []
            if undeclared := set(map(family_in, branched_from)).difference(families):
                return _NeedsFamilies(undeclared)

            conversation.read_from = None  # It is about to differ from that row, even if the step fails.
            conversation.sessions = self._sessions
            tx = ConversationTx(self._conversations, conversation, transaction, changes, self._log, self.clock())
            tx.sync_labels()
            if branched_from:
                tx.share_counters(branched_from)
            if not self._is_scan_stored:
                tx.apply_scan(self.scan)
            if departure:
                changes.index_entries += departure.entries(transaction, conversation, tx.now)
            result = await work(tx)
            tx.save()
            self.conversation = conversation
            self._is_scan_stored = True
            self._departure = None
            if self._is_unnamed:
                self._expected_state = conversation.resume_state
            return result

        known = self.conversation
        # Families are read and locked. Those of counters that are shared already need only be locked.
        families = [known.family, *scope_families(known, self._policies.scopes).values()]
        families += map(family_in, self.scan.inherited.counter_owners)
        all_locks = [*locks, *map(family_in, known.shared_counters)]
        if self.scan.charges and not self._is_scan_stored:
            guards = self._policies.by_agent[known.agent].guards
            all_locks += {counters.lock_of(guards[found.charge.guard]) for found in self.scan.charges}
        if self._departure:
            index_keys = [*index_keys, *self._departure.keys]
        while isinstance(result := await self._store.atomically(step, families, index_keys, all_locks), _NeedsFamilies):
            families += result.families
        return result

    def _current_state(self, transaction: Transaction) -> Conversation:
        known = self.conversation
        row = transaction.families.get(known.family, {}).get(known.agent)
        if row is None or row == known.read_from:  # Usually no other request has changed it since it was read.
            return known
        stored = Conversation.from_row(row)
        if self._expected_state in (None, stored.resume_state):
            return stored
        # Another request with the same history came first. If this one's departure is on record, it is that one's too.
        return known.fork(self.clock(), shares_counters=self._departure is None and bool(self._recognition.departure))

    def retry_keys(self) -> list[int]:
        """The index keys to declare for `save_retry_point`."""
        if not self._is_unnamed:
            return []
        return [PointKeys.of_retry(self.keys, self.caller, self.history).exact]

    def save_retry_point(self, tx: ConversationTx) -> None:
        """The request may end with no reply. If the client then sends it again, it must find this same conversation."""
        for exact_hash in self.retry_keys():
            tx.save_resume_point(exact_hash)
            self._claim.take(tx.conversation)

    def reply_keys(self, outcome: Outcome, *, has_new_call_id: bool) -> list[int]:
        """The index keys to declare for `record_reply`."""
        if has_new_call_id:
            return list(self._ref_keys(outcome))
        return [*self._ref_keys(outcome), *chain(*self._resume_points(outcome))]

    def record_reply(self, tx: ConversationTx, outcome: Outcome, *, has_new_call_id: bool) -> None:
        """Record the reply as the client will know it, with all that it hides.

        `has_new_call_id` says that one of its calls identifies the conversation, so its history need not.
        """
        conversation = tx.conversation
        continued_key = None
        if outcome.reply_id and outcome.continuation is not None:
            continued_key = self.keys.ref(outcome.reply_id)
            data = encode(outcome.continuation)
            tx.changes.rounds.append(HiddenRoundRow(conversation.key, "sequel", continued_key, tx.now, data))
        for key in self._ref_keys(outcome):
            tx.register_id(key, '{"sequel":true}' if key == continued_key else "{}")

        for view in outcome.client_views:
            tx.add_seen(self.history.digest(view.message))
            if row := self._hidden_rounds.row_for(view, conversation.key, tx.now):
                tx.changes.rounds.append(row)
                conversation.has_hidden_rounds = True

        self._claim.give_up(conversation)
        conversation.resume_hash = 0
        if not has_new_call_id:
            for keys in self._resume_points(outcome):
                tx.save_resume_point(keys.exact, keys.alike)

    def _ref_keys(self, outcome: Outcome) -> set[int]:
        tokens = [outcome.reply_id]
        for view in outcome.client_views:
            tokens += view.message.refs
        return set(map(self.keys.ref, filter(None, tokens)))

    def _resume_points(self, outcome: Outcome) -> list[PointKeys]:
        """The hashes of the history with each choice added to it.

        The first choice comes last, so that it is the one which continues the conversation. The others will fork.
        """
        if self._recognition.by_id:
            return []  # the next request will hold that id too
        length = len(self.history.messages)
        return [
            PointKeys.after_reply(self.keys, self.caller, self.history, length - int(view.replaces_last), view.message)
            for view in reversed(outcome.client_views)
        ]
