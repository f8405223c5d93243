"""Which parts of a program may run more than once: loops, classes, and functions other than an entry point."""

from collections.abc import Sequence

from rules.program_literals import WRAPPERS, parts
from rules.program_names import PLAIN_FUNCTIONS, Names
from rules.syntax import Place

FUNCTIONS = PLAIN_FUNCTIONS | {"arrow_function", "method_definition"}
LOOPS = frozenset({"for_statement", "for_in_statement", "while_statement", "do_statement"})
REPEATING = FUNCTIONS | LOOPS | {"class_body"}
LOOP_STARTS = frozenset({("for_statement", "initializer"), ("for_in_statement", "right")})


def repeated(places: Sequence[Place], names: Names) -> set[Place]:
    without_main = _repeated(places, None)
    main = _entry_point(names, without_main)
    return _repeated(places, main.node.id) if main else without_main


def main_awaits_arguments(names: Names) -> bool:
    """What a runtime hands to `main` is out of sight, and could be the tools."""
    uses = names.variables["main"]
    functions = [function.node for use in uses if (function := _declared_function(use))]
    return len(functions) == len(uses) and any(
        node.child_by_field_name("parameter") or ((given := node.child_by_field_name("parameters")) and parts(given))
        for node in functions
    )


def _repeated(places: Sequence[Place], main_id: int | None) -> set[Place]:
    found: set[Place] = set()
    for place in places:
        parent = place.parent
        if parent is None or (parent.kind not in REPEATING and parent not in found):
            continue
        if parent in found or not (place.role in LOOP_STARTS or parent.node.id == main_id or _runs_in_place(parent)):
            found.add(place)
    return found


def _runs_in_place(function: Place) -> bool:
    """`(async () => { ... })()`, which has no name by which to call it again."""
    if function.kind not in ("arrow_function", "function_expression") or function.node.child_by_field_name("name"):
        return False
    return _is_called(function)


def _is_called(place: Place) -> bool:
    while place.parent and place.parent.kind in WRAPPERS:
        place = place.parent
    return place.role == ("call_expression", "function")


def _entry_point(names: Names, may_repeat: set[Place]) -> Place | None:
    """`main`, if it is declared once and called once at most."""
    uses = names.variables["main"]
    functions = [function for use in uses if (function := _declared_function(use))]
    others = [use for use in uses if not _declared_function(use)]
    if len(functions) != 1 or len(others) > 1 or any(use in may_repeat or not _is_called(use) for use in others):
        return None
    return functions[0]


def _declared_function(name: Place) -> Place | None:
    """The function in `function name() {}` or `const name = () => {}`."""
    if name.role == ("function_declaration", "name"):
        return name.parent
    if name.role == ("variable_declarator", "name") and name.parent:
        value = name.parent.node.child_by_field_name("value")
        if value and value.type in ("arrow_function", "function_expression") and not value.child_by_field_name("name"):
            return Place(value, value.type, "value", name.parent)
    return None
