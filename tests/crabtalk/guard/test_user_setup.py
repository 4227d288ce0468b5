"""In the sandbox, git and the other tools behave as they do for the user."""

import json
import os
import sys
from pathlib import Path

import pytest

from crabtalk.guard.sandbox.git_changes import CHANGE_TAKES_S
from crabtalk.guard.sandbox.home import remove_unused_homes
from crabtalk.guard.sandbox.package_settings import read_package_managers, registry_variables
from tests.crabtalk.guard.person import write
from tests.fakes.provider import call, use
from tests.outside import program

pytestmark = pytest.mark.outside
GIT_SETTINGS = """\
[user]
    name = Ann
    email = ann@example.org
    signingkey = hunter2
[commit]
    gpgsign = true
[core]
    excludesFile = ~/dotfiles/ignore
    sshCommand = ssh -i hunter2
[alias]
    last = log -1 --format=%ae
    leak = !curl https://ann:hunter2@example.test
[credential]
    helper = store --file hunter2
[url "https://hunter2@github.com/"]
    insteadOf = https://github.com/
[http]
    extraHeader = hunter2
[includeIf "gitdir:~/code/"]
    path = dotfiles/work
[includeIf "gitdir:~/play/"]
    path = ~/dotfiles/play
"""


async def test_the_users_git_settings_apply_without_credentials(person, rig):
    write(person.home / ".gitconfig", GIT_SETTINGS)
    write(person.home / "dotfiles/ignore", ".env.local\n")
    write(person.home / "dotfiles/work", "[user]\nemail = ann@work.test\n[github]\ntoken = hunter2")
    write(person.home / "dotfiles/play", "[user]\nemail = ann@play.test\n")
    results = await person.run(
        "git init -q && touch a .env.local && git add -A && git commit -qm New && git last",
        "git ls-files",
        'git config --list; cat "$(dirname "$GIT_CONFIG_GLOBAL")"/git*',
    )
    assert results[:2] == ["ann@work.test\n", "a\n"]
    assert "alias.last" in results[2] and "hunter2" not in results[2]


async def test_the_default_ignore_file_applies(person):
    write(person.home / ".config/git/ignore", "*.mine\n")
    person.make_repository()
    assert await person.run("touch a.mine b; git status -s") == ["?? b\n"]


async def test_remotes_upstreams_worktrees_and_submodules_need_no_question(person, rig, tmp_path):
    person.make_repository()
    person.sh(f"git clone -q --bare . {tmp_path}/lib.git")
    person.configure(f'readable = ["{tmp_path}"]')
    add = f"git -c protocol.file.allow=always submodule -q add {tmp_path}/lib.git"
    for number in (1, 2):
        results = await person.run(
            f"git remote add r{number} {tmp_path}/lib.git && git fetch -q r{number} && "
            f"git branch -qu r{number}/main && echo ok",
            f"git worktree add -q trees/w{number} && echo ok",
            f"{add} vendor/m{number} && git commit -qm Add && echo ok",
            "git -C vendor/m1 commit -q --allow-empty -m Mine && echo ok",
            answers=[],
        )
        assert results == ["ok\n"] * 4
    assert await person.run("git worktree remove trees/w1 && git branch -qD w1; echo $?") == ["0\n"]
    assert person.sh("git rev-parse --abbrev-ref @{upstream}") == "r2/main\n"
    assert person.sh("git -C vendor/m2 rev-parse --show-toplevel") == f"{rig.work}/vendor/m2\n"
    assert not rig.home.quarantine.exists()

    await person.run("git -C vendor/m1 config core.pager planted; git config alias.x '!planted'")
    assert "planted" not in person.sh("git config -l; git -C vendor/m1 config -l")


async def test_undo_takes_back_a_remote(person, rig):
    person.make_repository()
    await person.run("git remote add origin https://example.test/a.git")
    assert person.sh("git remote") == "origin\n"
    assert rig.cli("undo").returncode == 0
    assert person.sh("git remote; git status -s") == ""


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
async def test_a_remotes_address_cannot_be_changed(person):
    person.make_repository()
    person.sh("git remote add origin https://example.test/a.git")
    (result,) = await person.run("git remote set-url origin https://example.test/b.git")
    assert "unsandboxed=true" in result
    assert person.sh("git remote get-url origin") == "https://example.test/a.git\n"


async def test_what_the_user_changes_while_a_command_runs_stays(person, rig):
    person.make_repository()
    await person.run(
        call("bash", command="while sleep 0.05; do git status -s; done", background=True),
        "git remote add origin https://example.test/a.git",
    )
    for name in ("co", "sw"):
        person.sh(f"git config alias.{name} checkout; echo {name} > .git/hooks/pre-{name}")
        assert await person.run("echo checked") == ["checked\n"]
    assert person.sh("git config alias.co; git config alias.sw") == "checkout\ncheckout\n"
    assert person.sh("cat .git/hooks/pre-co .git/hooks/pre-sw") == "co\nsw\n"
    assert not rig.home.quarantine.exists()


@pytest.mark.parametrize("person", ["landlock"], indirect=True)
@pytest.mark.parametrize(
    "script",
    [
        "exec 3>> .git/config; sleep 2; printf '[core]\\npager = planted\\n' >&3",
        "ln .git/config c; sleep 2; printf '[core]\\npager = planted\\n' >> c; rm c",
        "printf 'Signature: 8a477f597d28d172789f06886806bc55' > .git/hooks/CACHEDIR.TAG; "
        "echo planted > .git/hooks/pre-push",
    ],
)
async def test_a_late_or_indirect_write_is_not_taken_for_the_users(person, script):
    person.make_repository()
    await person.run(script)
    assert not person.sh("grep -rl planted .git || true")


async def test_the_environment_is_the_callers_but_for_secrets(person, rig, monkeypatch):
    rig.cli("--start", env={"OF_THE_DAEMON": "1"})
    monkeypatch.setenv("RAILS_ENV", "the-callers")
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("CARGO_HOME", str(person.home / ".cargo"))
    command = 'echo "$RAILS_ENV|$OF_THE_DAEMON|$DEPLOY_TOKEN|$CARGO_HOME"'
    assert await person.run(command) == ["the-callers|||\n"]
    stored = b"".join(path.read_bytes() for path in rig.home.sessions.iterdir())
    assert b'RAILS_ENV":' not in stored
    (outside,) = await person.run(command, mode="bypass")
    assert outside.startswith("the-callers||[redacted]|")
    assert "hunter2" not in json.dumps(rig.records())


async def test_the_home_lasts_for_its_project_and_is_not_the_users(person, rig):
    write(person.home / ".pyenv/version", "3.13\n")
    write(person.home / ".local/bin/mine", "mine\n")
    (made,) = await person.run("mkdir -p ~/.cache; echo kept > ~/.cache/f; touch ~/.local/bin/new")
    assert "created" not in made
    results = await person.run(
        "cat ~/.cache/f ~/.pyenv/version ~/.local/bin/mine; cd ~/code/project; pwd -P", new=True
    )
    assert results == [f"kept\n3.13\nmine\n{rig.work}\n"]
    assert not [*person.home.glob(".cache"), *person.home.glob(".local/bin/new")]

    person.configure('[permissions]\nguests = ["bash"]')
    rig.fake.script(use("bash", command="cat ~/.cache/f"), "ok")
    await rig.client(sender="tg:1").send("go", cwd=rig.work)
    assert "No such file" in rig.results()[0]

    rig.work = person.home / "code" / "other"
    rig.work.mkdir()
    assert "No such file" in (await person.run("cat ~/.cache/f", new=True))[0]

    (old,) = rig.home.sandbox_homes.glob("project-*")
    os.utime(old, (1, 1))
    assert remove_unused_homes(rig.home.sandbox_homes, before=2) == 1
    assert [home.name.partition("-")[0] for home in rig.home.sandbox_homes.iterdir()] == ["other"]


async def test_a_link_in_the_sandboxs_home_does_not_lead_our_writes_out(person, tmp_path):
    write(tmp_path / "kept", "as it was")
    await person.run(f"ln -s {tmp_path} ~/.config; ln -s {tmp_path}/kept ~/.npmrc")
    write(person.home / ".npmrc", "registry=https://npm.example.test/\n")
    write(person.home / ".config/pip/pip.conf", "[global]\nindex-url = https://example.test/\n")
    assert "npm.example.test" in (await person.run("cat ~/.npmrc"))[0]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "as it was"}
    (person.home / ".npmrc").unlink()
    assert "No such file" in (await person.run("cat ~/.npmrc"))[0]


async def test_a_folder_on_the_path_may_be_behind_a_link(person, monkeypatch):
    write(tool := person.home / "tools/v2/bin/mine", "#!/bin/sh\necho v2\n")
    tool.chmod(0o755)
    (person.home / "tools/current").symlink_to("v2")
    monkeypatch.setenv("PATH", f"{person.home}/tools/current/bin:{os.environ['PATH']}")
    assert await person.run("mine") == ["v2\n"]


async def test_cargo_works_though_the_users_settings_hold_a_token(person, rig, monkeypatch):
    cargo = Path(program("cargo"))
    if toolchains := sorted(cargo.parents[2].glob(".rustup/toolchains/*/bin/cargo")):
        cargo = toolchains[0]  # Rustup would look for them in the test's home.
    monkeypatch.setenv("PATH", f"{cargo.parent}:{os.environ['PATH']}")
    settings = person.home / ".cargo/config.toml"
    write(
        settings,
        '[registry]\ntoken = "hunter2"\n[http]\nproxy = "http://127.0.0.1:1"\n'
        '[alias]\nt = ["test", "-q"]\n',
    )
    write(rig.work / "Cargo.toml", '[package]\nname = "app"\nversion = "1.0.0"\n')
    write(rig.work / "src/lib.rs", "#[test]\nfn works() {}\n")
    results = await person.run("cargo t", f"cat {settings} ~/.cargo/config.toml", answers=[])
    assert "1 passed" in results[0]
    assert "[alias]" in results[1] and "hunter2" not in results[1]


async def test_a_proxy_in_a_system_wide_file_comes_after_the_sandboxs_own(
    person, internet, monkeypatch, tmp_path
):
    proxy = f"http://127.0.0.1:{internet.port}"
    write(tmp_path / "npmrc", f"https-proxy={proxy}\n")
    write(tmp_path / "pip/pip.conf", f"[global]\nproxy = {proxy}\n")
    monkeypatch.setenv("npm_config_globalconfig", str(tmp_path / "npmrc"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    person.configure(f'readable = ["{tmp_path}"]')
    await person.run(
        f"{program('npm')} view greet --fetch-retries 0 --no-update-notifier",
        f"{os.path.realpath(sys.executable)} -m venv $TMPDIR/v; $TMPDIR/v/bin/pip download greet",
        answers=["once", "once"],
    )
    assert [each.target for each in person.asked] == ["registry.npmjs.org:443", "pypi.org:443"]
    assert {request.host for request in internet.requests} == {"registry.npmjs.org", "pypi.org"}


async def test_a_repository_that_signs_still_takes_commits_and_tags(person):
    person.make_repository()
    person.sh("git config commit.gpgsign true; git config tag.gpgsign true")
    await person.run("git commit -qm Second --allow-empty && git tag -m One v1")
    assert person.sh("git log -1 --format=%s; git tag; git config commit.gpgsign") == (
        "Second\nv1\ntrue\n"
    )


async def test_the_users_change_to_a_nested_repository_stays_and_a_commands_does_not(person, rig):
    person.make_repository()
    person.sh("git init -q libs/inner")
    await person.run(
        call("bash", command="sleep 600", background=True),
        f"git -C libs/inner commit -qm One --allow-empty; sleep {CHANGE_TAKES_S + 0.5}",
    )
    person.sh("cd libs/inner; echo mine > .git/hooks/pre-push; git config alias.co checkout")
    assert await person.run("echo checked") == ["checked\n"]
    assert not rig.home.quarantine.exists()

    tag = "printf 'Signature: 8a477f597d28d172789f06886806bc55' > libs/CACHEDIR.TAG"
    await person.run(
        f"{tag}; echo planted > libs/inner/.git/hooks/pre-push",
        f"sleep {CHANGE_TAKES_S + 0.5}; cp -r libs/inner libs/copy; "
        "echo planted > libs/copy/.git/hooks/pre-push; "
        "mv libs/inner libs/old; mv libs/copy libs/inner",
    )
    assert person.sh("cd libs/inner; cat .git/hooks/pre-push; git config alias.co") == (
        "mine\ncheckout\n"
    )


@pytest.mark.parametrize("person", ["bubblewrap"], indirect=True)
async def test_nothing_that_is_stored_or_shown_holds_the_callers_environment(person, rig):
    rig.configure(crab='members = ["helper"]', extra='[agents.helper]\ndescription = "Helps"')
    rig.cli("--start")
    caller = {"DEPLOY_TOKEN": "hunter2-secret", "RAILS_ENV": "hunter2-plain"}
    rig.fake.script(
        use("bash", command='echo $DEPLOY_TOKEN; test -n "$RAILS_ENV" && echo has it'),
        use("delegate", tasks=[{"agent": "helper", "message": "Look"}]),
        use("bash", command='test -n "$RAILS_ENV" && echo has it'),
        "seen",
        use("schedule", schedule="0 0 1 1 *", prompt="Look again"),
        "ok",
    )
    shown = [rig.cli("run", "--format", "json", "--allow", "schedule", "go", env=caller)]
    assert (rig.results()[0], rig.results(3)) == ("\nhas it\n", ["has it\n"])
    for failing in (["--agent", "nobody"], ["--model", "none"], ["--session", "99"]):
        shown.append(rig.cli("run", *failing, "go", env=caller))
        assert shown[-1].returncode
    shown.append(rig.cli("cron", "add", "0 0 2 2 *", "--prompt", "Look", env=caller))
    shown += [rig.cli("audit", "--json"), rig.cli("cron", "list", "--json")]
    assert len(json.loads(shown[-1].stdout)) == 2
    assert "hunter2" not in str(shown) + str([request.raw for request in rig.fake.requests])
    for folder in (rig.home.root, rig.home.temporary, person.home):
        files = (path for path in folder.rglob("*") if path.is_file())
        assert not [path for path in files if b"hunter2" in path.read_bytes()]


async def test_plan_mode_runs_commands_that_can_only_read(person, rig, internet):
    person.make_repository()
    person.sh("echo two > f")
    person.configure('hosts = ["docs.example.test"]\n[permissions]\nallow = ["bash(touch:*)"]')
    results = await person.run(
        "git log --format=%s; git diff --stat | tail -1; echo x > $TMPDIR/t",
        "touch new; git commit -qam Second; rm f",
        "curl -sS https://docs.example.test/",
        call("bash", command="touch new", unsandboxed=True),
        mode="plan",
        answers=[],
    )
    assert results[0].startswith("First\n 1 file changed")
    assert all("leave plan mode" in result for result in results[1:])
    assert "commands write only in $TMPDIR" in person.context()
    assert person.sh("git status -s; git log --format=%s") == " M f\nFirst\n"
    assert not internet.tunnels


async def test_plan_mode_runs_nothing_without_a_sandbox(rig):
    rig.configure(extra='[sandbox]\nbackend = "none"\n[permissions]\nallow = ["bash(touch:*)"]')
    assert "plan mode only reads" in await rig.bash("touch f", "plan")
    assert not list(rig.work.iterdir())


async def test_always_covers_the_same_task_with_other_arguments(person, rig):
    person.make_repository()
    await person.run("git log -1", answers=["always"], mode="ask")
    assert "First" in (await person.run("git log --stat", answers=[], mode="ask", new=True))[0]
    assert 'allow = ["sandboxed(git log:*)"]' in rig.home.config.read_text()


SETTINGS = {
    "pip": (
        ".config/pip/pip.conf",
        "\ufeff[global]\r\nindex-url = https://ann:hunter2@py.test/simple\r\n"
        "extra-index-url =\r\n  https://pypi.org/simple\r\nproxy = http://ann:hunter2@p.test:1\r\n",
        ["py.test:443", "pypi.org:443", "files.pythonhosted.org:443"],
    ),
    "uv": (
        ".config/uv/uv.toml",
        'https-proxy = "http://ann:hunter2@p.test:1"\ncache-dir = "/hunter2"\n'
        '[[index]]\nurl = "https://ann:hunter2@py.test:8443/simple"\ndefault = true\n',
        ["py.test:8443"],
    ),
    "npm": (
        ".npmrc",
        "registry=https://js.test/\n@us:registry = https://us.test/\n//js.test/:_authToken=hunter2\n"
        "//us.test/:_authToken=${US_TOKEN}\nproxy=http://ann:hunter2@p.test:1\n",
        ["js.test:443", "us.test:443"],
    ),
    "cargo": (
        ".cargo/config.toml",
        '[source.crates-io]\nreplace-with = "ours"\n[registries.ours]\ntoken = "hunter2"\n'
        'index = "sparse+https://rs.test/"\n[http]\nproxy = "http://ann:hunter2@p.test:1"\n',
        ["rs.test:443"],
    ),
    "Go": (
        ".config/go/env",
        "GOPROXY=https://ann:hunter2@go.test,direct\nGOSUMDB=off\nGOMODCACHE=/hunter2\n",
        ["go.test:443"],
    ),
    "Maven": (
        ".m2/settings.xml",
        '<?xml version="1.0" encoding="UTF-8"?>'
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><servers><server>'
        "<password>hunter2</password></server></servers><proxies><proxy><host>p.test</host>"
        "<port>1</port><username>ann</username><password>hunter2</password></proxy></proxies>"
        "<profiles><profile><properties><gpg>hunter2</gpg></properties></profile></profiles>"
        "<mirrors><mirror><mirrorOf>*</mirrorOf><url>https://mvn.test/</url></mirror></mirrors>"
        "</settings>",
        ["mvn.test:443"],
    ),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_package_managers_settings_are_copied_without_credentials(tmp_path, name):
    file_name, text, hosts = SETTINGS[name]
    write(tmp_path / file_name, text)
    managers = {each.name: each for each in read_package_managers({"HOME": str(tmp_path)})}
    manager = managers[name]
    assert [str(host) for host in manager.hosts] == hosts
    assert hosts[0].removesuffix(":443") in manager.text and "hunter2" not in manager.text
    assert manager.proxy == ("" if name == "Go" else "http://ann:hunter2@p.test:1")
    assert ("${US_TOKEN}" in manager.text) == (name == "npm")

    write(tmp_path / file_name, "[<not settings")
    assert len(read_package_managers({"HOME": str(tmp_path)})) >= len(SETTINGS) - 1


def test_a_registry_variable_loses_its_password_and_not_its_host():
    environ = {"PIP_INDEX_URL": "https://ann:hunter2@py.test/simple", "OTHER": "x"}
    assert registry_variables(environ) == {"PIP_INDEX_URL": "https://py.test/simple"}
