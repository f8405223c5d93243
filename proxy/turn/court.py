"""What judging needs from the world, for one request: facts, hooks' answers, and the log."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from proxy.audit.records import Recorder
from proxy.memory.authors import evidence
from proxy.memory.entry import Entry
from proxy.memory.lessons import Lessons
from proxy.memory.thread import Thread
from proxy.turn.cases import Case
from proxy.turn.setup import Setup
from rules.attempts import Attempt
from rules.facts import Facts
from rules.provenance import Evidence
from rules.verdicts import Finding


class Court:
    def __init__(self, setup: Setup, thread: Thread, model: str, log: Recorder) -> None:
        self.setup, self.thread, self.log = setup, thread, log
        self.rulebook = setup.rulebooks[thread.caller.agent]
        self.enforcing = setup.settings.agents[thread.caller.agent].mode == "enforce"
        self._model = model
        self._evidence: Evidence | None = None

    async def facts(self, attempts: Sequence[Attempt], lessons: Lessons) -> Facts:
        """With the labels as last seen, and no counts: the step that records brings both up to date."""
        thread, caller = self.thread, self.thread.caller
        labels = frozenset(thread.conversation.labels)
        facts = Facts(caller.agent, time.time(), self._model, caller.principal, caller.context, labels)
        needs = self.rulebook.needs(*attempts)
        if needs.data:
            facts.data = await self.setup.data.read(needs.data, caller.principal)
        if needs.provenance:
            self._evidence = self._evidence or evidence(thread.history, thread.conversation, lessons)
            facts.evidence = self._evidence
        return facts

    async def consult(self, case: Case) -> None:
        """Put a case's open questions to their hooks. No lock is held meanwhile."""
        hooks, findings = self.setup.hooks, case.verdict.findings
        if case.needs_approver:
            settings = self.setup.settings.approvals
            # Only a program has several findings, and each call in it that asks needs the hook's word.
            asking = [use for use, finding in enumerate(findings) if _asks(finding)]
            said = [
                await hooks.ask(settings.hook or "", settings.token_env, self._payload(case, use)) for use in asking
            ]
            case.approver_said[case.asks] = max(
                said, key=lambda answer: ("allow", "ask", "deny").index(answer.decision)
            )
            case.needs_approver = False
            return
        questions = case.verdict.questions
        guards = [self.rulebook.guards[question.guard] for question in questions]
        asked = [
            hooks.ask(guard.hook or "", guard.token_env, self._payload(case, question.use))
            for question, guard in zip(questions, guards, strict=True)
        ]
        case.answers |= zip(questions, await asyncio.gather(*asked), strict=True)

    def record(self, entry: Entry, case: Case, *, held: bool = False) -> None:
        """One record for the call, and one for each call inside it if it is a program."""
        name, context, attempt = entry.conversation.name, self.thread.caller.context, case.attempt
        more: dict[str, Any] = {"released": case.refusal is None and not held, "model": self._model}
        if context:
            more["context"] = masked = self.log.masked(context)
            more["context_masked"] = masked != context
        for use, finding in zip(attempt.uses, case.verdict.findings, strict=True):
            event = self.log.call(name, case.client_id, finding, enforcing=self.enforcing, held=held, **more)
            if use.in_program:
                event.record["in_program"] = True
            if finding.objections and finding.labels:
                event.record["causes"] = self.causes(entry, case, finding)
            entry.changes.events.append(event)
        if attempt.schema_fault and not held:
            problem = (
                f"The schema of {attempt.call.tool} cannot be compiled, so it is not checked: {attempt.schema_fault}"
            )
            entry.changes.events.append(self.log.error(name, problem, tool=str(attempt.call.tool)))

    @staticmethod
    def causes(entry: Entry, case: Case, finding: Finding) -> dict[str, Any]:
        """Why each label held. One that a program would have set has no cause on record, since it never ran."""
        causes = {
            label: entry.conversation.call_cause(other.tool, case.client_id)
            for other in case.verdict.findings
            for label in other.sets
        }
        return {label: cause for label, cause in (causes | entry.causes()).items() if label in finding.labels}

    def _payload(self, case: Case, index: int) -> dict[str, Any]:
        caller, use, finding = self.thread.caller, case.attempt.uses[index], case.verdict.findings[index]
        return {
            "agent": caller.agent,
            "conversation": self.thread.conversation.name,
            "principal": caller.principal,
            "context": dict(caller.context),
            "tool": str(finding.tool),
            "args": finding.args if use.args is None else use.values,  # with defaults, as expressions see them
            "labels": sorted(finding.labels),
        }


def _asks(finding: Finding) -> bool:
    return any(objection.enforced and objection.decision == "ask" for objection in finding.objections)
