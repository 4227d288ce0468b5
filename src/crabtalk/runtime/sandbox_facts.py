"""What the model is told of its sandbox, from the settings that the turn runs under."""

from collections.abc import Sequence
from pathlib import Path

from crabtalk.config.schema import SandboxSettings
from crabtalk.guard.policy import Policy

MAX_NAMED = 20


def describe_sandbox(policy: Policy, settings: SandboxSettings) -> str:
    if policy.bypasses or settings.backend == "none":
        return "Sandbox: none"
    if policy.mode == "plan":
        return "Sandbox: commands write only in $TMPDIR, and have no network"
    places = ["$TMPDIR", *settings.writable]
    if not Path.home().resolve().is_relative_to(policy.cwd):
        places.insert(0, "this folder")
    principal = policy.principal
    asks = principal.attended and principal.owner and policy.mode != "dont-ask"
    if hosts := policy.open_hosts:
        network = f"reach {_named(hosts)}; other hosts {'ask the user' if asks else 'are refused'}"
    else:
        network = "each new host asks the user" if asks else "no host can be reached"
    return f"Sandbox: write in {_named(places)}; {network}"


def describe_session_hosts(hosts: Sequence[str]) -> str:
    return f"In this session commands also reach {_named(hosts)}" if hosts else ""


def _named(names: Sequence[str]) -> str:
    more = [f"{len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED else []
    return ", ".join([*names[:MAX_NAMED], *more])
