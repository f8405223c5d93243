"""The JSON inside an MCP result, for clients that hand the model the whole envelope.

A string is parsed only where it is all that the tool said: at the top of the result, in blocks that have no field but
MCP's own. Anywhere else it is one field's text, which a third party may have written.
"""

from rules.provenance.records import Node, json_documents

_RESULT_FIELDS = {"content", "structuredContent", "structured_content", "isError", "is_error", "meta", "_meta"}
_BLOCK_FIELDS = {"type", "text", "annotations", "meta", "_meta"}


def opened(documents: Node) -> Node:
    """A parsed result, and after it what its envelope holds, if it is one."""
    if not isinstance(documents, list) or len(documents) != 1:
        return documents
    try:
        return [*documents, *(_contents(block) for block in _blocks(documents[0]))]
    except (ValueError, RecursionError):
        return documents


def _blocks(envelope: Node) -> list[Node]:
    if isinstance(envelope, dict) and envelope.keys() <= _RESULT_FIELDS:
        envelope = envelope.get("content")
    return envelope if isinstance(envelope, list) else [envelope]


def _contents(block: Node) -> Node:
    """Beside a block of prose, one that looks like JSON may be a quoted document: so all must be JSON, or none is."""
    if isinstance(block, dict) and block.keys() <= _BLOCK_FIELDS and block.get("type") == "text":
        text = block.get("text")
        if isinstance(text, str) and text.lstrip().startswith(("{", "[")):
            return json_documents(text.strip())
    raise ValueError("not a block of JSON")
