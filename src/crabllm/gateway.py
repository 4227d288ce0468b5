"""`Gateway`, which every model call passes through. `Gateway.answer` shows the whole path."""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Self, TypeVar, cast

from msgspec.structs import replace

from crabllm.caller import Caller, Cap, UsageRow
from crabllm.calls import Call, Deployment, Outcome, ResponseHead
from crabllm.calls.neutral import NeutralCall
from crabllm.catalog import Catalog, ModelInfo
from crabllm.chat import NO_USAGE, Event, Finish, Reply, Request, Start, Usage
from crabllm.config import GatewayConfig, KeyConfig, default_home
from crabllm.dialects.assembly import MessageBuilder
from crabllm.errors import ConfigError, Fault, GatewayError
from crabllm.extensions import Extensions
from crabllm.extensions.base import Visit
from crabllm.keys import ANONYMOUS_KEY, allows, reachable
from crabllm.plans import Planner
from crabllm.providers import make_provider
from crabllm.providers.base import Resources
from crabllm.registry import LOCKED, Registry
from crabllm.routing.groups import Groups, Member
from crabllm.routing.router import Router
from crabllm.routing.successors import Successors
from crabllm.routing.table import RoutingTable, fallbacks
from crabllm.spending.advances import Advances
from crabllm.spending.ledger import Ledger
from crabllm.spending.outcome import entry_of, outcome_of, usage_of, with_trouble
from crabllm.spending.prices import Prices
from crabllm.spending.reservation import Reservation
from crabllm.storage import make_storage
from crabllm.storage.base import new_id
from crabllm.storage.entries import LedgerEntry, Retention

log = logging.getLogger(__name__)
T = TypeVar("T")
ANONYMOUS_CALLER = Caller()
CACHE_HIT = (("x-crabllm-cache", "hit"),)
MAX_LOGGED_PROMPT_BYTES = 64 << 10


class Gateway:
    """Calls any configured model. Failures are `GatewayError`s.

    `home` holds downloaded models and caches; by default `$CRABTALK_HOME` or `~/.crabtalk`.
    """

    def __init__(self, config: GatewayConfig, *, home: Path | None = None) -> None:
        home = home or default_home()
        self.resources = Resources(home)
        self.storage = make_storage(config.storage)
        self.storage.on_change = self._documents_changed
        self._prices = Prices(Catalog(home / "cache" / "models.json"))
        self.ledger = Ledger(self.storage, self._prices)
        # One for each endpoint, since a provider limits each of them apart.
        self._routers: defaultdict[str, Router] = defaultdict(Router)
        self.observers: list[Callable[[Outcome], None]] = []
        """Each is told how every call ended. They do not await, so cancelling cannot skip one."""
        self.calls_under_way = 0
        self.default_caps: Callable[[], Sequence[Cap]] = tuple
        """The caps for the calls that name none, such as those which come through the port."""
        self.advances = Advances(self.storage, self.ledger)
        self.successors = Successors()
        self._models_folder = os.fspath(home / "models")
        self._cached_table: tuple[Registry, int, RoutingTable] | None = None
        self.config = config
        self.registry = Registry(config, {}, self.resources, None)
        self.configure(config)

    def configure(self, config: GatewayConfig) -> None:
        """Use new settings, or raise `ConfigError` and keep the old. Calls under way finish."""
        if config.storage != self.config.storage:
            raise ConfigError("storage: cannot change while the gateway runs. Restart it.")
        registry = Registry(config, self.registry.documents, self.resources, self.registry)
        self.extensions = Extensions(config.extensions, self.storage, self.resources, registry)
        kept = self.extensions.request_log
        self.storage.retention = Retention(kept.retention_days * 86_400, kept.max_rows)
        self._prices.override(config.pricing)
        self.config = config
        self._use_registry(registry)

    async def remember_keys(self) -> None:
        """Store that there has been a key, so that a restart without one does not open the port."""
        if self.registry.keys.locked and LOCKED not in self.registry.documents:
            await self.storage.swap(LOCKED, None, b"true")

    @property
    def prices(self) -> Prices:
        return self._prices

    @property
    def models(self) -> list[str]:
        """The listed models and aliases. A provider's patterns may admit more: see `serves`."""
        return self.table.names

    def serves(self, model: str, key: KeyConfig = ANONYMOUS_KEY) -> bool:
        resolved = self.table.resolve(model)
        found = self.table.find(resolved) or self._in_place_of(model, key)
        return allows(key, model, resolved) and bool(reachable(key, found, False))

    async def context_window(self, model: str) -> int | None:
        """How many tokens `model` can hold, where that is known. For a group, the least."""
        await self.table.consult_lists(model)
        resolved = self.table.resolve(model)
        found = self.table.find(resolved) or self._in_place_of(model, ANONYMOUS_KEY)
        if not found and resolved in self.table.pins:
            return None  # The call may bring fallbacks of its own.
        windows = [
            await d.provider.window(d.model) or await self._prices.window(d)
            for d in _distinct_models(found or self.table.deployments(resolved))
        ]
        return min(filter(None, windows), default=None)

    async def model_info(self, model: str) -> ModelInfo | None:
        """The prices of `model`, or None if nobody serves it. For a group, the highest."""
        deployments = _distinct_models(self.table.find(self.table.resolve(model)))
        infos = [await self._prices.of(deployment) for deployment in deployments]
        return max(infos, key=_dearness, default=None)

    async def stream(
        self, request: Request, *, caller: Caller = ANONYMOUS_CALLER
    ) -> AsyncGenerator[Event | Reply]:
        """A `Start`, the reply's events as they come, a `Finish`, and last the whole `Reply`."""
        call, assembly = NeutralCall(request), MessageBuilder()
        async with aclosing(self.answer(call, caller=caller)) as events:
            event = await anext(events)
            assert call.deployment is not None
            provider, model = call.deployment
            yield Start(provider.name, model)
            while not isinstance(event, Finish):
                assembly.add(event)
                yield event
                event = await anext(events)
            await anext(events, None)  # Lets the call end, so that it does not count as aborted.
        yield event
        message = assembly.message()
        if provider.dialect.reply_repairs:
            from crabllm.dialects.chat.markup import without_leaked_reasoning

            message = without_leaked_reasoning(message)
        yield Reply(
            message=message,
            stop=event.stop,
            usage=event.usage,
            provider=provider.name,
            model=model,
            cost_usd=(await self._prices.of(call.deployment)).cost(usage_of(call, call.usage)),
            cut_by=call.limited_by if event.stop == "length" else None,
        )

    async def complete(self, request: Request, *, caller: Caller = ANONYMOUS_CALLER) -> Reply:
        async with aclosing(self.stream(request, caller=caller)) as events:
            return await anext(event async for event in events if isinstance(event, Reply))

    async def embed(
        self, model: str, texts: Sequence[str], *, caller: Caller = ANONYMOUS_CALLER
    ) -> list[list[float]]:
        """One vector for each text, in their order."""
        from crabllm.calls.media import embedding_call, vectors_in

        if not texts:
            return []
        async with aclosing(self.answer(embedding_call(model, texts), caller=caller)) as pieces:
            return vectors_in([piece async for piece in pieces], len(texts))

    async def usage(
        self,
        *,
        since: float = 0,
        labels: Mapping[str, str] | None = None,
        for_user: Callable[[str], bool] | None = None,
    ) -> list[UsageRow]:
        """The ledger's sums for the calls that ended at or after `since` and have `labels`.

        With `for_user`, only the calls whose end user it accepts. That is empty if there was none.
        """
        return await self.ledger.usage(since, labels or {}, self.registry.keys.label, for_user)

    async def answer(
        self, call: Call[T], key: KeyConfig = ANONYMOUS_KEY, caller: Caller = ANONYMOUS_CALLER
    ) -> AsyncGenerator[T]:
        """Run one call: find its plan, run extensions, reserve budget, route, settle and record."""
        started, router = time.monotonic(), self._routers[call.endpoint]
        call.id = call.id or new_id()
        if caller.key:
            key = self.registry.keys.paying(caller.key)
            call.attribution = caller.attribution
        visit = Visit(call, key, caller)
        planner, extensions = self._planner, self.extensions
        plan = reservation = usage = error = begun = None
        estimated = finished = False
        self.calls_under_way += 1
        try:
            plan = planner.find(call, key, caller.local_only, started)
            if plan is None:
                plan = await planner.make(self.table, call, key, caller.local_only)
            candidates = plan.candidates
            call.larger_models, call.failures = candidates.larger_models, candidates.failures
            caps = caller.caps or self.default_caps()
            budgets = extensions.budgets.attach(call, plan.budgets, caller, caps)
            visit.budgets = budgets.all
            if plan.has_hooks and (stored := await extensions.admit(visit)) is not None:
                visit.reply, call.cost_usd = stored, 0.0
                call.is_cached = finished = True
                yield cast(T, ResponseHead("application/json", stored, CACHE_HIT))
                return
            if extensions.watching:
                call.shortcut = None
            if budgets.all:
                reservation = Reservation(
                    call, key, caller, budgets, self.storage, self._prices, plan.tariffs
                )
            reserve = reservation.reserve if reservation else None
            begun = await router.begin(call, candidates.models, reserve)
            async with aclosing(begun.rest):
                if isinstance(begun.first, ResponseHead):
                    visit.reply = begun.first.body
                    if visit.reply is not None and (stated := call.usage):
                        usage = usage_of(call, stated)
                        call.cost_usd = self._cost(call, usage, reservation)  # For its headers.
                else:
                    extensions.show(visit, begun.first)
                yield begun.first
                async for piece in begun.rest:
                    if extensions.watching:
                        extensions.show(visit, piece)
                    yield piece
            finished = True
        except GatewayError as failure:
            error = failure
            if begun and call.deployment:
                call.deployment.provider.attribute_error(error)
                if not error.fault.in_request:
                    router.health.failed(call.deployment, error)
            error.message = self.registry.redact(error.message)
            raise
        except Exception:
            error = GatewayError(Fault.TRANSIENT, "The gateway failed; see its log.", status=500)
            raise
        finally:
            self.calls_under_way -= 1
            if usage is None:
                usage, estimated = _final_usage(call, reservation)
                call.cost_usd = self._cost(call, usage, reservation)
            if reservation:
                reservation.settle(usage, call.cost_usd)
            entry = self._entry(visit, usage, estimated, started, error, finished)
            self._record(visit, entry, extensions)
            if plan is None or plan.has_hooks or self.observers:
                self._conclude(visit, outcome_of(call, entry, error, finished), extensions)

    async def relay(
        self, call: Call[T], key: KeyConfig, pieces: AsyncGenerator[T]
    ) -> AsyncGenerator[T]:
        """Run a call that an agent answers. The ledger gets the agent's own model calls."""
        started, extensions = time.monotonic(), self.extensions
        visit = Visit(call, key, ANONYMOUS_CALLER)
        error, finished = None, False
        try:
            async with aclosing(pieces):
                of_key = extensions.budgets.of_key(key)
                visit.budgets = extensions.budgets.attach(call, of_key, ANONYMOUS_CALLER, ()).all
                await extensions.admit(visit)
                async for piece in pieces:
                    yield piece
            finished = True
        except GatewayError as failure:
            error = failure
            raise
        finally:
            call.cost_usd = 0.0
            entry = self._entry(visit, call.usage or NO_USAGE, False, started, error, finished)
            extensions.conclude(visit, outcome_of(call, entry, error, finished))

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            closing.push_async_callback(self.resources.aclose)
            closing.push_async_callback(self.storage.aclose)
            self.advances.close()
            self.ledger.refusals.flush()
            if self.config.storage.in_memory:
                await self.ledger.abandon()
            else:
                await self.ledger.catch_up()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _in_place_of(self, model: str, key: KeyConfig) -> list[Deployment]:
        """Those of its first fallback, for a model that has lost its providers."""
        resolved, configured = self.table.resolve(model), self.registry.fallback
        names = configured.get(model) or configured.get(resolved, ())
        if group := self.table.group_of(resolved):
            names = (*group.fallback, *names)
        return next(iter(fallbacks(self.table, resolved, names, key, False)), [])

    def _documents_changed(self, documents: dict[str, bytes]) -> None:
        if documents != self.registry.documents:
            self._use_registry(Registry(self.config, documents, self.resources, self.registry))

    def _use_registry(self, registry: Registry) -> None:
        if registry.providers != self.registry.providers:
            self._routers.clear()  # A mended key or address deserves a fresh start.
        self.registry = registry
        self.extensions.use(registry)
        self._planner = Planner(registry, self.extensions)

    @property
    def table(self) -> RoutingTable:
        """The routing table. It includes the downloaded models that no provider lists."""
        try:
            stamp = os.stat(self._models_folder).st_mtime_ns  # noqa: PTH116
        except OSError:
            stamp = 0
        if self._cached_table is None or self._cached_table[:2] != (self.registry, stamp):
            providers = [*self.registry.providers.values()]
            if stamp:
                from crabllm.providers.local import model_store

                listed = {model for provider in providers for model in provider.config.models}
                others = [
                    m for m in model_store.pulled(self.resources.home) if m.name not in listed
                ]
                for name, settings in model_store.providers_for(others).items():
                    providers.append(make_provider(name, settings, self.resources))
            registry, groups = self.registry, None
            if registry.groups:
                groups = Groups(registry.groups, {p.name: p for p in providers}, self.storage)
            table = RoutingTable(
                providers, registry.aliases, registry.pins, self.successors.unlisted, groups
            )
            self._cached_table = (self.registry, stamp, table)
        return self._cached_table[2]

    def _cost(self, call: Call[T], usage: Usage, reservation: Reservation | None) -> float | None:
        if reservation and reservation.hold:
            return reservation.tariff.info.cost(usage) if usage != NO_USAGE else 0.0
        if call.deployment is None or usage == NO_USAGE:
            return 0.0
        info = self._prices.known(call.deployment)
        return info.cost(usage) if info else usage.stated_usd

    def _entry(
        self,
        visit: Visit,
        usage: Usage,
        estimated: bool,
        started: float,
        error: GatewayError | None,
        finished: bool,
    ) -> LedgerEntry:
        call, seconds, now = visit.call, time.monotonic() - started, self.storage.clock()
        model = call.deployment.model if call.deployment else self.table.resolve(call.model)
        labels = visit.caller.labels
        entry = entry_of(call, visit.rights, labels, model, usage, estimated, seconds, now)
        if call.failures or not finished:
            return with_trouble(entry, call, model, error, finished, self.registry.redact)
        return entry

    def _record(self, visit: Visit, entry: LedgerEntry, extensions: Extensions) -> None:
        if extensions.request_log.prompts:
            prompt = visit.body[:MAX_LOGGED_PROMPT_BYTES].decode(errors="replace")
            entry = replace(entry, prompt=self.registry.redact(prompt))
        deployment = visit.call.deployment
        needs_price = entry.cost_usd is None and deployment and not self._prices.known(deployment)
        self.ledger.record(entry, deployment if needs_price else None)

    def _conclude(self, visit: Visit, outcome: Outcome, extensions: Extensions) -> None:
        extensions.conclude(visit, outcome)
        for observer in self.observers:
            try:
                observer(outcome)
            except Exception:
                log.exception("an observer of model calls failed")


def _final_usage(call: Call[T], reservation: Reservation | None) -> tuple[Usage, bool]:
    """What a call that has ended used, and whether that is an estimate."""
    stated = call.usage
    usage = usage_of(call, stated)
    if stated is not None or not call.billable:
        return usage, False
    return (reservation.with_hidden_input(usage) if reservation else usage), True


def _distinct_models(deployments: list[Deployment]) -> list[Deployment]:
    """The providers of one model are taken to be alike, but the members of a group are not."""
    return [d for d in deployments if isinstance(d, Member)] or deployments[:1]


def _dearness(info: ModelInfo) -> float:
    """A model with no price comes first, since nothing is known about what it may cost."""
    if not info.prices:
        return math.inf
    price = info.price(0)
    return price.prompt_cost_per_million + price.completion_cost_per_million
