"""A boundary as a profile for Seatbelt, the sandbox of macOS."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.hosts import Address
from crabtalk.guard.sandbox.network.gate import NetworkGate

BASE_RULES = (
    "(version 1)",
    "(deny default)",
    "(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty)",
    "(allow signal process-info* (target same-sandbox))",
    "(allow process-info-listpids)",
    '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
    '(allow network-bind network-inbound (local ip "localhost:*"))',
    '(allow network-outbound (remote ip "localhost:PROXY_PORT"))',
)
CHECK_CERTIFICATES = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
DEVICE_RULES = (
    "(allow file-read* file-write-data file-ioctl"
    ' (regex #"^/dev/(null|zero|u?random|tty|fd/[0-9]+|std(in|out|err))$"))',
    '(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))',
    # The kernel gives this extension for a terminal that the sandbox made, and for no other.
    "(allow file-read* file-write* file-ioctl"
    ' (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))',
)
# Without a template, the system's `mktemp` ignores $TMPDIR and uses a folder in /var/folders.
MKTEMP = """\
#!/bin/bash
options=() templates=() folder=${TMPDIR%/}
while getopts :dqut: option; do
    case $option in
        d | q | u) options+=("-$option") ;;
        t) templates+=("$folder/$OPTARG.XXXXXXXXXX") ;;
        *) exec /usr/bin/mktemp "$@" ;;
    esac
done
shift $((OPTIND - 1))
templates+=("$@")
[ ${#templates[@]} -gt 0 ] || templates=("$folder/tmp.XXXXXXXXXX")
exec /usr/bin/mktemp "${options[@]}" -- "${templates[@]}"
"""


def network_rules(gate: NetworkGate | None) -> tuple[str, ...]:
    """Nothing here can hand a plain connection to the proxy, so listed local ports are opened.

    The system's certificate checker makes requests of its own, which pass by the proxy. So it is
    open only to a sandbox that may reach some host anyway.
    """
    if gate is None or not gate.hosts:
        return ()
    ports = sorted({entry.rpartition(":")[2] for entry in gate.hosts if _is_local_port(entry)})
    opened = [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in ports]
    return CHECK_CERTIFICATES, *opened


def _is_local_port(entry: str) -> bool:
    with suppress(ValueError):
        return Address.of_url(f"//{entry}").is_loopback
    return False


def profile(boundary: Boundary, network: Sequence[str]) -> str:
    """The last rule that matches wins."""
    rules = [*BASE_RULES, *network]
    for path in sorted(boundary.levels, key=lambda p: p.parts):
        level, place = boundary.levels[path], f"(subpath {_quoted(path)})"
        rules.append(f"({'allow' if level >= Level.READ else 'deny'} file-read* {place})")
        rules.append(f"({'allow' if level is Level.WRITE else 'deny'} file-write* {place})")
    if repository := boundary.repository:
        own = f"(subpath {_quoted(repository.own)})"
        for path in repository.runnable:
            place = f"(subpath {_quoted(path)})"
            if path in repository.own.parents:
                place = f"(require-all {place} (require-not {own}))"
            rules.append(f"(deny file-write* {place})")
        rules.append(f"(deny file-write-unlink (literal {_quoted(repository.own)}))")
    return "\n".join([*rules, "(allow file-read-metadata)", *DEVICE_RULES])


def write_wrappers(folder: Path) -> Path:
    """Returns the folder, which belongs at the start of the `PATH`."""
    folder.mkdir(exist_ok=True)
    (folder / "mktemp").write_text(MKTEMP)
    (folder / "mktemp").chmod(0o755)
    return folder


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)
