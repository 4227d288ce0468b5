"""Install the locked dependencies into .venv, using nothing but the standard library.

uv does the installing. It is fetched into .tools, so that the machine needs only Python.
"""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
import urllib.request
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
UV = "uv==0.13.15"
WITHOUT = {
    "embeddings": "Memory will be searched by keyword only",
    "media": "Pictures, spreadsheets and slides cannot be read",
}


def run(*command: str | Path) -> None:
    environment = {"UV_SYSTEM_CERTS": "1", **os.environ, "UV_PROJECT_ENVIRONMENT": ".venv"}
    environment.pop("VIRTUAL_ENV", None)
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")


def pip() -> list[str | Path]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    # Debian ships Python without pip or ensurepip. pip can run straight from its wheel.
    with urllib.request.urlopen("https://pypi.org/pypi/pip/25.2/json", timeout=60) as reply:
        release = next(f for f in json.load(reply)["urls"] if f["filename"].endswith(".whl"))
    with urllib.request.urlopen(release["url"], timeout=60) as reply:
        wheel = reply.read()
    if hashlib.sha256(wheel).hexdigest() != release["digests"]["sha256"]:
        raise OSError("the download of pip is damaged")
    (TOOLS / "pip.whl").write_bytes(wheel)
    return [sys.executable, TOOLS / "pip.whl" / "pip"]


def main(profile: str) -> None:
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        uv = TOOLS / "bin" / "uv"
        if not uv.exists():
            run(*pip(), "install", "--upgrade", "--target", TOOLS, UV)
        options = ["--frozen", "--inexact", "--compile-bytecode", "--python", sys.executable]
        if profile == "dev":
            run(uv, "sync", *options, "--all-extras")
            return
        options += ["--no-dev", "--extra", "local"]
        run(uv, "sync", *options)
        # Some machines have no build of these (onnxruntime: Intel Macs, musl), and the rest works.
        for extra, loss in WITHOUT.items():
            try:
                run(uv, "sync", *options, "--extra", extra)
            except OSError as error:
                print(f"{loss}: {error}", file=sys.stderr)


if __name__ == "__main__":
    print("Setting up crabtalk (once)...", file=sys.stderr)
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"Setup failed: {error}\nCheck that this machine can reach PyPI, then try again.")
