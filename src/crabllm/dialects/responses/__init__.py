"""OpenAI's Responses."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.responses.read_reply import ResponsesDecoder, decode_whole
from crabllm.dialects.responses.write_request import encode

UPSTREAM = ProviderDialect("responses", encode, ResponsesDecoder, decode_whole)
