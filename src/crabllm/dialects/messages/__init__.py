"""Anthropic's Messages."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.messages.read_reply import MessagesDecoder, decode_whole
from crabllm.dialects.messages.write_request import encode

UPSTREAM = ProviderDialect("messages", encode, MessagesDecoder, decode_whole)
