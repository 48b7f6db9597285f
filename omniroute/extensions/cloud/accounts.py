"""Which vendors there are, their keys, and whether those work."""

from typing import Any

import trio
from attrs import frozen

from omniroute.access.callers import Caller
from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.context.hub import SourceHub
from omniroute.context.options import DevinOptions, ServiceOptions
from omniroute.context.outside import present
from omniroute.extensions.cloud.cursor import Cursor
from omniroute.extensions.cloud.devin import Devin, DevinV1
from omniroute.extensions.cloud.jules import Jules
from omniroute.extensions.cloud.tasks import Fields
from omniroute.extensions.cloud.vendor import Vendor, unsupported

VENDORS: dict[str, type[Vendor]] = {"jules": Jules, "devin": Devin, "cursor-cloud": Cursor}
CODEX = "codex-cloud"
HEALTHY_WITHIN_S = 5


class Credential(Fields, frozen=True):
    provider_id: str
    api_key: str
    base_url: str | None = None
    org_id: str | None = None


def known(provider: str) -> str:
    if provider in (CODEX, "codex"):
        raise unsupported("Codex cloud has no public API. Use OpenAI's own `codex cloud` command.")
    if (id := "cursor-cloud" if provider == "cursor" else provider) not in VENDORS:
        raise invalid("providerId", f"{quoted(provider)} is not one of {', '.join(VENDORS)}")
    return id


@frozen
class Accounts:
    _hub: SourceHub

    def vendor(self, provider: str) -> Vendor:
        source = self._hub.sources.require(id := known(provider), ServiceOptions)
        if isinstance(source.options, DevinOptions) and source.options.org_id is None:
            if source.token.startswith("cog_"):
                message = "A `cog_` key needs its organisation. Run `omniroute sources set devin orgId=ID`."
                raise Refusal(409, "not_set_up", message)
            return DevinV1(self._hub.outside, source)
        return VENDORS[id](self._hub.outside, source)

    def credentials(self) -> list[dict[str, Any]]:
        sources = filter(None, (self._hub.sources.find(id, ServiceOptions) for id in VENDORS))
        return [
            {
                "providerId": each.name,
                "apiKey": "****" + each.token[-4:] * (len(each.token) >= 16),
                "baseUrl": each.options.base_url,
            }
            for each in sources
        ]

    async def set(self, given: Credential, caller: Caller) -> dict[str, Any]:
        fields = present({"token": given.api_key, "baseUrl": given.base_url, "orgId": given.org_id})
        await self._hub.set(id := known(given.provider_id), fields, caller)
        return next(each for each in self.credentials() if each["providerId"] == id)

    async def health(self) -> list[dict[str, Any]]:
        names = {id: vendor.name for id, vendor in VENDORS.items()} | {CODEX: "Codex cloud"}
        rows = [{"id": id, "name": name, "connected": False, "latencyMs": None} for id, name in names.items()]
        async with trio.open_nursery() as nursery:
            for row in rows:
                nursery.start_soon(self._examine, row)
        return rows

    async def _examine(self, row: dict[str, Any]) -> None:
        began = trio.current_time()
        try:
            with trio.fail_after(HEALTHY_WITHIN_S):
                await self.vendor(row["id"]).ping()
            row.update(connected=True, latencyMs=round((trio.current_time() - began) * 1000))
        except Refusal as refusal:
            row["error"] = refusal.message
        except trio.TooSlowError:
            row["error"] = f"{row['name']} did not answer within {HEALTHY_WITHIN_S} s."
