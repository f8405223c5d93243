"""Hides what may be a secret that someone pasted into the file, so that no error repeats it."""

import re

_WORD = re.compile(r"[A-Za-z0-9_+=-]+")
_KEY_PREFIX = re.compile(r"(?:sk|pk|rk|xox[a-z]|glpat)-|(?:gh[opsur]|github_pat|hf|gsk|[sr]k_live|[sr]k_test)_|AIza")
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{16,}")
# After one of these names the rest of the line is hidden, since a line that does not parse has no clear end of value.
_SECRET_SETTING = re.compile(
    r"""(?:key|token|secret|passw(?:or)?d|pwd|\bpass|credential|authorization|\bauth|bearer|_env)s?["']?"""
    r"""(?:[ \t]*[=:](?!=)[ \t]*|[ \t]+(?=["']))(?P<value>.+)""",
    re.IGNORECASE,
)
_PLAIN_VARIABLE = re.compile(r"""["']?\$?\{?[A-Z]+(?:_[A-Z0-9]+)+\}?["']?\s*(?:#[^=]*)?""")
_USER_AND_PASSWORD = re.compile(r"(?:://|[\"'](?=[\w.-]+:[^/\s]))(?P<value>[^\"]*|\S*)(?=@)")
_PATH_AND_QUERY = re.compile(r"""://[^/?#\s"']*[/?#](?!v1/?["'])(?P<value>[^\s"']+)""")


def looks_secret(word: str) -> bool:
    if len(word) >= 8 and _KEY_PREFIX.match(word):
        return True
    if word.isupper() and "_" in word:
        return False  # a variable's name
    return any(not run.isalpha() or len(run) >= 30 for run in _RANDOM_RUN.findall(word))


def mask_words(text: str) -> str:
    """Hides what has the shape of a key, or of a URL's password."""
    return _WORD.sub(lambda word: "*" * len(word[0]) if looks_secret(word[0]) else word[0], _hide_passwords(text))


def mask_line(line: str) -> str:
    """A line of the file, fit to show. It keeps its length, so a caret still points at the right place."""
    line = _PATH_AND_QUERY.sub(_hide_value, _hide_passwords(line))
    line = _SECRET_SETTING.sub(lambda m: m[0] if _PLAIN_VARIABLE.fullmatch(m["value"]) else _hide_value(m), line)
    return mask_words(line)


def _hide_passwords(text: str) -> str:
    return _USER_AND_PASSWORD.sub(_hide_value, text) if "@" in text else text


def _hide_value(found: re.Match[str]) -> str:
    return found[0][: found.start("value") - found.start()] + re.sub(r"[^\"']", "*", found["value"])
