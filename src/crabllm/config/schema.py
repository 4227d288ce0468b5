"""Every setting, with its type, limits and default."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

BUILT_IN_KINDS = (
    *("anthropic", "azure", "bedrock", "claude-cli", "codex-cli", "custom", "google"),
    *("llamacpp", "mlx", "ollama", "openai", "vertex", "vertex-claude"),
)
PROVIDER_ENTRY_POINTS = "crabllm.providers"
Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Limit = Annotated[int, Meta(ge=1, le=10**12)]
Period = Literal["day", "month"]
MAX_TAG_CHARS = 100
MAX_GROUP_MEMBERS = 200


def kind_problem(kind: str) -> str | None:
    """What is wrong with a provider's `kind`. Only one that is not built in is searched for."""
    if kind in BUILT_IN_KINDS:
        return None
    from importlib.metadata import entry_points

    installed = entry_points(group=PROVIDER_ENTRY_POINTS).names
    if kind in installed:
        return None
    return f"must be one of: {', '.join(sorted({*BUILT_IN_KINDS, *installed}))}."


Kind = Annotated[
    str,
    Meta(
        description=f"One of {', '.join(BUILT_IN_KINDS)}, or a kind from an installed package.",
        extra={"check": kind_problem},
    ),
]


def timestamp_of(moment: str) -> float:
    """Seconds since 1970. A time that names no zone is in UTC, so that replicas agree."""
    parsed = datetime.fromisoformat(moment.strip())
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def moment_problem(moment: str) -> str | None:
    try:
        timestamp_of(moment)
    except ValueError:
        return 'must be a date or a time, such as "2027-06-30" or "2027-06-30T09:00:00Z".'
    return None


def hash_problem(digest: str) -> str | None:
    if not re.fullmatch("[0-9a-fA-F]{64}", digest):
        return "must be the SHA-256 hash of the key, as 64 hexadecimal digits."
    if digest.lower() == sha256().hexdigest():
        return "is the hash of an empty text, so it would let in callers with no key."
    return None


def tag_problem(tag: str) -> str | None:
    if 0 < len(tag) <= MAX_TAG_CHARS and tag.isprintable() and tag == tag.strip(" ,"):
        return "must have no comma." if "," in tag else None
    return f"must be 1 to {MAX_TAG_CHARS} characters, with no comma, and no space at either end."


def origin_problem(origin: str) -> str | None:
    if re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+", origin):
        return None
    return 'must be like "https://app.example.com": in lower case, with no path and no *.'


Origin = Annotated[str, Meta(extra={"check": origin_problem})]
Moment = Annotated[
    str, Meta(description="A date or a time in ISO 8601.", extra={"check": moment_problem})
]
KeyHash = Annotated[
    str, Meta(description="A key's SHA-256 hash, in hexadecimal.", extra={"check": hash_problem})
]
Tag = Annotated[str, Meta(extra={"check": tag_problem})]


class Pricing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """US dollars for a million tokens. Cache reads and short writes default to the prompt's."""

    prompt_cost_per_million: Dollars
    completion_cost_per_million: Dollars
    cache_read_cost_per_million: Dollars | None = None
    cache_write_cost_per_million: Dollars | None = None
    cache_write_1h_cost_per_million: Dollars | None = None
    cache_write_12h_cost_per_million: Dollars | None = None
    web_search_cost_per_thousand: Dollars = 10
    file_search_cost_per_thousand: Dollars = 2.5

    @property
    def write_1h(self) -> float:
        """Unset: twice the prompt's price, as at Anthropic."""
        given = self.cache_write_1h_cost_per_million
        return self.prompt_cost_per_million * 2 if given is None else given

    @property
    def write_12h(self) -> float:
        """Unset: two and a half times the prompt's price, as at OpenAI."""
        given = self.cache_write_12h_cost_per_million
        return self.prompt_cost_per_million * 2.5 if given is None else given


class ProviderConfig(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings of one provider."""

    kind: Kind | None = None
    """Unset: guessed from the provider's name and `base_url`, else `openai`."""
    api_key: str = ""
    base_url: str = ""
    models: tuple[str, ...] = ()
    """Names, or patterns with `*`."""
    base_models: dict[str, str] = field(default_factory=dict)
    """Which model stands behind a deployment's name."""
    pricing: dict[str, Pricing] = field(default_factory=dict)
    """Its own prices, which beat those that hold for a model at every provider."""
    api: Literal["chat", "responses"] | None = None
    """Unset: chosen for each request, by what the service and the model take."""
    headers: dict[str, str] = field(default_factory=dict)
    """Sent with every request to it. Their values are secrets."""
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    max_retries: Annotated[int, Meta(ge=0, le=20)] = 2
    timeout: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    context_window: Annotated[int, Meta(ge=1024)] | None = None
    vision_model: str = ""
    """For crabtalk: the model that describes pictures to those of this provider that cannot see."""
    cache_enabled: bool = True
    api_version: str = ""
    region: str = ""
    access_key: str = ""
    secret_key: str = ""
    session_token: str = ""
    profile: str = ""
    project: str = ""
    credentials_file: str = ""
    account_id: str = ""
    proxy: str = ""
    ca_file: str = ""

    def __repr__(self) -> str:
        return f"ProviderConfig(kind={self.kind!r}, models={self.models!r})"


class RateLimit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The most requests and tokens a minute, and calls at one time, that a key may have."""

    rpm: Limit | None = None
    tpm: Limit | None = None
    concurrent: Limit | None = None
    requests_per_minute: Limit | None = None
    """The original's name for `rpm`, into which it is moved."""
    tokens_per_minute: Limit | None = None
    """Likewise for `tpm`."""

    def __post_init__(self) -> None:
        for short, long in (("rpm", "requests_per_minute"), ("tpm", "tokens_per_minute")):
            if limit := getattr(self, long):
                force_setattr(self, short, limit)
                force_setattr(self, long, None)


class GroupMember(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One deployment in a group."""

    provider: str
    model: str
    """Its name at the provider. A `*` stands for what the `*` in the group's name matched."""
    weight: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    order: Annotated[int, Meta(ge=0, le=1000)] = 1
    """Members of a higher order serve only when all of a lower one are failing or full."""
    rpm: Limit | None = None
    tpm: Limit | None = None
    concurrent: Limit | None = None

    def __post_init__(self) -> None:
        if not self.model.strip(". "):
            raise ValueError("its `model` must name a model of the provider")


class GroupConfig(Struct, frozen=True, kw_only=True):
    """One public name over several deployments."""

    members: tuple[GroupMember, ...]
    fallback: tuple[str, ...] = ()
    window_fallback: tuple[str, ...] = ()
    """What is tried when a prompt does not fit the window."""

    def __post_init__(self) -> None:
        if not 0 < len(self.members) <= MAX_GROUP_MEMBERS:
            raise ValueError(f"needs 1 to {MAX_GROUP_MEMBERS} `members`")
        if len({(member.provider, member.model) for member in self.members}) < len(self.members):
            raise ValueError("has one model of one provider twice. Give it a `weight` instead")


def group_problem(name: str, group: GroupConfig) -> str | None:
    if not (0 < len(name.strip()) <= 200 and name.isprintable()):
        return "needs a name of 1 to 200 characters."
    if name.count("*") > 1:
        return "can have only one * in its name."
    if "*" not in name and any("*" in member.model for member in group.members):
        return "has a member with a * in its model, so its own name needs one too."
    return None


class Rights(Struct, frozen=True, kw_only=True):
    """What a key may do."""

    models: tuple[str, ...] = ("*",)
    providers: tuple[str, ...] = ("*",)
    local_only: bool = False
    rate_limit: RateLimit | None = None
    budget: Dollars | None = None
    period: Period | None = None
    team: str = ""
    tags: tuple[Tag, ...] = ()
    """Every call of the key has these, beside any that it names itself."""
    expires: Moment | None = None
    disabled: bool = False


class TeamConfig(Struct, frozen=True, kw_only=True):
    """The budget and the limits that a team's keys have together."""

    budget: Dollars | None = None
    period: Period | None = None
    rate_limit: RateLimit | None = None


class SpendingCap(Struct, frozen=True, kw_only=True):
    """A budget that is neither a key's nor a team's."""

    budget: Dollars
    period: Period | None = None


class Caps(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The budgets of the whole gateway, of end users and of tags."""

    total: SpendingCap | None = None
    each_user: SpendingCap | None = None
    users: dict[str, SpendingCap] = field(default_factory=dict)
    tags: dict[str, SpendingCap] = field(default_factory=dict)

    def by_name(self) -> dict[str, SpendingCap]:
        """Under the names that the admin API has for them."""
        named = {"total": self.total, "each_user": self.each_user}
        named |= {f"user:{name}": cap for name, cap in self.users.items()}
        named |= {f"tag:{name}": cap for name, cap in self.tags.items()}
        return {name: cap for name, cap in named.items() if cap}


class KeyConfig(Rights, frozen=True, kw_only=True, cache_hash=True):
    """A key that clients send, with its rights."""

    name: str
    key: str = ""
    key_hash: KeyHash | None = None
    """In place of `key`, for a key whose secret only its holder has."""
    previous_key: str = ""
    previous_key_hash: KeyHash | None = None
    previous_key_expires: Moment | None = None
    id: str = ""
    """Tells it from an earlier key of its name in the file, whose spending it does not inherit."""
    person: str = ""
    """Whom it acts for when it talks to crabtalk's agents. No admin route can set this."""
    serial: ClassVar[str] = ""
    """Tells a key that was made at run time from earlier keys of its name."""

    def __repr__(self) -> str:
        return f"KeyConfig(name={self.name!r}, models={self.models!r})"


class StorageConfig(Struct, frozen=True, kw_only=True):
    """Where keys, budgets and the ledger are kept."""

    kind: Literal["memory", "sqlite", "redis", "postgres"] | None = None
    """Unset: what `path` suggests. With no path either, memory; but `crabllm` gives it a path."""
    path: str = ""
    """SQLite's file, or the URL of Redis or Postgres."""

    def __post_init__(self) -> None:
        if self.kind is None and self.path.startswith(("postgres://", "postgresql://")):
            force_setattr(self, "kind", "postgres")
        elif self.kind is None and self.path:
            force_setattr(self, "kind", "redis" if "://" in self.path else "sqlite")

    @property
    def is_shared(self) -> bool:
        """Whether several processes can use it at once."""
        return self.kind in ("redis", "postgres")

    @property
    def in_memory(self) -> bool:
        return self.kind in (None, "memory")

    def __repr__(self) -> str:
        return f"StorageConfig(kind={self.kind!r})"


class GatewayConfig(Struct, frozen=True, kw_only=True):
    """All of the gateway's settings."""

    listen: str = "127.0.0.1:5632"
    shutdown_timeout: Annotated[float, Meta(ge=0, le=86_400)] = 30
    drain_delay: Annotated[float, Meta(ge=0, le=3600)] = 0
    """Seconds for which it still takes calls once told to stop, while `/ready` says no."""
    keep_alive: Annotated[float, Meta(gt=0, le=3600)] = 10
    max_body_mb: Annotated[int, Meta(ge=1, le=1024)] = 64
    max_total_body_mb: Annotated[int, Meta(ge=1, le=1_000_000)] = 160
    client_timeout: Annotated[float, Meta(gt=0, le=86_400)] = 60
    open: bool = False
    """Serve callers that have no key, even beyond loopback or once a key has existed."""
    keys: tuple[KeyConfig, ...] = ()
    teams: dict[str, TeamConfig] = field(default_factory=dict)
    caps: Caps = field(default_factory=Caps)
    groups: dict[str, GroupConfig] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    fallback: dict[str, tuple[str, ...]] = field(default_factory=dict)
    providers: dict[str, ProviderConfig] = field(default_factory=dict)
    pricing: dict[str, Pricing] = field(default_factory=dict)
    cors_origins: tuple[Origin, ...] = ()
    raw_response_ids: bool = False
    """Whether a key may name a stored response by the provider's own id, whoever made it."""
    admin_token: str | None = None
    admin_token_may_be_key: bool = False
    """Whether one secret may both manage the gateway and call models, as LiteLLM's master key."""
    openapi: bool = True
    storage: StorageConfig = StorageConfig()
    extensions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each one's settings, in the order in which they run."""

    def __repr__(self) -> str:
        return f"GatewayConfig(listen={self.listen!r}, providers={self.providers!r})"


def closest_patterns(model: str, listed: Iterable[str]) -> set[str]:
    """The longest of the patterns that fit the model. Plain names are passed over."""
    fitting = [entry for entry in listed if "*" in entry and fnmatchcase(model, entry)]
    longest = max(map(len, fitting), default=0)
    return {pattern for pattern in fitting if len(pattern) == longest}
