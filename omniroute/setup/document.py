"""The shape of the set-up's document. Names are the API's, and each subject judges its own values."""

import re
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from omniroute.access.scopes import COMPLETIONS, Rank
from omniroute.wire.kinds import Kind

MAX_ENTRIES = 10_000
Table = Annotated[dict[str, Any], Meta(max_length=MAX_ENTRIES)]
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
"""The name of an environment variable that holds a secret."""


class _Entry(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class ProviderKeyEntry(_Entry):
    api_key_env: str | None = None
    label: str | None = None
    priority: int = 1
    is_active: bool = True
    default_model: str | None = None


class ProviderEntry(_Entry):
    preset: str | None = None
    kind: Kind | None = None
    base_url: str | None = None
    proxy_env: str | None = None
    max_concurrent: int | None = None
    connect_timeout: float | None = None
    first_output_timeout: float | None = None
    idle_timeout: float | None = None
    keys: Table | None = None
    """A `ProviderKeyEntry` by each key's name. Left out, it is one key with no secret, as a local server needs."""


class MemberEntry(_Entry):
    model: str
    """`provider/model`, `provider:key/model` or `combo/NAME`."""
    weight: float = 0
    label: str | None = None
    allowed_connection_ids: list[str] = []


class ComboEntry(_Entry):
    models: list[str | MemberEntry]
    strategy: str = "priority"
    description: str | None = None
    is_active: bool = True
    config: Table = {}
    id: Annotated[str, Meta(pattern=r"\Acombo_\w{1,64}\Z")] | None = None
    """With that of a combo that has another name, it renames it."""


class RateEntry(_Entry):
    limit: int
    window: int


class ApiKeyEntry(_Entry):
    """Its hash is what tells it from others, since names may repeat."""

    name: str
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    id: Annotated[str, Meta(pattern=r"\Akey[_-][\w-]{1,64}\Z")] | None = None
    """Spend and memories are kept under it. One is made if it is left out."""
    scopes: list[str] = field(default_factory=lambda: [COMPLETIONS])
    rank: Rank | None = None
    """Makes it an access token, which has no scopes."""
    is_active: bool = True
    expires_at: datetime | None = None
    allowed_models: list[str] = []
    allowed_combos: list[str] = []
    allowed_connections: list[str] = []
    daily_usage_limit_usd: float | None = None
    weekly_usage_limit_usd: float | None = None
    monthly_usage_limit_usd: float | None = None
    rate_limits: list[RateEntry] = []


class Document(_Entry):
    settings: Table = {}
    """Those of `omniroute settings list`, the budgets among them."""
    providers: Table = {}
    """A `ProviderEntry` by name."""
    models: Table = {}
    """The fields of a `ModelSpec` by `provider/model`."""
    combos: Table = {}
    """A `ComboEntry` by name."""
    api_keys: Annotated[list[Table], Meta(max_length=MAX_ENTRIES)] = []
    """Each an `ApiKeyEntry`."""
    compression: Table = {}
    compression_combos: Table = {}
    """The fields of a `Pipeline` by name."""
    guardrails: Table = {}
    sources: Table = {}
    """A source's options, and `tokenEnv`, by its name."""


class Application(_Entry):
    """The body of `POST /api/config`."""

    document: Table
    secrets: dict[str, str] = {}
    """By the name of the variable."""
    prune: bool = False
    dry_run: bool = False
