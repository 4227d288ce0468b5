"""A server's OAuth tokens, which `mcp login` gets and the daemon renews."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx2
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.auth.extensions import client_credentials as machine
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import refuse_newer
from crabtalk.config.home import Home
from crabtalk.config.schema import McpSettings
from crabtalk.plugins.mcp.entry import Unavailable

UNUSED_REDIRECT = "http://127.0.0.1/callback"


class TokenStore:
    """The SDK's `TokenStorage`. What was issued for one URL is never sent to another."""

    def __init__(self, home: Home, name: str, settings: McpSettings) -> None:
        self.home = home
        self.name = name
        self.settings = settings
        self._path = home.mcp_tokens / f"{name}.json"
        self.stored = self._read()

    def save(self, **changes: Any) -> None:
        self.stored |= {"format": 1, "url": self.settings.url, **changes}
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(self._path, json.dumps(self.stored, indent=2).encode(), 0o600)

    async def get_tokens(self) -> OAuthToken | None:
        with suppress(ValueError):
            return OAuthToken.model_validate(self.stored.get("tokens"))
        return None

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.save(tokens=tokens.model_dump(mode="json"))

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        oauth = self.settings.oauth
        if oauth.client_id:
            return OAuthClientInformationFull(
                client_id=oauth.client_id,
                client_secret=oauth.client_secret or None,
                token_endpoint_auth_method=oauth.method if oauth.client_secret else "none",
                redirect_uris=None,
            )
        with suppress(ValueError):
            return OAuthClientInformationFull.model_validate(self.stored.get("client"))
        return None

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        # Saved with the tokens, so that a login which is given up spoils no earlier one.
        self.stored["client"] = client_info.model_dump(mode="json")

    def _read(self) -> dict[str, Any]:
        refuse_newer(self._path)
        with suppress(OSError, ValueError, AttributeError):
            stored: dict[str, Any] = json.loads(self._path.read_bytes())
            if stored.get("url") == self.settings.url:
                return stored
        return {}


def provider(
    tokens: TokenStore,
    redirect: str,
    select_scopes: Callable[[list[str]], Awaitable[list[str]]],
    visit: Callable[[str], Awaitable[None]] | None = None,
    returned: Callable[[], Awaitable[AuthorizationCodeResult]] | None = None,
) -> OAuthClientProvider:
    metadata = OAuthClientMetadata.model_validate(
        {
            "client_name": "crabtalk",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
        }
    )
    document = tokens.settings.oauth.metadata_url or None
    return OAuthClientProvider(
        tokens.settings.url,
        metadata,
        tokens,
        visit,
        returned,
        document,
        select_scopes=select_scopes,
    )


def unattended_auth(tokens: TokenStore) -> httpx2.Auth | None:
    """For the daemon, which never opens a browser."""
    settings = tokens.settings
    oauth = tokens.settings.oauth
    advice = f"needs a login. Run `crabtalk mcp login {tokens.name}`"
    if oauth.grant == "client_credentials":
        issuer = oauth.issuer or None
        scope = " ".join(oauth.scopes) or None
        if not oauth.private_key:
            return machine.ClientCredentialsOAuthProvider(
                settings.url,
                tokens,
                oauth.client_id,
                oauth.client_secret,
                oauth.method,
                scope,
                issuer,
            )
        signer = machine.SignedJWTParameters(
            issuer=oauth.client_id,
            subject=oauth.client_id,
            signing_key=oauth.private_key,
            signing_algorithm=oauth.algorithm,
        ).create_assertion_provider()
        return machine.PrivateKeyJWTOAuthProvider(
            settings.url, tokens, oauth.client_id, signer, scope, issuer
        )
    if "tokens" not in tokens.stored:
        if settings.auth:
            raise Unavailable(advice)
        return None

    async def give_up(scopes: list[str]) -> list[str]:
        """Reached when renewing did not help. The next login asks for these scopes too."""
        latest = TokenStore(tokens.home, tokens.name, settings)
        latest.save(scopes=sorted({*scopes, *latest.stored.get("scopes", [])}))
        raise Unavailable(advice)

    return provider(tokens, UNUSED_REDIRECT, give_up)
