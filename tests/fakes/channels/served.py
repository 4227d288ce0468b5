"""The HTTP server under the fakes."""

import asyncio
import threading
import time
from abc import abstractmethod
from functools import cached_property

from aiohttp import web

from tests.fakes.channels import Platform, Refusal


class Served(Platform):
    def __enter__(self):
        self._loop, self._barred, self.sockets = asyncio.new_event_loop(), {}, []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.run(self._serve())
        return self

    def __exit__(self, *_):
        self.run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @cached_property  # A request may still be under way when the port has closed.
    def url(self):
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    @property
    def elsewhere(self):
        """An address that is not the platform's. Any request to it is a fault."""
        return f"http://127.0.0.1:{self._runner.addresses[1][1]}"

    @abstractmethod
    async def handle(self, request):
        """Returns a response, or what goes as JSON. Raises `Refusal`."""

    @abstractmethod
    def refuse(self, refusal):
        """The response that says so."""

    def run(self, work):
        """From the test's thread."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(30)

    async def wait_for(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def fields(self, request):
        """Of the query, and of JSON or a form. A file is its name and its bytes."""
        if request.content_type == "application/json" and request.body_exists:
            return {**request.query, **await request.json()}
        return {
            name: (v.filename, v.file.read()) if isinstance(v, web.FileField) else v
            for name, v in {**request.query, **await request.post()}.items()
        }

    def meet_trouble(self, chat):
        if time.monotonic() < self._barred.get(chat, 0):
            raise Refusal("a message came during a flood wait")
        match self.trouble.pop(0) if self.trouble else None:
            case "outage":
                raise Refusal("Service Unavailable", 503, fault=False)
            case "markup":
                raise Refusal("can't parse the markup", fault=False)
            case "throttle":
                self._barred[chat] = time.monotonic() + 1
                raise Refusal("Too Many Requests", 429, fault=False)

    async def _serve(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._guarded)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        for _ in range(2):
            await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    async def _guarded(self, request):
        try:
            if f"http://{request.host}" != self.url:
                raise Refusal("a request went to another host")
            result = await self.handle(request)
        except Refusal as refusal:
            self.faults += [f"{request.path}: {refusal}"] * refusal.fault
            return self.refuse(refusal)
        except ConnectionError:
            return web.Response()
        except Exception as error:
            self.faults.append(f"{request.path}: {error!r}")
            raise
        return result if isinstance(result, web.StreamResponse) else web.json_response(result)
