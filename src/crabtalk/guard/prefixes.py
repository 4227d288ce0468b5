"""The start of a command that the answer "always" can sensibly cover, such as `npm test`."""

TASKS = {
    "git": "add branch checkout commit diff fetch log merge pull push show stash status switch tag",
    "git remote": "add",
    "git submodule": "add init sync update",
    "git worktree": "add list prune remove",
    "gh": "browse",
    "gh issue": "comment create list view",
    "gh pr": "checkout checks comment create diff list status view",
    "gh run": "list view watch",
    "npm": "audit ci install outdated start test",
    "pnpm": "add build install lint test",
    "yarn": "add build install lint test",
    "bun": "add install test",
    "pip": "install list show",
    "uv": "add build lock sync",
    "uv pip": "install list",
    "poetry": "add install lock",
    "cargo": "add bench build check clippy doc fmt run test",
    "go": "build fmt get test vet",
    "go mod": "download tidy",
    "mvn": "compile package test verify",
    "dotnet": "build restore test",
    "docker": "build images logs ps",
    "docker compose": "build logs ps up",
    "kubectl": "describe logs",
    "terraform": "fmt plan validate",
}
"""For each program, the subcommands that name one kind of task whatever their arguments are."""
TASK_RUNNERS = (
    *("npm run", "pnpm run", "yarn run", "bun run"),
    *("make", "just", "gradle", "./gradlew"),
)
"""The next word is the name of one of the project's own tasks."""
PROGRAM_RUNNERS = ("uv run", "poetry run", "npx", "python -m", "python3 -m")
"""The next words are a command in their turn."""
TEST_PROGRAMS = (
    *("pytest", "unittest", "tox", "mypy", "ruff"),
    *("jest", "vitest", "eslint", "prettier", "tsc"),
)
READING_PROGRAMS = ("ls", "cat", "head", "tail", "wc", "grep", "rg")
"""Outside the sandbox, these could read any file."""


def sensible_prefix(words: list[str], sandboxed: bool) -> list[str]:
    """Empty if the arguments could make it do something else altogether, as those of `rm` can."""
    if words[0] in TEST_PROGRAMS or (sandboxed and words[0] in READING_PROGRAMS):
        return words[:1]
    for length in (1, 2):
        program, rest = " ".join(words[:length]), words[length:]
        if not rest or rest[0].startswith("-"):
            continue
        if program in TASK_RUNNERS or rest[0] in TASKS.get(program, "").split():
            return words[: length + 1]
        if program in PROGRAM_RUNNERS and (inner := sensible_prefix(rest, sandboxed)):
            return words[:length] + inner
    return []
