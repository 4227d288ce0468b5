"""What runs around each call, in the order of the settings."""

import logging
from collections.abc import Mapping
from typing import Any

from crabllm import extras
from crabllm.calls import Outcome
from crabllm.config import KeyConfig
from crabllm.config.checking import BadSetting, checked, nearest
from crabllm.extensions import settings
from crabllm.extensions.base import Extension, RegistryView, Visit
from crabllm.extensions.budget import Budgets
from crabllm.extensions.cache import ResponseCache
from crabllm.extensions.logs import Logging
from crabllm.extensions.rate_limit import RateLimits
from crabllm.providers.base import Resources
from crabllm.storage.base import Storage

log = logging.getLogger(__name__)
ENTRY_POINTS = "crabllm.extensions"
BUILT_IN = (
    "cache",
    "rate_limit",
    "usage",
    "budget",
    "logging",
    "request_log",
    "alerts",
    "otel",
    "mask_secrets",
)
ALWAYS = ("rate_limit", "budget")
"""A key may bring limits of its own."""


class Extensions:
    """The configured extensions, whose hooks run in order around each call."""

    def __init__(
        self,
        tables: Mapping[str, Mapping[str, Any]],
        storage: Storage,
        resources: Resources,
        registry: RegistryView,
    ) -> None:
        self._resources, self._registry = resources, registry
        self.request_log = settings.RequestLogSettings()
        names = dict.fromkeys((*tables, *ALWAYS))
        made = {name: self._make(name, dict(tables.get(name, {})), storage) for name in names}
        self.by_name = {name: extension for name, extension in made.items() if extension}
        self._all = list(self.by_name.values())
        self._caches = self._implementing("on_cache_lookup")
        self.watching = self._implementing("on_chunk")

    def use(self, registry: RegistryView) -> None:
        """Forget what was worked out for each key, since the keys, teams or caps have changed."""
        self._registry = registry
        self.budgets.use(registry)
        self._rate_limits.use(registry)

    def has_hooks_for(self, key: KeyConfig) -> bool:
        """Whether `admit` and `conclude` have anything to do for the calls of `key`."""
        return self._all != [self._rate_limits] or bool(self._rate_limits.limits_on(key))

    async def admit(self, visit: Visit) -> bytes | None:
        """The answer, if an extension has it already."""
        for extension in self._all:
            await extension.on_request(visit)
        if self._caches and visit.call.cacheable:
            for extension in self._caches:
                if (body := await extension.on_cache_lookup(visit)) is not None:
                    return body
        return None

    async def guard(self, visit: Visit) -> None:
        """Run only the guardrails, for a request that reaches its provider inside a batch."""
        from crabllm.extensions.guardrails import Guardrail

        for extension in self._all:
            if isinstance(extension, Guardrail):
                await extension.on_request(visit)

    def show(self, visit: Visit, chunk: Any) -> None:
        for extension in self.watching:
            extension.on_chunk(visit, chunk)

    def conclude(self, visit: Visit, outcome: Outcome) -> None:
        failed = outcome.error or outcome.aborted
        for extension in self._all:
            try:
                if failed:
                    extension.on_error(visit, outcome)
                else:
                    extension.on_response(visit, outcome)
            except Exception:
                log.exception("the extension %s failed", type(extension).__name__)

    def _implementing(self, hook: str) -> list[Extension]:
        return [e for e in self._all if getattr(type(e), hook) is not getattr(Extension, hook)]

    def _make(self, name: str, table: dict[str, Any], storage: Storage) -> Extension | None:
        key = "extensions", name
        match name:
            case "cache":
                return ResponseCache(checked(table, settings.CacheSettings, key), storage)
            case "rate_limit":
                rates = checked(table, settings.RateSettings, key)
                self._rate_limits = RateLimits(rates, storage, self._registry)
                return self._rate_limits
            case "budget":
                self.budgets = Budgets(checked(table, settings.BudgetSettings, key), self._registry)
                return None  # It has no hooks: the gateway asks it for each call's budgets.
            case "logging":
                return Logging(checked(table, settings.LoggingSettings, key))
            case "alerts":
                from crabllm.extensions.alerts import Alerts

                alerts = checked(table, settings.AlertSettings, key)
                return Alerts(alerts, storage, self._resources, lambda: self._registry)
            case "otel":
                if not extras.is_installed("otel"):
                    raise BadSetting(key, extras.advice("otel"))
                from crabllm.extensions.tracing import Tracing

                return Tracing(checked(table, settings.TracingSettings, key), self._resources)
            case "mask_secrets":
                from crabllm.extensions.masking import SecretMasking

                masking = checked(table, settings.MaskingSettings, key)
                return SecretMasking(masking, lambda: self._registry)
            # These two read the ledger, which is always kept.
            case "request_log":
                self.request_log = checked(table, settings.RequestLogSettings, key)
                return None
            case "usage":
                checked(table, settings.UsageSettings, key)
                return None
        return _installed(name, table)


def _installed(name: str, table: dict[str, Any]) -> Extension:
    from importlib.metadata import entry_points

    key, points = ("extensions", name), entry_points(group=ENTRY_POINTS)
    if name not in points.names:
        advice = nearest(name, [*BUILT_IN, *points.names])
        raise BadSetting(key, f"no such extension is installed. {advice}")
    try:
        extension = points[name].load()(table)
    except Exception as error:
        raise BadSetting(key, f"cannot start: {type(error).__name__}: {error}") from error
    if not isinstance(extension, Extension):
        raise BadSetting(key, "its entry point must return a crabllm.Extension.")
    return extension
