"""What an expression reads."""

from rules.expressions import Read

__all__ = ["Read"]
