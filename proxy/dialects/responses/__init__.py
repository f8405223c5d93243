"""OpenAI's Responses API."""

from proxy.dialects.responses.compaction import CompactionExchange
from proxy.dialects.responses.exchange import ResponsesExchange

__all__ = ["CompactionExchange", "ResponsesExchange"]
