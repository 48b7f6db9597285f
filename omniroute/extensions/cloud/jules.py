"""Google's Jules."""

from collections.abc import Mapping
from typing import Any

from omniroute.base.errors import Refusal, invalid
from omniroute.extensions.cloud.tasks import Activity, Order, Repository, Status, Task
from omniroute.extensions.cloud.vendor import Progress, Started, Vendor, job, shaped, unsupported
from omniroute.wire.prompt import Json

_CURSOR = ("pageToken", "nextPageToken")
_STATUSES: dict[str, Status] = {
    "QUEUED": "queued",
    "PLANNING": "running",
    "IN_PROGRESS": "running",
    "AWAITING_PLAN_APPROVAL": "awaiting_approval",
    "AWAITING_USER_FEEDBACK": "awaiting_approval",
    "PAUSED": "awaiting_approval",
    "FAILED": "failed",
    "COMPLETED": "completed",
}


class Jules(Vendor):
    name = "Jules"
    can = ("planApprovalRequired",)

    @property
    def _headers(self) -> Mapping[str, str]:
        return {"x-goog-api-key": self._source.token}

    async def prepare(self, order: Order) -> Json:
        if order.source.repo_url != f"https://github.com/{order.source.repo_name}":
            raise invalid("source", "Jules works only on repositories at github.com")
        source, branch = f"sources/github/{order.source.repo_name}", order.source.branch
        if branch is None:
            reply = await self._call("GET", f"/{source}")
            branch = reply.read(_repository).branch
        if branch is None:
            raise invalid("source.branch", "is required, since Jules names no default branch for this repository")
        return {
            "prompt": order.prompt,
            "sourceContext": {"source": source, "githubRepoContext": {"startingBranch": branch}},
            "requirePlanApproval": order.options.plan_approval_required,
            "automationMode": "AUTO_CREATE_PR" if order.options.auto_create_pr else None,
        }

    async def start(self, body: Json) -> Started:
        reply = await self._call("POST", "/sessions", body)
        return reply.read(lambda session: shaped(Started, session["id"], session.get("url")))

    async def read(self, task: Task) -> Progress:
        session = await self._call("GET", f"/sessions/{job(task)}")
        try:
            activities = await self._pages(f"/sessions/{job(task)}/activities", {"pageSize": 100}, _CURSOR, _activities)
        except Refusal as refusal:
            if refusal.code != "not_found":  # A new session has no list yet.
                raise
            activities = []
        return session.read(lambda found: _progress(found, activities))

    async def approve(self, task: Task) -> None:
        await self._call("POST", f"/sessions/{job(task)}:approvePlan", {})

    async def message(self, task: Task, text: str) -> list[Activity]:
        await self._call("POST", f"/sessions/{job(task)}:sendMessage", {"prompt": text})
        return []

    async def cancel(self, task: Task) -> None:
        raise unsupported(f"Jules's API has no cancel, so the task goes on. Stop it at {task.url or 'their site'}.")

    async def repositories(self) -> list[Repository]:
        return await self._pages(
            "/sources", {"pageSize": 100}, _CURSOR, lambda page: list(map(_repository, page.get("sources", ())))
        )

    async def ping(self) -> None:
        await self._call("GET", "/sources", {"pageSize": 1})


def _repository(source: Any) -> Repository:
    found = source["githubRepo"]
    name = f"{found['owner']}/{found['repo']}"
    return shaped(Repository, name, f"https://github.com/{name}", found.get("defaultBranch", {}).get("displayName"))


def _progress(session: Any, activities: list[Activity]) -> Progress:
    state = session.get("state", "STATE_UNSPECIFIED")
    pull: Any = next((each["pullRequest"] for each in session.get("outputs", ()) if "pullRequest" in each), {})
    reason = next((each.content for each in reversed(activities) if each.type == "error"), None)
    error = reason if state == "FAILED" else None
    return shaped(
        Progress, _STATUSES.get(state, "unknown"), state, activities, pull.get("url"), pull.get("title"), error
    )


def _activities(page: Any) -> list[Activity]:
    found = []
    for each in page.get("activities", ()):
        match each:
            case {"agentMessaged": {"agentMessage": text}} | {"userMessaged": {"userMessage": text}}:
                kind = "message"
            case {"planGenerated": {"plan": {"steps": steps}}}:
                kind, text = "plan", "\n".join(f"{n}. {step.get('title', '')}" for n, step in enumerate(steps, 1))
            case {"planApproved": _}:
                kind, text = "plan", "The plan was approved."
            case {"progressUpdated": update}:
                kind, text = "message", "\n".join(filter(None, (update.get("title"), update.get("description"))))
            case {"sessionFailed": failure}:
                kind, text = "error", failure.get("reason", "")
            case {"sessionCompleted": _}:
                kind, text = "completion", ""
            case _:
                continue
        sender = {"from": "user" if each.get("originator") == "user" else "agent"}
        found.append(shaped(Activity, each["name"], kind, text, each.get("createTime"), sender))
    return found
