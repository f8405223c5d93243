"""Reading a call, which needs no state: its arguments, its declaration, and the calls inside a program."""

from dataclasses import dataclass
from typing import Any

from rules.arguments import BadArguments, parse_arguments
from rules.calls import HOSTED, Call, Declaration, Declared, Tool
from rules.guards import failure_of
from rules.programs import ProgramCall, is_program, parse
from rules.rulebook import Rulebook
from rules.schemas import BadSchema, declared_schema
from rules.uses import Use, clip
from rules.verdicts import Objection

__all__ = ["Attempt", "Use", "read"]

_RULE = "arguments"


@dataclass(slots=True)
class Attempt:
    call: Call
    uses: tuple[Use, ...]  # the call itself, then a program's calls
    is_program: bool = False
    opaque: str | None = None  # why a program's calls cannot all be seen
    strings: tuple[str, ...] = ()  # a program's string literals
    objection: Objection | None = None  # to its name or arguments
    schema_fault: str | None = None  # its declared schema is ignored; told once for each schema


def read(rulebook: Rulebook, call: Call, declared: Declared | None, *, check: bool = True) -> Attempt:
    """With no `declared`, the call is held to no declaration. Without `check`, it only takes defaults from one."""
    use = Use(call.tool, None, None)
    attempt = Attempt(call, (use,))
    declaration = declared.get(call.tool) if declared else None
    try:
        use.args = use.values = parse_arguments(
            call.arguments, nesting=rulebook.nesting, max_bytes=rulebook.argument_bytes, free_text=call.free_text
        )
        if declaration:
            _apply(declaration, attempt, use.args, check=check, validate=check and rulebook.validate)
    except BadArguments as problem:
        reason = f"The arguments of {clip(str(call.tool))} {problem}. Call it again with one valid JSON object."
        attempt.objection = Objection(_RULE, "deny", reason)
    except Exception as error:
        attempt.objection = failure_of(_RULE, error, use)
    if check and declared is not None and declaration is None:
        attempt.objection = Objection(_RULE, "deny", _no_such_tool(call.tool, declared))
    if is_program(call.tool):
        _read_program(attempt, declared or {})
    return attempt


def _apply(declaration: Declaration, attempt: Attempt, args: dict[str, Any], *, check: bool, validate: bool) -> None:
    if check and attempt.call.free_text and not declaration.free_text:
        raise BadArguments("are free text")  # the tool would read fields in it that no rule has seen
    if declaration.schema is None or declaration.free_text:
        return
    schema = declared_schema(declaration.schema)
    attempt.uses[0].values = schema.fill(args)
    try:
        problems = schema.problems(args) if validate else None
    except BadSchema as fault:
        attempt.schema_fault = str(fault)
        return
    if problems:
        reason = f"Invalid arguments for {attempt.call.tool}: {problems}. Correct them and call it again."
        attempt.objection = Objection(_RULE, "deny", reason)


def _no_such_tool(tool: Tool, declared: Declared) -> str:
    names = ", ".join(str(known) for known in declared if known.group != HOSTED)
    advice = f"Use one of: {clip(names, 4000)}." if names else "No tool is available: answer in text."
    return f'There is no tool named "{clip(str(tool))}". {advice}'


def _read_program(attempt: Attempt, declared: Declared) -> None:
    attempt.is_program = True
    code = (attempt.uses[0].args or {}).get("input" if attempt.call.free_text else "code")
    if not isinstance(code, str):
        attempt.opaque = 'its "code" is not a string'
        return
    try:
        program = parse(code)
        attempt.uses += tuple(_use_in_program(call, declared) for call in program.calls)
    except Exception as error:
        attempt.opaque = f"it cannot be read ({type(error).__name__})"
        return
    attempt.opaque, attempt.strings = program.opaque, program.strings
    if any(is_program(call.tool) for call in program.calls):
        attempt.opaque = attempt.opaque or "it runs another program"


def _use_in_program(call: ProgramCall, declared: Declared) -> Use:
    values, declaration = call.args, declared.get(call.tool)
    if values is not None and declaration and declaration.schema is not None:
        filled = declared_schema(declaration.schema).fill(values)
        values = {name: value for name, value in filled.items() if name not in call.computed}
    return Use(call.tool, None if call.computed else call.args, values, call.computed, call.repeats, in_program=True)
