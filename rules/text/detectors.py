"""What secrets and personal data look like, for the redaction of the log and for masks.

A detector works in three stages, each of which runs only if the one before it found something:

1. `hint` is an RE2 pattern that matches any text in which the detector could find something. The hints of all detectors
   are tried in one pass, so ordinary text costs almost nothing.
2. `pattern` finds the candidates. It is for Python's `re`, because it needs look-behind. The text is untrusted, so each
   pattern must take linear time: it starts only where a word starts, or its repeats are bounded or possessive (`++`).
3. `confirm` says which part of a candidate to mask, if any.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

from rules.text.slices import find_all, search, utf8

Span = tuple[int, int]

MAX_FIELD_NAME_CHARS = 64  # The end of a field's name says what it holds. Cutting the rest also bounds the cache.
MIN_IBAN_DIGITS = 10  # With fewer digits, the text is more likely to be ordinary words, such as "de 12 ...".
MAX_VERSION_PREFIX_CHARS = 12  # This is enough for `version": "` before a number that looks like an IP address.


def _last_group(match: re.Match[str]) -> Span | None:
    """The last group that matched, or else the whole match."""
    return match.span(match.lastindex or 0)


class Detector(NamedTuple):
    hint: str
    pattern: str
    confirm: Callable[[re.Match[str]], Span | None] = _last_group
    # For a `pattern` that never takes a blank: a pattern for a part of every match. Only words with it are searched.
    sign: str = ""


class Detection:
    """Runs some detectors, and some RE2 patterns of the user's. Raises ValueError if a pattern does not compile."""

    def __init__(self, detectors: tuple[Detector, ...], patterns: Sequence[str] = ()) -> None:
        self.detectors = detectors
        self.patterns = [_compile_pattern(pattern) for pattern in patterns]

    def spans(self, text: str) -> list[Span]:
        """In no order. They may overlap."""
        encoded = utf8(text)  # RE2 needs valid UTF-8.
        spans: list[Span] = []
        if self.detectors:
            for index in self._hints.Match(encoded) or ():
                spans += _detect(self.detectors[index], text)
        for pattern in self.patterns:
            spans += [match.span() for match in pattern.finditer(encoded.decode()) if match.end() > match.start()]
        return spans

    @cached_property
    def _hints(self) -> Any:
        """Compiling waits for the first use, to keep start-up quick."""
        return _compile_hints(self.detectors)


def _re2_options() -> Any:
    import re2  # A policy that searches no text starts without it.

    options = re2.Options()
    options.log_errors = False
    return options


@cache
def _compile_hints(detectors: tuple[Detector, ...]) -> Any:
    import re2

    hints = re2.Set.SearchSet(_re2_options())
    for detector in detectors:
        hints.Add(detector.hint)
    hints.Compile()
    return hints


def _compile_pattern(pattern: str) -> Any:
    import re2

    try:
        return re2.compile(pattern, _re2_options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"the redaction pattern {pattern!r} does not compile: {cause}") from error


def _detect(detector: Detector, text: str) -> Iterator[Span]:
    """Unlike finditer, this searches again inside a match that was not confirmed, where a real one may start."""
    pattern = re.compile(detector.pattern)
    for position, end in _words_with(detector.sign, text) if detector.sign else [(0, len(text))]:
        while match := search(pattern, text, position, end):
            position = match.start() + 1
            span = detector.confirm(match)
            if span:
                yield span
                position = max(position, span[1])


def _words_with(sign: str, text: str) -> Iterator[Span]:
    for found in find_all(re.compile(f"(?:{sign})[^ ]*+"), text):
        yield text.rfind(" ", 0, found.start()) + 1, found.end()


# A word also starts directly after an escape, such as \n in JSON text or %20 in a URL.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"

# This is matched against the end of a name in snake case.
_SECRET_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|credentials?|apikeys?|mot_de_passe"
    r"|(?<!page_)(?<!next_)(?<!continuation_)(?<!max_)(?<!stop_)(?<!eos_)(?<!per_)token"
    r"|(?:api|access|auth|refresh|bearer)_tokens"
    r"|(?:api|access|private|secret|signing|encryption|master|license|ssh|auth|account|subscription)_?keys?"
    r"|(?:^|_)(?:authorization|auth|cookies?|pwd|pass|pin|pin_code|otp|cvv|cvc|jwt|bearer|mnemonic|seed_phrase))"
    r"(?:_?(?:\d+|value|hash|confirm|confirmation|string|base|base64|b64|new|old))?$"
)


def is_secret_name(name: str) -> bool:
    """Whether a field so named holds a secret: `apiKey` and `DB_PASSWORD` do, `max_tokens` and `secret_name` do not."""
    return _is_secret_name(name[-MAX_FIELD_NAME_CHARS:])


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    return _SECRET_NAME.search(snake_case) is not None


# Many services start their keys with a fixed prefix.
KEY_SHAPES = "|".join(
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
# A value in escaped quotes, in double quotes, in single quotes, or in none.
_VALUE = r"""(?:\\"([^"\\\n]++)|"((?:[^"\\\n]|\\.)++)|'([^'\n]++)|(?P<bare>[^\s"'\\&,;<>(){}\[\]=][^\s"'\\&]*+))"""
# What follows `password =` in a program and is no secret: a constant, a type, a variable or a call.
_SOURCE_CODE = (
    r"""(?i:true|false|null|none|str|string|bearer|basic)(?![^\s,;)}"'])|\$\{?[A-Z_]++(?!\w)"""
    r"|[a-z]{1,32}+(?:[_.][a-z_.]{1,64}+[(\[]|\(\))"
)


def _confirm_assignment(match: re.Match[str]) -> Span | None:
    """The match is a name and its separator. The value that follows is masked if the name is that of a secret."""
    if not is_secret_name(match[1]):
        return None
    if re.compile(_SOURCE_CODE).match(match.string, match.end()):
        return None
    value = re.compile(_VALUE).match(match.string, match.end())
    if value is None:
        return None
    if value["bare"]:
        without_punctuation = value[0].rstrip(",;)}]")
        return value.start(), value.start() + len(without_punctuation)
    return _last_group(value)


# One word of a shell line, in quotes or not. A variable such as $PASSWORD is no secret.
_SHELL_WORD = r"""(?!"?\$[{(A-Z_])(?:"((?:[^"\\\n]|\\.)++)|'([^'\n]++)|((?:\\.|[^\s"';|&\\])++))"""
# For these programs, what stands directly before a password. Elsewhere the same option is a port or a path.
_PASSWORD_OPTIONS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|rar|unrar": "-p",
    r"sshpass": "-p ?",
    r"(?:docker|podman|nerdctl|buildah|skopeo|oras|registry|az|oc|cf) login|mongo\w*|twine|useradd|usermod": "-p[ =]?",
    r"redis-cli|valkey-cli": "-a ",
    r"zip|unzip|sqlcmd|bcp|mosquitto_[ps]ub|ipmitool": "-P ?",
    r"ldap[a-z]+|security add-[a-z-]+": "-w ?",
    r"ssh-keygen": "-[NP] ?",
    r"openssl": "(?:-k |-pass[a-z]* pass:)",
    r"keytool|jarsigner": "-[a-z]*pass ",
    r"mysqladmin|mariadb-admin": "password ",
    r"htpasswd": r"-[a-zA-Z]{0,8}b[a-zA-Z]{0,8} [^\s;|&]{1,200} [^\s;|&]{1,64} ",
    r"lftp": r"-u ?[^\s,]{1,64},",
    r"net user": r"[^\s/]{1,64} (?![/*])",
    r"sqlplus": r"\w{1,64}/",
    r"(?:npm|yarn|pnpm) config": r"set \S{0,200}_(?:authToken|password) ",
    r"aws configure": r"set \S{0,200}(?:secret_access_key|session_token) ",
    r"smbclient|rpcclient": r"-U ?[^\s%]{1,64}%",
    r"curl": r"(?:-[a-zA-Z]{0,8}[uU] ?|--(?:proxy-)?user[ =])[^\s:\x22']{1,64}:",
}
# Other words of the same command, on lines that a backslash may continue.
_SAME_COMMAND = r"(?:[^\n;|&]|(?<=\\)\n){0,300}?"
_READS_PASSWORD = (
    r"sudo\b[^\n;|&]{0,60}? (?:-[a-zA-Z]*S|--stdin)|[^\n;|&]{0,200}?--password-stdin|(?:sudo )?(?:ch)?passwd"
)

COMMAND_PASSWORDS = (
    *(
        Detector(rf"\b(?:{programs})\b", rf"\b(?:{programs})(?= ){_SAME_COMMAND} {option}{_SHELL_WORD}")
        for programs, option in _PASSWORD_OPTIONS.items()
    ),
    # A password that is given to a command's input.
    Detector(
        r"\|[^\n;|&]*(?:sudo|stdin|passwd)",
        rf"""\b(?:echo|printf) (?:-[ne]+ |["']?%s(?:\\n)?["']? )?{_SHELL_WORD}["']? *+\| *+(?:{_READS_PASSWORD})""",
    ),
    Detector("<<<", rf"(?:\bsudo -[a-zA-Z]*S|--password-stdin|\bchpasswd){_SAME_COMMAND}<<< *+{_SHELL_WORD}"),
    # The password in `http -u user:password`, but not the group in `docker run -u 1000:1000`.
    Detector(r" (?:-u|--user) \S+:", r""" (?:-u|--user) ["']?[^\s:]++:(?!\d+\b|\$)([^\s"']++)"""),
    # An option such as `--token ...`.
    Detector(rf"--[\w-]*{_NAME_HINT}", r"(?<![\w-])--([\w-]++) ++(?!-)", _confirm_assignment),
)

SECRETS = (
    Detector(
        "PRIVATE KEY",
        r"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----.*?(?:-----END [A-Z0-9 ]{1,40}-----|\Z)",
    ),
    Detector(KEY_SHAPES, f"(?a){_WORD_START}(?:{KEY_SHAPES})"),
    Detector(_WEB_TOKEN, rf"(?a)(?:(?<![\w-])|(?<=\\[nrt])|(?<=%20)){_WEB_TOKEN}"),
    # The password in scheme://user:password@host.
    Detector(r"://[^\s/:]*:[^\s/]+@", r"://[^\s/:]*+:([^\s/]+)@"),
    Detector(r"hooks\.slack\.com/", r"hooks\.slack\.com/\w++/([\w/]++)"),
    # A token after "Bearer", but not an ordinary word as in "bearer instruments".
    Detector(r"(?i)bearer ", r"(?i)\bbearer ++(?=[\w.~+/-]{8})(?!(?-i:[A-Za-z][a-z]{0,15})\b(?![.-]\w))([\w.~+/=-]++)"),
    Detector(
        r"(?i)authorization", r"""(?i)authorization["'\\]*+ ?[:=][ "'\\]*+(?:bearer|basic|token) ++([^\s"'\\]++)"""
    ),
    Detector(r"(?i)cookie: ", r"""(?i)\bcookie: ++([^\s="']++=[^\r\n"']++)"""),
    *COMMAND_PASSWORDS,
    # An assignment, such as `api_key = "..."` or `"password": "..."`.
    Detector(
        rf"""{_NAME_HINT}\w*["'\\]* *[:=]""",
        r"""(?<![\w-])([\w-]++)["'\\]*+[ ]*+(?:=>|:=|[:=])[ \t]*+""",
        _confirm_assignment,
    ),
    # The same in other syntaxes: `env["API_KEY"] = "..."`, `api_key: str = "..."` and `define("DB_PASSWORD", "...")`.
    Detector(
        rf"""{_NAME_HINT}\w*(?:["']\]|: *\w+) *=""",
        r"""(?<![\w-])([\w-]++)(?:["']\]|: *+\w++) *+= *+(?=["'])""",
        _confirm_assignment,
    ),
    Detector(r"define\(", r"""\bdefine\( *+["'](\w++)["'], *+(?=["'])""", _confirm_assignment),
    Detector(r"(?i)<password>", r"(?i)<password>([^<\s]++)<"),
    # A line of a .netrc file, and a key in a kubeconfig.
    Detector(r"login \S+\s+password ", r"\bmachine \S++\s++login \S++\s++password (\S++)"),
    Detector(r"client-key-data: ", r"client-key-data: ([\w+/=]++)"),
    # A variable such as STRIPE_KEY. So many other things are called a key that the value must be long and mixed.
    Detector(
        r"_(?:KEY|PAT)=",
        r"""(?<!PUBLIC)(?<!PUBLISHABLE)_(?:KEY|PAT)=["']?(?=[\w+/-]{0,64}\d)(?=[\w+/-]{0,64}[a-z])([\w+/-]{20,}+=*+)""",
    ),
    # A password in an English or French sentence, if it holds a digit or a symbol.
    Detector(
        r"(?i)password is |passe est ",
        r"""(?i)(?:password is|mot de passe est) ++["']?(?=[^\s"']{0,64}[\d@#$%*_])([^\s"']*[^\s"'.,])""",
    ),
)

# The first digits and the lengths that card networks use. One in ten of all numbers passes the checksum alone.
_CARD_BRANDS = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:35|6[0257])\d{17}|3[47]\d{13}|3[0689]\d{12}"
)


def _is_card(digits: str) -> bool:
    if not _CARD_BRANDS.fullmatch(digits):
        return False
    from stdnum import luhn  # The import is slow, and most processes never meet a card.

    return luhn.is_valid(digits)


def _confirm_card(match: re.Match[str]) -> Span | None:
    """A last group of three digits may be a security code or an amount, so the number is also tried without it."""
    for end in match.end(), match.end(1):
        digits = re.sub(r"\D", "", match.string[match.start() : end])
        if _is_card(digits):
            return match.start(), end
    return None


_GAP = r"[ \xa0\u202f-]"  # People group digits with a space, a no-break space or a hyphen.

# The two usual ways to write an IBAN, of any length: in groups of four, or with no gaps.
_IBAN_OF_ANY_LENGTH = r"[A-Z]{2}\d\d(?:(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?|[A-Z]{0,4}\d{11,30})\b"
_UNREGISTERED_IBAN_LENGTHS = {"MA": 28}  # Morocco's banks issue IBANs, but it is not in the official registry.


def _iban_length(country: str) -> int | None:
    from stdnum import numdb  # The import is slow, and most processes never meet an IBAN.

    _, entry = numdb.get("iban").info(country)[0]
    if "bban" not in entry:
        return _UNREGISTERED_IBAN_LENGTHS.get(country)
    # The registry gives the fields that follow the country and the check digits: "4!a14!n" is 4 letters and 14 digits.
    return len("FR76") + sum(int(length) for length in re.findall(r"\d+", entry["bban"]))


@cache  # The key is two ASCII letters, so the cache is bounded.
def _iban_patterns(prefix: str) -> tuple[re.Pattern[str], ...]:
    """The patterns to try, in order, on text that starts with these two letters."""
    length = _iban_length(prefix.upper())
    if length:
        exact_length = rf"(?:{_GAP}?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9]|-\w)"
        return re.compile(exact_length), re.compile(_IBAN_OF_ANY_LENGTH)
    if prefix == "US":  # The United States has no IBANs, but invented ones are common in test data.
        return (re.compile(_IBAN_OF_ANY_LENGTH),)
    return ()


def _confirm_iban(match: re.Match[str]) -> Span | None:
    """The match is a country and two digits. The checksum is not tested: a mistyped IBAN is personal data too."""
    for pattern in _iban_patterns(match[0][:2]):
        iban = pattern.match(match.string, match.start())
        if iban and sum(map(str.isdigit, iban[0])) >= MIN_IBAN_DIGITS:
            return iban.span()
    return None


def _confirm_ip_address(match: re.Match[str]) -> Span | None:
    """A version number such as 1.2.3.4 has the same shape, and is told apart by the word before it."""
    before = match.string[max(match.start() - MAX_VERSION_PREFIX_CHARS, 0) : match.start()]
    is_version = re.search(r"""(?i)(?:version|release|build|[a-z]==)[ "':=]*$""", before)
    return None if is_version else match.span()


_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"

# Also with %40 for its @, but not an image's name such as logo@2x.png.
_EMAIL = Detector(
    r"(?:@|%40)[^\s.@]+\.",
    r"(?<![\w.+%-])(?:[\w.+%-]{1,64}'(?=\w))?(?:[\w.+-]|%(?!40))++(?:@|%40)(?!\dx\.)(?:[\w-]{1,63}+\.){1,10}[^\W\d_]{2,}+",
    sign="@|%40",
)
_IBAN = Detector(r"[A-Za-z]{2} ?\d\d(?:[^\n]{0,6}\d){5}", rf"{_WORD_START}[A-Za-z]{{2}} ?\d\d", _confirm_iban)
_CARD = Detector(
    r"[2-6]\d{3}(?:\D{0,3}\d){9}",
    rf"(?a){_WORD_START}(?<!\d\.)(?=[2-6])(\d{{13,19}}|\d{{4}}(?:{_GAP}\d{{4}}){{3}}|\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
    rf"(?:{_GAP}\d{{3}})?(?![A-Za-z0-9])",
    _confirm_card,
)
_IP_ADDRESS = Detector(
    r"\d\.\d+\.\d+\.\d",
    rf"(?a){_WORD_START}(?<!\w\.){_OCTET}(?:\.{_OCTET}){{3}}(?![A-Za-z0-9]|\.\d)",
    _confirm_ip_address,
)

PERSONAL = (_EMAIL, _IBAN, _CARD, _IP_ADDRESS)
# By the words that a mask's `find` takes.
BY_KIND = {"card": (_CARD,), "iban": (_IBAN,), "email": (_EMAIL,), "secret": SECRETS}
