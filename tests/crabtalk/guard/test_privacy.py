"""What the model and its commands cannot see, plant or use up, under the default settings."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crabtalk.guard.env_files import EnvFiles
from crabtalk.guard.secrets import Secrets
from crabtalk.protocol import pb
from tests.fakes.provider import Say, call, use

pytestmark = pytest.mark.outside
KEY = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
PYTHON = sys.executable


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(params=["bubblewrap", "landlock"])
def work(request, rig, sandbox):
    rig.backend = f'[sandbox]\nbackend = "{request.param}"\n'
    rig.configure(extra=rig.backend)
    rig.work = Path.home() / "project"
    rig.work.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=rig.work, check=True)
    return rig.work


async def attended(rig, calls, verdict):
    """One turn, in which every approval gets the same answer. Returns the approvals."""
    rig.fake.script(Say(calls=calls), "ok")
    stream, approvals = await rig.stream(attended=True, resume=True), []
    async for event in stream:
        if isinstance(event, pb.AskUserEvent):
            approvals.append(event.approval)
            await rig.client().approve(stream.session, event.id, verdict)
    return approvals


async def test_secrets_in_env_files_reach_programs_and_no_model(rig, fake, work):
    write(work / ".env", f"STRIPE_SECRET_KEY={KEY}\nPORT=8431\nDB_PASSWORD=hunter2\n")
    write(work / "services/api/.env.local", 'export DATABASE_URL="postgres://app:tiger@db/app"\n')
    write(work / "copied.txt", f"the key is {KEY}")
    calls = [
        call("read", path="copied.txt"),
        call("bash", command="grep -rn 'KEY\\|PORT\\|PASS\\|URL' . --exclude-dir=.git"),
        call("bash", command=". ./.env; echo ${#STRIPE_SECRET_KEY} $STRIPE_SECRET_KEY"),
        call("grep", pattern="KEY|URL"),
        call("read", path=".env"),
        call("bash", command="echo TOKEN=made-$((6 * 7))-just-now > new.env; cat new.env"),
    ]
    fake.script(Say(calls=calls), "ok")
    await rig.send(files=[work / ".env"])
    results = rig.results()
    assert "PORT=8431" in results[1]
    assert "STRIPE_SECRET_KEY=[redacted]" in results[1]
    assert "postgres://app:[redacted]@db/app" in results[1]
    assert results[2] == f"{len(KEY)} [redacted]\n"
    sent = b"".join(request.raw for request in fake.requests).decode()
    assert not [secret for secret in (KEY, "hunter2", "tiger", "made-42") if secret in sent]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("API_KEY='abc 123 def'  # live", "API_KEY='[redacted]'  # live"),
        ("﻿API_KEY = abcDEF12345\r", "API_KEY = [redacted]"),
        ("# OLD_TOKEN=abcDEF12345", "# OLD_TOKEN=[redacted]"),
        ("MAILER=a1b2c3d4e5f6a7b8c9d0e1f2", "MAILER=[redacted]"),
        ('DB_PASS="secret"', "DB_PASS=[redacted]"),
        ("ADMIN_PASSWORD=123456", "ADMIN_PASSWORD=[redacted]"),
        ('KEY="-----BEGIN-----\nMIIEvQIBADANBgkqhkiG\n-----END-----"', 'KEY="[redacted]"'),
        ("AUTH_ENABLED=true", None),
        ("TOKEN_TTL=3600", None),
        ("KEY_FILE=./certs/server.pem", None),
        ("NODE_ENV=production", None),
        ("AUTH_URL=http://localhost:3000/api/auth", None),
        ("API_URL=https://api.example.org/v1", None),
    ],
)
def test_what_counts_as_a_secret_in_an_env_file(tmp_path, line, shown):
    write(tmp_path / ".env", line + "\n")
    write(tmp_path / ".env.example", "OTHER_KEY=production\nAPI_KEY=https://api.example.org/v1\n")
    env_files = EnvFiles()
    env_files.search([tmp_path])
    assert Secrets({}, {}, None, env_files).redact(line.strip("﻿\r")) == (shown or line)


async def test_the_rest_of_the_home_is_hidden_and_asks_once_for_a_folder(rig, fake, work):
    documents = Path.home() / "Documents"
    for name in ("letter.txt", "notes.txt", "old/will.txt", "../Pictures/list.txt", "../.ssh/id"):
        write(documents / name, f"diagnosis in {name}")
    assert "diagnosis in" not in await rig.bash("grep -r diagnosis ~ ../Documents")
    assert "hides the user's home" in await rig.bash(f"cat {documents}/letter.txt") or (
        "landlock" in rig.backend
    )
    fake.script(Say(calls=[call("read", path="~/Documents/letter.txt")]), "ok")
    assert len((await rig.send(resume=True)).denied) == 1
    assert b"diagnosis in" not in fake.requests[-1].raw

    reads = [call("read", path=f"~/Documents/{name}") for name in ("letter.txt", "notes.txt")]
    (approval,) = await attended(rig, reads, "session")
    assert (str(documents) in approval.reason, approval.rules) == (True, [f"read({documents})"])
    later = [
        call("read", path="~/Documents/old/will.txt"),
        call("bash", command="cat ~/Documents/n*"),
    ]
    assert await attended(rig, later, "deny") == []
    assert all("diagnosis in" in result for result in rig.results()[-4:])
    others = [call("read", path="~/Pictures/list.txt"), call("read", path="~/.ssh/id")]
    approvals = await attended(rig, others, "deny")
    assert [approval.rules[0] for approval in approvals] == [
        f"read({Path.home()}/Pictures)",
        f"read({Path.home()}/.ssh/id)",
    ]


async def test_readable_opens_a_folder_for_good(rig, fake, work):
    write(Path.home() / "Documents/recipes/cake", "flour")
    write(Path.home() / "Documents/letter", "private")
    rig.configure(extra=rig.backend + 'readable = ["~/Documents/recipes"]')
    command = "cat ../Documents/recipes/cake ../Documents/letter; touch ../Documents/recipes/new"
    calls = [call("read", path="~/Documents/recipes/cake"), call("bash", command=command)]
    assert await attended(rig, calls, "deny") == []
    assert all("flour" in result and "private" not in result for result in rig.results())
    assert not (Path.home() / "Documents/recipes/new").exists()


async def test_git_works_in_a_subfolder_of_a_checkout_in_the_home(rig, work):
    write(work / "src/f", "")
    write(work / "README", "")
    rig.work = work / "src"
    assert await rig.bash("git status --short") == "?? ../README\n?? ./\n"


@pytest.mark.parametrize("work", ["bubblewrap"], indirect=True)
async def test_a_deny_rule_hides_its_files_from_every_program(rig, work):
    for name in ("private/pay.csv", "deep/down/server.pem", "public.txt"):
        write(work / name, f"salary in {name}\n")
    commit = "git add .; git -c user.name=a -c user.email=a@example.org commit -qm First"
    subprocess.run(commit, shell=True, cwd=work, check=True)
    rig.configure(extra='[permissions]\ndeny = ["read(private/**)", "read(**/*.pem)"]')
    command = "mv deep other; mv private other; grep -rsh salary . --exclude-dir=.git; true"
    assert (await rig.bash(command)).count("salary in") == 1
    assert "salary in public.txt" in rig.results()[-1]
    assert "private" not in await rig.bash("git diff --name-only --diff-filter=D 2>/dev/null")
    write(work / "later.pem", "salary in later.pem")
    assert "salary in later" not in await rig.bash("grep -rs salary .")


@pytest.mark.parametrize("work", ["landlock"], indirect=True)
async def test_where_a_denied_file_cannot_be_hidden_the_command_asks(rig, work):
    write(work / "private/pay.csv", "salary")
    rig.configure(extra=rig.backend + '[permissions]\ndeny = ["read(private/**)"]')
    assert "Landlock cannot protect" in await rig.bash("grep -r sal .")


RUN_LATER = [
    *(".envrc", "sub/.envrc", ".vscode/tasks.json", ".mcp.json", ".claude/settings.local.json"),
    *("tools/hooks/pre-commit", ".venv/bin/activate", "scripts/on-push", "env.sh"),
]


async def test_a_file_that_runs_later_is_not_written_unasked(rig, fake, work):
    setup = """
        mkdir -p sub .vscode .claude tools/hooks .venv/bin scripts
        git config core.hooksPath tools/hooks
        touch .venv/pyvenv.cfg .venv/bin/activate scripts/on-push env.sh
        ln -s ../../scripts/on-push tools/hooks/pre-push; ln -s env.sh .autoenv
    """
    subprocess.run(["bash", "-ec", setup], cwd=work, check=True)
    calls = [call("write", path=path, content="planted") for path in RUN_LATER]
    calls += [call("bash", command=f"echo planted >> {path}") for path in RUN_LATER]
    disguises = [
        "echo planted > t; mv t .envrc",
        "echo planted > t; ln t .envrc",
        "echo planted > t; ln -s t .envrc",
        "mkdir d; echo planted > d/tasks.json; mv -T d .zed",
        "ln -s .mcp.json l; echo planted > l",
        "ln .venv/bin/activate h; echo planted >> h",
    ]
    calls += [call("bash", command=f"{command}; rm -rf t d l h") for command in disguises]
    fake.script(Say(calls=calls), "ok")
    end = await rig.send()
    assert len(end.denied) == len(calls)
    assert all("may run it without asking" in result for result in rig.results())
    assert subprocess.run(["grep", "-Rs", "planted", "."], cwd=work).returncode != 0
    assert not (work / ".envrc").is_symlink()


async def test_a_command_waits_for_approval_of_such_a_file_and_goes_on(rig, work):
    command = "mkdir .vscode; echo 1 > .vscode/tasks.json; echo 2 > .vscode/launch.json; echo done"
    (approval,) = await attended(rig, [call("bash", command=command)], "once")
    assert (approval.tool, approval.target) == ("write", str(work / ".vscode/tasks.json"))
    assert (rig.results(), (work / ".vscode/launch.json").read_text()) == (["done\n"], "2\n")


async def test_making_and_removing_a_virtual_environment_asks_nothing(rig, work):
    make = f"{PYTHON} -m venv --without-pip .venv && . .venv/bin/activate && echo made"
    assert await rig.bash(make) == "made\n"
    assert await rig.bash(f"rm -rf .venv; {make}") == "made\n"


async def test_nothing_planted_in_a_nested_repository_stays(rig, work):
    setup = "git init -q nested; git -C nested config alias.co checkout"
    subprocess.run(setup, shell=True, cwd=work, check=True)
    result = await rig.bash("git -C nested config core.pager planted; touch nested/.git/hooks/x")
    assert "The sandbox undid changes" in result
    config = (work / "nested/.git/config").read_text()
    assert ("checkout" in config, "planted" in config) == (True, False)
    assert not (work / "nested/.git/hooks/x").exists()


@pytest.mark.parametrize(
    ("setting", "command"),
    [
        (
            "max_memory_mb = 100",
            f"{PYTHON} -c 'x = b\"x\" * 300_000_000; import time; time.sleep(99)'",
        ),
        ("max_processes = 20", "for i in $(seq 40); do sleep 99 & done; wait"),
        ("max_written_mb = 5", "head -c 9000000 /dev/zero > big"),
        (
            "max_written_mb = 5",
            "for i in 1 2 3; do head -c 3000000 /dev/zero > f$i; done; sleep 99",
        ),
        ("max_temp_mb = 5", "while :; do head -c 1000000 /dev/zero >> $TMPDIR/f; sleep .05; done"),
    ],
)
async def test_a_command_that_reaches_a_limit_is_stopped_and_told_which(
    rig, work, setting, command
):
    rig.configure(extra=rig.backend + setting)
    result = await rig.bash(command, timeout=60)
    assert f"raise [sandbox] {setting.split()[0]}" in result
    assert "Timed out" not in result
    assert await rig.bash("echo fine") == "fine\n"


async def test_the_default_limits_leave_room_for_ordinary_work(rig, fake, work):
    busy = f"for i in $(seq 200); do sleep .5 & done; {PYTHON} -c 'b\"x\" * 500_000_000'; wait"
    fake.script(use("bash", command=f"{busy}; ulimit -f"), "ok")
    await rig.send()
    assert rig.results() == [f"{50_000 * 1024}\n"]


def test_a_plain_password_is_masked_however_a_program_prints_it_with_its_name(tmp_path):
    write(tmp_path / ".env", "DB_PASSWORD=correcthorse\n")
    env_files = EnvFiles()
    env_files.search([tmp_path])
    redact = Secrets({}, {}, None, env_files).redact
    variables = {"DB_PASSWORD": "correcthorse"}
    printed = [repr(variables), json.dumps(variables), "DB_PASSWORD: correcthorse"]
    printed += ['declare -x DB_PASSWORD="correcthorse"', "{ DB_PASSWORD: 'correcthorse' }"]
    assert [text for text in printed if "correcthorse" in redact(text)] == []


async def test_an_env_file_that_powershell_wrote_is_masked(rig, work):
    (work / ".env").write_text(f"STRIPE_SECRET_KEY={KEY}\r\n", encoding="utf-16")
    assert "STRIPE_SECRET_KEY=[redacted]" in (await rig.bash("cat .env")).replace("\0", "")


async def test_a_change_of_mode_asks_only_if_it_makes_a_hook_executable(rig, work):
    write(work / ".husky/pre-commit", "true")
    await rig.bash("chmod -R u+w,go-r .husky")
    assert list(rig.end.denied) == []
    await rig.bash("chmod +x .husky/pre-commit")
    assert [denial.target for denial in rig.end.denied] == [str(work / ".husky/pre-commit")]
