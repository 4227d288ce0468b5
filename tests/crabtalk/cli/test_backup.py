"""`crabtalk backup`, between real homes."""

import gzip
import io
import json
import os
import shutil
import sqlite3
import tarfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from crabtalk import Client
from crabtalk.cli.backup import archive, secret_files
from crabtalk.config.home import Home
from tests.crabtalk.rig import until
from tests.fakes.provider import Gate, Say, use

KEY = "sk-a-secret-in-keys-toml"
MANIFEST = ("backup.json", b'{"format": 1}')


@pytest.fixture
def elsewhere(rig, tmp_path):
    """A home that does not exist yet, and a way to run commands in it."""
    home = Home(tmp_path / "new home")

    def cli(*arguments, **env):
        return rig.cli(*arguments, env={"CRABTALK_HOME": str(home.root), **env})

    yield home, cli
    cli("--stop")


def files_of(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def write_tar(path, *members):
    with tarfile.open(path, "w:gz") as tar:
        for name, content, *kind in members:
            member = tarfile.TarInfo(name)
            if kind:
                member.type, member.linkname = kind[0], content
                tar.addfile(member)
            else:
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


async def test_a_running_home_goes_on_at_another_path(rig, fake, elsewhere, tmp_path):
    home, cli = elsewhere
    rig.prefix_may_change = "the attachment's path follows the home"
    rig.home.keys.write_text(f'[provider.fake]\napi_key = "{KEY}"\n')
    (rig.work / "list.txt").write_text("eggs")
    fake.script(use("remember", name="allergy", description="Nuts", content="No nuts."), "Noted.")
    await rig.send("I cannot eat nuts", files=[rig.work / "list.txt"])
    await rig.client().cron.add("0 8 * * *", message="Water the fern")
    spent = (await rig.client().usage(days=1)).rows
    file = tmp_path / "saved"

    assert "keys and logins are locked" in rig.cli("backup", "create", file).stdout
    assert file.stat().st_mode & 0o777 == 0o600
    rig.cli("--stop")
    shutil.rmtree(rig.home.output)
    assert cli("backup", "restore", file).returncode == 0

    assert home.root.stat().st_mode & 0o777 == 0o700
    assert home.keys.stat().st_mode & 0o777 == 0o600 and KEY in home.keys.read_text()
    client = Client(home.root)
    assert (await client.memory.get("allergy")).content == "No nuts."
    assert [job.message for job in await client.cron.list()] == ["Water the fern"]
    assert sum(row.calls for row in (await client.usage(days=1)).rows) >= spent[0].calls > 0
    fake.script("Eggs.")
    await client.send("What was on the list?", resume=True, cwd=rig.work)
    (attachment,) = home.output.rglob("list.txt")
    assert f'path=\\"{attachment}\\"' in json.dumps(rig.sent())


async def test_a_turn_that_was_running_is_not_run_again(rig, fake, elsewhere, tmp_path):
    home, cli = elsewhere
    gate = Gate()
    fake.script(Say("Paying now", gate=gate))
    stream = await rig.stream("Pay the bill")
    assert gate.reached.wait(30)
    rig.cli("backup", "create", tmp_path / "saved")
    gate.opened.set()
    async for _ in stream:
        pass
    cli("backup", "restore", tmp_path / "saved")
    events = [event async for event in await Client(home.root).attach(1, 1)]
    assert events[-1].stop == "cancelled"


async def test_a_file_that_waits_to_be_sent_follows_the_home(rig, fake, elsewhere, tmp_path):
    home, cli = elsewhere
    (rig.work / "plan.txt").write_text("dig here")
    message = {"files": ["plan.txt"], "text": "The plan"}
    fake.script(use("call_tool", name="send_message", arguments=message), "Sent.")
    await rig.send(deliver="telegram:1")
    rig.cli("backup", "create", tmp_path / "saved")
    cli("backup", "restore", tmp_path / "saved")
    letter, _ = await Client(home.root).outbox.waiting()
    (file,) = map(Path, letter.files)
    assert file.is_relative_to(home.output) and file.read_text() == "dig here"


async def test_undo_and_the_trash_go_on_after_a_restore(rig, fake, elsewhere, tmp_path):
    home, cli = elsewhere
    for name in ("older", "newer"):
        (rig.work / name).write_text("mine")
        fake.script(use("read", path=name), use("write", path=name, content="theirs"), "ok")
        await rig.send()
    yesterday = time.time() - 86_400
    os.utime(rig.home.trash / "1-1", (yesterday, yesterday))
    rig.cli("backup", "create", tmp_path / "saved")
    rig.cli("--stop")
    shutil.rmtree(rig.home.trash)
    cli("backup", "restore", tmp_path / "saved")

    assert (home.trash / "1-1").stat().st_mtime == pytest.approx(yesterday, abs=1)
    items = json.loads(cli("trash", "list", "--json").stdout)
    assert [Path(item["path"]).name for item in items] == ["newer", "older"]
    for command, content in (("undo", "mine"), ("redo", "theirs")):
        assert cli(command).returncode == 0
        assert (rig.work / "newer").read_text() == content
    assert (rig.work / "older").read_text() == "theirs"


async def test_jobs_find_their_folders_under_another_user(rig, fake, elsewhere, tmp_path):
    _, cli = elsewhere
    old_user, new_user = Path.home(), tmp_path / "new user"
    for name in ("crabtalk-workspace", "notes", "gone"):
        (old_user / name).mkdir(exist_ok=True)
        await rig.client().cron.add("@daily", prompt="Tidy up", cwd=old_user / name)
    rig.cli("backup", "create", tmp_path / "saved")
    rig.cli("--stop")
    (new_user / "notes").mkdir(parents=True)
    shutil.copy(old_user / ".crabtalk-backup-passphrase", new_user)
    shutil.rmtree(old_user)

    (warning,) = cli(
        "backup", "restore", tmp_path / "saved", HOME=str(new_user)
    ).stderr.splitlines()
    assert f"Job 3 works in {old_user}/gone" in warning and "cron edit 3 --cwd" in warning
    rig.prefix_may_change = "each job has its own folder"
    for job, folder in ((1, "crabtalk-workspace"), (2, "notes")):
        fake.script(use("write", path="tidied", content="yes"), "Done.")
        assert cli("cron", "run", job, HOME=str(new_user)).returncode == 0
        assert (new_user / folder / "tidied").exists()


def test_stores_that_nobody_has_listed_are_saved_whole_while_they_change(rig, tmp_path):
    """A plug-in moves money between two rows, and logs each move before it makes it."""
    database, log = rig.home.root / "bank.db", rig.home.root / "bank" / "moves.jsonl"
    log.parent.mkdir()
    began, stop = threading.Event(), threading.Event()

    def move_money():
        with closing(sqlite3.connect(database)) as db, log.open("ab", buffering=0) as moves:
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE accounts (balance);")
            db.execute("INSERT INTO accounts VALUES (0), (0)")
            while not stop.is_set():
                moves.write(b"{}\n")
                db.execute("UPDATE accounts SET balance = balance + 1 WHERE rowid = 1")
                db.execute("UPDATE accounts SET balance = balance - 1 WHERE rowid = 2")
                db.commit()
                began.set()

    writer = threading.Thread(target=move_money)
    writer.start()
    try:
        assert began.wait(30)
        assert archive.create(rig.home, tmp_path / "saved") == []
    finally:
        stop.set()
        writer.join()
    (copy := tmp_path / "copy").mkdir()
    archive.unpack(tmp_path / "saved", copy)
    assert not list(copy.glob("*-wal"))
    with closing(sqlite3.connect(copy / "bank.db")) as db:
        (gained,), (lost,) = db.execute("SELECT balance FROM accounts")
    assert gained == -lost > 0
    assert set((copy / "bank" / "moves.jsonl").read_text().splitlines()) == {"{}"}


def test_your_links_are_followed_and_a_strangers_are_not(rig, elsewhere, tmp_path):
    home, cli = elsewhere
    (skill := tmp_path / "dotfiles" / "tides").mkdir(parents=True)
    (skill / "run.sh").write_text("echo high")
    (skill / "run.sh").chmod(0o755)
    (skill / "loop").symlink_to(skill)
    rig.home.skills.mkdir(parents=True)
    (rig.home.skills / "tides").symlink_to(skill)
    (tmp_path / "private").write_text("not for the backup")
    (package := rig.home.checkouts / "package").mkdir(parents=True)
    (package / "README").write_text("hello")
    (package / "inside").symlink_to("README")
    (package / "outside").symlink_to(tmp_path / "private")
    (rig.home.cache / "big").write_text("can be made again")

    made = rig.cli("backup", "create", tmp_path / "saved")
    assert "package/outside is left out" in made.stderr and "loop is left out" in made.stderr
    cli("backup", "restore", tmp_path / "saved")
    assert (home.skills / "tides" / "run.sh").stat().st_mode & 0o100
    assert str((home.checkouts / "package" / "inside").readlink()) == "README"
    assert not {b"not for the backup", b"can be made again"} & set(files_of(home.root).values())


def test_an_encrypted_backup_needs_its_passphrase(rig, elsewhere, tmp_path):
    home, cli = elsewhere
    file = tmp_path / "saved"
    assert rig.cli("backup", "create", file, "--encrypt").returncode == 2 and not file.exists()
    rig.cli("backup", "create", file, env={"CRABTALK_BACKUP_PASSPHRASE": "open sésame"})
    assert not tarfile.is_tarfile(file)
    assert "needs a passphrase" in cli("backup", "restore", file).stderr
    wrong = cli("backup", "restore", file, CRABTALK_BACKUP_PASSPHRASE="open barley")
    assert "passphrase is wrong" in wrong.stderr and not home.root.exists()
    cli("backup", "restore", file, CRABTALK_BACKUP_PASSPHRASE="open sésame")
    assert home.config.read_text() == rig.home.config.read_text()


def test_keys_and_logins_leave_only_under_a_passphrase(rig, fake, elsewhere, tmp_path):
    home, cli = elsewhere
    secrets = {
        "keys.toml": f'[provider.fake]\napi_key = "{KEY}"\n',
        "local/CrabTalk.toml": f'[mcps.a]\ncommand = "a"\nenv = {{ A = "{KEY}" }}\n',
        "config/telegram.toml": f'token = "{KEY}"\n',
        "tokens/a.json": f'{{"tokens": {{"access_token": "{KEY}"}}}}',
        "channels/wechat.json": f'{{"token": "{KEY}"}}',
        "channels/whatsapp-device.db": KEY,
        "keys.toml~": KEY,
        "config.toml.bak": KEY,
        ".env": f"A_KEY={KEY}",
    }
    for name, text in (secrets | {"SOUL.md": "Be brief."}).items():
        (rig.home.root / name).parent.mkdir(exist_ok=True)
        (rig.home.root / name).write_text(text)
    file = tmp_path / "saved"
    assert rig.cli("backup", "create", file).returncode == 0
    assert KEY.encode() not in gzip.decompress(file.read_bytes())
    kept = Path.home() / ".crabtalk-backup-passphrase"
    assert kept.stat().st_mode & 0o777 == 0o600
    passphrase = kept.read_text().strip()
    rig.cli("backup", "create", tmp_path / "later")
    assert kept.read_text().strip() == passphrase

    kept.unlink()  # As on another machine.
    without = cli("backup", "restore", file)
    assert without.returncode == 0 and (home.root / "SOUL.md").read_text() == "Be brief."
    assert all(name in without.stderr for name in secrets) and not home.keys.exists()
    assert fake.url in home.config.read_text() and "${SECRET_NOT_RESTORED}" in without.stderr
    shutil.rmtree(home.root)
    whole = cli("backup", "restore", file, CRABTALK_BACKUP_PASSPHRASE=passphrase)
    assert "not restored" not in whole.stderr
    assert {name: (home.root / name).read_text() for name in secrets} == secrets


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        (f'[provider.a]\napi_key = "{KEY}"', True),
        (f'[provider.a]\n# api_key = "{KEY}"', True),
        (f'[provider.a]\nheaders = {{ x-login = "{KEY}" }}', True),
        ('[provider.a]\nbase_url = "https://me:hunter2@example.com"', True),
        (f'[mcps.a]\nargs = ["--api-key", "{KEY}"]', True),
        (f'[mcps.a]\nurl = "https://example.com/mcp?apiKey={KEY}"', True),
        (f'[[hooks]]\ncommand = "notify --token {KEY}"', True),
        ("[provider.a", True),
        ('[provider.a]\napi_key = "${A_KEY}"  # The key of the company.', False),
        ('[provider.a]\napi_key = "keyring:provider-a"\n[limits]\nday_tokens = 25000000', False),
    ],
)
def test_settings_are_locked_only_if_a_secret_is_written_in_them(tmp_path, text, is_secret):
    (tmp_path / "copy").write_text(text)
    assert secret_files.holds_secrets("config.toml", tmp_path / "copy") is is_secret
    readable = secret_files.without_secrets("config.toml", tmp_path / "copy") or b""
    assert KEY.encode() not in readable and b"hunter2" not in readable


def test_a_backup_that_is_ended_leaves_no_copy(rig, tmp_path):
    rig.home.output.mkdir(exist_ok=True)
    with (rig.home.output / "large").open("wb") as sparse:
        sparse.truncate(50 << 30)
    process = rig.spawn("backup", "create", tmp_path / "saved")
    try:
        until(lambda: any(draft.stat().st_size for draft in tmp_path.iterdir()))
    finally:
        process.terminate()
        process.communicate(timeout=60)
        (rig.home.output / "large").unlink()
    assert process.returncode != 0
    assert not [*tmp_path.iterdir(), *rig.home.cache.glob("backup-*")]


def test_nothing_is_overwritten(rig, tmp_path):
    file = tmp_path / "saved"
    rig.cli("backup", "create", file)
    saved, before = file.read_bytes(), files_of(rig.home.root)
    assert "--force" in rig.cli("backup", "create", file).stderr and file.read_bytes() == saved
    refused = rig.cli("backup", "restore", file)
    assert refused.returncode == 1 and "is not empty: it has config.toml" in refused.stderr
    assert files_of(rig.home.root) == before
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-4],
        lambda data: data[:-8] + bytes(4) + data[-4:],
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
        lambda data: b"",
    ],
    ids=["half", "no end", "checksum", "one bit", "empty"],
)
def test_a_damaged_backup_leaves_nothing(rig, elsewhere, tmp_path, damage):
    home, cli = elsewhere
    archive.create(rig.home, file := tmp_path / "saved")
    file.write_bytes(damage(file.read_bytes()))
    done = cli("backup", "restore", file)
    assert done.returncode == 1 and "was not restored" in done.stderr
    assert not home.root.exists()


HOSTILE = {
    "dots": [("home/../../../planted", b"x")],
    "absolute": [("home/{tmp}/planted", b"x")],
    "a service": [("home/Services/evil.json", b"{}")],
    "a link as settings": [("home/keys.toml", "{tmp}/planted", tarfile.SYMTYPE)],
    "a link out": [("home/output/1", "../../../..", tarfile.SYMTYPE)],
    "a link to the keys": [("home/output/1/a", "../../keys.toml", tarfile.SYMTYPE)],
    "through a link": [("home/output/a", "{tmp}", tarfile.SYMTYPE), ("home/output/a/planted", b"")],
    "by two links": [
        ("home/output/a/up", "..", tarfile.SYMTYPE),
        ("home/output/b", "a/up/..", tarfile.SYMTYPE),
    ],
    "a hard link": [("home/output/a", "home/config.toml", tarfile.LNKTYPE)],
    "a pipe": [("home/pipe", "", tarfile.FIFOTYPE)],
    "a newer home": [("home/format.json", b'{"format": 99}')],
}


@pytest.mark.parametrize("members", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_archive_leaves_nothing(elsewhere, tmp_path, members):
    _, cli = elsewhere
    members = [
        [part.format(tmp=tmp_path) if isinstance(part, str) else part for part in member]
        for member in members
    ]
    write_tar(tmp_path / "given", MANIFEST, ("home/config.toml", b""), *members)
    done = cli("backup", "restore", tmp_path / "given")
    assert done.returncode == 1 and "was not restored" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["given"]


def test_a_backup_of_a_later_release_is_refused(elsewhere, tmp_path):
    write_tar(tmp_path / "given", ("backup.json", b'{"format": 2}'))
    assert "Upgrade" in elsewhere[1]("backup", "restore", tmp_path / "given").stderr
