"""Find, load and call the plug-ins. One that fails is reported, and the others go on."""

import logging
import os
import sys
from collections.abc import Iterator
from configparser import ConfigParser, Error
from contextlib import contextmanager, suppress
from pkgutil import resolve_name
from typing import Any

from crabtalk.sdk import CannotStart, Command, Event, Host, Plugin, Tool

GROUP = "crabtalk.plugins"
RESERVED_TOOLS = ("find_tools", "call_tool")
NONE_FOUND = "No plug-in was found, so the agent has no tools. Install crabtalk again."
log = logging.getLogger(__name__)


class Plugins:
    """The loaded plug-ins, in the order in which they appear in the prompt."""

    def __init__(self) -> None:
        self._by_name: dict[str, Plugin] = {}
        self._tools: dict[Plugin, list[Tool[Any]]] = {}
        self._commands: dict[Plugin, list[Command]] = {}
        self._problems: dict[str, str] = {}
        """The latest of each plug-in, by its name."""

    def __iter__(self) -> Iterator[Plugin]:
        return iter(list(self._by_name.values()))

    @property
    def tools(self) -> list[Tool[Any]]:
        return [tool for plugin in self for tool in self._tools[plugin]]

    @property
    def commands(self) -> dict[str, Command]:
        return {command.name: command for plugin in self for command in self._commands[plugin]}

    @property
    def warnings(self) -> list[str]:
        found: list[str] = []
        for plugin in self:
            with self.surviving(plugin):
                found += plugin.warnings()
        return [*self._problems.values(), *found]

    @contextmanager
    def surviving(self, plugin: Plugin) -> Iterator[None]:
        """For a call into a plug-in: a failure is logged, shown by `doctor`, and ends nothing."""
        try:
            yield
        except CannotStart:
            raise
        except Exception as error:
            name = next(name for name, known in self._by_name.items() if known is plugin)
            log.exception("the plug-in %s failed", name)
            # Not the error's text, which may hold a secret. The log is redacted.
            problem = f"The plug-in {name} failed with {type(error).__name__}. The log has more."
            self._problems[name] = problem

    def tools_of(self, plugin: Plugin) -> list[Tool[Any]]:
        return self._tools[plugin]

    def load(self, host: Host) -> None:
        """Make every installed plug-in. Nothing is started."""
        classes: list[tuple[int, str, type[Plugin]]] = []
        for name, reference in installed_plugins().items():
            try:
                found = resolve_name(reference)
                if not (isinstance(found, type) and issubclass(found, Plugin)):
                    raise TypeError(f"{reference} is not a subclass of crabtalk.sdk.Plugin")
                classes.append((int(found.order), name, found))
            except (Exception, SystemExit) as error:
                self._report(name, error)
        for _, name, plugin_class in sorted(classes):
            try:
                self.add(name, plugin_class(host))
            except (Exception, SystemExit) as error:
                self._report(name, error)
        if not (self._by_name or self._problems):
            self._problems[""] = NONE_FOUND

    def add(self, name: str, plugin: Plugin) -> None:
        """Raises `ValueError` if it brings a name that is taken."""
        tools, commands = list(plugin.tools()), list(plugin.commands())
        taken = {*RESERVED_TOOLS, *(tool.name for tool in self.tools)}
        for tool in tools:
            if tool.name in taken:
                raise ValueError(f"there is already a tool named {tool.name}")
            tool.spec  # noqa: B018  # Arguments that cannot be described fail now, not in a turn.
        for command in commands:
            if command.name in self.commands:
                raise ValueError(f"there is already a command named /{command.name}")
        self._by_name[name], self._tools[plugin], self._commands[plugin] = plugin, tools, commands

    async def start(self) -> None:
        for name, plugin in list(self._by_name.items()):
            try:
                await plugin.start()
            except (Exception, SystemExit) as error:
                del self._by_name[name]
                self._report(name, error)

    def start_background_tasks(self) -> None:
        for plugin in self:
            with self.surviving(plugin):
                for name, work in plugin.background_tasks().items():
                    plugin.host.supervise(name, work)

    async def stop(self) -> None:
        for plugin in reversed(list(self)):
            with self.surviving(plugin):
                await plugin.stop()

    def refresh(self, settings_changed: bool) -> None:
        for plugin in self:
            with self.surviving(plugin):
                plugin.refresh(settings_changed)

    async def emit(self, event: Event, must_be_stored: bool = False) -> None:
        """With `must_be_stored`, a plug-in's `OSError` is raised, so that it can be tried again."""
        storage_error = None
        for plugin in self:
            with self.surviving(plugin):
                try:
                    await plugin.on_event(event)
                except OSError as error:
                    log.warning("%s could not be stored: %s", type(event).__name__, error)
                    storage_error = error
        if storage_error and must_be_stored:
            raise storage_error

    def _report(self, name: str, error: BaseException) -> None:
        problem = f"The plug-in {name} could not be loaded, and is skipped: {error!r}."
        log.warning("%s", problem, exc_info=not isinstance(error, ImportError))
        self._problems[name] = problem


def installed_plugins() -> dict[str, str]:
    """The name and the `module:Class` of each entry point in the group.

    `importlib.metadata` gives the same, but loading it would add a tenth to the daemon's start.
    """
    found: dict[str, str] = {}
    for text in _entry_point_files():
        if f"[{GROUP}]" in text:
            parser = ConfigParser(delimiters="=", interpolation=None, strict=False)
            with suppress(Error):
                parser.read_string(text)
                found = dict(parser[GROUP]) | found  # The first on the path wins, as for imports.
    return found


def _entry_point_files() -> Iterator[str]:
    for folder in sys.path:
        with suppress(OSError), os.scandir(folder or ".") as entries:
            for entry in entries:
                if entry.name.endswith((".dist-info", ".egg-info")):
                    path = f"{entry.path}/entry_points.txt"
                    with suppress(OSError, ValueError), open(path, encoding="utf-8") as file:  # noqa: PTH123
                        yield file.read()
