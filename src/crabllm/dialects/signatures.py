"""Wrap signatures with their issuer, so that a client of any dialect can send them back."""

import base64

import msgspec
from msgspec import Struct

from crabllm.chat import Signature, Thinking

PREFIX = "crabllm1"
ENVELOPE_MARKER = b'"' + PREFIX.encode()


class SignatureEnvelope(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A signature and its issuer, packed into a token that a client sends back to us."""

    signature: Signature | None = None
    redacted: bool = False
    for_call: bool = False
    """It belongs to the tool call that comes next."""
    text: str = ""
    """The thinking itself, where the client has no sure place for it."""

    def token(self) -> str:
        return PREFIX + base64.b64encode(msgspec.msgpack.encode(self)).decode()

    def thinking(self, text: str = "") -> Thinking:
        return Thinking("" if self.redacted else self.text or text, self.signature, self.redacted)


def is_envelope(token: object) -> bool:
    return isinstance(token, str) and token.startswith(PREFIX)


def decode_envelope(token: str | None) -> SignatureEnvelope:
    """Unpack a token of ours. Any other came straight from a provider, and is dropped."""
    if token and is_envelope(token):
        try:
            return msgspec.msgpack.decode(
                base64.b64decode(token[len(PREFIX) :]), type=SignatureEnvelope
            )
        except (ValueError, RecursionError):
            pass
    return SignatureEnvelope()
