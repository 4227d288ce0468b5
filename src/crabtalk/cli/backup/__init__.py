"""`crabtalk backup`."""

import os
import signal
import sys
from pathlib import Path

import click

from crabllm import ConfigError
from crabllm.providers.local.download import size_text
from crabllm.sqlite import explain_os_error
from crabtalk.cli.backup import archive, encryption, relocation, restoring, secret_files
from crabtalk.cli.backup.archive import BackupError, Manifest
from crabtalk.cli.common import CliError, safe_for_terminal, warn
from crabtalk.config.home import Home
from crabtalk.config.load import load_config, settings_files

PASSPHRASE_VARIABLE = "CRABTALK_BACKUP_PASSPHRASE"


@click.group()
def backup() -> None:
    """Save the whole home in one file, or bring it back."""
    for ending in (signal.SIGTERM, signal.SIGHUP):  # Like Ctrl-C, so that no copy is left behind.
        if signal.getsignal(ending) != signal.SIG_IGN:  # As it is under `nohup`.
            signal.signal(ending, signal.default_int_handler)


@backup.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--encrypt", is_flag=True, help="Ask for a passphrase, and encrypt all of it.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def create(file: Path, encrypt: bool, force: bool) -> None:
    """Write a backup. The daemon can go on running."""
    home, file = Home(), file.resolve()
    if not home.root.is_dir():
        raise CliError(f"There is nothing to save, since {home.root} does not exist.", 2)
    if file.exists() and not (force and file.is_file()):
        raise CliError(f"{file} exists. Choose another name, or replace it with --force.", 2)
    if file.is_relative_to(home.root) and not file.is_relative_to(home.backups):
        raise CliError(f"The next backup would hold this one. Put it in {home.backups}.", 2)
    if file.parent == home.backups:
        home.backups.mkdir(mode=0o700, exist_ok=True)
    if not file.parent.is_dir():
        raise CliError(f"There is no folder {file.parent}.", 2)
    passphrase = _passphrase(is_new=True) if encrypt else os.environ.get(PASSPHRASE_VARIABLE, "")
    try:
        for_secrets = "" if passphrase else secret_files.make_passphrase()
        warn(archive.create(home, file, passphrase, secrets_passphrase=for_secrets))
    except BackupError as error:
        raise CliError(f"No backup was made. {error}") from None
    except OSError as error:
        raise CliError(f"No backup was made. {explain_os_error(error, file.parent)}") from None
    click.echo(
        safe_for_terminal(f"Saved {home.root} in {file} ({size_text(file.stat().st_size)}).")
    )
    if not passphrase:
        kept_in = secret_files.passphrase_file()
        advice = (
            f"Its keys and logins are locked with the passphrase in {kept_in}. "
            "Keep a copy of that elsewhere, since another machine needs it.\n"
            "Your conversations and memory are not locked. To lock everything, use --encrypt."
        )
        click.echo(safe_for_terminal(advice))


@backup.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Bring a backup back, with its settings, into an empty home."""
    home = Home()
    try:
        if encryption.is_encrypted(file):
            passphrase = _passphrase(is_new=False)
        else:
            passphrase = os.environ.get(PASSPHRASE_VARIABLE) or secret_files.kept_passphrase()
        manifest = restoring.restore(home, file, passphrase)
    except BackupError as error:
        raise CliError(f"{file} was not restored. {error}") from None
    except OSError as error:
        raise CliError(f"{file} was not restored. {explain_os_error(error, home.root)}") from None
    click.echo(safe_for_terminal(f"Restored {file} into {home.root}."))
    warn(_still_locked(manifest) + _what_is_missing(home, manifest))
    if manifest.services:
        commands = ", ".join(f"`crabtalk {name} start`" for name in manifest.services)
        click.echo(safe_for_terminal(f"Once the old home's services have stopped, run {commands}."))


def _passphrase(is_new: bool) -> str:
    if given := os.environ.get(PASSPHRASE_VARIABLE):
        return given
    if not sys.stdin.isatty():
        raise CliError(f"It needs a passphrase. Set {PASSPHRASE_VARIABLE}, or use a terminal.", 2)
    return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=is_new, err=True))


def _still_locked(manifest: Manifest) -> list[str]:
    if not manifest.locked:
        return []
    return [
        f"The keys and logins in {', '.join(manifest.locked)} were not restored. To get "
        f"them, set {PASSPHRASE_VARIABLE} to the line in ~/{secret_files.passphrase_file().name} "
        "on the machine that made the backup, move this home away, and restore again."
    ]


def _what_is_missing(home: Home, manifest: Manifest) -> list[str]:
    """What the settings and the jobs take from outside the home, which no backup holds."""
    try:
        warnings = list(load_config(home, os.environ).unset)
    except ConfigError as error:
        warnings = [str(error)]
    if manifest.home and manifest.home != str(home.root):
        old_path = f"{manifest.home}/".encode()
        warnings += [
            f"{path} names a path in the old home, {manifest.home}."
            for path in (*settings_files(home), home.crons)
            if path.is_file() and old_path in path.read_bytes()
        ]
    return warnings + relocation.jobs_without_a_folder(home)
