"""Syncing and importing the outside lists: prices, Radar and proxies."""

from msgspec import Struct
from quart import Blueprint, Response, request

from omniroute.providers.proxy_pool import ProxyPool
from omniroute.providers.radar import Radar
from omniroute.spend.price_sync import PriceSync
from omniroute.web.rest import body, caller, json, raw_body


class _Sync(Struct, rename="camel"):
    dry_run: bool = False
    access_key: str | None = None


class _List(Struct):
    text: str


def routes(prices: PriceSync, radar: Radar, proxies: ProxyPool) -> Blueprint:
    api = Blueprint("feeds", __name__, url_prefix="/api")

    @api.post("/pricing/sync")
    async def sync_prices() -> Response:
        return json(await prices.run(caller(), dry_run=(await body(_Sync)).dry_run))

    @api.post("/radar/sync")
    async def sync_radar() -> Response:
        return json(await radar.sync(caller(), (await body(_Sync)).access_key))

    @api.post("/radar/import")
    async def import_radar() -> Response:
        return json(await radar.adopt(await raw_body(), request.args.get("signature", ""), caller()))

    @api.post("/proxies/sync")
    async def sync_proxies() -> Response:
        return json({"count": await proxies.sync(caller())})

    @api.post("/proxies/import")
    async def import_proxies() -> Response:
        return json({"count": await proxies.adopt((await body(_List)).text, caller())})

    return api
