"""Anthropic Messages."""

from proxy.dialects.messages.exchange import MessagesExchange

__all__ = ["MessagesExchange"]
