"""Token counts for when the provider gives none."""

import math

import msgspec

from crabllm.chat import (
    Block,
    Media,
    Message,
    Opaque,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from crabllm.dialects.encoding import memoized_each

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TOKENS_PER_IMAGE = 1600
DOCUMENT_BYTES_PER_TOKEN = 40


def prompt_tokens(request: Request) -> int:
    tools = len(msgspec.json.encode(request.tools)) // BYTES_PER_TOKEN
    history = sum(memoized_each(request.messages, _message_tokens))
    return tools + sum(map(_tokens, request.system)) + history


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return math.ceil(size / BYTES_PER_TOKEN)


def _message_tokens(message: Message) -> int:
    return TOKENS_PER_MESSAGE + sum(map(_tokens, message.blocks))


def _tokens(block: Block) -> int:
    match block:
        case Text() | Thinking():
            return text_tokens(block.text)
        case ToolCall():
            return TOKENS_PER_MESSAGE + text_tokens(block.name + block.arguments)
        case ToolResult():
            return sum(map(_tokens, block.content))
        case Media() if block.media_type.startswith("image/"):
            return TOKENS_PER_IMAGE
        case Media():
            return max(TOKENS_PER_IMAGE, len(block.data) // DOCUMENT_BYTES_PER_TOKEN)
        case Opaque():
            return len(msgspec.json.encode(block.data)) // BYTES_PER_TOKEN
