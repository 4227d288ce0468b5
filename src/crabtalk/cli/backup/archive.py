"""A backup's file: a tar of `backup.json`, the home's files under `home/`, and `secrets`."""

import gzip
import io
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crabtalk import __version__
from crabtalk.cli.backup import encryption
from crabtalk.cli.backup.secret_files import holds_secrets, without_secrets
from crabtalk.cli.backup.snapshot import HOLDS_OTHERS_FILES, LEFT_OUT, Snapshot, stays_inside
from crabtalk.config.home import Home

FORMAT = 1
MANIFEST = "backup.json"
MAX_MANIFEST_BYTES = 1 << 20
SECRETS = "secrets"
MAX_SECRETS_BYTES = 500 << 20
MAX_FILES = 1_000_000
SPARE_BYTES = 50 << 20


class BackupError(Exception):
    """The message names the cause and the mend."""


class Manifest(Struct, frozen=True):
    """The first file in a backup."""

    format: int
    version: str = ""
    home: str = ""
    """Where the home was."""
    services: tuple[str, ...] = ()
    """Those that were installed, which a restore does not start."""
    user_home: str = ""
    """The home folder of the user who made it."""
    locked: tuple[str, ...] = ()
    """The files that are in `SECRETS`. After `unpack`, those that it could not take from there."""


def create(
    home: Home,
    file: Path,
    passphrase: str = "",
    leave_out: Collection[str] = (),
    secrets_passphrase: str = "",
) -> list[str]:
    """Returns warnings. The file appears whole or not at all, and only its owner can read it.

    `passphrase` encrypts all of it. Without one, `secrets_passphrase` encrypts the keys and logins.
    """
    home.create()
    with tempfile.TemporaryDirectory(prefix="backup-", dir=home.cache) as copies:
        snapshot = Snapshot(home.root, Path(copies), leave_out)
        snapshot.take()
        with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".crabtalk-") as draft:
            with Path(draft.name).open("wb") as output:
                if passphrase:
                    with tempfile.TemporaryFile(dir=home.cache) as plain:
                        _write(home, snapshot, plain)
                        plain.seek(0)
                        encryption.encrypt(plain, output, passphrase)
                else:
                    _write(home, snapshot, output, secrets_passphrase)
                output.flush()
                os.fsync(output.fileno())
            Path(draft.name).replace(file)
            Path(draft.name).touch()  # For the context manager to delete.
    return sorted(snapshot.warnings)


def _write(home: Home, snapshot: Snapshot, output: BinaryIO, secrets_passphrase: str = "") -> None:
    locked = {}
    if secrets_passphrase:
        locked = {name: path for name, path in snapshot.copies() if holds_secrets(name, path)}
    manifest = Manifest(
        format=FORMAT,
        version=__version__,
        home=str(home.root),
        services=tuple(sorted(path.stem for path in home.services.glob("*.json"))),
        user_home=str(Path.home().resolve()),
        locked=tuple(locked),
    )
    with tarfile.open(fileobj=output, mode="w:gz", compresslevel=3) as tar:
        _add_bytes(tar, MANIFEST, msgspec.json.encode(manifest))
        for number, (name, path) in enumerate(snapshot.files(), 1):
            if number > MAX_FILES:
                raise BackupError(f"The home has over {MAX_FILES:,} files. Empty the trash first.")
            if name not in locked:
                with suppress(FileNotFoundError):  # The daemon has cleared it away meanwhile.
                    _add(tar, f"home/{name}", path)
            elif readable := without_secrets(name, path):
                _add_bytes(tar, f"home/{name}", readable)
        if locked:
            _add_bytes(tar, SECRETS, _lock(locked, secrets_passphrase))


def _lock(files: Mapping[str, Path], passphrase: str) -> bytes:
    plain = msgspec.json.encode({name: path.read_bytes() for name, path in files.items()})
    sealed = io.BytesIO()
    encryption.encrypt(io.BytesIO(plain), sealed, passphrase)
    if sealed.tell() > MAX_SECRETS_BYTES:
        raise BackupError("The files that hold keys and logins are too large. Use --encrypt.")
    return sealed.getvalue()


def _add_bytes(tar: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(data), int(time.time())
    tar.addfile(member, io.BytesIO(data))


def _add(tar: tarfile.TarFile, name: str, path: Path) -> None:
    member = tarfile.TarInfo(name)
    status = path.lstat()
    member.mode, member.mtime = status.st_mode & 0o777, status.st_mtime
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
        tar.addfile(member)
    elif path.is_dir():
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
    else:
        with path.open("rb") as file:
            member.size = os.fstat(file.fileno()).st_size
            tar.addfile(member, file)


def unpack(file: Path, folder: Path, passphrase: str = "") -> Manifest:
    """Into `folder`, which is empty. After a `BackupError` the caller deletes what is in it.

    If only the keys and logins are encrypted, and the passphrase is not theirs, they are left out.
    """
    with file.open("rb") as given, tempfile.TemporaryFile(dir=folder) as plain:
        try:
            if not encryption.is_encrypted(file):
                return _unpack(given, folder, passphrase)
            encryption.decrypt(given, plain, passphrase)
            plain.seek(0)
            return _unpack(plain, folder, passphrase)
        except encryption.WrongPassphrase:
            raise BackupError("The passphrase is wrong, or the file is damaged.") from None
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError):
            raise BackupError("It is damaged, or is not a backup. Use another copy.") from None
        except (FileExistsError, NotADirectoryError, OverflowError, msgspec.DecodeError):
            raise BackupError("It was not written by `crabtalk backup create`.") from None


def _unpack(archive: BinaryIO, folder: Path, passphrase: str) -> Manifest:
    links: dict[Path, str] = {}
    folder_times: dict[Path, float] = {}
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        manifest = _read_manifest(tar)
        for number, member in enumerate(iter(tar.next, None), 1):
            if number > MAX_FILES:
                raise BackupError(f"It has over {MAX_FILES:,} files, which no backup has.")
            if member.name == SECRETS and member.isreg() and member.size <= MAX_SECRETS_BYTES:
                with suppress(encryption.WrongPassphrase):
                    _unlock(tar, member, folder, passphrase)
                    manifest = replace(manifest, locked=())
                continue
            path = folder / _checked_name(member)
            if member.issym():
                links[path] = member.linkname
            elif member.isdir():
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder_times[path] = member.mtime
            else:
                _extract(tar, member, path)
        while stream.read(1 << 20):  # The checksum of the whole is at the end.
            pass
    _make_links(links, folder)
    for path, changed_at in folder_times.items():  # The trash is ordered and pruned by these.
        os.utime(path, (changed_at, changed_at))
    return manifest


def _read_manifest(tar: tarfile.TarFile) -> Manifest:
    member = tar.next()
    is_ours = member and member.name == MANIFEST and member.size <= MAX_MANIFEST_BYTES
    file = tar.extractfile(member) if member and is_ours and member.isreg() else None
    if file is None:
        raise BackupError("It was not written by `crabtalk backup create`.")
    manifest = msgspec.json.decode(file.read(), type=Manifest)
    if manifest.format > FORMAT:
        raise BackupError("It was written by a newer crabtalk. Upgrade to open it.")
    return manifest


def _checked_name(member: tarfile.TarInfo) -> str:
    """The member's path in the home, if a backup can hold such a member."""
    prefix, _, name = member.name.partition("/")
    parts = name.split("/")
    top = parts[0].lower()  # A disk may ignore case.
    is_in_home = prefix == "home" and not {"", ".", ".."} & set(parts) and top not in LEFT_OUT
    may_be_link = top in HOLDS_OTHERS_FILES and len(parts) > 1
    is_plain = member.isdir() or (member.isreg() and not member.issparse())
    if not (is_in_home and (is_plain or (member.issym() and may_be_link))):
        raise BackupError(f"It holds {member.name[:200]!r}, which no backup does.")
    return name


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if member.size + SPARE_BYTES > shutil.disk_usage(path.parent).free:
        raise BackupError("It does not fit on this disk. Make room, or set CRABTALK_HOME.")
    content = tar.extractfile(member)
    assert content
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    is_kept_as_it_was = member.name.split("/")[1] in HOLDS_OTHERS_FILES
    path.chmod(member.mode & (0o777 if is_kept_as_it_was else 0o700) | 0o600)
    os.utime(path, (member.mtime, member.mtime))


def _unlock(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, passphrase: str) -> None:
    content = tar.extractfile(member)
    assert content
    plain = io.BytesIO()
    encryption.decrypt(io.BytesIO(content.read()), plain, passphrase)
    for name, data in msgspec.json.decode(plain.getvalue(), type=dict[str, bytes]).items():
        path = folder / _checked_name(tarfile.TarInfo(f"home/{name}"))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(data)


def _make_links(links: dict[Path, str], folder: Path) -> None:
    """After all the files, and all their folders first, so that nothing is made through one."""
    for link in links:
        link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for link, target in links.items():
        link.symlink_to(target)
    for link in links:
        name = link.relative_to(folder)
        if not stays_inside(link, folder / name.parts[0]):
            raise BackupError(f"It holds {str(name)[:200]!r}, a link that leads outside.")
