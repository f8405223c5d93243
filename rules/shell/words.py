"""A shell word once its quotes are gone: a string in which marks stand for what only running the line would tell.

The marks are lone surrogates, which no text that reaches the reader holds.
"""

import re
from itertools import product
from math import prod

TEXT = "\ud800"  # any text, within this one word: "$x"
NAMES = "\ud801"  # any text, and the word may become several of its shape: *.py
WORDS = "\ud802"  # any words at all: $x, "$@"
HOLE = re.compile(f"[{TEXT}{NAMES}{WORDS}]")
NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# Where they are not quoted, these characters are swapped for marks until the word is whole.
SPECIAL = "{,}*?[]$"
MARKED = OPEN, COMMA, CLOSE, STAR, QUERY, LEFT, RIGHT, DOLLAR = "\ud810\ud811\ud812\ud813\ud814\ud815\ud816\ud817"
MARK, UNMARK = str.maketrans(SPECIAL, MARKED), str.maketrans(MARKED, SPECIAL)
BRACES = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
NAME_SUFFIX = re.compile(r"\.exe\Z|(?<=.)@[\w.^~-]+\Z")
MAX_ALTERNATIVES = 64
MAX_BRACED_CHARACTERS = 1024

C_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.DOTALL)
C_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def is_known(word: str) -> bool:
    return not HOLE.search(word)


def is_several(word: str) -> bool:
    return WORDS in word or NAMES in word


def could_be(word: str, text: str) -> bool:
    if WORDS in word:
        return True
    head, *rest = HOLE.split(word)
    if not rest:
        return word == text
    if not text.startswith(head):
        return False
    position = len(head)
    for piece in rest[:-1]:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.endswith(rest[-1], position)


def base_name(word: str) -> str:
    return word.rpartition("/")[2]


def program_name(word: str) -> str:
    """Some file systems ignore case, and zsh reads `=git` as the path to git, and npx takes `name@version`."""
    return NAME_SUFFIX.sub("", base_name(word).lower().removeprefix("="))


def expand(marked: str) -> list[str]:
    """The words that braces and globs make of one."""
    if OPEN not in marked or (COMMA not in marked and ".." not in marked):
        return [_globbed(marked)]
    pieces = BRACES.split(marked)
    choices = [_alternatives(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    is_nested = any(CLOSE in piece for piece in pieces[::2])
    if is_nested or DOLLAR in marked or len(marked) > MAX_BRACED_CHARACTERS:
        return [WORDS]
    if prod(map(len, choices)) > MAX_ALTERNATIVES:
        return [WORDS]
    return [_globbed(word) for choice in product(*choices) if (word := "".join(choice))]


def _alternatives(braced: str) -> list[str]:
    if COMMA in braced:
        return braced.split(COMMA)
    return [NAMES] if ".." in braced else ["{" + braced + "}"]


def _globbed(marked: str) -> str:
    if marked.isascii():
        return marked
    left, right = marked.find(LEFT), marked.rfind(RIGHT)
    if 0 <= left < right and WORDS not in marked:
        marked = marked[:left] + NAMES + marked[right + 1 :]
    return marked.replace(STAR, NAMES).replace(QUERY, NAMES).translate(UNMARK)


def c_string(body: str) -> str:
    """The text of `$'...'`, which ends at its first NUL."""
    return C_ESCAPE.sub(_c_escape, body).partition("\0")[0]


def _c_escape(match: re.Match[str]) -> str:
    if letter := match[5]:
        return WORDS if letter in "cx" else C_LETTERS.get(letter, match[0])
    code = int(match[1], 8) % 256 if match[1] else int(match[2] or match[3] or match[4], 16)
    return chr(code) if code < 128 else TEXT
