"""The gateway that `crabctl` talks to."""

import json
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import click

from crabllm.cli.ctl.tables import printable
from crabllm.transport import is_loopback

DEFAULT_URL = "http://127.0.0.1:5632"
TIMEOUT_S = 60


class AdminError(click.ClickException):
    """A failure that `crabctl` prints before it exits."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None  # A redirect would carry the token to another host.


@dataclass
class AdminClient:
    """Calls the admin API of a running gateway."""

    url: str = DEFAULT_URL
    token: str = ""
    as_json: bool = False

    def ask(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        token, (root, host) = self.token.strip(), self._address()
        if not (token and token.isascii() and token.isprintable()):
            raise AdminError("Give the gateway's admin_token in CRABCTL_TOKEN or with --token.", 2)
        given = urlencode({n: v for n, v in query.items() if v is not None}, errors="replace")
        request = Request(
            f"{root}{path}{'?' * bool(given)}{given}",
            None if body is None else json.dumps(body).encode(),
            {"authorization": f"Bearer {token}", "content-type": "application/json"},
            method=method,
        )
        opener = build_opener(NoRedirects, ProxyHandler({} if is_loopback(host) else None))
        try:
            with opener.open(request, timeout=TIMEOUT_S) as response:
                return None if response.status == 204 else json.load(response)
        except HTTPError as error:
            raise AdminError(_complaint(error, root), 2 if error.code == 400 else 1) from None
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            mend = "Start it, or give its address in CRABCTL_URL or with --url."
            problem = (
                f"Cannot reach a gateway at {root} ({getattr(reason, 'strerror', 0) or reason})."
            )
            raise AdminError(f"{problem} {mend}") from None
        except ValueError:
            raise AdminError(f"What answers at {root} is not a gateway. Check --url.") from None

    def _address(self) -> tuple[str, str]:
        url = self.url.strip() if "://" in self.url else f"http://{self.url.strip()}"
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.port != 0 and not parts.username
            if sound and parts.hostname and url.isascii():
                return url.rstrip("/").removesuffix("/v1"), parts.hostname
        except ValueError:
            pass
        raise AdminError(f"--url must be the gateway's address, such as {DEFAULT_URL}.", 2)


def _complaint(error: HTTPError, root: str) -> str:
    try:
        return f"{json.load(error)['error']['message']} (HTTP {error.code})"
    except (ValueError, LookupError, TypeError, OSError, HTTPException):
        return f"{root} answered with HTTP {error.code}. Check that --url is the gateway's."
