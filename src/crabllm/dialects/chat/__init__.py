"""OpenAI's Chat Completions."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.chat.read_reply import ChatDecoder, decode_whole
from crabllm.dialects.chat.repairs import ReplyRepairs
from crabllm.dialects.chat.write_request import encode

UPSTREAM = ProviderDialect(
    "chat", encode, ChatDecoder, decode_whole, reply_repairs=ReplyRepairs.for_request
)
