"""Reading through the escapes of JSON, YAML, Python, HTML and URLs, in text that need not be well formed."""

import re

_LAYERS = 4  # JSON in a string in JSON, and so on
_BACKSLASHED = re.compile(
    r"\\(?:u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"
    r"""|\r?\n[ \t]*+|([nrtfNLP_ "'/\\]))"""
)
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "N": "\n", "L": "\n", "P": "\n", "_": "\xa0"}


def unescape(text: str) -> str:
    """Removes one layer of backslash escapes. A backslash that ends a line is YAML's fold, and joins it to the next."""
    if "\\" not in text:
        return text
    if "\\\\" not in text:  # then each backslash starts an escape, and the commonest need no pattern
        text = text.replace('\\"', '"').replace("\\n", "\n")
    return _BACKSLASHED.sub(_character, text)


def _character(escape: re.Match[str]) -> str:
    high, low, code, letter = escape.groups()
    if letter:
        return _LETTERS.get(letter, letter)
    if code:
        return chr(int(code[1:], 16))
    return bytes.fromhex(high + low).decode("utf-16-be") if high else ""


def unescape_entities(text: str) -> str:
    if "&" not in text:
        return text
    import html

    # `html.unescape` raises on a number of thousands of digits, so it sees one short entity at a time.
    return re.sub(r"&#?\w{1,10};", lambda entity: html.unescape(entity[0]), text)


def decodings(text: str) -> list[str]:
    """The text, then what each further step of decoding makes of it."""
    from urllib.parse import unquote

    readings = [text]
    for _ in range(_LAYERS):
        for decode in unescape, unescape_entities, unquote:
            if (decoded := decode(readings[-1])) != readings[-1]:
                readings.append(decoded)
    if "+" in readings[-1]:  # a space, in a query string
        readings.append(readings[-1].replace("+", " "))
    return readings
