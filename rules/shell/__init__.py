"""What a shell line runs, found without running it."""

from rules.shell.matching import runs

__all__ = ["runs"]
