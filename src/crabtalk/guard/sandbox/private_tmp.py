"""A session's own `/tmp`: a folder in the home, with the host's newest entries mounted into it."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

TMP = Path("/tmp")


class PrivateTmp:
    """Each mount leaves an empty file or folder behind, and these are told from the agent's own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._record = folder.with_name("mount-points.json")
        folder.mkdir(parents=True, exist_ok=True)
        self._mount_points: set[str] = set()
        with suppress(OSError, ValueError):
            self._mount_points = set(json.loads(self._record.read_bytes()))

    def holds(self, name: str) -> bool:
        """Whether the session's commands have made an entry of that name."""
        return name not in self._mount_points and os.path.lexists(self.folder / name)

    def prepare(self, mounts: Collection[Path]) -> None:
        """Clear away old mount points, and whatever is in the way of the new ones."""
        inside = [path.relative_to(TMP) for path in mounts if TMP in path.parents]
        wanted = {path.parts[0] for path in inside}
        for name in self._mount_points - wanted:
            _remove_if_empty(self.folder / name)
        for path in inside:
            for part in (*reversed(path.parents), path):
                place = self.folder / part
                # Bubblewrap would follow a link, and make its mount point outside.
                is_misfit = place.exists() and place.is_dir() != (TMP / part).is_dir()
                if place.is_symlink() or is_misfit:
                    place.rename(place.with_name(f"{place.name[:200]}.{os.urandom(4).hex()}"))
        self._mount_points = wanted
        self._record.write_text(json.dumps(sorted(wanted)))


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        if path.is_symlink():
            return
        if not path.is_dir():
            if not path.stat().st_size:
                path.unlink()
        elif not any(files for _, _, files in os.walk(path)):
            shutil.rmtree(path)
