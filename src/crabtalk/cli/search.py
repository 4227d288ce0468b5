"""`crabtalk search`."""

from crabtalk.cli.service import service_group
from crabtalk.config.home import Home
from crabtalk.services.service import Ready


async def _run(home: Home, ready: Ready) -> None:
    from crabtalk.plugins.web.server import serve

    await serve(home, ready)


search = service_group("search", "Serve web search and fetching to any MCP client.", _run)
