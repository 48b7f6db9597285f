"""The daemon itself: its status, settings and log."""

from collections.abc import Callable, Mapping
from typing import Any

from quart import Blueprint, Response, request

from eventlog import EventLog
from omniroute.access.settings import Settings
from omniroute.gateway.vitals import Vitals
from omniroute.routing.explain import Explainer
from omniroute.routing.recent import recent
from omniroute.setup.retention import Retention
from omniroute.web.rest import body, caller, json, paging


def routes(
    identity: Mapping[str, Any],
    vitals: Vitals,
    settings: Settings,
    log: EventLog,
    explainer: Explainer,
    retention: Retention,
    stop: Callable[[], None],
) -> Blueprint:
    api = Blueprint("system", __name__, url_prefix="/api")

    @api.get("/status")
    async def status() -> Response:
        return json({**identity, **vitals.report()})

    @api.post("/shutdown")
    async def shutdown() -> Response:
        stop()
        return json({"status": "stopping"}, 202)

    @api.get("/settings")
    async def get_settings() -> Response:
        return json(settings.state)

    @api.route("/settings", methods=["PATCH", "PUT"])
    async def update_settings() -> Response:
        return json(await settings.update(await body(dict[str, Any]), caller()))

    @api.get("/requests")
    async def list_requests() -> Response:
        before = min(max(request.args.get("before", 0, type=int), 0), 2**62) or None
        return json(await recent(log, explainer, caller(), paging(default=50, most=200)[1], before))

    @api.get("/requests/<path:request_id>")
    async def explain(request_id: str) -> Response:
        wanted = await explainer.latest_request_id(caller()) if request_id == "latest" else request_id
        return json(await explainer.explain(wanted, caller()))

    @api.get("/log/progress")
    async def log_progress() -> Response:
        done, total = log.progress
        return json({"done": done, "total": total})

    @api.post("/log/verify")
    async def verify_log() -> Response:
        return json(await log.verify())

    @api.post("/log/compact")
    async def compact_log() -> Response:
        return json(await retention.compact())

    @api.post("/log/rebuild")
    async def rebuild_log() -> Response:
        tables = [
            {"table": each.table, "rows": each.rows, "rowsCorrected": each.rows_corrected}
            for each in await log.rebuild()
        ]
        return json({"tables": tables})

    return api
