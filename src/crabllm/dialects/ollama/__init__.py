"""Ollama's own `/api/chat`. Its OpenAI route cannot set the window, or forbid cutting a prompt."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.chat.repairs import ReplyRepairs
from crabllm.dialects.ollama.read_reply import OllamaDecoder, decode_whole
from crabllm.dialects.ollama.write_request import encode

UPSTREAM = ProviderDialect(
    "ollama",
    encode,
    OllamaDecoder,
    decode_whole,
    limits_calls=False,
    reply_repairs=ReplyRepairs.for_request,
)
