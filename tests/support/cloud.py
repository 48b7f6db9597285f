"""Stand-ins for the cloud agents' vendors. Each holds one job, whose `state` a test may move on."""

from tests.support.provider import json_reply
from tests.support.services import TOKEN, parts

PULL_REQUEST = "https://github.test/acme/app/pull/7"
SAID = "words of the agent"
AT = "2026-01-02T03:04:05Z"


class Vendor:
    credential = ("authorization", f"Bearer {TOKEN}")

    def __init__(self):
        self.created, self.messages, self.state = [], [], None

    def __call__(self, received):
        if received.headers.get(self.credential[0]) != self.credential[1]:
            return json_reply({"error": {"message": "Bad key"}}, 401)
        path, query = parts(received)
        match self.answer([received.method, *path], received.body or query):
            case None:
                return json_reply({"error": {"message": "Not found"}}, 404)
            case int(status), code:
                return json_reply({"error": {"code": code}}, status)
            case body:
                return json_reply(body)


class Jules(Vendor):
    credential = ("x-goog-api-key", TOKEN)
    DONE = "COMPLETED"

    def answer(self, route, fields):
        source = {"githubRepo": {"owner": "acme", "repo": "app", "defaultBranch": {"displayName": "trunk"}}}
        match route, fields:
            case ["GET", "sources"], _:
                return {"sources": [source]}
            case ["GET", "sources", "github", "acme", "app"], _:
                return source
            case ["POST", "sessions"], {"prompt": str(), "sourceContext": {"source": "sources/github/acme/app"}}:
                self.created.append(fields)
                self.state = "AWAITING_PLAN_APPROVAL" if fields["requirePlanApproval"] else "IN_PROGRESS"
                return {"name": "sessions/1", "id": "1", "url": "https://jules.test/1"}
            case ["GET", "sessions", "1"], _:
                outputs = [{"changeSet": {}}, {"pullRequest": {"url": PULL_REQUEST, "title": SAID}}]
                return {"id": "1", "state": self.state} | ({"outputs": outputs} if self.state == self.DONE else {})
            case ["GET", "sessions", "1", "activities"], {"pageToken": "more"}:
                told = [{"originator": "user", "userMessaged": {"userMessage": each}} for each in self.messages]
                return {"activities": [each | {"name": f"m{n}", "createTime": AT} for n, each in enumerate(told)]}
            case ["GET", "sessions", "1", "activities"], _:
                plan = {"name": "p", "planGenerated": {"plan": {"steps": [{"title": SAID}]}}}
                return {"activities": [plan], "nextPageToken": "more"}
            case ["POST", "sessions", "1:approvePlan"], _:
                self.state = "IN_PROGRESS"
                return {}
            case ["POST", "sessions", "1:sendMessage"], {"prompt": text}:
                self.messages.append(text)
                return {}
        return None


class Devin(Vendor):
    DONE = "exit"

    def answer(self, route, fields):
        if route == ["GET", "v3beta1", "organizations", "org-1", "repositories"]:
            return {"items": [{"repo_path": "acme/app", "git_connection_host": "github.com"}], "end_cursor": None}
        if route[1:5] != ["v3", "organizations", "org-1", "sessions"]:
            return None
        match [route[0], *route[5:]], fields:
            case ["GET"], {"first": _}:
                return {"items": []}
            case ["POST"], {"prompt": str(), "repos": ["acme/app"]}:
                self.created.append(fields)
                self.state = "running"
            case ["GET", "devin-1", "messages"], _:
                said = enumerate([("devin", SAID), *(("user", each) for each in self.messages)])
                rows = [{"event_id": f"e{n}", "source": by, "message": text, "created_at": n} for n, (by, text) in said]
                return {"items": rows, "end_cursor": None, "has_next_page": False}
            case ["POST", "devin-1", "messages"], {"message": text}:
                self.messages.append(text)
            case ["DELETE", "devin-1"], _:
                self.state = "exit"
            case other, _ if other != ["GET", "devin-1"]:
                return None
        status, _, detail = self.state.partition(": ")
        pulls = [{"pr_url": PULL_REQUEST, "pr_state": "open"}] * (self.state == self.DONE)
        return {
            "session_id": "1",
            "url": "https://devin.test/1",
            "status": status,
            "status_detail": detail or None,
            "pull_requests": pulls,
        }


class DevinV1(Vendor):
    DONE = "finished"

    def answer(self, route, fields):
        match route, fields:
            case ["GET", "v1", "sessions"], _:
                return {"sessions": []}
            case ["POST", "v1", "sessions"], {"prompt": str(), **rest} if not rest:
                self.created.append(fields)
                self.state = "working"
                return {"session_id": "devin-1", "url": "https://devin.test/1"}
            case ["GET", "v1", "sessions", "devin-1"], _:
                said = enumerate([("devin_message", SAID), *(("user_message", each) for each in self.messages)])
                rows = [{"event_id": f"e{n}", "type": by, "message": text, "timestamp": AT} for n, (by, text) in said]
                pull = {"url": PULL_REQUEST} if self.state == self.DONE else None
                return {"status": "running", "status_enum": self.state, "messages": rows, "pull_request": pull}
            case ["POST", "v1", "sessions", "devin-1", "message"], {"message": text}:
                self.messages.append(text)
                return {}
            case ["DELETE", "v1", "sessions", "devin-1"], _:
                self.state = "finished"
                return {"detail": "Terminated"}
        return None


class Cursor(Vendor):
    DONE = "FINISHED"

    def answer(self, route, fields):
        run = f"run-{len(self.messages)}"
        match route, fields:
            case ["GET", "v1", "me"], _:
                return {}
            case ["GET", "v1", "repositories"], _:
                return {"items": [{"url": "https://github.com/acme/app"}]}
            case ["POST", "v1", "agents"], {
                "prompt": {"text": str()},
                "repos": [{"url": "https://github.com/acme/app"}],
            }:
                self.created.append(fields)
                self.state = "RUNNING"
                return {"agent": {"id": "bc-1", "url": "https://cursor.test/1"}, "run": {"id": run}}
            case ["GET", "v1", "agents", "bc-1"], _:
                return {"id": "bc-1", "status": "ACTIVE", "latestRunId": run}
            case ["GET", "v1", "agents", "bc-1", "runs", id], _ if id == run:
                done = {"result": SAID, "git": {"branches": [{"branch": "b", "prUrl": PULL_REQUEST}]}}
                return {"id": run, "status": self.state} | (done if self.state == self.DONE else {})
            case ["POST", "v1", "agents", "bc-1", "runs"], {"prompt": {"text": text}}:
                if self.state == "RUNNING":
                    return 409, "agent_busy"
                self.messages.append(text)
                self.state = "RUNNING"
                return {"run": {"id": f"run-{len(self.messages)}", "createdAt": AT}}
            case ["POST", "v1", "agents", "bc-1", "runs", id, "cancel"], _:
                if id != run or self.state != "RUNNING":
                    return 409, "run_not_cancellable"
                self.state = "CANCELLED"
                return {"id": run}
        return None
