"""Runs Codex or Claude Code through `crabllm`, against a fake provider, and prints what it saw.

Meant for a network namespace that has only loopback. Arguments: the program, the upstream's
dialect, and a model's name.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.fakes.provider import KINDS, FakeProvider, Say, call

PROMPT = "Read note.txt."


def command(program, model, url):
    if Path(program).name == "claude":
        settings = {"ANTHROPIC_BASE_URL": f"{url}/anthropic", "ANTHROPIC_API_KEY": "unused"}
        return [program, "-p", PROMPT], settings | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    gateway = f'model_providers.g={{name="g",base_url="{url}/v1",wire_api="responses"}}'
    options = ["-c", 'model_provider="g"', "-c", gateway, "-c", "analytics.enabled=false"]
    sandbox = ["--sandbox", "workspace-write"]
    # Otherwise it makes /tmp/.git for a moment, which puts every other test in a repository.
    sandbox += ["-c", "sandbox_workspace_write.exclude_slash_tmp=true"]
    return [program, "exec", "--skip-git-repo-check", "-m", model, *sandbox, *options, PROMPT], {}


def main(program, upstream, model):
    folder = Path.home() / "work"
    folder.mkdir()
    (folder / "note.txt").write_text("the crab is blue\n")
    calls = [call("Read", file_path=str(folder / "note.txt"))]
    if Path(program).name == "codex":
        patch = "*** Begin Patch\n*** Add File: made.txt\n+made\n*** End Patch\n"
        calls = [call("exec_command", cmd="cat note.txt"), call("apply_patch", input=patch)]
    with FakeProvider() as fake:
        fake.script(Say("Reading.", calls, thinking="I should look."), "It is blue.")
        settings = {**KINDS[upstream], "base_url": fake.url, "models": ["*"]}
        lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        (Path.home() / "crabllm.toml").write_text(f"[providers.up]\n{lines}")
        serving = [Path(sys.executable).parent / "crabllm", "--bind", "127.0.0.1:0"]
        with subprocess.Popen(
            serving, cwd=Path.home(), stdout=subprocess.PIPE, text=True
        ) as gateway:
            try:
                arguments, environ = command(
                    program, model, f"http://{gateway.stdout.readline().split()[3]}"
                )
                quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
                ran = subprocess.run(
                    arguments, cwd=folder, env=os.environ | environ, timeout=90, **quiet
                )
            finally:
                gateway.terminate()
    seen = {"exit": ran.returncode, "answer": ran.stdout.strip(), "log": ran.stderr[-2000:]}
    seen |= {"rejected": fake.rejected, "requests": [sent.raw.decode() for sent in fake.requests]}
    print(json.dumps(seen | {"files": sorted(path.name for path in folder.glob("*.txt"))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
