"""What secrets and personal data look like.

A detector's `hint` is an RE2 pattern that every match holds: all hints are tried in one pass, so ordinary text costs
almost nothing. Its `pattern` is for `re`, and stays linear by starting only at the start of a run or being bounded.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

Span = tuple[int, int]


def _marked(match: re.Match[str]) -> Span | None:
    """The last group that matched, or else the whole match."""
    return match.span(match.lastindex or 0)


class Detector(NamedTuple):
    hint: str
    pattern: str
    confirm: Callable[[re.Match[str]], Span | None] = _marked  # what to mask, if anything


_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"  # of a word, also just after an escape

_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|credentials?|apikeys?|mot_de_passe"
    r"|(?<!page_)(?<!next_)(?<!continuation_)(?<!max_)(?<!stop_)(?<!eos_)(?<!per_)token"
    r"|(?:api|access|auth|refresh|bearer)_tokens"
    r"|(?:api|access|private|secret|signing|encryption|master|license|ssh|auth|account|subscription)_?keys?"
    r"|(?:^|_)(?:authorization|auth|cookies?|pwd|pass|pin|pin_code|otp|cvv|cvc|jwt|bearer|mnemonic|seed_phrase))"
    r"(?:_?(?:\d+|value|hash|confirm|confirmation|string|base64|b64|new|old))?$"
)
_LONGEST_NAME = 64


def is_secret_name(name: str) -> bool:
    """Whether a field so named holds a secret: `apiKey` and `DB_PASSWORD` do, `max_tokens` and `secret_name` do not."""
    return _is_secret_name(name[-_LONGEST_NAME:])


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    return _SECRET_NAME.search(words) is not None


_KEY_SHAPES = "|".join(
    [
        r"gh[pousr]_[A-Za-z0-9]{20,}",
        r"(?:github_pat_|glpat-|xox[a-z]-|xapp-|pypi-AgE|GOCSPX-|ya29\.|hvs\.|whsec_|AIza)[\w-]{10,}",
        r"sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{8,}|[A-Za-z0-9]{16,}[\w-]*|[\w-]{0,12}[A-Z0-9][\w-]{15,})",
        r"[sr]k_(?:live|test)_\w{10,}",
        r"(?:hf_|npm_|gsk_|xai-|pplx-|r8_|dop_v1_|shp(?:at|ss|ca)_|dapi)[A-Za-z0-9]{30,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}",
        r"SG\.[\w-]{16,}\.[\w-]{16,}",
    ]
)
_WEB_TOKEN = r"eyJ[\w-]{8,}\.[\w-]{2,}(?:\.{1,2}[\w-]+)*"
_NAME_HINT = "(?i:pass|secret|credential|key|token|auth|cookie|pwd|pin|otp|cv[vc]|jwt|bearer|mnemonic|phrase)"
_VALUE = r"""(?:\\"([^"\\\n]++)|"((?:[^"\\\n]|\\.)++)|'([^'\n]++)|(?P<bare>[^\s"'\\&,;<>(){}\[\]=][^\s"'\\&]*+))"""
_CODE = (
    r"""(?i:true|false|null|none|str|string|bearer|basic)(?![^\s,;)}"'])|\$\{?[A-Z_]++(?!\w)"""
    r"|[a-z]{1,32}+(?:[_.][a-z_.]{1,64}+[(\[]|\(\))"
)


def _assigned(match: re.Match[str]) -> Span | None:
    """The value after a secret's name, unless it is plainly code: a variable, a call, a type or a constant."""
    if not is_secret_name(match[1]) or re.compile(_CODE).match(match.string, match.end()):
        return None
    value = re.compile(_VALUE).match(match.string, match.end())
    if value and value["bare"]:
        return value.start(), value.start() + len(value[0].rstrip(",;)}]"))
    return _marked(value) if value else None


SECRETS = (
    Detector(
        "PRIVATE KEY",
        r"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----.*?(?:-----END [A-Z0-9 ]{1,40}-----|\Z)",
    ),
    Detector(_KEY_SHAPES, f"(?a){_START}(?:{_KEY_SHAPES})"),
    Detector(_WEB_TOKEN, rf"(?a)(?:(?<![\w-])|(?<=\\[nrt])|(?<=%20)){_WEB_TOKEN}"),
    Detector(r"://[^\s/:]*:[^\s/]+@", r"://[^\s/:]*+:([^\s/]+)@"),
    Detector(r"hooks\.slack\.com/", r"hooks\.slack\.com/\w++/([\w/]++)"),
    Detector(r"(?i)bearer ", r"(?i)\bbearer ++(?=[\w.~+/-]{8})(?!(?-i:[A-Za-z][a-z]{0,15})\b(?![.-]\w))([\w.~+/=-]++)"),
    Detector(
        r"(?i)authorization", r"""(?i)authorization["'\\]*+ ?[:=][ "'\\]*+(?:bearer|basic|token) ++([^\s"'\\]++)"""
    ),
    Detector(r"(?i)cookie: ", r"""(?i)\bcookie: ++([^\s="']++=[^\r\n"']++)"""),
    Detector(r" (?:-u|--user) \S+:", r""" (?:-u|--user) ["']?[^\s:]++:(?!\d+\b|\$)([^\s"']++)"""),
    Detector(
        rf"""{_NAME_HINT}\w*["'\\]* *[:=]""",
        r"""(?<![\w-])([\w-]++)["'\\]*+[ ]*+(?:=>|:=|[:=])[ \t]*+""",
        _assigned,
    ),
    Detector(rf"--[\w-]*{_NAME_HINT}", r"(?<![\w-])--([\w-]++) ++(?!-)", _assigned),
    Detector(
        r"(?i)password is |passe est ",
        r"""(?i)(?:password is|mot de passe est) ++["']?(?=[^\s"']{0,64}[\d@#$%*_])([^\s"']*[^\s"'.,])""",
    ),
)

_CARD_BRANDS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:35|6[0257])\d{17}|3[47]\d{13}|3[0689]\d{12}"
)


def _is_card(digits: str) -> bool:
    """A brand's prefix and length, and Luhn's checksum."""
    if not _CARD_BRANDS.fullmatch(digits):
        return False
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _card(match: re.Match[str]) -> Span | None:
    """What looks like a last group of three may be the security code or an amount."""
    for end in match.end(), match.end(1):
        if _is_card(re.sub(r"\D", "", match.string[match.start() : end])):
            return match.start(), end
    return None


_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB MA NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
_GAP = r"[ \xa0\u202f-]"


def _iban(match: re.Match[str]) -> Span | None:
    """Its country's length, however it is spaced. The checksum is not asked for: a mistyped IBAN is personal too."""
    shapes = [r"[A-Z]{2}\d\d(?:(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?|[A-Z]{0,4}\d{11,30})\b"]
    if length := _IBAN_LENGTHS.get(match[0][:2].upper()):
        shapes.insert(0, rf"(?:{_GAP}?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9]|-\w)")
    elif match[0][:2] != "US":  # which has none, but is common in test data
        return None
    for shape in shapes:
        whole = re.compile(shape).match(match.string, match.start())
        if whole and sum(map(str.isdigit, whole[0])) >= 10:
            return whole.span()
    return None


def _address(match: re.Match[str]) -> Span | None:
    before = match.string[max(match.start() - 12, 0) : match.start()]
    is_version = re.search(r"""(?i)(?:version|release|build|[a-z]==)[ "':=]*$""", before)
    return None if is_version else match.span()


_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"

PERSONAL = (
    Detector(
        r"(?:@|%40)[^\s.@]+\.",
        r"(?<![\w.+%-])(?:[\w.+%-]{1,64}'(?=\w))?(?:[\w.+-]|%(?!40))++(?:@|%40)(?!\dx\.)(?:[\w-]{1,63}+\.){1,10}[^\W\d_]{2,}+",
    ),
    Detector(r"[A-Za-z]{2} ?\d\d(?:[^\n]{0,6}\d){5}", rf"{_START}[A-Za-z]{{2}} ?\d\d", _iban),
    Detector(
        r"[2-6]\d{3}(?:\D{0,3}\d){9}",
        rf"(?a){_START}(?<!\d\.)(?=[2-6])(\d{{13,19}}|\d{{4}}(?:{_GAP}\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
        rf"(?:{_GAP}\d{{3}})?(?![A-Za-z0-9])",
        _card,
    ),
    Detector(r"\d\.\d+\.\d+\.\d", rf"(?a){_START}(?<!\w\.){_OCTET}(?:\.{_OCTET}){{3}}(?![A-Za-z0-9]|\.\d)", _address),
)
