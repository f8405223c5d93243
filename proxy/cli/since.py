"""The `--since` option's value."""

import contextlib
import re
import time
from datetime import date, datetime
from datetime import time as time_of_day
from typing import Any

import click


class Since(click.ParamType):
    """A duration ago, a date, or a time, as seconds since the epoch. With no zone it is local, as printed lines are."""

    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from rules.policy import parse_duration

        text = str(value).strip()
        with contextlib.suppress(ValueError):
            return time.time() - parse_duration(text)
        with contextlib.suppress(ValueError, OverflowError, OSError):
            if re.match(r"\d\d:\d\d", text):
                return datetime.combine(date.today(), time_of_day.fromisoformat(text)).timestamp()
            return datetime.fromisoformat(text).timestamp()
        forms = '"15m", "2h", "30d", "2026-03-01", "2026-03-01 14:30", "14:30" or "2026-03-01T13:30:00Z"'
        raise click.BadParameter(f"{text!r} is neither a duration nor a time. Write it like {forms}.", ctx, param)
