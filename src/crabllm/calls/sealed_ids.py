"""Ids of what a provider stores, in a form that only one key can use.

All keys share the provider's account, so its own id for a file or a response would work for any of
them. A client is given that id encrypted, together with the provider's name. Nothing is stored
for it, and every replica can read it.
"""

import base64
import os
import re
from collections.abc import Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from crabllm.calls import Deployment
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.storage.base import ID_SECRET, Storage

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

MARK = "crabid1"
SEALED = re.compile(rf"(?:[a-z]{{1,12}}[_-])?{MARK}([\w-]{{1,2000}})", re.ASCII)
KIND = re.compile(r"[a-z]{1,12}[_-]")
"""The start of an id, such as `resp_`, which stays readable since clients look at it."""
IN_REQUEST = re.compile(
    rb'"(?P<field>\w{0,30}id|container|conversation)"\s*:\s*"[\w-]{0,13}%b[\w-]+"'
    rb'|"file_ids"\s*:\s*\[[^\]]*\]' % MARK.encode()
)
IN_REPLY = re.compile(rb'("(\w{0,30}id|container)"\s*:\s*")([\w.:-]{1,500})"')
IN_MESSAGES_REPLY = re.compile(
    rb'("container"\s*:\s*\{(?:[^][{}]|\[[^]]*\])*?"id"\s*:\s*")(container_\w{20,500})"'
)
"""The `id` of the `container` object, after any plain fields and lists that come first."""
STORED_FIELDS = frozenset(
    {b"id", b"item_id", b"response_id", b"previous_response_id", b"first_id", b"last_id"}
)
STORED_ITEM = re.compile(r"(resp|msg|rs|fc|cntr)_.+|[a-z]{2,6}_[0-9a-f]{24,}")


class IdRules(Struct, frozen=True, kw_only=True):
    """Which of the providers' own ids are kept from a gateway's callers."""

    uploaded_files: Set[str]
    seals_responses: bool
    """False for a gateway that has never had a key, whose callers cannot be told apart."""
    takes_raw_responses: bool


class IdSeal:
    """Seals and opens the ids of one key, for one request."""

    def __init__(
        self, storage: Storage, documents: Mapping[str, bytes], owner: str, rules: IdRules
    ) -> None:
        self.rules = rules
        self._storage, self._secret, self.owner = storage, documents.get(ID_SECRET), owner
        self._sealed: dict[str, str] = {}
        """By the provider's own id."""
        self._providers: set[str] = set()
        """Those that hold what the request names."""

    async def prepare(self) -> None:
        """Needed before sealing. The gateway's first sealed id makes its secret."""
        while self._secret is None:
            await self._storage.swap(ID_SECRET, None, os.urandom(32).hex().encode())
            self._secret = (await self._storage.documents()).get(ID_SECRET)

    def seal(self, provider: str, own_id: str) -> str:
        if own_id not in self._sealed:
            plain = f"{own_id}\0{provider}".encode()
            token = base64.urlsafe_b64encode(self._cipher.encrypt(plain, [self.owner.encode()]))
            kind = KIND.match(own_id)
            self._sealed[own_id] = (kind[0] if kind else "") + MARK + token.decode().rstrip("=")
        return self._sealed[own_id]

    def open(self, given: str) -> tuple[str, str]:
        """The provider and its own id. Another key's id is treated like one that never existed."""
        from cryptography.exceptions import InvalidTag

        if not (self._secret and (found := SEALED.fullmatch(given))):
            raise not_found(given)
        try:
            token = base64.urlsafe_b64decode(found[1] + "==")
            plain = self._cipher.decrypt(token, [self.owner.encode()])
        except (InvalidTag, ValueError):
            raise not_found(given) from None
        own_id, _, provider = plain.decode().partition("\0")
        self._sealed[own_id] = given
        return provider, own_id

    def opened_request(self, body: bytes) -> bytes:
        """The body with the providers' own ids. `require_holder` then knows where it can go."""
        has_references = b'"item_reference"' in body

        def opened_field(field: re.Match[bytes]) -> bytes:
            # An item that comes back whole has its id too, and yet any provider can read it.
            is_binding = field["field"] != b"id" or has_references

            def opened_id(given: re.Match[str]) -> str:
                provider, own_id = self.open(given[0])
                if is_binding or own_id.startswith(("container_", "conv_")):
                    self._providers.add(provider)
                return own_id

            return SEALED.sub(opened_id, field[0].decode()).encode()

        return IN_REQUEST.sub(opened_field, body)

    def require_holder(self, deployment: Deployment) -> None:
        if others := self._providers - {deployment.provider.name}:
            raise Unsupported(
                f"a file or response that the request names is kept at {min(others)!r}. Use one "
                "of that provider's models"
            )

    def sealed_reply(self, provider: str, reply: bytes, *, is_start: bool = False) -> bytes:
        """A Responses reply, or whole events of one. The first id in it is that of the response."""
        is_first = is_start

        def sealed_field(field: re.Match[bytes]) -> bytes:
            nonlocal is_first
            own_id = field[3].decode()
            is_stored = field[2] in STORED_FIELDS and (is_first or STORED_ITEM.fullmatch(own_id))
            is_first = is_first and not is_stored
            if is_stored or field[2] == b"container_id" or own_id in self._sealed:
                return b'%b%b"' % (field[1], self.seal(provider, own_id).encode())
            return field[0]

        return IN_REPLY.sub(sealed_field, reply)

    def sealed_container(self, provider: str, reply: bytes) -> bytes:
        """A Messages reply, or whole events of one. Its container is all that Anthropic keeps."""

        def sealed_field(field: re.Match[bytes]) -> bytes:
            return b'%b%b"' % (field[1], self.seal(provider, field[2].decode()).encode())

        return IN_MESSAGES_REPLY.sub(sealed_field, reply)

    def hide_in(self, error: GatewayError) -> None:
        """A provider's error may quote its own ids."""
        for own_id, sealed in self._sealed.items():
            error.message = error.message.replace(own_id, sealed)

    @cached_property
    def _cipher(self) -> "AESSIV":
        """The same id always gives the same text, so a history that comes back is unchanged."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        assert self._secret
        return AESSIV(bytes.fromhex(self._secret.decode()))


def not_found(given: str) -> GatewayError:
    problem = (
        f"This key has no file, batch, container or stored response with the id {given[:200]!r}."
    )
    return GatewayError(Fault.BAD_REQUEST, problem, status=404, code="not_found")
