"""Requests about packages."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import asdict

from crabllm import ConfigError
from crabtalk.config.text import utf8
from crabtalk.hub import HubContext, HubError, catalog, store
from crabtalk.plugins.packages import PackagesPlugin
from crabtalk.protocol import pb
from crabtalk.sdk import Refused

log = logging.getLogger(__name__)


async def list_packages(plugin: PackagesPlugin, request: pb.ListPackagesMsg) -> pb.PackageList:
    found = pb.PackageList()
    for package in plugin.host.config.packages:
        about = package.manifest.package
        found.packages.add(name=package.id, description=about.description, commit=about.commit)
    return found


async def search_hub(plugin: PackagesPlugin, request: pb.SearchHubMsg) -> pb.HubPackageList:
    try:
        context = _hub_context(plugin, lambda _, text: log.warning("%s", text))
        found = await catalog.search(context, request.query)
    except HubError as error:
        raise Refused(400 if error.exit_code == 2 else 500, str(error)) from None
    return pb.HubPackageList(packages=[pb.HubPackageInfo(**asdict(each)) for each in found])


def install_package(
    plugin: PackagesPlugin, request: pb.InstallPackageMsg
) -> AsyncGenerator[pb.HubEvent]:
    async def install(context: HubContext) -> str:
        if store.is_installed(plugin.host.home, request.package) and not request.force:
            context.report("step", f"{request.package} is installed.")
            return ""
        install_request = store.InstallRequest(request.package, request.branch, request.path)
        async with store.prepared(context, install_request) as prepared:
            context.report("step", prepared.plan.text)
            if request.plan and request.plan != prepared.plan.digest:
                raise HubError("The package has changed since its preview. Look at it again.")
            if not request.preview:
                await prepared.install()
        return prepared.plan.digest

    return _events(plugin, install)


def uninstall_package(
    plugin: PackagesPlugin, request: pb.UninstallPackageMsg
) -> AsyncGenerator[pb.HubEvent]:
    async def uninstall(context: HubContext) -> str:
        await asyncio.to_thread(store.remove, context, request.package)
        return ""

    return _events(plugin, uninstall)


def _hub_context(plugin: PackagesPlugin, report: Callable[[str, str], None]) -> HubContext:
    return HubContext(plugin.host.home, plugin.host.config, plugin.host.environ, report)


async def _events(
    plugin: PackagesPlugin, work: Callable[[HubContext], Awaitable[str]]
) -> AsyncGenerator[pb.HubEvent]:
    """A client that leaves cancels the work."""
    # Bounded by the limit on a set-up's output.
    events: asyncio.Queue[pb.HubEvent | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def report(kind: str, text: str) -> None:
        event = pb.HubEvent()
        if kind == "output":
            event.setup_output.content = utf8(text)
        else:
            getattr(event, kind).message = utf8(text)
        loop.call_soon_threadsafe(events.put_nowait, event)

    task = asyncio.ensure_future(work(_hub_context(plugin, report)))
    task.add_done_callback(lambda _: events.put_nowait(None))
    try:
        while (event := await events.get()) is not None:
            yield event
        done = pb.HubDone(plan=task.result())
    except (HubError, ConfigError, OSError) as error:
        done = pb.HubDone(error=utf8(str(error)))
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        plugin.host.refresh_settings()
    yield pb.HubEvent(done=done)
