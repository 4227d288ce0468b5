"""Signing in to the dashboard.

A session is a signed token that the page sends itself. A cookie would also go to every other port
of this host, and with requests that other sites' pages make.
"""

import hmac
import secrets
import time
from collections.abc import Callable, Container

from crabllm.errors import Fault, GatewayError
from crabllm.keys import hashed
from crabllm.storage.base import Storage

SESSION_TTL_S = 7 * 86_400
CODE_TTL_S = 600
REVOKED = "revoked-session/"
"""The start of the name of a stored document, which holds the time when that session ends."""


class DashboardAuth:
    """Issues and checks the dashboard's sign-in links and sessions.

    Sessions are signed with `secret` and the admin token, so a new one of either ends them all.
    With an admin token and no `secret`, replicas accept each other's sessions.
    """

    def __init__(
        self,
        admin_token: Callable[[], str | None],
        secret: str = "",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._admin_token, self._secret, self._clock = admin_token, secret, clock
        self._spare = secrets.token_hex()
        self._codes: dict[str, float] = {}

    @property
    def takes_token(self) -> bool:
        return bool(self._admin_token())

    def link(self, address: str) -> str:
        """It signs in once. The code is in the fragment, which reaches no log."""
        now, code = self._clock(), secrets.token_urlsafe(24)
        self._codes = {known: until for known, until in self._codes.items() if until > now}
        self._codes[hashed(code)] = now + CODE_TTL_S
        host, _, port = address.rpartition(":")
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        return f"http://{host}:{port}/dash#code={code}"

    def admit(self, secret: str) -> str:
        """A session, for a link's code or the admin token."""
        token, given = self._admin_token(), hashed(secret)
        is_admin = hmac.compare_digest(given, hashed(token)) if token else False
        if not is_admin and self._codes.pop(given, 0) <= self._clock():
            alternative = "the admin token, or " if token else ""
            problem = f"That is not {alternative}a link that still works."
            raise GatewayError(Fault.AUTH, problem)
        return self._signed(f"{int(self._clock() + SESSION_TTL_S)}.{secrets.token_hex(8)}")

    def check(self, session: str, documents: Container[str] = ()) -> None:
        """`documents` are the names of the stored ones, which tell who has signed out."""
        claim = session.rpartition(".")[0]
        genuine = hmac.compare_digest(session.encode(), self._signed(claim).encode())
        revoked = REVOKED + hashed(session) in documents
        if revoked or not genuine or _end_of(session) < self._clock():
            raise GatewayError(Fault.AUTH, "Sign in to the dashboard first.")

    async def revoke(self, session: str, storage: Storage) -> None:
        """In the storage, so that it holds after a restart and on every replica."""
        await storage.swap(REVOKED + hashed(session), None, b"%d" % _end_of(session))
        for name, end in (await storage.documents()).items():
            if name.startswith(REVOKED) and int(end) < self._clock():
                await storage.swap(name, end, None)

    def _signed(self, claim: str) -> str:
        key = f"{self._secret}{self._admin_token() or ''}" or self._spare
        return f"{claim}.{hmac.digest(key.encode(), f'dash {claim}'.encode(), 'sha256').hex()}"


def _end_of(session: str) -> int:
    return int(session.partition(".")[0])
