"""Chat completions, as OpenAI, Mistral and the servers that imitate them speak it."""

from proxy.dialects.chat.exchange import ChatExchange

__all__ = ["ChatExchange"]
