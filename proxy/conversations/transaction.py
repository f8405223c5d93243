"""A conversation under its lock: what one transaction may read of it and write to it.

`ConversationSession.transact` makes a `ConversationTx` from the row as it is now stored, brings it up to date, hands
it to the turn, and saves it. Nothing here waits for a hook or a person, since other requests wait for the lock.
"""

import secrets
from collections.abc import Iterable, Sequence

from proxy.audit.records import Recorder
from proxy.conversations import counters
from proxy.conversations.history import MAX_SEEN_BYTES
from proxy.conversations.labels import EffectiveLabel, Scope, effective_labels, scope_families
from proxy.conversations.resume_points import Checkpoint, ResumePoint
from proxy.conversations.scan import HistoryScan
from proxy.conversations.state import Cause, Conversation, split_key
from proxy.conversations.store import ConversationStore
from proxy.conversations.stored_readers import LabelReaders
from proxy.store.rows import Approval, Changes, IndexEntry, encode
from proxy.store.transaction import Transaction
from proxy.taint.fingerprint import Fingerprint, Kind
from proxy.taint.origin import Origin, rows_of
from rules.facts import Usage
from rules.verdicts import Charge, InvocationResult, Verdict, counter_name


class ConversationTx:
    def __init__(
        self,
        conversations: ConversationStore,
        conversation: Conversation,
        transaction: Transaction,
        changes: Changes,
        log: Recorder,
        now: float,
    ) -> None:
        self.conversation = conversation
        self.changes = changes
        self.now = now
        self.transaction = transaction
        self._log = log
        self._keys = conversations.keys
        self._policies = conversations.policies
        self._policy = self._policies.by_agent[conversation.agent]
        self._is_new = not conversation.touched

        self._siblings: list[Conversation] = []
        for agent, row in transaction.families.get(conversation.family, {}).items():
            if agent != conversation.agent:
                self._siblings.append(Conversation.from_row(row))
        self._scopes: dict[str, Scope] = {}
        for scope, scope_family in scope_families(conversation, self._policies.scopes).items():
            self._scopes[scope] = Scope(scope_family, transaction.families.get(scope_family, {}).get(""))
        self._changed_scopes: set[str] = set()
        self.readers = LabelReaders(conversation, self._siblings, self._scopes, self._policies, self._keys)

    # Reading

    def labels(self) -> dict[str, EffectiveLabel]:
        return effective_labels(self.conversation, self._siblings, self._scopes.values(), self._policies, self.now)

    def label_causes(self, result: InvocationResult, verdict: Verdict, call_id: str) -> dict[str, Cause]:
        """The cause of each label that this invocation was judged with."""
        causes = {}
        # Inside a program, a label may come from another of its calls. That is not on record, as it has not run.
        for other in verdict.results:
            for name in other.sets:
                causes[name] = self.conversation.call_cause(other.tool, call_id)
        for name, label in self.labels().items():
            causes[name] = label.cause
        return {name: cause for name, cause in causes.items() if name in result.labels}

    async def usage(self, guards_and_keys: Iterable[tuple[str, str]]) -> dict[str, Usage]:
        usage = {}
        for name, key in guards_and_keys:
            guard = self._policy.guards[name]
            used = await counters.usage(self.transaction, self._keys, guard, key, self.conversation, self.now)
            usage[counter_name(name, key)] = used
        return usage

    async def live_approvals(self, also: Iterable[str]) -> list[Approval]:
        """The conversation's approvals that are not spent, and those with these ids."""
        return await self.transaction.live_approvals(self.conversation.key, list(also))

    def is_registered(self, key: int) -> bool:
        """Whether an id was released before, to any conversation. Its key must have been declared."""
        return self.transaction.index_entry(key) is not None

    # Bringing the conversation up to date

    def sync_labels(self) -> None:
        """Store the labels that hold because the policy changed, or because a sibling or a session has them."""
        if not self._siblings and not self._scopes and self.conversation.policy_hash == self._policies.hash:
            return
        for name, label in self.labels().items():
            if label.origin == "policy":
                self._set_label(name, label.cause, label.time)
            elif label.origin in ("sibling", "session"):
                self._set_label(name, label.cause)
        self.readers.take_from_siblings_and_sessions()

    def apply_scan(self, scan: HistoryScan) -> None:
        conversation, inherited = self.conversation, scan.inherited
        conversation.policy_hash = self._policies.hash or ""
        conversation.cursor = scan.cursor
        self.add_seen(scan.seen)
        if inherited.quoted_spans:
            conversation.add_quoted_spans(inherited.quoted_spans)
        if inherited.counter_owners:
            self.share_counters(inherited.counter_owners)
        for flag in scan.flags:
            self.changes.events.append(self._log.flag(conversation.name, flag.shape, flag.tool, flag.call_id))
        for tool, call_id in scan.tools:
            conversation.note_tool(tool, call_id, conversation.tick(self.now))
        for name, cause, is_new, _ in scan.labels.values():
            if name not in conversation.labels and (is_new or name not in conversation.dismissed):
                self._set_label(name, cause)
        if self._policies.labels_with_readers:
            self._apply_readers(scan)
        for charge, charge_id, time in scan.charges:
            self._count(charge, charge_id, time or self.now)
        for origin, fingerprints in scan.results:
            self.add_fingerprints(fingerprints, "result", origin)
        if scan.familiar_text and not self.labels():
            self.add_fingerprints(scan.familiar_text, "result", Origin(familiar=True))
        if not conversation.labels:
            for key in inherited.unquoting_texts:
                self.changes.index_entries.append(IndexEntry(key, conversation.key, self.now, "{}"))

    def _apply_readers(self, scan: HistoryScan) -> None:
        self.readers.apply_scan(scan.inherited.labels, scan.with_readers, is_whole=scan.is_whole)
        self._changed_scopes |= self.readers.copy_to_scopes(self.now)
        for result in scan.with_readers:
            for label, _, error in result.readers:
                if error and label in self.conversation.labels:
                    problem = f'The readers of the label "{label}" are not known, so nobody may read: {error}'
                    self.changes.events.append(
                        self._log.error(self.conversation.name, problem, tool=str(result.call.tool))
                    )

    def share_counters(self, owners: Sequence[str]) -> None:
        self.conversation.share_counters(owners, is_new=self._is_new)
        # An owner's counter can now fill although it makes no call itself, so its replies must carry the counts too.
        for key in set(owners) - {self.conversation.key}:
            family, agent = split_key(key)
            row = self.transaction.families.get(family, {}).get(agent)
            if row is None:
                continue
            owner = Conversation.from_row(row)
            if not owner.has_usage:
                owner.has_usage = True
                self.changes.conversations.append(owner.to_row())

    # Recording a reply

    def release(self, results: Sequence[InvocationResult], call_id: str, index_key: int | None = None) -> None:
        """Record that a call reaches the client: its tools are noted, set their labels and are counted.

        Give `index_key` only for an id that was never released before. The id then identifies this conversation.
        """
        conversation = self.conversation
        if index_key is None:
            identity = secrets.token_hex(8)
        else:
            identity = call_id  # the scan of a later history counts the call under this name too, and so not twice
            self.changes.index_entries.append(IndexEntry(index_key, conversation.key, self.now, _origin_of(results)))
        for invocation_index, result in enumerate(results):
            conversation.note_tool(result.tool, call_id, conversation.tick(self.now))
            for label in result.sets:
                self._set_label(label, conversation.call_cause(result.tool, call_id))
            for charge in result.charges:
                self._count(charge, counters.charge_id(identity, invocation_index), self.now)
        if self._policy.labels_with_readers:
            self.readers.await_result(results, None if index_key is None else call_id)

    def register_reused_call_id(self, key: int, results: Sequence[InvocationResult]) -> None:
        """For a call id that was released before, which only observe mode lets through."""
        self.register_id(key, _origin_of(results))

    def register_id(self, key: int, data: str = "{}") -> None:
        """Let an id identify this conversation. If another conversation was given it too, it identifies neither."""
        earlier = self.transaction.index_entry(key)
        is_shared = earlier is not None and earlier.conversation != self.conversation.key
        self.changes.index_entries.append(IndexEntry(key, "" if is_shared else self.conversation.key, self.now, data))

    def save_resume_point(self, exact_hash: int, *alike_hashes: int) -> None:
        """Let a request with no ids continue this conversation, or fork from it, if its history has these hashes."""
        conversation = self.conversation
        checkpoint = Checkpoint(conversation.key, conversation.tick(self.now), conversation.has_usage, exact_hash)
        for key in exact_hash, *alike_hashes:
            point = ResumePoint.from_entry(self.transaction.index_entry(key))
            point.arrive(checkpoint, conversation.counter_owners)
            self.changes.index_entries.append(point.to_entry(key, conversation, self.now))
        conversation.resume_hash = exact_hash

    def add_seen(self, digests: bytes) -> None:
        self.conversation.seen = (self.conversation.seen + digests)[-MAX_SEEN_BYTES:]

    def add_fingerprints(self, fingerprints: Sequence[Fingerprint], kind: Kind, origin: Origin) -> None:
        """They get the present time, so a quote of their text takes the labels set so far and none set later."""
        if not fingerprints:
            return
        conversation = self.conversation
        origin = origin._replace(rules=self._policies.label_rules[conversation.agent])
        time = conversation.tick(self.now)
        if origin.familiar:
            self.changes.familiar_text += rows_of(fingerprints, origin, conversation.key, time)
        else:
            # A row's sources are alike in these, which tells a reader whether its own could be among any dropped.
            group = f"{kind} {bool(conversation.principal)} {conversation.agent}"
            self.changes.fingerprints += rows_of(fingerprints, origin, conversation.key, time, group)

    def save(self) -> None:
        conversation = self.conversation
        now = conversation.tick(self.now)
        self.changes.conversations.append(conversation.to_row())
        # A shared counter is pruned with its owner, so the owner must be kept as long as any who share it.
        for key in conversation.shared_counters:
            if key != conversation.key:
                self.changes.touched.append((now, *split_key(key)))
        if self._scopes:
            self._share_with_sessions()
            for scope in self._changed_scopes | self.readers.copy_to_scopes(now):
                self.changes.conversations.append(self._scopes[scope].to_row(now))

    def _share_with_sessions(self) -> None:
        conversation = self.conversation
        for family in conversation.sessions:
            session = self._scopes[family]
            for name, label in conversation.labels.items():
                if conversation.key not in session.sources.get(name, ()):
                    passed_on = conversation.pass_on(label["cause"], "session")
                    session.add(name, conversation.key, passed_on, label["time"], None)
                    self._changed_scopes.add(family)

    def _set_label(self, name: str, cause: Cause, time: float | None = None) -> None:
        """A label that is set already keeps its first cause, but its scopes begin to expire afresh."""
        conversation = self.conversation
        time = time or conversation.tick(self.now)
        if name not in conversation.labels:
            conversation.labels[name] = {"time": time, "cause": cause}
            self.changes.events.append(self._log.label(conversation.name, name, cause))
        if not self._scopes:
            return
        for scope, expires in self._policy.reach(name):
            if scope in self._scopes:
                passed_on = conversation.pass_on(cause, "scope", scope=scope)
                self._scopes[scope].add(name, conversation.key, passed_on, time, expires)
                self._changed_scopes.add(scope)

    def _count(self, charge: Charge, charge_id: str, time: float) -> None:
        guard = self._policy.guards[charge.guard]
        if guard.per == "conversation":
            self.conversation.has_usage = True
        self.changes.charges += counters.charge_rows(self._keys, guard, self.conversation, charge, charge_id, time)


def _origin_of(results: Sequence[InvocationResult]) -> str:
    """Stored with a call's id, for a later request that holds the call's result and not the call."""
    tools: list[list[str]] = []
    labels: list[str] = []
    for result in results:
        tools.append(list(result.tool))
        labels += result.sets
    return encode({"tools": tools, "sets": labels})
