"""Keep the user's own instructions for Codex out of other people's requests.

Codex adds the `AGENTS.md` in its home to every prompt, whatever its settings say. So it gets
another home, with links to the login and the settings. It saves a renewed login through the link.
"""

import os
from pathlib import Path

from crabllm.errors import Fault, GatewayError

INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md")
LOGIN = "auth.json"
LINKED = (LOGIN, "config.toml", ".env")


def home_without_instructions(stand_in: Path) -> dict[str, str]:
    """The variable that names such a home. Empty if the user's own will do."""
    own = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()
    if not any((own / name).exists() for name in INSTRUCTIONS):
        return {}
    if not (own / LOGIN).exists():  # A login in the keychain belongs to one home.
        raise GatewayError(
            Fault.AUTH,
            f"`codex` has no login in {own / LOGIN}. If it uses the keychain, set "
            f'cli_auth_credentials_store = "file" in {own / "config.toml"}',
        )
    try:
        stand_in.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in LINKED:
            link = stand_in / name
            if not (link.is_symlink() and link.readlink() == own / name):
                link.unlink(missing_ok=True)
                link.symlink_to(own / name)
    except OSError as error:
        raise GatewayError(Fault.TRANSIENT, f"`codex` cannot be given a home: {error}") from None
    return {"CODEX_HOME": str(stand_in)}
