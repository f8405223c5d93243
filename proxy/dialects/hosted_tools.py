"""Tools that a provider runs itself: one name and one view of their settings, whichever API offers them.

`web_search_20250305`, `web_search_preview` and `google_search` are all `hosted.web_search`, so that one rule covers
them all.
"""

import re
from typing import Any

from proxy.dialects import jsonio
from proxy.dialects.types import Hosted, Json
from rules.calls import HOSTED, Call, Tool

WEB_SEARCH = Tool(HOSTED, "web_search")
CODE_EXECUTION = Tool(HOSTED, "code_execution")
MCP = Tool(HOSTED, "mcp")
_STORED_PROMPT = Tool(HOSTED, "prompt")

# Some models run tools with no definition in the request: the model's name switches them on.
SEARCH_MODEL = re.compile(r"-search-(preview|api)|(^|/)sonar($|[-:])", re.IGNORECASE)
ONLINE_SUFFIX = re.compile(r":online(?=:|$)", re.IGNORECASE)  # This is OpenRouter's.
COMPOUND_MODEL = re.compile(r"groq/compound|(^|/)compound(-beta|-mini|$)", re.IGNORECASE)
COMPOUND_TOOLS = ("web_search", "visit_website", "code_interpreter")

_MAX_TYPE_CHARS = 200  # No real type is near this long, and the pattern below is slow on a long text.
_VERSION = re.compile(r"(_preview|_v\d+|[_-]\d{4}[_-]?\d\d[_-]?\d\d)+$")
_ANY_WEB_SEARCH = re.compile(r"(web|browser|google|live)_?search", re.IGNORECASE)
_CREDENTIAL = re.compile(r"authoriz|authentic|auth$|secret|passw|credential|cookie|headers|token$|key$", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)


def without_version(kind: str) -> str:
    return _VERSION.sub("", kind[:_MAX_TYPE_CHARS])


def hosted_tool(kind: str) -> Tool:
    """The tool behind a definition's type, or behind the name of a call that the provider ran."""
    name = without_version(kind.removeprefix("openrouter:").removeprefix("$"))
    if _ANY_WEB_SEARCH.match(name):
        return WEB_SEARCH
    if name.endswith("_code_execution"):  # Anthropic's calls name one part of the tool, such as bash.
        return CODE_EXECUTION
    if name == "program":  # The Responses API has one name for this tool, and another for its calls.
        name = "programmatic_tool_calling"
    return Tool(HOSTED, name or "unknown")


def offered(tool: Tool, settings: Any) -> Call:
    """An offer as rules, hooks and the log see it: a call whose arguments are the settings, less any credential."""
    arguments = _without_credentials(settings) if isinstance(settings, dict) else {}
    return Call("", tool, jsonio.dumps(arguments).decode())


def stored_prompt(prompt_id: object) -> Hosted:
    """Settings that the provider keeps may bring any tool with them, and no edit of the request can take it out."""
    return Hosted(offered(_STORED_PROMPT, {"id": prompt_id}), removable=False)


def stored_prompts_in(body: Json) -> list[Hosted]:
    """OpenRouter's presets, in any of its APIs, and the cached content of Gemini's OpenAI-compatible API."""
    models = [body.get("model"), *jsonio.list_or_empty(body.get("models"))]
    names = [model for model in models if isinstance(model, str) and "@preset/" in model]
    extra = body.get("extra_body")
    google = extra.get("google") if isinstance(extra, dict) else None
    if isinstance(google, dict):
        names += [jsonio.string_or_empty(google.get(key)) for key in ("cached_content", "cachedContent")]
    names.append(jsonio.string_or_empty(body.get("preset")))
    return [stored_prompt(name) for name in names if name]


def is_web_plugin(plugin: Any) -> bool:
    """OpenRouter's older switch for its web search."""
    return isinstance(plugin, dict) and plugin.get("id") == "web" and plugin.get("enabled") is not False


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_credentials(inner) for key, inner in value.items() if not _CREDENTIAL.search(key)}
    if isinstance(value, list):
        return [_without_credentials(inner) for inner in value]
    if isinstance(value, str) and "://" in value[:12]:  # It is a URL, whose user, query or fragment may hold a key.
        return _URL_CREDENTIALS.sub("", value)
    return value
