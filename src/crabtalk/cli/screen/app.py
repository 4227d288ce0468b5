"""Two tabs of things to edit, and the keys that edit them."""

from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Footer, Label, OptionList

from crabllm import ConfigError
from crabllm.providers.presets import PRESETS
from crabtalk.cli.screen.changes import Changes, models_in
from crabtalk.cli.screen.entries import CUSTOM, provider_form, server_form, set_provider
from crabtalk.cli.screen.forms import Choice, Field, Form, Values
from crabtalk.client.describe import one_line

PROVIDERS_TAB = "Providers"
MCPS_TAB = "MCPs"
TABS = (PROVIDERS_TAB, MCPS_TAB)
SAVE = "Save and quit"
DISCARD = "Quit without saving"


class ConfigScreen(App[None]):
    """The full-screen editor of providers and MCP servers."""

    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #tabs, #news { padding: 0 1; width: 100%; }
    #rows { height: 1fr; }
    ModalScreen { align: center middle; }
    .dialog { width: 76; max-width: 100%; height: auto; max-height: 100%; padding: 1 2;
              background: $panel; }
    .dialog Label { width: 100%; }
    .dialog Input { border: round $primary; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "switch", "Other tab", priority=True),
        ("n", "new", "New"),
        ("m", "model", "Add model"),
        ("a", "activate", "Set active"),
        ("d", "delete", "Delete"),
        ("ctrl+s", "save", "Save"),
        ("q", "leave", "Quit"),
        Binding("ctrl+q,ctrl+c", "leave", show=False, priority=True),
    ]

    def __init__(self, changes: Changes) -> None:
        super().__init__()
        self._changes = changes
        self._tab = PROVIDERS_TAB
        self._rows: list[tuple[str, str]] = []
        """The provider or server of each row, and its model if it is a model's row."""

    def compose(self) -> ComposeResult:
        yield Label(id="tabs")
        yield OptionList(id="rows")
        yield Label(id="news")
        yield Footer()

    def on_mount(self) -> None:
        self._draw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if len(self.screen_stack) > 1:
            return action.startswith("focus")
        return self._tab == PROVIDERS_TAB or action not in ("model", "activate")

    def action_switch(self) -> None:
        self._tab = MCPS_TAB if self._tab == PROVIDERS_TAB else PROVIDERS_TAB
        self.query_one("#rows", OptionList).highlighted = None
        self._draw()
        self.refresh_bindings()

    def on_option_list_option_selected(self) -> None:
        form = provider_form if self._tab == PROVIDERS_TAB else server_form
        self._open(form(self._changes, self._chosen[0]))

    def action_new(self) -> None:
        def chosen(preset: str | None) -> None:
            if preset:
                self._open(provider_form(self._changes, preset=preset))

        if self._tab == PROVIDERS_TAB:
            self.push_screen(Choice("Which service?", [*PRESETS, CUSTOM]), chosen)
        else:
            self._open(server_form(self._changes))

    def action_model(self) -> None:
        def accept(values: Values) -> None:
            if not values["model"]:
                raise ValueError("Type the model's name as its provider spells it.")
            self._set_models(name, [*models_in(self._changes.providers[name]), values["model"]])

        if name := self._chosen[0]:
            self._open(Form(f"Add a model to {name}", [Field("model", "Model")], accept))

    def action_activate(self) -> None:
        name, model = self._chosen
        model = model or next(iter(models_in(self._changes.providers.get(name, {}))), "")
        usable = bool(model) and "*" not in model
        if usable:
            self._changes.make(lambda draft: draft.set_model(model))
        self._draw("" if usable else "Choose a model first. m adds one.")

    def action_delete(self) -> None:
        (name, model) = self._chosen
        active = self._changes.active_model
        if model:
            self._set_models(
                name, [m for m in models_in(self._changes.providers[name]) if m != model]
            )
        elif name and self._tab == PROVIDERS_TAB:
            self._changes.make(lambda draft: draft.delete_provider(name))
        elif name:
            self._changes.make(lambda draft: draft.delete_mcp(name))
        listed = [m for provider in self._changes.providers.values() for m in models_in(provider)]
        gone = (
            self._tab == PROVIDERS_TAB
            and active == self._changes.active_model
            and active not in listed
        )
        self._draw(f"{active} is no longer listed. Set another active." if gone and active else "")

    def action_save(self) -> bool:
        try:
            self._changes.save()
            unset = ", ".join(self._changes.unset)
        except (ConfigError, OSError) as error:
            self._draw(str(error))
            return False
        advice = f" Export {unset}, then run `crabtalk --reload`." if unset else ""
        self._draw(f"Saved in {self._changes.home.root}.{advice}")
        return True

    def action_leave(self) -> None:
        def decided(answer: str | None) -> None:
            if answer == DISCARD or (answer == SAVE and self.action_save()):
                self.exit()

        if self._changes.unsaved:
            self.push_screen(Choice("There are unsaved changes.", [SAVE, DISCARD]), decided)
        else:
            self.exit()

    @property
    def _chosen(self) -> tuple[str, str]:
        index = self.query_one("#rows", OptionList).highlighted
        return ("", "") if index is None else self._rows[index]

    def _set_models(self, name: str, models: list[str]) -> None:
        set_provider(self._changes, name, {"models": list(dict.fromkeys(models))})

    def _open(self, form: Form) -> None:
        def closed(save: bool | None) -> None:
            if save:
                self.action_save()
            else:
                self._draw()

        self.push_screen(form, closed)

    def _draw(self, news: str = "") -> None:
        rows = self._lines()
        listing = self.query_one("#rows", OptionList)
        index = listing.highlighted or 0
        self._rows = list(rows)
        listing.clear_options().add_options(rows.values())
        listing.highlighted = min(index, len(rows) - 1) if rows else None
        tabs = [(f" {tab} ", "bold reverse" if tab == self._tab else "dim") for tab in TABS]
        unsaved = "  unsaved changes" if self._changes.unsaved else ""
        self.query_one("#tabs", Label).update(Text.assemble(*tabs, (unsaved, "yellow")))
        advice = "Enter edits the chosen one." if rows else "Nothing here yet. Press n to add one."
        self.query_one("#news", Label).update(Text(news or advice))

    def _lines(self) -> dict[tuple[str, str], Text]:
        changes = self._changes
        lines = {}
        tables = changes.providers if self._tab == PROVIDERS_TAB else changes.servers
        for name, table in tables.items():
            about = next(filter(None, map(table.get, ("base_url", "kind", "command", "url"))), "")
            lines[name, ""] = Text.assemble(
                (one_line(name, 50), "bold"), (f"  {one_line(str(about), 80)}", "dim")
            )
            for model in models_in(table):
                active = ("  active" if model == changes.active_model else "", "green")
                lines[name, model] = Text.assemble(f"    {one_line(model, 100)}", active)
        return lines
