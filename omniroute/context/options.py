"""Each source's settings, under the names that the API knows them by."""

from typing import Annotated

from msgspec import Meta, Struct

_Text = Annotated[str, Meta(min_length=1, max_length=4096)]
_Usd = Annotated[float, Meta(ge=0, le=1000)]


class Options(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A field that ends in `_path` names a folder."""


class MemoryOptions(Options, frozen=True):
    recall: bool = False
    max_tokens: Annotated[int, Meta(ge=1, le=8000)] = 2000


class SemanticOptions(Options, frozen=True):
    enabled: bool = True
    model: _Text = "Xenova/all-MiniLM-L6-v2"


class CorpusOptions(Options, frozen=True):
    root_path: _Text


class SyncOptions(Options, frozen=True):
    vault_path: _Text
    other_path: _Text
    every_seconds: Annotated[int, Meta(ge=0, le=86_400)] = 0


class FetchOptions(Options, frozen=True):
    allowed_hosts: Annotated[tuple[_Text, ...], Meta(max_length=200)] = ()
    chromium: _Text | None = None


class ServiceOptions(Options, frozen=True):
    base_url: _Text


class ObsidianOptions(ServiceOptions, frozen=True):
    certificate_sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")] | None = None


class GitHubOptions(ServiceOptions, frozen=True):
    base_url: _Text = "https://api.github.com"


class DevinOptions(ServiceOptions, frozen=True):
    org_id: Annotated[str, Meta(pattern=r"^[\w-]{1,100}$")] | None = None


class PaidOptions(ServiceOptions, frozen=True):
    price_usd: _Usd | None = None
    """Of one call."""


class XaiOptions(PaidOptions, frozen=True):
    model: _Text = "grok-4.6"


class Kind(Struct, frozen=True):
    about: str
    options: type[Options]
    setup: str | None = None
    """What follows the name in the command that sets it up. `None` if it works as it is."""
    defaults: dict[str, object] = {}

    @property
    def needs_token(self) -> bool:
        return self.setup == _TOKEN


_TOKEN = "--token-env VARIABLE"
KINDS = {
    "memory": Kind("What agents have stored. With recall, the gateway adds it to requests", MemoryOptions),
    "semantic": Kind("Search by meaning, with a model on this machine", SemanticOptions),
    "local-corpus": Kind("A folder of documents to search", CorpusOptions, "rootPath=FOLDER"),
    "notion": Kind("Pages and databases in Notion", ServiceOptions, _TOKEN, {"baseUrl": "https://api.notion.com/v1"}),
    "obsidian": Kind(
        "A vault, through its Local REST API", ObsidianOptions, _TOKEN, {"baseUrl": "https://127.0.0.1:27124"}
    ),
    "obsidian-sync": Kind("Keeps a vault and another folder alike", SyncOptions, "vaultPath=FOLDER otherPath=FOLDER"),
    "fetch": Kind("Fetches public web pages", FetchOptions),
    "searxng-search": Kind("Web search", PaidOptions, "baseUrl=URL", {"priceUsd": 0}),
    "brave-search": Kind("Web search", PaidOptions, _TOKEN, {"baseUrl": "https://api.search.brave.com/res/v1"}),
    "tavily-search": Kind("Web search", PaidOptions, _TOKEN, {"baseUrl": "https://api.tavily.com"}),
    "serper-search": Kind("Web search", PaidOptions, _TOKEN, {"baseUrl": "https://google.serper.dev"}),
    "exa-search": Kind("Web search", PaidOptions, _TOKEN, {"baseUrl": "https://api.exa.ai"}),
    "x-search": Kind("Search on X", XaiOptions, _TOKEN, {"baseUrl": "https://api.x.ai/v1"}),
    "xquik-search": Kind("Search on X", PaidOptions, _TOKEN, {"baseUrl": "https://xquik.com/api/v1"}),
    "firecrawl": Kind("Reads web pages", PaidOptions, _TOKEN, {"baseUrl": "https://api.firecrawl.dev/v2"}),
    "jina-reader": Kind("Reads web pages", PaidOptions, "[--token-env VARIABLE]", {"baseUrl": "https://r.jina.ai"}),
    "github": Kind("Skills on GitHub", GitHubOptions),
    "jules": Kind("A cloud agent", ServiceOptions, _TOKEN, {"baseUrl": "https://jules.googleapis.com/v1alpha"}),
    "devin": Kind("A cloud agent", DevinOptions, _TOKEN, {"baseUrl": "https://api.devin.ai"}),
    "cursor-cloud": Kind("A cloud agent", ServiceOptions, _TOKEN, {"baseUrl": "https://api.cursor.com"}),
}


def setup_command(name: str) -> str:
    return f"omniroute sources set {name} {KINDS[name].setup}"
