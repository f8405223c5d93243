"""Who plays a conversation: the client, whether it streams, and the database."""

import pytest

from tests.support.agents import CLIENTS


def cast(*players):
    """Each is a client's name, then perhaps "streamed" and "postgres"."""
    rows = [(p.split()[0], "streamed" in p, "postgres" if "postgres" in p else "sqlite") for p in players]
    ids = [player.replace(" ", "-") for player in players]
    return pytest.mark.parametrize(("client", "stream", "database"), rows, ids=ids, indirect=["database"])


every_client = cast(
    *CLIENTS, *(f"{client} streamed" for client in CLIENTS), "chat postgres", "chained streamed postgres"
)
each_api = cast("chat", "responses streamed", "messages", "chat streamed postgres")
each_stream = cast("chat streamed", "responses streamed", "messages streamed")
both_databases = cast("chat", "chat postgres")
once = cast("chat")
