"""The requests for what has been spent, and for spending outside the daemon."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from msgspec.structs import replace

from crabllm import Usage
from crabtalk.agent.errors import Refused
from crabtalk.agent.principal import GUEST_PREFIX, MEMBER_PREFIX, OWNER, address_of
from crabtalk.config.load import Config
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb
from crabtalk.runtime.people import require_member

MAX_USD = 1e9
MAX_TOKENS = 10**15
MAX_NAME_LENGTH = 512


async def get_usage(daemon: Daemon, request: pb.GetUsageMsg) -> pb.UsageReport:
    first_day = date.today() - timedelta(days=min(request.days or 30, 3650) - 1)
    since = datetime.combine(first_day, time()).timestamp()
    found = await daemon.runtime.gateway.usage(
        since=since,
        labels={"session": str(request.session)} if request.session else {},
        for_user=_matcher_for(daemon.config, request.person) if request.person else None,
    )
    rows = (
        pb.UsageRow(
            day=row.day,
            model=row.model,
            agent=row.agent,
            job=row.job,
            calls=row.calls,
            prompt_tokens=row.usage.prompt,
            completion_tokens=row.usage.output,
            cache_hit_tokens=row.usage.cache_read,
            cost_usd=row.cost_usd,
            crashed_usd=row.crashed_usd,
        )
        for row in found
    )
    caps = daemon.config.file.people.get(request.person) or daemon.config.file.limits
    return pb.UsageReport(rows=rows, day_cap_usd=caps.day_usd)


def _matcher_for(config: Config, person: str) -> Callable[[str], bool]:
    """Which of the ledger's end users are that person. The owner has all that is no member's."""
    if person == OWNER:
        return lambda user: not user.startswith(MEMBER_PREFIX)
    if person.startswith(GUEST_PREFIX):  # A chat app does not know which senders are members.
        member = config.members.get(person.removeprefix(GUEST_PREFIX))
        wanted = address_of(member) if member else person
        return lambda user: user == wanted
    require_member(config, person)
    return lambda user: user == address_of(person)


async def reserve_spending(daemon: Daemon, request: pb.ReserveSpendingMsg) -> pb.SpendingGrant:
    if not (0 < request.usd <= MAX_USD and 0 < request.tokens <= MAX_TOKENS and request.seconds):
        raise Refused(400, "`usd`, `tokens` and `seconds` must be above 0, and not out of range.")
    if max(len(request.model), len(request.job)) > MAX_NAME_LENGTH:
        raise Refused(400, f"`model` and `job` have at most {MAX_NAME_LENGTH} characters.")
    gateway, cap = daemon.runtime.gateway, daemon.settings.current.day_cap
    if request.beyond_day_usd:
        cap = replace(cap, usd=0)
    if request.beyond_day_tokens:
        cap = replace(cap, tokens=0)
    advance = await gateway.advances.reserve(
        cap,
        request.model,
        await gateway.model_info(request.model),
        job=request.job,
        usd=request.usd,
        tokens=request.tokens,
        seconds=request.seconds,
    )
    return pb.SpendingGrant(id=advance.id, usd=advance.usd, tokens=advance.tokens)


async def settle_spending(daemon: Daemon, request: pb.SettleSpendingMsg) -> None:
    spent = request.spent
    tokens = max(spent.prompt_tokens, spent.completion_tokens)
    if not 0 <= spent.cost_usd <= MAX_USD or tokens > MAX_TOKENS:
        raise Refused(400, "The cost or the tokens in `spent` are out of range.")
    cached = min(spent.cache_hit_tokens, spent.prompt_tokens)
    usage = Usage(
        input=spent.prompt_tokens - cached, cache_read=cached, output=spent.completion_tokens
    )
    daemon.runtime.gateway.advances.settle(request.id, usage, spent.cost_usd)
