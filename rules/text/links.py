r"""Finds the links in a text: whatever a chat program, a mail program or a browser could make one of.

We do not know how the text will be shown, so it is read in three ways, and a link in any of them counts:

1. As markup. A destination, as in `[a](...)`, `[a]: ...` or `src="..."`, is decoded and taken whole, blanks included.
2. As plain text, in which a URL or a bare name such as `example.com` ends at the next blank.
3. As plain text once Markdown's escapes and HTML's entities are decoded, so that `https\://` and `&#58;` hide nothing.

No parser builds a tree. Renderers disagree about where a code span or a tag ends, and a link that one of them shows
must be found. Every repetition in the patterns is bounded or possessive, so the time is linear in the text's length.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from rules.text.escapes import Decoded
from rules.text.slices import find_all, search

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

# A policy checks each link that is found, so their number is limited. Ordinary messages have far fewer.
MAX_LINKS = 2000
# Each URL inside another is returned as a copy of the remaining text, so their number is limited too.
MAX_NESTED_URLS = 8
_TOO_MANY = "there are too many URLs"

_URL_START = re.compile(
    r"(?:https?|ftps?|wss?):(?=[^\s<>\"])"  # A web scheme, which browsers accept even without slashes.
    r"|\b[a-z][a-z0-9+]{0,30}+://"  # Any other scheme.
    r"|(?<![\w:/])//(?=[\w-]{1,63}+\.\w)"  # //example.com
    r"|(?<![^\W_])(?<![@.-])www\.(?=\w)"  # www.example.com
    r"|(?<![\w@-])(?<![\w-]\.)(?P<name>[\w-]++(?:\.[\w-]++)++)(?!@)",  # Perhaps example.com, but not beside an @.
    re.IGNORECASE,
)
_NESTED_URL_START = re.compile(r"(?:https?|ftps?|wss?):[/\\]|(?<=[,;|(\[])www\.", re.IGNORECASE)
_URL_BODY = re.compile(
    r"""(?:
        [^\s<>"\]]
      | \](?![(\[])               # a bracket, unless it ends the text of a Markdown link
      | "(?=[\w.:%-]{0,64}+@)     # a quote that may be part of a user name, with the real host after the @
    )*+""",
    re.VERBOSE,
)
_TRAILING_PUNCTUATION = ".,;:!?'`*_)]}»”’…。"
_UP_TO_PATH = re.compile(r"(?:[^/?#]*+//)?[^/?#]*+")

# A name with one of these endings is a link wherever it stands.
_COMMON_ENDING = re.compile(
    "com|net|org|edu|gov|info|biz|io|co|ai|me|ly|xyz|top|eu|fr|de|uk|us|ca|ch|be|nl|es|it|ru|cn|example"
)
# These endings are far more often a file's extension or a field in code. Only a path makes such a name a link.
_AMBIGUOUS_ENDING = re.compile(
    "py|md|sh|rs|pl|pm|so|cc|ml|mk|mm|tf|ps|am|ac|in|la|mo|sc|sv|st|cr|cl|gd|ms|nu|re|as|do|bz|zip|mov|cab|pub|map|java"
    "|id|to|is|at|no|name|data|date|email|phone|save|run|next|new|now|open|read|call|click|select|search|style|total"
    "|host|group|build|prod|properties|target|channel|help|home|author|services|tools|storage|show|play|watch|menu"
    "|test|invalid|localhost|local|internal"  # These are reserved, and work only inside a private network.
)
_PATH_OR_QUERY = re.compile(r"\.?(?::\d{1,5})?(?:/[^\s<>\"]|\?\w)")
_IPV4_WITH_PATH = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}(?::\d{1,5})?[/?](?!\d{1,2}(?![\w/?]))\w")  # Not 10.0.0.0/8.
# Chinese, Japanese and Korean put no blank after a name, and `_` may close an emphasis.
# With IGNORECASE, the range would match "k", which is the lower case of the Kelvin sign.
_AFTER_ENDING = re.compile(r"(?<=[A-Za-z])(?:[\u0e00-\uffff].*+|[_-]++\Z)")

_ESCAPE_OR_ENTITY = re.compile(
    r"\\(?P<escaped>[!-/:-@\[-`{-~])|&\#(?:0*+(?P<decimal>[0-9]{1,8})|[xX][0-9a-fA-F]++);?|&[A-Za-z][A-Za-z0-9]{1,31}+;"
)
# The destinations are in look-aheads, so that something which only looks like one cannot swallow a real one.
_MARKDOWN = re.compile(
    r"""
      \\[!\[\]\\]
    | (?P<opening> !?\[ )
    | (?P<closing> \] )
      (?: (?P<kind>[(:])
          (?= [\s>]*+ (?: <(?P<angled>(?:\\.|[^<>\n])*+)> | (?P<bare>(?:\\\S|[^\s()]|\([^\s()]*+\))++) ) ) )?
    | (?P<code_or_tag> [`<] )
    | (?P<blank_line> \n\n )
    """,
    re.VERBOSE | re.ASCII,  # A no-break space does not end a destination.
)
_AUTOLINK = re.compile(r"<([a-z][a-z0-9+.-]{1,31}+:[^\s<>]*+)>", re.IGNORECASE | re.ASCII)
_TAG = re.compile(r"<([a-z][\w:-]*+)", re.IGNORECASE)
URL_ATTRIBUTES = "href|srcset|src|poster|background|data|action|formaction|ping|url"
_ATTRIBUTE = re.compile(
    rf"""
    (?: (?<=[\s"'/:;]) (?P<attribute>{URL_ATTRIBUTES}) \s*+ =
      | \burl\( )
    (?= \s*+ (?: "(?P<double>[^"]*+) | '(?P<single>[^']*+) | (?P<bare>(?(attribute)[^\s>]|[^\s>)])++) ) )
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
# A reader must act before these tags load their destination. Any other tag may load it at once, as an image does.
_CLICKED_TAGS = frozenset({"a", "area", "form", "button"})
_CLICKED_ATTRIBUTES = frozenset({"href", "action", "formaction", "ping"})
# Browsers drop these from a URL: tabs and line breaks anywhere, and blanks and control characters around it.
_IGNORED_IN_URL = str.maketrans("", "", "\t\r\n")
_IGNORED_AROUND_URL = "".join(map(chr, range(ord(" ") + 1)))
# A destination that starts otherwise is a relative path, an anchor, a mail address or a picture that is given inline.
_LEAVES_THE_PAGE = re.compile(
    r"(?:https?|ftps?|wss?|javascript|vbscript):|[a-z][a-z0-9+.-]{1,30}+://|[/\\]{2,}+\S|data:(?!image/(?!svg))\w++/",
    re.IGNORECASE,
)


class Link(NamedTuple):
    url: str  # With the escapes and entities decoded, if it is read as markup.
    start: int  # `text[start:end]` is the URL as it is written, without the markup around it.
    end: int
    is_image: bool = False  # A renderer may fetch it with no click. In doubt, this is true.


def find_links(text: str) -> list[Link]:
    """The links in the order of the text. Two may overlap. Raises ValueError if there are too many."""
    found: dict[tuple[int, str], Link] = {}
    leaving = (link for link in destinations(text) if _LEAVES_THE_PAGE.match(link.url))
    for link in chain(leaving, _plain_links(text), _decoded_links(text)):
        # Two readings that start at one place and agree on the host are one link.
        found.setdefault((link.start, _matched(_UP_TO_PATH, link.url, 0)), link)
        if len(found) > MAX_LINKS:
            raise ValueError(_TOO_MANY)
    links = []
    image_end = 0
    for link in sorted(found.values(), key=lambda link: link.start):
        if link.is_image:
            image_end = max(image_end, link.end)
        links.append(link._replace(is_image=link.start < image_end))
    return links


def destinations(text: str) -> Iterator[Link]:
    """What the markup links to, on the same page or not. Raises ValueError if there is too much of it."""
    autolinks = (Link(found[1], *found.span(1)) for found in find_all(_AUTOLINK, text))
    # Destinations may overlap, so their total length is limited to keep the time linear.
    characters_left = MAX_NESTED_URLS * len(text)
    for destination in chain(_markdown_destinations(text), _html_destinations(text), autolinks):
        characters_left -= destination.end - destination.start
        if characters_left < 0:
            raise ValueError(_TOO_MANY)
        url = destination.url.translate(_IGNORED_IN_URL).strip(_IGNORED_AROUND_URL)
        yield destination._replace(url=url)


def _markdown_destinations(text: str) -> Iterator[Link]:
    """Brackets are paired only to tell an image from a link."""
    if "](" not in text and "]:" not in text:
        return
    # Any definition, `[label]: url`, may be the one that an image such as `![a][label]` uses.
    has_image_by_reference = text.count("![") > len(re.findall(r"!\[[^\[\]`<\\]*+\]\([^\s()]*+\)", text))
    depth = 0  # So many brackets are open, counted from that of an image.
    in_doubt = False  # A code span or a tag in an image's text may hold brackets that do not count.
    for token in find_all(_MARKDOWN, text):
        if token["opening"] and (depth or token["opening"] == "!["):
            depth += 1
        elif token["code_or_tag"] and depth:
            in_doubt = True
        elif token["blank_line"]:
            depth, in_doubt = 0, False
        elif token["closing"]:
            if token["kind"]:
                form = "bare" if token["bare"] else "angled"
                is_image = has_image_by_reference if token["kind"] == ":" else depth > 0 or in_doubt
                yield Link(_ESCAPE_OR_ENTITY.sub(_decode, token[form]), *token.span(form), is_image)
            depth = max(depth - 1, 0)


def _html_destinations(text: str) -> Iterator[Link]:
    tags = list(_TAG.finditer(text))
    if not tags:
        return
    for found in find_all(_ATTRIBUTE, text, tags[0].end()):
        tag = tags[bisect_right(tags, found.start(), key=re.Match.start) - 1]
        is_clicked = (found["attribute"] or "").lower() in _CLICKED_ATTRIBUTES and tag[1].lower() in _CLICKED_TAGS
        form = found.lastgroup or "bare"
        # A backslash escapes nothing in HTML.
        value = _ESCAPE_OR_ENTITY.sub(lambda part: part[0] if part["escaped"] else _decode(part), found[form])
        yield Link(value, *found.span(form), is_image=not is_clicked)


def _decode(found: re.Match[str]) -> str:
    # Without its leading zeros, a number is short enough for `unescape`.
    return found["escaped"] or html.unescape(f"&#{found['decimal']};" if found["decimal"] else found[0])


def _decoded_links(text: str) -> Iterator[Link]:
    decoded = Decoded(text, _ESCAPE_OR_ENTITY, _decode)
    if decoded.text != text:
        for link in _plain_links(decoded.text):
            yield Link(link.url, *decoded.in_original((link.start, link.end)))


def _plain_links(text: str) -> Iterator[Link]:
    position = 0
    while found := search(_URL_START, text, position, len(text)):
        start = found.start()
        if found["name"] and not _is_bare_link(found):
            position = start + 1
            continue
        position = found.end() + len(_matched(_URL_BODY, text, found.end()))
        url = _strip_trailing_punctuation(text[start:position])
        nested = [inner.start() for inner in _NESTED_URL_START.finditer(url, 1)]
        if len(nested) > MAX_NESTED_URLS:
            raise ValueError(_TOO_MANY)
        for index in (0, *nested):
            yield Link(url[index:], start + index, start + len(url))


def _is_bare_link(found: re.Match[str]) -> bool:
    """Whether a name with dots is a host, and not a file's name, code, or two sentences that run together."""
    text = found.string
    *_, label, written_ending = found["name"].split(".")
    written_ending = _AFTER_ENDING.sub("", written_ending)
    ending = written_ending.lower()
    if _COMMON_ENDING.fullmatch(ending):
        return True
    if ending.isdigit():
        return _IPV4_WITH_PATH.match(text, found.start()) is not None
    has_path = _PATH_OR_QUERY.match(text, found.end()) is not None
    is_in_file_path = text.endswith(("/", "\\"), 0, found.start())
    if _AMBIGUOUS_ENDING.fullmatch(ending) and has_path:
        return not is_in_file_path
    # Some countries are listed only with a second label, as in co.za.
    suffix = _public_suffixes().publicsuffix(f"{label}.{ending}")
    if suffix is None or has_path:
        return suffix is not None
    if "." in suffix and found["name"].count(".") > 1:
        return True
    is_code = "_" in label.lstrip("_") or text.startswith("(", found.end())
    return not (_AMBIGUOUS_ENDING.fullmatch(ending) or is_in_file_path or is_code or written_ending.istitle())


@cache
def _public_suffixes() -> "PublicSuffixList":
    """The package holds its own copy of the list. Reading that is slow, and most texts never need it."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False, only_icann=True)


def _matched(pattern: re.Pattern[str], text: str, position: int) -> str:
    found = pattern.match(text, position)
    return found[0] if found else ""


def _strip_trailing_punctuation(url: str) -> str:
    """Drops the punctuation of the sentence around it, but keeps the bracket of `/wiki/Lock_(canal)`."""
    bare = url.rstrip(_TRAILING_PUNCTUATION)
    closing = url[len(bare) : len(bare) + 1]
    opening = {")": "(", "]": "["}.get(closing)
    if opening and bare.count(opening) > bare.count(closing):
        return bare + closing
    return bare
