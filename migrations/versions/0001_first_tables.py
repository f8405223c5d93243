"""The first tables, and the key of every stored hash."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None

ROW_KEY = BigInteger().with_variant(Integer(), "sqlite")
NAMED = text("principal IS NOT NULL")


def upgrade() -> None:
    op.create_table(
        "meta",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "policies",
        Column("hash", Text, primary_key=True),
        Column("time", Double, nullable=False),
        Column("text", Text, nullable=False),
    )
    op.create_table(
        "conversations",
        Column("family", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("name", Text, nullable=False, index=True),
        Column("principal", Text),
        Column("created", Double, nullable=False),
        Column("touched", Double, nullable=False),
        Column("seen", LargeBinary, nullable=False),
        Column("state", Text, nullable=False),
    )
    op.create_table(
        "marks",
        Column("key", ROW_KEY, primary_key=True, autoincrement=False),
        Column("conversation", Text, nullable=False),
        Column("time", Double, nullable=False),
        Column("data", Text, nullable=False),
    )
    op.create_table(
        "pieces",
        Column("key", BigInteger, primary_key=True),
        Column("flavour", BigInteger, primary_key=True),
        Column("conversation", Text, nullable=False),
        Column("first", Double, nullable=False),
        Column("time", Double, nullable=False),
        Column("data", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rounds",
        Column("conversation", Text, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("key", BigInteger, primary_key=True),
        Column("time", Double, nullable=False),
        Column("data", Text, nullable=False),
    )
    op.create_table(
        "charges",
        Column("tally", BigInteger, primary_key=True),
        Column("call", BigInteger, primary_key=True),
        Column("time", Double, nullable=False),
        Column("amount", Text, nullable=False),
        Column("holder", Text),
        Column("lasting", Boolean, nullable=False),
        Index("ix_charges_window", "tally", "time", "amount"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "approvals",
        Column("id", Text, primary_key=True),
        Column("conversation", Text, nullable=False, index=True),
        Column("fingerprint", BigInteger, nullable=False),
        Column("state", Text, nullable=False),
        Column("spent", Boolean, nullable=False),
        Column("created", Double, nullable=False),
        Column("expires", Double, nullable=False),
        Column("notify_at", Double),
        Column("arguments", Text),
        Column("data", Text, nullable=False),
        Index("ix_approvals_state", "state", "created"),
    )
    op.create_table(
        "tools",
        Column("agent", Text, primary_key=True),
        Column("tool", Text, primary_key=True),
        Column("time", Double, nullable=False),
        Column("outline", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("id", ROW_KEY, primary_key=True),
        Column("time", Double, nullable=False, index=True),
        Column("kind", Text, nullable=False),
        Column("agent", Text),
        Column("conversation", Text, index=True),
        Column("principal", Text),
        Column("request", Text, index=True),
        Column("tool", Text),
        Column("decision", Text),
        Column("rule", Text),
        Column("held", Boolean, nullable=False),
        Column("record", Text, nullable=False),
        Index("ix_events_principal", "principal", "id", sqlite_where=NAMED, postgresql_where=NAMED),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "summaries",
        Column("grain", Integer, primary_key=True),
        Column("slot", BigInteger, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("agent", Text, primary_key=True),
        Column("tool", Text, primary_key=True),
        Column("decision", Text, primary_key=True),
        Column("rule", Text, primary_key=True),
        Column("records", BigInteger, nullable=False),
        Column("first", BigInteger, nullable=False),
        Column("last", BigInteger, nullable=False),
        Column("time", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.execute(text("INSERT INTO meta VALUES ('hash_key', :key)").bindparams(key=secrets.token_hex(32)))
