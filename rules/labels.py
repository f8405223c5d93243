"""Which labels a call sets, and which labels a text sets."""

from collections.abc import Sequence

from rules.expressions import compile_expression
from rules.facts import Facts
from rules.invocations import Failure, Invocation
from rules.policy import CREDENTIAL, Label
from rules.text.credentials import has_credential
from rules.text.escapes import unescape
from rules.text.regex import compile_pattern
from rules.text.slices import utf8


class CallLabel:
    """A label entry that a call sets."""

    def __init__(self, label: Label) -> None:
        self.name = label.name
        self.tools = label.tools
        self.when = compile_expression(label.when) if label.when else None
        self.readers = compile_expression(label.readers) if label.readers else None
        by_setting = {"when": self.when, "readers": self.readers}
        self.expressions = {setting: expression for setting, expression in by_setting.items() if expression}

    def is_set_by(self, invocation: Invocation, facts: Facts, labels: frozenset[str]) -> bool:
        try:
            return self.when is None or self.when.holds(invocation, facts, labels)
        except (Failure, RecursionError):
            # An operator can dismiss a label that was set wrongly, but a missing label could let data out.
            return True


def find_in_text(entries: Sequence[Label], text: str) -> list[tuple[str, str]]:
    """Each label that the text sets, with the first pattern that matched."""
    if not entries:
        return []
    # A tool's result is often JSON. There a letter may be written as an escape, and the "n" of an escaped line break
    # touches the next word. So the text is searched both as it is and with its escapes decoded.
    texts = {text, unescape(text)}
    variants = [utf8(variant) for variant in texts]
    found: dict[str, str] = {}
    for label in entries:
        for pattern in label.text:
            if label.name not in found and any(map(compile_pattern(pattern).search, variants)):
                found[label.name] = pattern
        if label.find and label.name not in found and any(map(has_credential, texts)):
            found[label.name] = CREDENTIAL
    return list(found.items())
