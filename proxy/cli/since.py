"""The value of a `--since` option."""

import contextlib
import re
import time
from datetime import date, datetime
from datetime import time as time_of_day

import click

FORMS = '"15m", "2h", "30d", "2026-03-01", "2026-03-01 14:30", "14:30" or "2026-03-01T13:30:00Z"'


def moment_of(typed: str) -> float:
    """A duration ago, a date, or a time, as seconds since the epoch. With no zone it is local, as printed lines are."""
    from rules.policy import parse_duration

    text = typed.strip()
    with contextlib.suppress(ValueError):
        return time.time() - parse_duration(text)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if re.match(r"\d\d:\d\d", text):
            return datetime.combine(date.today(), time_of_day.fromisoformat(text)).timestamp()
        return datetime.fromisoformat(text).timestamp()
    raise click.BadParameter(f"{text!r} is neither a duration nor a time. Write it like {FORMS}.")
