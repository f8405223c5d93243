"""The tool calls that a TypeScript program makes, found without running it."""

from rules.programs.program import MAX_CHARACTERS, PROGRAM_TOOL, Program, ProgramCall, is_program, parse

__all__ = ["MAX_CHARACTERS", "PROGRAM_TOOL", "Program", "ProgramCall", "is_program", "parse"]
