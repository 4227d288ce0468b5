"""`web_search` and `web_fetch`. What they need is imported when one is first called."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from crabtalk.config.project import ProjectSettings
from crabtalk.sdk import (
    Access,
    Arguments,
    Plugin,
    Tool,
    ToolContext,
)

if TYPE_CHECKING:
    from crabtalk.plugins.web.pages import PageReader
    from crabtalk.plugins.web.search import Searcher


class WebSearch(Arguments, frozen=True):
    """Search the web. Gives titles, URLs and snippets."""

    query: Annotated[str, Meta(min_length=1, max_length=500)]

    def access(self, context: ToolContext) -> Access:
        return Access(source="web")


class WebFetch(Arguments, frozen=True):
    """Read a web page or PDF as Markdown. A long one comes in pages."""

    url: Annotated[str, Meta(max_length=8000)]
    page: Annotated[int, Meta(ge=1)] = 1

    def access(self, context: ToolContext) -> Access:
        from crabtalk.plugins.web.addresses import with_scheme

        return Access("fetch", with_scheme(self.url), "web")


class WebPlugin(Plugin):
    """Searches the web, and reads pages."""

    order = 30
    _searcher: "Searcher | None" = None

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("web_search", WebSearch, self.web_search, read_only=True),
            Tool("web_fetch", WebFetch, self.web_fetch, read_only=True),
        ]

    def warnings(self) -> list[str]:
        return self._searcher.warnings(self.host.config.file.web) if self._searcher else []

    async def web_search(self, call: WebSearch, context: ToolContext) -> str:
        from crabtalk.plugins.web.search import Searcher

        self._searcher = self._searcher or Searcher()
        return await self._searcher.search(call.query, self.host.config.file.web)

    async def web_fetch(self, call: WebFetch, context: ToolContext) -> str:
        from crabtalk.plugins.web.addresses import FetchPolicy

        project = ProjectSettings.load(self.host.home, context.cwd)
        rules = [*project.deny, *project.ask]
        policy = FetchPolicy.of(self.host.config.file, context.principal.owner, rules)
        return await self._pages.read(call.url, call.page, policy, context.result_limit)

    @cached_property
    def _pages(self) -> "PageReader":
        from crabtalk.plugins.web.pages import PageReader

        return PageReader()
