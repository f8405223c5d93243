"""Limits: whether one more call fits in what is left. The store keeps the counts."""

from decimal import Context, Decimal

from rules.facts import Usage
from rules.policy import Guard

_EXACT = Context(prec=1000)  # wide enough to add any two doubles without rounding
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_SCOPES = {"conversation": "in this conversation", "principal": "for this user", "agent": "for this agent"}


def add(usage: Usage, amount: Decimal) -> Usage:
    return Usage(usage.calls + 1, _EXACT.add(usage.total, amount))


def excess(guard: Guard, usage: Usage, amount: Decimal) -> str | None:
    """Why this call does not fit, if it does not."""
    after = add(usage, amount)
    if guard.max_calls is not None and after.calls > guard.max_calls:
        calls = "1 call" if guard.max_calls == 1 else f"{guard.max_calls} calls"
        return f"it would pass the limit of {calls} {_span(guard)}. Do not try again; say that the limit is reached."
    if guard.max_total is not None and after.total > guard.max_total:
        left = max(_EXACT.subtract(guard.max_total, usage.total), Decimal(0))
        return (
            f"the total of {guard.total} may be at most {_plain(guard.max_total)} {_span(guard)}, "
            f"and {_plain(left)} is left. Stay within that, or say that the limit is reached."
        )
    return None


def _span(guard: Guard) -> str:
    if guard.window is None:
        return _SCOPES[guard.per]
    unit, seconds = next((pair for pair in _UNITS if guard.window % pair[1] == 0), ("second", 1))
    count = guard.window / seconds
    return f"{_SCOPES[guard.per]} within {count:g} {unit}{'' if count == 1 else 's'}"


def _plain(number: Decimal) -> str:
    return f"{number.normalize(_EXACT):f}"
