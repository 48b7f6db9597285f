"""What the guardrails found in a request: classes and counts, never the text. It is part of an explanation."""

import json
from typing import Any, Literal

from attrs import frozen

from eventlog import Cells, EventLog, Projection, Record, event
from omniroute.access.callers import Caller
from omniroute.base.clock import iso

Guardrail = Literal["pii-requests", "pii-replies", "prompt-injection"]
Action = Literal["warned", "masked", "blocked"]


@event("requests", "guardrail_violated", topic="request_id")
@frozen
class Violated:
    request_id: str
    caller_id: str
    guardrail: Guardrail
    action: Action
    counts: dict[str, int]

    def describe(self) -> dict[str, Any]:
        return {"guardrail": self.guardrail, "action": self.action, "counts": self.counts}


def _row(record: Record[Violated]) -> Cells:
    found = record.event
    return record.position, record.at_ms, found.request_id, found.caller_id, json.dumps(found.describe())


EVENTS = (Violated,)
_COLUMNS = {"id": int, "at_ms": int, "request_id": str, "caller_id": str, "found": str}
PROJECTIONS = (Projection("guardrail_violations", 1, _COLUMNS, key=["id"], rows={Violated: _row}),)


async def latest(log: EventLog, caller: Caller, offset: int, limit: int) -> list[dict[str, Any]]:
    rows = await log.query(
        "SELECT * FROM guardrail_violations WHERE :all OR caller_id = :id ORDER BY id DESC LIMIT :limit OFFSET :offset",
        {"all": caller.sees_everyone, "id": caller.id, "limit": limit, "offset": offset},
    )
    return [
        {"at": iso(row["at_ms"]), "requestId": row["request_id"], "apiKeyId": row["caller_id"]}
        | json.loads(row["found"])
        for row in rows
    ]
