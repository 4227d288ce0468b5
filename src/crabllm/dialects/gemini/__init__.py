"""Google's Gemini API."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.gemini.read_reply import GeminiDecoder, decode_whole
from crabllm.dialects.gemini.write_request import encode

UPSTREAM = ProviderDialect("gemini", encode, GeminiDecoder, decode_whole, limits_calls=False)
