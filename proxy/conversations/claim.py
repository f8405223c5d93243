"""One request's claim to a conversation that is known only by its history.

A request that is sent again after a hang-up, and the same request from another client, look alike. The only difference
is whether the first is still under way. That is kept in the conversation's row, so that every process sees it.

A process can die and leave its claims behind. So a claim has a heartbeat, a number that its request raises every
second. A newcomer watches that number: if it rises, the newcomer is another client, and if it stands still, the claim
has lapsed. No two clocks are compared.
"""

import asyncio
import contextlib
import time

from proxy.conversations.state import Conversation
from proxy.store.errors import StoreError
from proxy.store.rows import Changes
from proxy.store.store import Store
from proxy.store.transaction import Transaction

HEARTBEAT_SECONDS = 1.0
LAPSE_SECONDS = 4.0
POLL_SECONDS = 0.1


class Claim:
    def __init__(self, store: Store, request: str) -> None:
        self._store = store
        self._request = request
        self._claimed: Conversation | None = None
        self._beating: asyncio.Task[None] | None = None
        self._is_closed = False

    async def acquire(self, found: Conversation) -> bool:
        """Claim a conversation that was just read. It fails if another request has it, or has continued it since."""
        # Waiting pays only if there is something that a new conversation would not inherit.
        if found.heartbeat and not (found.has_grants and await self._is_given_up(found)):
            return False

        async def step(transaction: Transaction, changes: Changes) -> bool:
            stored = _stored(transaction, found)
            if stored is None or stored.resume_state != found.resume_state:
                return False
            self.take(stored)
            changes.conversations.append(stored.to_row())
            found.claimed_by, found.heartbeat = stored.claimed_by, stored.heartbeat
            return True

        return await self._store.atomically(step, [found.family])

    def take(self, conversation: Conversation) -> None:
        """Claim a conversation that the caller has locked, and will store."""
        if self._is_closed:
            return
        conversation.claimed_by = self._request
        conversation.heartbeat += 1
        self._claimed = conversation
        if self._beating is None:
            self._beating = asyncio.create_task(self._beat())

    def give_up(self, conversation: Conversation) -> None:
        """End the claim to a conversation that the caller has locked, and will store."""
        if conversation.claimed_by == self._request:
            conversation.heartbeat = 0
        self._claimed = None

    async def close(self) -> None:
        """The request is over. If it got no reply, its client's next try may have the conversation at once."""
        self._is_closed = True
        if self._beating:
            self._beating.cancel()
            await self._store_heartbeat(is_last=True)

    async def _beat(self) -> None:
        while True:
            # All claims beat at the same moment, so that they share one commit.
            await asyncio.sleep(HEARTBEAT_SECONDS - time.monotonic() % HEARTBEAT_SECONDS)
            await self._store_heartbeat(is_last=False)

    async def _store_heartbeat(self, *, is_last: bool) -> None:
        if (claimed := self._claimed) is None:
            return

        async def step(transaction: Transaction, changes: Changes) -> None:
            stored = _stored(transaction, claimed)
            if stored and stored.claimed_by == self._request and stored.heartbeat:
                stored.heartbeat = 0 if is_last else stored.heartbeat + 1
                changes.conversations.append(stored.to_row())

        with contextlib.suppress(StoreError):  # at worst the claim lapses
            await self._store.atomically(step, [claimed.family])

    async def _is_given_up(self, found: Conversation) -> bool:
        deadline = time.monotonic() + LAPSE_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
            for row in await self._store.families([found.family]):
                if row.agent == found.agent and (heartbeat := Conversation.from_row(row).heartbeat) != found.heartbeat:
                    return not heartbeat
        return True


def _stored(transaction: Transaction, known: Conversation) -> Conversation | None:
    row = transaction.families.get(known.family, {}).get(known.agent)
    return Conversation.from_row(row) if row else None
