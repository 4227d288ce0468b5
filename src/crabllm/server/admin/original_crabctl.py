"""The reports where, and as, the original `crabctl` 0.0.25 asks for them."""

from msgspec import Struct
from msgspec.structs import asdict

from crabllm.gateway import Gateway
from crabllm.server.admin import reports


class NamedQuery(Struct, frozen=True, kw_only=True):
    """The filters of `/v1/admin/usage`."""

    name: str | None = None
    model: str | None = None


class NamedUsage(reports.KeyUsage, frozen=True, kw_only=True):
    """One row of `/v1/admin/usage`."""

    name: str


class AuditRecord(reports.Tokens, frozen=True, kw_only=True):
    """One row of `/v1/admin/logs`."""

    request_id: str
    timestamp: reports.Milliseconds
    principal: str
    provider: str
    cost_micros: int
    latency_ms: int
    status: int


async def get_usage_by_name(gateway: Gateway, query: NamedQuery) -> list[NamedUsage]:
    """`/v1/usage`, for the original crabctl."""
    rows = await reports.get_usage(gateway, reports.UsageQuery(key=query.name, model=query.model))
    return [NamedUsage(name=row.key, **asdict(row)) for row in rows]


async def get_audit_records(gateway: Gateway, query: reports.LogQuery) -> list[AuditRecord]:
    """`/v1/logs`, for the original crabctl."""
    return [
        AuditRecord(
            request_id=call.id,
            timestamp=call.timestamp,
            principal=call.key,
            provider=call.provider,
            cost_micros=round((call.cost_usd or 0) * 1e6),
            latency_ms=round(call.latency_ms),
            status=call.status,
            **{name: getattr(call, name) for name in reports.Tokens.__struct_fields__},
        )
        for call in await reports.get_logs(gateway, query)
    ]
