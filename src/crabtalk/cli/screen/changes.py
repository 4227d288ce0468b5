"""The settings as they are written, with the changes that have not been saved yet."""

from collections.abc import Callable, Mapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from crabllm import ConfigError
from crabllm.config.source import REFERENCE, Source, overlay
from crabtalk.config.edit import SettingsDraft, editing
from crabtalk.config.home import Home
from crabtalk.config.load import load_config, settings_files
from crabtalk.config.names import DEFAULT_AGENT

Change = Callable[[SettingsDraft], None]
Tables = dict[str, dict[str, Any]]


class Changes:
    """The edits that have not been saved yet.

    Saving applies them to the files as they are then, so another's edit meanwhile is kept.
    """

    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self.home = home
        self._environ = environ
        self.unsaved: list[Change] = []
        self._draft = self._read()

    @property
    def providers(self) -> Tables:
        draft = self._draft
        return self._tables(
            [(f, k) for f in (draft.config, draft.keys) for k in ("provider", "providers")]
        )

    @property
    def servers(self) -> Tables:
        draft = self._draft
        tables = self._tables(
            [(file, "mcps") for file in (draft.manifest, draft.config, draft.keys)]
        )
        return {str(table.get("name") or key): table for key, table in tables.items()}

    @property
    def active_model(self) -> str:
        named = self._tables([(self._draft.config, "system")]).get(DEFAULT_AGENT, {}).get("model")
        listed = (model for table in self.providers.values() for model in models_in(table))
        return str(named or next((model for model in listed if "*" not in model), ""))

    @property
    def unset(self) -> list[str]:
        """The variables that the saved files name, and that are not set here."""
        return sorted({*REFERENCE.findall(" ".join(load_config(self.home, self._environ).unset))})

    def make(self, change: Change) -> None:
        change(self._draft)
        self.unsaved.append(change)

    def save(self) -> None:
        """Raises `ConfigError`, and then keeps the changes, so that they can be mended."""
        with editing(self.home, self._environ, allow_unset=True) as draft:
            for change in self.unsaved:
                change(draft)
        self.unsaved = []
        self._draft = self._read()

    def _read(self) -> SettingsDraft:
        try:
            return SettingsDraft(
                *(tomlkit.parse(Source.read(path).text) for path in settings_files(self.home))
            )
        except TOMLKitError as error:
            raise ConfigError(f"The settings cannot be edited here: {error}.") from None

    @staticmethod
    def _tables(places: list[tuple[Any, str]]) -> Tables:
        merged: dict[str, Any] = {}
        for file, key in places:
            table = file.unwrap().get(key)
            if isinstance(table, dict):
                merged = overlay(merged, table)
        return {name: table for name, table in merged.items() if isinstance(table, dict)}


def models_in(provider: Mapping[str, Any]) -> list[str]:
    models = provider.get("models", [])
    return list(map(str, models)) if isinstance(models, list) else []
