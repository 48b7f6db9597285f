"""Cursor's cloud agents. An agent does its work in runs, and a task stands as its latest run does."""

from typing import Any
from urllib.parse import quote

from omniroute.context.outside import present
from omniroute.extensions.cloud.tasks import Activity, Order, Repository, Status, Task
from omniroute.extensions.cloud.vendor import Progress, Started, Vendor, job, shaped
from omniroute.wire.prompt import Json

_STATUSES: dict[str, Status] = {
    "CREATING": "queued",
    "RUNNING": "running",
    "FINISHED": "completed",
    "ERROR": "failed",
    "EXPIRED": "failed",
    "CANCELLED": "cancelled",
}


class Cursor(Vendor):
    name = "Cursor"
    can = ("environment",)

    async def prepare(self, order: Order) -> Json:
        return {
            "prompt": {"text": order.prompt},
            "repos": [present({"url": order.source.repo_url, "startingRef": order.source.branch})],
            "autoCreatePR": order.options.auto_create_pr,
            "envVars": order.options.environment or None,
        }

    async def start(self, body: Json) -> Started:
        reply = await self._call("POST", "/v1/agents", body)
        return reply.read(lambda made: shaped(Started, made["agent"]["id"], made["agent"].get("url")))

    async def read(self, task: Task) -> Progress:
        return (await self._call("GET", await self._latest_run(task))).read(_progress)

    async def message(self, task: Task, text: str) -> list[Activity]:
        def sent(made: Any) -> Activity:
            run = made["run"]
            return shaped(Activity, f"{run['id']}/prompt", "message", text, run.get("createdAt"), {"from": "user"})

        return [(await self._call("POST", f"/v1/agents/{job(task)}/runs", {"prompt": {"text": text}})).read(sent)]

    async def cancel(self, task: Task) -> None:
        await self._call("POST", f"{await self._latest_run(task)}/cancel")

    async def repositories(self) -> list[Repository]:
        def repository(url: Any) -> Repository:
            return shaped(Repository, url.removeprefix("https://").partition("/")[2], url)

        reply = await self._call("GET", "/v1/repositories")
        return reply.read(lambda found: [repository(each["url"]) for each in found["items"]])

    async def ping(self) -> None:
        await self._call("GET", "/v1/me")

    async def _latest_run(self, task: Task) -> str:
        """Asked each time, since a follow-up on Cursor's site starts a run too."""
        reply = await self._call("GET", path := f"/v1/agents/{job(task)}")
        return reply.read(lambda agent: f"{path}/runs/{quote(agent['latestRunId'], safe='')}")


def _progress(run: Any) -> Progress:
    status, said = _STATUSES.get(run["status"], "unknown"), run.get("result")
    kind, error = ("error", said) if status == "failed" else ("completion", None)
    activities = [shaped(Activity, run["id"], kind, said, run.get("updatedAt"), {"from": "agent"})] if said else []
    pr_url = next((each["prUrl"] for each in (run.get("git") or {}).get("branches", ()) if each.get("prUrl")), None)
    return shaped(Progress, status, run["status"], activities, pr_url, None if error else said, error)
