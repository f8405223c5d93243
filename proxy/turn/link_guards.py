"""The guards on `reply.link`, for one turn.

A link is judged while its text streams, so nothing can be waited for then. All that the guards read is gathered while
the provider thinks. That is why such a guard can have no hook and no limit, and why its "ask" refuses.

A link that a guard objects to is logged as a call. One that passes is not logged.
"""

import json

from proxy.content.reply_filter import ReplyFilter
from proxy.conversations.transaction import ConversationTx
from proxy.dialects.types import Decisions
from proxy.turn.context import TurnContext
from proxy.turn.record import record_link
from rules.calls import REPLY_LINK, Call
from rules.facts import Facts
from rules.invocations import Invocation
from rules.judge import judge
from rules.parse_call import ParsedCall
from rules.text.links import Link
from rules.verdicts import Verdict

# A model can write any number of links. Beyond these, they are still judged, but not logged or remembered.
MAX_LOGGED_LINKS = 128
MAX_REMEMBERED_LINKS = 1024


class LinkGuards:
    def __init__(self, context: TurnContext) -> None:
        self._context = context
        self._policy = context.policy  # A reload during a hold does not change it, since the facts are for this one.
        guards = context.policy.for_tool(REPLY_LINK).guards
        self.exist = bool(guards)
        self.may_refuse = self.exist and context.enforcing and any(guard.enforced for guard in guards)
        self._facts: Facts | None = None
        self._refused: dict[tuple[str, bool] | None, bool] = {}  # by a link's URL, and whether it is an image
        self._to_log: list[Verdict] = []
        self._logged = 0

    async def gather_facts(self) -> None:
        """Call it once the history is scanned, and before any text is read."""
        if self.exist:
            facts = await self._context.facts_with_readers([_as_call(None)])
            facts.labels = await self._context.session.read_labels()
            self._facts = facts

    def is_refused(self, link: Link | None) -> bool:
        key = link and (link.url, link.is_image)
        if key in self._refused:
            return self._refused[key]
        verdict = self._verdict(link)
        if verdict.results[0].violations and self._logged < MAX_LOGGED_LINKS:
            self._to_log.append(verdict)
            self._logged += 1
        is_refused = self.may_refuse and verdict.decision != "allow"
        if len(self._refused) < MAX_REMEMBERED_LINKS:
            self._refused[key] = is_refused
        return is_refused

    def filter_refusal(self, refusal: str) -> str:
        """A refusal may quote the call, and it becomes the reply's text if the model will not stop."""
        reader = ReplyFilter(None, lambda link: self._verdict(link).decision != "allow")
        return reader.feed(refusal) + reader.flush()

    def _verdict(self, link: Link | None) -> Verdict:
        assert self._facts is not None
        return judge(self._policy, _as_call(link), self._facts)

    def observe(self, decisions: Decisions) -> None:
        """If no guard may refuse, the reply is left as it came, and its links are judged once it is whole."""
        if self.exist and not self.may_refuse:
            for view in self._context.exchange.outcome(decisions).client_views:
                reader = ReplyFilter(None, self.is_refused)
                reader.feed(view.message.text)
                reader.flush()

    async def record(self) -> None:
        """Log the links that guards have objected to since the last time."""
        if not self._to_log:
            return
        verdicts, self._to_log = self._to_log, []

        async def log_links(tx: ConversationTx) -> None:
            for verdict in verdicts:
                record_link(self._context, tx, verdict, released=not self.may_refuse or verdict.decision == "allow")

        await self._context.session.transact(log_links)


def _as_call(link: Link | None) -> ParsedCall:
    """A guard that reads the arguments of an unreadable link fails, and so refuses it."""
    if link is None:
        call = Call("", REPLY_LINK, "(text that is too long or too tangled to be read for links)")
        return ParsedCall(call, (Invocation(REPLY_LINK, None, None),))
    args = {"url": link.url, "image": link.is_image}
    return ParsedCall(Call("", REPLY_LINK, json.dumps(args)), (Invocation(REPLY_LINK, args, args),))
