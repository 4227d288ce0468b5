"""Take the outbox's notices to their webhooks, in order, trying again until they arrive."""

import asyncio
import logging
import time
from contextlib import aclosing
from datetime import datetime
from itertools import chain, repeat

from crabllm import GatewayError
from crabllm.transport import HttpRequest, Transport
from crabtalk.plugins.webhooks.signing import signed_headers
from crabtalk.sdk import Host, Letter

BACKOFF_S = (1, 5, 30, 120, 600, 1800)
GIVE_UP_AFTER_S = 3 * 86_400
REQUEST_TIMEOUT_S = 15
PERMANENT_STATUSES = (400, 410, 413, 422)
"""About the notice itself: sending it again would only hold up those behind it."""
log = logging.getLogger(__name__)


async def deliver_notices(host: Host, name: str) -> None:
    from crabllm.transport.auto import AutoTransport

    async with (
        aclosing(AutoTransport()) as transport,
        aclosing(host.watch_outbox(f"webhook:{name}")) as letters,
    ):
        async for letter in letters:
            await _deliver(host, transport, name, letter)
            await host.confirm_delivery(letter)


async def _deliver(host: Host, transport: Transport, name: str, letter: Letter) -> None:
    body = letter.text.encode()
    posted = datetime.fromisoformat(letter.at).timestamp()
    for pause in chain(BACKOFF_S, repeat(3600)):
        hook = host.config.file.webhooks.outbound.get(name)
        if hook is None:
            return
        headers = signed_headers(hook.secret, letter.id, body, time.time())
        headers["content-type"] = "application/json"
        try:
            response = await transport.send(
                HttpRequest(hook.url, headers, body, timeout=REQUEST_TIMEOUT_S)
            )
            response.close()
            if 200 <= response.status < 300:
                return
            problem = f"it answered {response.status}"
            final = response.status in PERMANENT_STATUSES
        except GatewayError as error:
            # Not its text, which has the URL, often a secret.
            problem = error.fault.name.lower()
            final = False
        if final or time.time() - posted > GIVE_UP_AFTER_S:
            log.warning("giving up on %s for the webhook %s: %s", letter.id, name, problem)
            return
        log.warning("the webhook %s failed (%s); next try in %d s", name, problem, pause)
        await asyncio.sleep(pause)
