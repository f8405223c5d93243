"""The masks of one turn: which messages each one reads, and what becomes of a call that holds a masked value.

    request   The values are found in the history, and the provider gets placeholders.
    call      The values that its tool may have are put back before it is judged, so rules and approvers see them.
    refusal   It may quote such a value, so it is masked like a result.

A mask that only observes changes nothing. The model then writes real values, and a call is recorded as refused if it
would have held a placeholder that its tool may not have.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from proxy.audit.records import QUOTE_PREFIX_CHARS, mask_quote
from proxy.content.finding import Found, MaskFinder
from proxy.content.masked_values import MaskedValues
from proxy.conversations.session import ConversationSession
from proxy.dialects import jsonio
from proxy.dialects.base import Exchange
from proxy.dialects.text import TextPlace
from proxy.dialects.types import Message
from proxy.offload import offload_bytes_if_large, offload_if_large, paced
from proxy.turn.loaded_config import LoadedConfig
from rules.calls import Call
from rules.masks import PLACEHOLDER, not_revealed, reveals_to
from rules.programs import is_program
from rules.tool_patterns import matches
from rules.verdicts import Violation

# Hiding known values in so many characters takes as long as searching one for new values.
HIDDEN_PER_CHAR_SEARCHED = 25


class _Source(NamedTuple):
    """A text that a mask reads."""

    finder: MaskFinder
    text: str
    message_index: int
    is_reply: bool


class Masking:
    def __init__(self, loaded: LoadedConfig, session: ConversationSession) -> None:
        caller, keys = session.caller, session.keys
        self._finders = loaded.mask_finders[caller.agent]
        self._history = session.history
        self._enforcing = loaded.settings.agents[caller.agent].mode == "enforce"

        def digest(text: str) -> bytes:
            return keys.masked_value(caller.agent, caller.principal, text)

        self.hidden = MaskedValues(digest)
        self._observed = MaskedValues(digest)

    async def apply_to(self, exchange: Exchange) -> None:
        if not self._finders:
            return
        size = max(self._history.size, exchange.size_bytes)
        sources, findings, unread = await offload_bytes_if_large(size, self._look_up_findings)

        def find_and_hide() -> None:
            for source, cached in paced(zip(sources, findings, strict=True)):
                for found in source.finder.find(source.text) if cached is None else cached:
                    self._add(found, source)
            if any(map(self._hides, self._finders)):
                exchange.rewrite_request_text(self.hidden.hide, undo=self.hidden.restore)

        await offload_if_large(unread + size // HIDDEN_PER_CHAR_SEARCHED, find_and_hide)

    def _look_up_findings(self) -> tuple[list[_Source], list[list[Found] | None], int]:
        """The sources, the findings that are cached for each, and the characters of those that have none."""
        sources = list(self._sources())
        findings = [source.finder.cached(source.text) for source in sources]
        unread = sum(len(source.text) for source, cached in zip(sources, findings, strict=True) if cached is None)
        return sources, findings, unread

    def revealed(self, call: Call) -> Call:
        """The call as its tool would get it."""
        if not self.hidden or not (call.free_text or _is_json(call.arguments)):
            return call
        return replace(call, arguments=self.hidden.reveal(call))

    def observed_violations(self, call: Call) -> tuple[Violation, ...]:
        mask = self._observed.mask_withholding(call.arguments, call.tool) if self._observed else None
        return (not_revealed(mask, call.tool),) if mask else ()

    def hide_in_refusal(self, refusal: str, call: Call) -> str:
        """A reason may cut short a value that it quotes from the call, so the start of one is hidden too."""
        if not self.hidden:
            return refusal
        refusal = self.as_model_knows(refusal)
        for value in self.hidden.values_in(call.arguments):
            if len(value.text) > QUOTE_PREFIX_CHARS:
                refusal = mask_quote(refusal, value.text, value.placeholder)
        return refusal

    def as_model_knows(self, text: str) -> str:
        return self.hidden.hide(text, TextPlace(len(self._history.messages), is_reply=True))

    def _hides(self, finder: MaskFinder) -> bool:
        return self._enforcing and finder.mask.mode == "enforce"

    def _sources(self) -> Iterator[_Source]:
        """A client may drop the result that a value came from, and keep the reply into which the proxy put it back."""
        for index, message in enumerate(self._history.messages):
            for finder in self._finders:
                if message.role != "assistant":
                    if self._covers(finder, message, index):
                        yield _Source(finder, message.text, index, False)
                    continue
                if message.text:
                    yield _Source(finder, message.text, index, True)
                for call in message.calls:
                    if finder.mask.reveal and reveals_to(finder.mask, call.tool):
                        yield _Source(finder, call.arguments, index, True)

    def _add(self, found: Found, source: _Source) -> None:
        values = self.hidden if self._hides(source.finder) else self._observed
        # The provider must get back its own placeholders, and what its model copied from a text that no mask covers.
        if source.is_reply and (
            found in values or PLACEHOLDER.search(found.value) or self._stands_before(found, source.message_index)
        ):
            return
        values.add(found, source.finder.mask, source.message_index)

    def _covers(self, finder: MaskFinder, message: Message, index: int) -> bool:
        """The result of a program, or of a call that the history lacks, could be that of any tool."""
        if message.role == "system":
            return False
        if not finder.mask.tools:
            return True
        if message.role != "tool":
            return False
        call = self._history.call_answered_by(index)
        return call is None or is_program(call.tool) or matches(finder.mask.tools, call.tool)

    def _stands_before(self, found: Found, index: int) -> bool:
        earlier = self._history.messages[:index]
        return any(text in message.text for message in earlier for text, _ in found.spellings)


def _is_json(arguments: str) -> bool:
    try:
        jsonio.loads(arguments)
    except ValueError:
        return False
    return True
