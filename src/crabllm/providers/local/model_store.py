"""The models that have been pulled. A model's path in the folder gives its name."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from crabllm.config import ProviderConfig

PART = r"[A-Za-z0-9_][\w.-]{0,95}"
NAME = re.compile(rf"(?:(?P<owner>{PART})/)?(?P<name>{PART})(?::(?P<tag>{PART}))?", re.ASCII)
Runner = Literal["llamacpp", "mlx"]


class PulledModel(Struct, frozen=True):
    """A model that has been downloaded."""

    name: str
    kind: Runner
    size: int
    path: str


def gguf_of(home: Path, model: str) -> Path:
    """A name ending in `.gguf` is a path, absolute or inside the folder of models."""
    if model.endswith(".gguf"):
        return home / "models" / (Path.home() / model[2:] if model.startswith("~/") else model)
    return home / "models" / f"{model.replace(':', '/')}.gguf"


def weights_of(home: Path, model: str) -> Path:
    """The folder of an MLX model. A full path stands for itself."""
    own = model.startswith(("/", "~/"))
    return Path(model).expanduser() if own else home / "models" / f"{model}.mlx"


def size_of(path: Path) -> int:
    return sum(each.stat().st_size for each in (path.iterdir() if path.is_dir() else [path]))


def pulled(home: Path) -> list[PulledModel]:
    root, found = home / "models", []
    for path in sorted(path for depth in ("*", "*/*", "*/*/*") for path in root.glob(depth)):
        *folders, stem = path.relative_to(root).with_suffix("").parts
        unfinished = any(folder.endswith((".partial", ".mlx")) for folder in folders)
        with suppress(OSError):  # It was removed this moment, or is a link that leads nowhere.
            if path.suffix == ".gguf" and not unfinished:
                name = f"{'/'.join(folders)}:{stem}" if folders else stem
                found.append(PulledModel(name, "llamacpp", size_of(path), str(path)))
            elif path.suffix == ".mlx" and not unfinished:
                found.append(
                    PulledModel("/".join([*folders, stem]), "mlx", size_of(path), str(path))
                )
    return [model for model in found if NAME.fullmatch(model.name)]


def providers_for(models: list[PulledModel]) -> dict[str, ProviderConfig]:
    return {
        f"local-{kind}": ProviderConfig(
            kind=kind, models=tuple(m.name for m in models if m.kind == kind)
        )
        for kind in dict.fromkeys(model.kind for model in models)
    }


def remove(home: Path, model: str) -> bool:
    """Delete a model and any unfinished download of it. False if there was nothing."""
    if not NAME.fullmatch(model) or model.endswith(".gguf"):
        return False
    wholes = (gguf_of(home, model), weights_of(home, model))
    paths = {path for whole in wholes for path in (whole, whole.with_suffix(".partial"))}
    there = [path for path in paths if os.path.lexists(path)]
    for path in there:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    if there:
        mark_changed(home)
    return bool(there)


def mark_changed(home: Path) -> None:
    """A running gateway looks again when the folder's time has changed."""
    os.utime(home / "models")
