"""Refuse requests from web pages that have no key."""

import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from crabllm.errors import Fault, GatewayError

LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


def refuse_cross_origin(headers: Mapping[str, str], *, loopback: bool) -> None:
    """Another site's page gives itself away by `Origin`; one whose name now points here, by `Host`.

    Beyond loopback, programs reach us under any name, and only browsers send `Origin`.
    """
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != host
    if foreign or headers.get("sec-fetch-site") == "cross-site":
        problem = "A web page may not use this gateway without a key."
    elif (loopback or origin) and not _is_beyond_dns(host):
        problem = "Without a key, this gateway answers only as localhost or by its IP address."
    else:
        return
    raise GatewayError(
        Fault.AUTH, f"{problem} Add [[keys]] to its config, and send one.", status=403
    )


@lru_cache(maxsize=32)
def _is_beyond_dns(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in LOCAL_NAMES and not name.endswith(".localhost"):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
