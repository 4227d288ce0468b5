"""Amazon Bedrock's Converse."""

from crabllm.dialects import ProviderDialect
from crabllm.dialects.converse.read_reply import ConverseDecoder, decode_whole
from crabllm.dialects.converse.write_request import encode

UPSTREAM = ProviderDialect("converse", encode, ConverseDecoder, decode_whole, limits_calls=False)
