"""What the parts of one turn share, and gathering the facts that the rules need."""

from collections.abc import Callable, Sequence

from proxy.approvals.gate import ApprovalGate
from proxy.audit.records import Recorder
from proxy.conversations.authors import read_call_history, read_evidence
from proxy.conversations.scan import HistoryScan
from proxy.conversations.session import ConversationSession
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.base import Exchange
from proxy.offload import offload_bytes_if_large
from proxy.store.stops import Target
from proxy.turn.loaded_config import LoadedConfig
from proxy.turn.masking import Masking
from proxy.turn.runtime import Runtime
from rules.call_history import CallHistory
from rules.facts import Facts
from rules.parse_call import ParsedCall
from rules.provenance import Evidence
from rules.readers.sets import NOBODY


class TurnContext:
    """It holds no decision. Those are values that decide.py returns."""

    def __init__(
        self, runtime: Runtime, loaded: LoadedConfig, session: ConversationSession, exchange: Exchange, log: Recorder
    ) -> None:
        caller, settings = session.caller, loaded.settings
        self.session = session
        self.caller = caller
        self.history = session.history
        self.keys = session.keys
        self.exchange = exchange
        self.request = exchange.request
        self.log = log
        self.settings = settings
        self.policy = loaded.policies[caller.agent]
        self.enforcing = settings.agents[caller.agent].mode == "enforce"
        self.hooks = loaded.hooks
        self.masking = Masking(loaded, session)
        self.without_refused_links: Callable[[str], str] = str  # The turn sets it, if it has guards on links.
        self.seen_tools = runtime.seen_tools
        self.approvals = ApprovalGate(settings.approvals, runtime.approval_waiter, session.keys, log, caller.context)
        self._runtime = runtime
        self._loaded = loaded
        self._evidence: Evidence | None = None
        self._call_history: CallHistory | None = None

    @property
    def is_agent_removed(self) -> bool:
        return self.caller.agent not in self._runtime.loaded.policies

    async def check_for_stop(self, tx: ConversationTx | None = None) -> bool:
        """Whether an operator has stopped this conversation's calls. If so, the turn enforces, even in observe mode."""
        conversation = tx.conversation if tx else self.session.conversation
        target = Target(conversation.agent, conversation.name, conversation.principal or "")
        if not await self._runtime.store.is_stopped(target, tx.transaction if tx else None):
            return False
        self.enforcing = True
        self.request.observed = False
        return True

    async def adopt_reload(self) -> bool:
        """Go on under the configuration that is now in force. Returns whether that is a new one which can refuse."""
        loaded, agent = self._runtime.loaded, self.caller.agent
        if loaded is self._loaded or self.is_agent_removed or loaded.settings.agents[agent].mode != "enforce":
            return False
        self._loaded = loaded
        self.settings = loaded.settings
        self.policy = loaded.policies[agent]
        self.hooks = loaded.hooks
        self.log = Recorder(
            loaded.redactor, loaded.config.hash, agent, self.caller.principal, self.log.request, self.log.trace_id
        )
        self.approvals.settings = loaded.settings.approvals
        self.approvals.log = self.log
        self._evidence = self._call_history = None
        self.session.adopt(self._runtime.conversations(loaded), self.log)
        await self.session.scan_history(self.request.tools, self.facts_for_scan)
        return True

    async def facts(self, calls: Sequence[ParsedCall]) -> Facts:
        """The facts for these calls, as far as they can be known without the conversation's lock.

        Usage is left out, and the labels may be out of date. The transaction that records a call puts in both.
        """
        return await self.facts_for_scan(calls, self.session.scan)

    async def facts_with_readers(self, calls: Sequence[ParsedCall]) -> Facts:
        """For what is judged outside a reply's transaction: a hosted tool, or a link."""
        facts = await self.facts(calls)
        rules = [self.policy.for_tool(parsed.call.tool) for parsed in calls]
        if any(expression.uses_readers for one in rules for expression in one.expressions):
            facts.readers = await self.session.read_readers()
        return facts

    async def facts_for_scan(self, calls: Sequence[ParsedCall], scan: HistoryScan) -> Facts:
        """The same, for a scan that is still under way. Only what these calls' rules read is fetched."""
        caller, session = self.caller, self.session
        needs = self.policy.needs(*calls)
        # A hook is asked before the lock is taken. If it were told the wrong labels, it would have to be asked again.
        labels = await session.read_labels() if needs.hooks else session.known_labels()
        facts = Facts(caller.agent, session.clock(), self.request.model, caller.principal, caller.context, labels)
        facts.conversation, facts.workspace = session.conversation.name, self.policy.workspace
        facts.readers = NOBODY  # until they are read
        if needs.data:
            facts.data = await self._loaded.data.read(needs.data, caller.principal)
        if needs.provenance:
            facts.evidence = await offload_bytes_if_large(self.history.size, lambda: self._read_evidence(scan))
            if self.policy.uses_history:
                facts.history = await offload_bytes_if_large(self.history.size, lambda: self._read_call_history(scan))
        return facts

    def _read_call_history(self, scan: HistoryScan) -> CallHistory:
        if self._call_history is None:
            conversation, quoted = self.session.conversation, scan.inherited.quoted_spans
            self._call_history = read_call_history(self.request, self.history, conversation, quoted, self.policy)
        return self._call_history

    def evidence(self) -> Evidence:
        """For a scan that has ended."""
        return self._read_evidence(self.session.scan)

    def _read_evidence(self, scan: HistoryScan) -> Evidence:
        """The text that can vouch for a value. It is the same for every round, so it is read once."""
        if self._evidence is None:
            conversation, quoted = self.session.conversation, scan.inherited.quoted_spans
            self._evidence = read_evidence(self.request, self.history, conversation, quoted, self.policy)
        return self._evidence
