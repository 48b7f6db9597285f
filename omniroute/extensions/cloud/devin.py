"""Cognition's Devin: API v3 for an organisation's keys, and v1 for the older `apk_` keys."""

from typing import Any

from omniroute.base.clock import iso
from omniroute.extensions.cloud.tasks import ENDED, Activity, Order, Repository, Status, Task
from omniroute.extensions.cloud.vendor import Progress, Started, Vendor, job, shaped, unsupported
from omniroute.wire.prompt import Json

_CURSOR = ("after", "end_cursor")
_STATUSES: dict[str, Status] = {
    "new": "queued",
    "claimed": "queued",
    "running": "running",
    "resuming": "running",
    "working": "running",
    "resumed": "running",
    "resume_requested": "running",
    "suspend_requested": "running",
    "waiting_for_user": "awaiting_approval",
    "waiting_for_approval": "awaiting_approval",
    "suspended": "awaiting_approval",
    "blocked": "awaiting_approval",
    "finished": "completed",
    "exit": "completed",
    "error": "failed",
    "expired": "failed",
}


class DevinV1(Vendor):
    name = "Devin"

    @property
    def _sessions(self) -> str:
        return "/v1/sessions"

    async def prepare(self, order: Order) -> Json:
        """There are no fields for these wishes."""
        lines = [order.prompt, "", f"Repository: {order.source.repo_url}"]
        if order.source.branch:
            lines.append(f"Start from the branch {order.source.branch}.")
        if order.options.auto_create_pr is not None:
            lines.append("Open a pull request." if order.options.auto_create_pr else "Do not open a pull request.")
        return {"prompt": "\n".join(lines)}

    async def start(self, body: Json) -> Started:
        reply = await self._call("POST", self._sessions, body)
        return reply.read(lambda session: shaped(Started, session["session_id"], session.get("url")))

    async def read(self, task: Task) -> Progress:
        def progress(session: Any) -> Progress:
            messages = [_message(each, each["type"], each.get("timestamp")) for each in session.get("messages") or ()]
            state = (session.get("status_enum") or session["status"]).removesuffix("_frontend")
            return _progress(task, [state], messages, (session.get("pull_request") or {}).get("url"))

        return (await self._call("GET", self._session(task))).read(progress)

    async def message(self, task: Task, text: str) -> list[Activity]:
        await self._call("POST", f"{self._session(task)}/message", {"message": text})
        return []

    async def cancel(self, task: Task) -> None:
        await self._call("DELETE", self._session(task))

    async def repositories(self) -> list[Repository]:
        raise unsupported("Devin lists repositories only to a `cog_` key with an orgId.")

    async def ping(self) -> None:
        await self._call("GET", self._sessions, {"limit": 1})

    def _session(self, task: Task) -> str:
        return f"{self._sessions}/devin-{job(task).removeprefix('devin-')}"


class Devin(DevinV1):
    @property
    def _sessions(self) -> str:
        return f"/v3/organizations/{self._source.options.org_id}/sessions"

    async def prepare(self, order: Order) -> Json:
        return await super().prepare(order) | {"repos": [order.source.repo_name]}

    async def read(self, task: Task) -> Progress:
        def rows(page: Any) -> list[Activity]:
            return [_message(each, each["source"], _time(each["created_at"])) for each in page["items"]]

        def progress(session: Any) -> Progress:
            pr_url = next((each["pr_url"] for each in session.get("pull_requests", ())), None)
            return _progress(task, [*filter(None, (session["status"], session.get("status_detail")))], messages, pr_url)

        reply = await self._call("GET", self._session(task))
        messages = await self._pages(f"{self._session(task)}/messages", {"first": 200}, _CURSOR, rows)
        return reply.read(progress)

    async def message(self, task: Task, text: str) -> list[Activity]:
        await self._call("POST", f"{self._session(task)}/messages", {"message": text})
        return []

    async def repositories(self) -> list[Repository]:
        def rows(page: Any) -> list[Repository]:
            found = ((each["repo_path"], each["git_connection_host"]) for each in page["items"])
            return [shaped(Repository, name, f"https://{host}/{name}") for name, host in found]

        path = f"/v3beta1/organizations/{self._source.options.org_id}/repositories"
        return await self._pages(path, {"first": 100}, _CURSOR, rows)

    async def ping(self) -> None:
        await self._call("GET", self._sessions, {"first": 1})


def _time(epoch_s: int) -> str | None:
    return iso(epoch_s * 1000) if 0 <= epoch_s < 2**33 else None


def _message(message: Any, source: str, at: object) -> Activity:
    sender = {"from": "user" if "user" in source else "agent"}
    return shaped(Activity, message["event_id"], "message", message["message"], at, sender)


def _progress(task: Task, states: list[str], messages: list[Activity], pr_url: object) -> Progress:
    """`states` is the status, and then any detail of it."""
    status = _STATUSES.get(states[0], "unknown")
    if status not in ENDED:
        status = _STATUSES.get(states[-1], status)
    if task.cancelled_at and status in ENDED:  # Devin does not tell a terminated session from a finished one.
        status = "cancelled"
    said = next((each.content for each in reversed(messages) if each.metadata["from"] == "agent"), None)
    return shaped(Progress, status, ": ".join(states), messages, pr_url, said if status == "completed" else None)
