"""A project's own settings, which count only as they were when the user trusted them."""

import hashlib
import json
from pathlib import Path

from crabllm import ConfigError
from crabllm.config.source import Source, Sources
from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import NewerFormat, refuse_newer
from crabtalk.config.home import Home, repository_top
from crabtalk.config.schema import ProjectFile

FILE = Path(".crabtalk", "config.toml")


class Project:
    """One project's settings file, and whether the user has trusted it."""

    def __init__(self, home: Home, source: Source) -> None:
        self._store = home.root / "trusted.json"
        self.source = source
        self._digest = hashlib.sha256(source.text.encode()).hexdigest()

    @classmethod
    def around(cls, home: Home, cwd: Path) -> "Project | None":
        """The settings in `cwd`, else in the root of its repository. Raises `ConfigError`."""
        root = repository_top(cwd) or cwd
        for path in (cwd / FILE, root / FILE):
            if path.is_file() and path.parent not in (home.root, Path.home() / FILE.parent):
                return cls(home, Source.read(path))
        return None

    @property
    def settings(self) -> ProjectFile:
        return Sources([self.source], {}).convert(ProjectFile)

    @property
    def is_trusted(self) -> bool:
        return self._trusted().get(str(self.source.path)) == self._digest

    def set_trusted(self, trusted: bool) -> None:
        files = {path: d for path, d in self._trusted().items() if path != str(self.source.path)}
        files |= {str(self.source.path): self._digest} if trusted else {}
        replace_file(
            self._store, json.dumps({"format": 1, "files": files}, indent=2).encode(), 0o600
        )

    def _trusted(self) -> dict[str, str]:
        try:
            refuse_newer(self._store)
            return dict(json.loads(self._store.read_bytes())["files"])
        except FileNotFoundError:
            return {}
        except NewerFormat as error:
            raise ConfigError(f"{error}.") from None
        except (ValueError, LookupError, TypeError):
            raise ConfigError(f"{self._store} is damaged. Delete it, and trust again.") from None
