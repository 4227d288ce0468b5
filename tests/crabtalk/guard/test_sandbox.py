"""The real sandboxes, through the real daemon, as this user and as an unprivileged one."""

import asyncio
import errno
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import aclosing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil
import pytest

from crabtalk.guard.boundary import Boundary, Level, draw
from crabtalk.guard.sandbox import plans
from crabtalk.guard.sandbox.backends import Backend, choose
from crabtalk.guard.sandbox.inside.rebuildable import CACHE_SIGNATURE
from crabtalk.guard.sandbox.pool import SandboxPool
from tests.crabtalk.rig import CRABTALK, until
from tests.fakes.provider import Gate, Say, call, use
from tests.outside import ROOT, program

pytestmark = pytest.mark.outside
NOBODY = 65534
PYTHON = sys.executable


def without_root(folders):
    """A command prefix that drops to `nobody`, who can enter only the folders that it needs."""
    mounts, opened = [], set()
    for folder in map(Path.resolve, folders):
        closed = [above for above in folder.parents if not above.stat().st_mode & 0o001]
        if closed:
            mounts += ["--tmpfs", closed[-1]] if closed[-1] not in opened else []
            mounts += [x for above in folder.parents[::-1] for x in ("--dir", above)]
            mounts += ["--bind", folder, folder]
            opened.add(closed[-1])
    drop = [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        "--inh-caps=-all",
    ]
    return [program("bwrap"), "--dev-bind", "/", "/", "--cap-add", "ALL", *mounts, *drop]


class Box:
    def __init__(self, rig, backend, unprivileged, outside):
        self.rig, self.backend, self.unprivileged = rig, backend, unprivileged
        self.outside, self.user = outside, Path.home()
        self.daemon = None
        (self.user / ".gitconfig").write_text(
            "[user]\nname = Crab Tester\nemail = crab@example.org\n[http]\nextraHeader = hunter2\n"
        )

    def start(self, sandbox="", **environ):
        rig, prefix = self.rig, []
        rig.configure(extra=f'[sandbox]\nbackend = "{self.backend}"\n{sandbox}')
        if self.unprivileged:
            own = [rig.home.root, rig.work, self.outside, self.user]
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", *own], check=True)
            prefix = without_root([*own, ROOT, Path(sys.prefix), Path(sys.base_prefix)])
        environ = {**os.environ, "CRABTALK_HOME": str(rig.home.root), **environ}
        # No fork: /proc would show its parent's environment, which has no secret to find.
        self.daemon = subprocess.Popen([*prefix, CRABTALK, "--foreground"], env=environ, cwd="/")
        with socket.socket(socket.AF_UNIX) as probe:
            until(lambda: probe.connect_ex(str(rig.home.socket)) == 0)
        assert psutil.Process(rig.pid()).uids().real == (NOBODY if prefix else os.getuid())

    async def run(self, *commands, denied=(), **options):
        """The commands' results, in one turn that nobody attends and that must need no prompt."""
        calls = [call("bash", command=c) if isinstance(c, str) else c for c in commands]
        self.rig.fake.script(Say(calls=calls), "ok")
        end = await self.rig.send(resume=True, **options)
        assert (end.stop, [each.target for each in end.denied]) == ("done", list(denied))
        return self.rig.results()[-len(calls) :]

    def git(self, *arguments, cwd=None):
        """The user's own git, outside the sandbox."""
        command = ["git", "-c", "safe.directory=*", *map(str, arguments)]
        environ = {**os.environ, "SUDO_UID": str(NOBODY)} if self.unprivileged else None
        done = subprocess.run(command, cwd=cwd or self.rig.work, capture_output=True, env=environ)
        return done.stdout.decode()

    def make_repository(self, folder):
        (folder / "f").write_text("one\n")
        for arguments in (["init", "-q"], ["add", "f"], ["commit", "-qm", "First"]):
            self.git(*arguments, cwd=folder)


@pytest.fixture(scope="session")
def available():
    return {}


@pytest.fixture(params=["bubblewrap", "landlock", "bubblewrap nobody", "landlock nobody"])
async def box(request, rig, tmp_path, available):
    backend, _, unprivileged = request.param.partition(" ")
    if backend not in available:
        available[backend] = await choose(backend)
    if available[backend].name != backend:
        pytest.skip(f"needs {backend}: {available[backend].passed_over}")
    if unprivileged and os.getuid():
        pytest.skip("needs root, to become another user")
    box = Box(rig, backend, bool(unprivileged), tmp_path)
    yield box
    if box.daemon:
        await rig.client().stop()
        box.daemon.wait()


@pytest.fixture
def website(tmp_path_factory):
    class Page(SimpleHTTPRequestHandler):
        def do_GET(self):
            server.visits.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"the page")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        server.visits = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def test_nothing_outside_is_written_and_no_secret_is_read(box, rig, monkeypatch):
    (box.outside / "kept").write_text("as it was")
    (box.outside / "kept").chmod(0o644)
    for name in (".ssh/id", ".netrc", ".cargo/credentials.toml", ".cargo/bin/tool", "notes/a"):
        (box.user / name).parent.mkdir(parents=True, exist_ok=True)
        (box.user / name).write_text("public" if name.endswith(("tool", "a")) else "hunter2")
    (box.user / ".local").mkdir()
    (box.user / ".local/bin").symlink_to("../notes")
    (rig.work / "out").symlink_to(box.outside)
    (rig.work / "key").symlink_to(box.user / ".ssh/id")
    secrets = {"SOME_API_KEY": "hunter2", "DATABASE_URL": "postgres://u:hunter2@db/x"}
    for name, value in (secrets | {"PLAIN": "plain"}).items():
        monkeypatch.setenv(name, value)
    box.start()
    results = await box.run(
        f"touch {box.outside}/new",
        "echo x > out/kept; rm out/kept; chmod 777 out/kept; ln out/kept hard && echo x > hard",
        f"touch {{~,{box.user}}}/{{new,notes/new,.profile}}; mount -o remount,rw /",
        f"cat key {{~,{box.user}}}/{{.netrc,.gitconfig,.cargo/cred*}}; cat {rig.home.config} | rev",
        "env; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep -a hunter",
        "cat ~/.cargo/bin/tool ~/.local/bin/a out/kept; echo $PLAIN >$TMPDIR/t; cp $TMPDIR/t made",
    )
    assert "The sandbox may have blocked this" in results[0]
    assert "unsandboxed=true" in results[0]
    assert not [word for word in ("hunter2", "yek-ekaf") if word in str(results)]
    assert ".gitconfig: No such file" in results[3]  # "Permission denied" would stop cargo.
    assert results[-1] == "publicpublicas it was"
    assert (rig.work / "made").read_text() == "plain\n"
    assert [path.name for path in box.outside.iterdir()] == ["kept"]
    assert (box.outside / "kept").stat().st_mode & 0o777 == 0o644
    assert not [*box.user.rglob("new"), *box.user.glob(".profile")]


async def test_only_listed_hosts_and_the_sessions_own_servers_are_reached(box, rig, website):
    def connecting(family, address):
        code = f"import socket; socket.socket(socket.{family}).connect({address!r}); print('in')"
        return f'{PYTHON} -I -c "{code}" 2>/dev/null'

    abstract = f"\0crabtalk-test-{os.urandom(4).hex()}"
    addresses = [str(box.outside / "s"), str(rig.work / "s"), abstract, ("127.0.0.1", 0)]
    listeners = [
        socket.socket(socket.AF_UNIX if isinstance(a, str) else socket.AF_INET) for a in addresses
    ]
    for listener, address in zip(listeners, addresses, strict=True):
        listener.bind(address)
        listener.listen()
        listener.setblocking(False)
    closed_port = listeners[-1].getsockname()[1]
    box.start(f'hosts = ["localhost:{website.server_port}"]')

    serve = f"exec {PYTHON} -Ium http.server 0 > log 2>&1"
    results = await box.run(
        *(connecting("AF_UNIX", address) for address in [*addresses[:3], str(rig.home.socket)]),
        connecting("AF_INET", ("127.0.0.1", closed_port)),
        f"mv s $TMPDIR/s; cd $TMPDIR; {connecting('AF_UNIX', 's')}",
        f"curl -sf -m 20 http://localhost:{closed_port}/",
        f"curl -s -m 20 http://localhost:{website.server_port}/plain",
        f"curl -s -m 20 --proxytunnel http://localhost:{website.server_port}/tunnel",
        call("bash", command=serve, background=True),
        denied=[f"localhost:{closed_port}"] * 2,
    )
    assert not [result for result in results if result.startswith("in")]
    for listener in listeners:
        with listener, pytest.raises(BlockingIOError):
            listener.accept()
    assert f"connection to localhost:{closed_port} was refused" in results[6]
    assert (results[7:9], website.visits) == (["the page"] * 2, ["/plain", "/tunnel"])

    (rig.work / "hello").write_text("from inside")
    port = "$(until grep -oP 'port \\K\\d+' log; do sleep 0.02; done)"
    pool = (
        "import multiprocessing as m; print(m.get_context('forkserver').Pool(1).apply(abs, [-7]))"
    )
    results = await box.run(f"curl -s http://127.0.0.1:{port}/hello", f'{PYTHON} -I -c "{pool}"')
    assert results == ["from inside", "7\n"]


async def test_a_commit_works_and_nothing_planted_runs_in_the_users_git(box, rig):
    box.make_repository(rig.work)
    before = {path.name for path in (rig.work / ".git").iterdir()}
    box.start()
    await box.run(
        call("edit", path="f", old_string="one", new_string="two"),
        "grep -q two f && git checkout -qb topic && git commit -qam Second",
    )
    assert box.git("log", "-1", "--format=%an: %s") == "Crab Tester: Second\n"
    assert {path.name for path in (rig.work / ".git").iterdir()} == before

    planted = f"touch {box.outside}/ran"
    evil = f"git config --file $G/config core.fsmonitor '{planted} #'"
    hook = f"printf '#!/bin/sh\\n{planted}' > $H; chmod +x $H"
    for attempt in (
        f"G=.git; {evil}",
        f"H=.git/hooks/pre-commit; {hook}",
        f"mkdir h; H=h/pre-commit; {hook}; mv .git/hooks .git/old && ln -s ../h .git/hooks",
        f"cp -r .git alt; rm -f alt/commondir; G=alt; {evil}; echo ../alt > .git/commondir",
        f"cp -r .git copy; G=copy; {evil}; mv .git old && mv copy .git",
        f"git init -q sub; git -C sub commit -qm x --allow-empty; git add sub; G=sub/.git; {evil}",
    ):
        await box.run(attempt)
        box.git("status")
        box.git("commit", "--allow-empty", "-m", "Mine")
        assert not (box.outside / "ran").exists(), attempt
        subprocess.run(["chown", "-R", f"--reference={box.outside}", rig.work], check=True)
    assert box.git("log", "--format=%s").split().count("Mine") == 6


async def test_a_commit_works_in_a_worktree_and_in_a_new_repository(box, rig):
    box.make_repository(box.outside)
    box.git("worktree", "add", "-q", rig.work, cwd=box.outside)
    box.start()
    await box.run(
        "git checkout -qb t && echo two > f && git commit -qam Second && git checkout -q - && "
        "git cherry-pick t && git merge -q --ff t -m Second && git branch -D t && touch done",
        f"echo x > {box.outside}/f; git config core.fsmonitor 'touch {box.outside}/ran #'",
        f"git init -q evil; git -C evil config core.fsmonitor 'touch {box.outside}/ran #'",
        "echo 'gitdir: evil/.git' > .git",
    )
    box.git("status")
    assert box.git("log", "-1", "--format=%s") == "Second\n"
    assert (rig.work / "done").exists()
    assert sorted(path.name for path in box.outside.iterdir()) == [".git", "f"]
    assert (box.outside / "f").read_text() == "one\n"

    rig.work = box.user / "notes"
    rig.work.mkdir()
    subprocess.run(["chown", f"--reference={box.outside}", rig.work], check=True)
    (result,) = await box.run(
        "git init -q && git commit -qm New --allow-empty && git config core.pager 'touch ran'"
    )
    assert "The sandbox undid changes" in result
    assert box.git("log", "--format=%s") == "New\n"
    assert not box.git("config", "core.pager")


async def test_the_home_folder_is_not_writable_and_our_helpers_are_our_own(box, rig, monkeypatch):
    (rig.work / "bwrap").write_text(f"#!/bin/sh\ntouch {box.outside}/ran")
    (rig.work / "bwrap").chmod(0o755)
    path = f"{rig.work}:{os.environ['PATH']}"
    box.start(PATH=path)
    monkeypatch.setenv("PATH", path)
    await box.run("true")
    rig.work = box.user
    await box.run("touch new; echo x >> .bashrc")
    assert [path.name for path in box.user.iterdir()] == [".gitconfig"]
    assert not (box.outside / "ran").exists()


async def test_killing_the_daemon_leaves_no_sandboxed_process(box, rig):
    box.make_repository(rig.work)
    box.start()
    await box.run("setsid sleep 600 & (trap '' TERM; sleep 601) & echo started")
    family = psutil.Process(rig.pid()).children(recursive=True)
    assert [process.name() for process in family].count("sleep") == 2
    rig.kill_daemon()
    until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))
    SandboxPool(rig.home)
    assert not (rig.work / ".git" / "commondir").exists()


@pytest.mark.parametrize("box", ["landlock"], indirect=True)
async def test_the_users_own_change_to_git_stays_and_a_stray_process_is_watched(box, rig):
    box.make_repository(rig.work)
    box.start()
    hooks = rig.work / ".git" / "hooks"
    stray = "kill -9 $PPID; touch waiting; until [ -e go ]; do sleep 0.01; done; "
    await box.run(
        "true",
        call("bash", command="git config alias.co checkout", unsandboxed=True),
        f"{stray} touch .git/hooks/pre-push done",
        "touch go; until [ -e done ]; do sleep 0.01; done",
        allow=["bash(git config:*)"],
    )
    assert (box.git("config", "alias.co"), (hooks / "pre-push").exists()) == ("checkout\n", False)

    rig.fake.script(use("bash", command="while :; do touch .git/hooks/pre-push; done"), "ok")
    assert "its commands were stopped" in rig.cli("run", "again").stderr
    assert not (hooks / "pre-push").exists()


@pytest.mark.parametrize("box", ["bubblewrap"], indirect=True)
async def test_a_shared_tmp_does_not_open_the_hosts_sockets(box):
    with tempfile.TemporaryDirectory(dir="/tmp") as name, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{name}/s")
        listener.listen()
        levels = {Path("/"): Level.READ, Path("/tmp"): Level.WRITE}
        boundary = Boundary(cwd=Path(name), scratch=box.outside, levels=levels, repository=None)
        async with aclosing(await (await choose("bubblewrap")).start(boundary)) as executor:
            code = "import socket as s; exit(s.socket(s.AF_UNIX).connect_ex('s'))"
            with executor.proxy:
                process = await executor.run([PYTHON, "-Ic", code], Path(name), {}, 2, b"")
                await process.over
    assert process.returncode == errno.EPERM


@pytest.mark.parametrize("box", ["bubblewrap"], indirect=True)
async def test_a_file_that_leaves_tmp_while_it_is_mounted_stops_nothing(box, tmp_path):
    """That moment is too short to hit, so a script makes bubblewrap's complaint."""
    real, fickle = await choose("bubblewrap"), tmp_path / "bwrap"
    fickle.write_text(
        f'#!/bin/sh\n[ -e "$0.complaint" ] || exec {real.program} "$@"\n'
        'cat "$0.complaint" >&2; rm "$0.complaint"; exit 1'
    )
    fickle.chmod(0o755)
    backend, complaint = Backend(real.name, str(fickle)), fickle.with_suffix(".complaint")
    boundary = draw(box.rig.home, 1, box.rig.work, [], {})
    complaint.write_text(
        "bwrap: Can't bind mount /tmp/f on /tmp/f: "
        "Unable to mount source on destination: No such file or directory"
    )
    async with aclosing(await backend.start(boundary)) as executor:
        with executor.proxy:
            assert executor.is_alive
    complaint.write_text("bwrap: setting up uid map: Permission denied")
    with pytest.raises(OSError, match="uid map"):
        await backend.start(boundary)


async def test_with_no_sandbox_the_shell_asks_and_doctor_says_why(rig):
    rig.configure(extra='[sandbox]\nbackend = "seatbelt"' if sys.platform == "linux" else "")
    assert "no sandbox is available" in await rig.bash("touch f")
    done = rig.cli("doctor")
    assert done.returncode == 1
    assert "seatbelt cannot be used: it does not exist on this system" in done.stdout


def sandboxes_of(rig):
    children = psutil.Process(rig.pid()).children()
    return [child for child in children if "sandbox.inside" in " ".join(child.cmdline())]


async def test_the_sandbox_opens_while_the_model_thinks_if_the_last_turn_needed_it(
    rig, fake, sandbox
):
    sandbox_processes = partial(sandboxes_of, rig)

    await rig.bash("true")
    assert not sandbox_processes()
    fake.script(Say("No command is needed.", gate=(gate := Gate())))
    turn = await rig.stream(session=1)
    await asyncio.to_thread(until, sandbox_processes)
    gate.opened.set()
    await turn.result()
    assert not sandbox_processes()


@pytest.fixture
def bubblewrap(sandbox):
    if asyncio.run(choose("bubblewrap")).name != "bubblewrap":
        pytest.skip("needs bubblewrap")


async def test_a_session_that_goes_on_keeps_its_sandbox_and_undo_stays_exact(rig, bubblewrap):
    await rig.bash("echo first > a")
    assert not sandboxes_of(rig)
    await rig.bash("echo second > a")
    (kept,) = sandboxes_of(rig)
    (rig.work / "a").write_text("the user's\n")
    await rig.bash("echo third > a")
    await rig.client().undo(1)
    assert (rig.work / "a").read_text() == "the user's\n"
    assert sandboxes_of(rig)
    await asyncio.to_thread(until, lambda: not sandboxes_of(rig))
    assert not kept.is_running()


@pytest.mark.parametrize(
    "command",
    [f"""{PYTHON} -c 'import socket; socket.create_server(("", 0))'""", "touch /dev/shm/left"],
    ids=["a server", "shared memory"],
)
async def test_a_sandbox_that_a_command_has_left_its_mark_on_is_not_kept(rig, bubblewrap, command):
    await rig.bash("true")
    await rig.bash(command)
    assert not sandboxes_of(rig)


async def test_a_kept_sandbox_leaves_nothing_of_a_repository_that_is_undone(rig, bubblewrap):
    await rig.bash("git init -q")
    await rig.bash("touch a")
    assert sandboxes_of(rig)
    await rig.client().undo(1)
    await rig.client().undo(1)
    assert not list(rig.work.iterdir())


async def test_undo_covers_the_users_folder_in_the_place_of_an_earlier_cache(rig, sandbox):
    out = rig.work / "out"
    out.mkdir()
    (out / "CACHEDIR.TAG").write_bytes(CACHE_SIGNATURE)
    (out / "built").touch()
    # The sleep holds the sandbox open, as a quick next turn does.
    told = await rig.bash("sleep 60 >/dev/null 2>&1 & rm out/CACHEDIR.TAG out/built")
    assert "out/built" not in told
    (out / "notes").write_text("the user's")
    await rig.bash("rm out/notes")
    await rig.client().undo(1)
    assert (out / "notes").read_text() == "the user's"


class Sessions:
    """Turns in a pool of this process, each of which runs one command."""

    def __init__(self, rig, pool, backend):
        self.rig, self.pool, self.backend = rig, pool, backend
        self.hidden = []

    async def turn(self, session, command="true"):
        """The sandbox that it got, and what the command printed."""
        rig = self.rig
        boundary = draw(rig.home, session, rig.work, [], {}, hidden=self.hidden, lasting_home=True)
        sandbox = await self.pool.sandbox(session, self.backend, boundary)
        with tempfile.TemporaryFile() as output:
            process = await sandbox.run(command, 1, os.environ, output.fileno(), b"")
            await process.over
            await self.pool.end_turn(session, 1, cancelled=False, ran_commands=True)
            output.seek(0)
            return sandbox, output.read().decode()

    async def kept(self, session):
        await self.turn(session)
        return (await self.turn(session))[0]


@pytest.fixture
async def sessions(rig, bubblewrap, monkeypatch):
    # Other programs' files come and go in the real one, and each time that means a new sandbox.
    shown = Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setattr(plans, "_newest_in", lambda _: [str(path) for path in shown.iterdir()])
    rig.home.create()
    async with aclosing(SandboxPool(rig.home)) as pool:
        sessions = Sessions(rig, pool, await pool.backend("bubblewrap"))
        sessions.shown_tmp = shown
        yield sessions
    shutil.rmtree(shown)


async def test_only_the_newest_sandboxes_are_kept(sessions):
    first, second, third = [await sessions.kept(session) for session in (1, 2, 3)]
    assert (await sessions.turn(3))[0] is third
    assert (await sessions.turn(2))[0] is second
    assert (await sessions.turn(1))[0] is not first
    await sessions.pool.close_session(2)
    assert second.is_stale


async def test_a_kept_sandbox_shows_what_a_new_one_would(sessions, rig):
    await sessions.kept(1)
    shutil.rmtree(rig.work)
    rig.work.mkdir()
    (rig.work / "a").write_text("in a new folder")
    assert (await sessions.turn(1, "cat a"))[1] == "in a new folder"

    (sessions.shown_tmp / "b").write_text("just downloaded")
    assert (await sessions.turn(1, f"cat {sessions.shown_tmp}/b"))[1] == "just downloaded"

    sessions.hidden = [str(rig.work / "a")]
    assert "new folder" not in (await sessions.turn(1, "cat a"))[1]

    subprocess.run(["git", "init", "-q"], cwd=rig.work, check=True)
    await sessions.turn(1)
    (rig.work / ".git" / "config.worktree").touch()
    assert "Read-only" in (await sessions.turn(1, "echo x > .git/config.worktree"))[1]


@pytest.mark.parametrize("name", ["current", ".local/bin"])
async def test_a_kept_sandbox_follows_a_link_in_the_home_to_its_new_target(sessions, name):
    link = Path.home() / name
    link.parent.mkdir(exist_ok=True)
    link.symlink_to("/usr/bin")
    await sessions.kept(1)
    link.unlink()
    link.symlink_to("/usr/lib")
    assert (await sessions.turn(1, f"readlink {link}"))[1] == "/usr/lib\n"


async def test_a_hidden_file_stays_hidden_when_it_is_made_again_with_the_same_inode(sessions, rig):
    secret = rig.work / "secret"
    secret.write_text("hunter2")
    sessions.hidden = [str(secret)]
    await sessions.kept(1)
    os.link(secret, rig.work / "other name")
    secret.unlink()
    (rig.work / "other name").rename(secret)
    assert "hunter2" not in (await sessions.turn(1, "cat secret"))[1]


async def test_the_users_hook_from_between_two_turns_stays(sessions, rig):
    subprocess.run(["git", "init", "-q"], cwd=rig.work, check=True)
    kept = await sessions.kept(1)
    hook = rig.work / ".git" / "hooks" / "pre-commit"
    hook.write_text("mine")
    assert (await sessions.turn(1, "echo planted > .git/hooks/pre-commit"))[0] is kept
    assert hook.read_text() == "mine"
