"""What /metrics reads from the database, which is the same for every worker and replica."""

import time

from sqlalchemy import bindparam, func, select

from proxy.store.store import Store
from proxy.store.tables import approvals

_OPEN = select(func.count()).where(approvals.c.state == "open", approvals.c.expires > bindparam("now"))


async def open_approvals(store: Store) -> int:
    return int((await store.queries.rows(_OPEN, now=time.time()))[0][0])
