"""Fetch one commit of a repository, running nothing that it holds."""

import asyncio
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from crabllm.programs import find_program, search_path
from crabtalk.hub import HubError

GIT_TIMEOUT_S = 300
REFERENCE = re.compile(r"\w[\w./@+-]{0,199}")
# Set when we are run from a git hook, and they would point git at the user's own repository.
REPOSITORY_VARIABLES = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY)")


def is_local(url: str) -> bool:
    return url.startswith(("/", "~", "file:"))


class Git:
    """Runs git in one folder, with hooks and prompts turned off."""

    def __init__(self, folder: Path, environ: Mapping[str, str], local: bool) -> None:
        """`local` admits repositories on this machine."""
        self._folder = folder
        self._environ = {
            k: v for k, v in environ.items() if not REPOSITORY_VARIABLES.fullmatch(k)
        } | {
            "PATH": search_path(environ),
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_LFS_SKIP_SMUDGE": "1",
            "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file" if local else "https:http:ssh:git",
        }

    async def check_out(self, url: str, reference: str) -> str:
        """Returns the commit."""
        if reference and not REFERENCE.fullmatch(reference):
            raise HubError(f"{reference[:200]!r} is not a branch, a tag or a commit.", 2)
        self._folder.mkdir(parents=True, exist_ok=True)
        address = os.path.expanduser(url)  # noqa: PTH111
        await self.run("init", "--quiet", "--template=")
        await self.run("fetch", "--quiet", "--depth=1", "--", address, reference or "HEAD")
        await self.run("reset", "--quiet", "--hard", "FETCH_HEAD")
        return await self.run("rev-parse", "HEAD")

    async def run(self, *arguments: str) -> str:
        program = find_program("git", self._environ)
        if program is None:
            raise HubError("git cannot be run, since it is not on the PATH. Is it installed?")
        try:
            git = await asyncio.create_subprocess_exec(
                *(program, "--git-dir=.git", "--work-tree=.", "-c", f"core.hooksPath={os.devnull}"),
                *("-c", "maintenance.auto=false", "-c", "submodule.recurse=false", *arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=self._folder,
                env=self._environ,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise HubError(f"git cannot be run ({error}). Is it installed?") from None
        try:
            async with asyncio.timeout(GIT_TIMEOUT_S):
                output, errors = await git.communicate()
        except TimeoutError:
            raise HubError(f"git took more than {GIT_TIMEOUT_S} s.") from None
        finally:
            if git.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(git.pid, signal.SIGKILL)
                await git.wait()
        if git.returncode:
            said = errors.decode(errors="replace").strip().partition("\n")[0][:300]
            raise HubError(f"git says: {said.removeprefix('fatal: ').rstrip('.')}.")
        return output.decode(errors="replace").strip()
