"""Cloud agents."""

import sqlite3
from contextlib import closing

import pytest
import trio

from tests.support.cloud import PULL_REQUEST, SAID, Cursor, Devin, DevinV1, Jules
from tests.support.daemon import until
from tests.support.provider import DROP, Reply, error, json_reply
from tests.support.services import TOKEN, serve, set_up

API = "/api/v1/agents"
PROMPT, MESSAGE = "words of the prompt", "words of the follow-up"
SOURCES = {Jules: "jules", Devin: "devin", DevinV1: "devin", Cursor: "cursor-cloud"}


async def connect(daemon, kind):
    vendor = kind()
    vendor.server = await set_up(daemon, SOURCES[kind], vendor, **({"orgId": "org-1"} if kind is Devin else {}))
    return vendor


async def create(daemon, provider, **fields):
    order = {"providerId": provider, "prompt": PROMPT, "source": {"repoName": "acme/app"}}
    return await daemon.http.post(f"{API}/tasks", json=order | fields)


async def started(daemon, kind, **fields):
    vendor, made = await connect(daemon, kind), await create(daemon, SOURCES[kind], **fields)
    assert made.status_code == 201, made.text
    return vendor, f"{API}/tasks/{made.json()['data']['id']}"


async def data(daemon, path):
    return (await daemon.http.get(path)).json()["data"]


@pytest.mark.parametrize("kind", SOURCES)
async def test_a_task_is_followed_across_a_restart_and_erased(daemon, kind):
    vendor, task = await started(daemon, kind)
    assert (await data(daemon, task))["status"] == "running"
    assert (await daemon.http.delete(task)).status_code == 409
    vendor.state = vendor.DONE
    assert (await daemon.http.post(task, json={"action": "message", "message": MESSAGE})).is_success
    assert vendor.messages == [MESSAGE] and len(vendor.created) == 1
    vendor.state = vendor.DONE
    await daemon.restart()
    done = await data(daemon, task)
    assert (done["status"], done["prompt"]) == ("completed", PROMPT)
    assert done["result"] == {"prUrl": PULL_REQUEST, "prNumber": 7, "summary": SAID}
    assert [each["content"] for each in done["activities"] if each["metadata"]["from"] == "user"] == [MESSAGE]
    assert await data(daemon, task) == done
    assert "ended already" in (await daemon.http.post(task, json={"action": "cancel"})).text
    assert [len(await data(daemon, f"{API}/tasks?status={each}")) for each in ("completed", "running")] == [1, 0]
    health = (await daemon.http.get(f"{API}/health")).json()["providers"]
    assert [each["id"] for each in health if each["connected"]] == [SOURCES[kind]]
    if kind is not DevinV1:
        [repository] = await data(daemon, f"{API}/sources?provider={SOURCES[kind]}")
        assert (repository["repoName"], repository["repoUrl"]) == ("acme/app", "https://github.com/acme/app")
    with closing(sqlite3.connect(daemon.folder.store)) as store:
        assert b"words of" not in b"".join(row[0] for row in store.execute("SELECT payload FROM events"))
    assert b"words of" in daemon.stored_bytes()
    assert (await daemon.http.delete(task)).is_success and (await daemon.http.get(task)).status_code == 404
    assert b"words of" not in daemon.stored_bytes()


@pytest.mark.parametrize("kind", [Devin, DevinV1, Cursor])
async def test_a_task_is_cancelled_only_once_the_vendor_accepts_that(daemon, kind):
    vendor, task = await started(daemon, kind)
    running = vendor.state
    vendor.server.default = lambda received: vendor(received) if received.method == "GET" else error(500)
    assert (await daemon.http.post(task, json={"action": "cancel"})).status_code == 502
    assert (await data(daemon, f"{API}/tasks"))[0]["status"] == "running"
    vendor.server.default = vendor
    assert "no call that approves" in (await daemon.http.post(task, json={"action": "approve"})).text
    assert (await daemon.http.post(task, json={"action": "cancel"})).json()["data"]["status"] == "cancelled"
    assert vendor.state != running and (await data(daemon, task))["status"] == "cancelled"


@pytest.mark.parametrize("reply", [error(500), Reply([DROP]), json_reply({"agent": {"id": 7}})])
async def test_a_create_with_an_unclear_outcome_is_never_repeated(daemon, reply):
    server = (await connect(daemon, Cursor)).server
    server.script += [error(400, "No such branch"), reply]
    assert "No such branch" in (await create(daemon, "cursor-cloud")).text and await data(daemon, f"{API}/tasks") == []
    assert (await create(daemon, "cursor-cloud")).status_code == 502
    await daemon.restart()
    [task] = await data(daemon, f"{API}/tasks")
    assert task["status"] == "unknown" and task["id"] in (await create(daemon, "cursor-cloud")).text
    assert len(server.received) == 2
    await daemon.http.delete(f"{API}/tasks?id={task['id']}")
    assert (await create(daemon, "cursor-cloud")).status_code == 201


async def test_a_caller_who_hangs_up_loses_no_task_and_its_environment_is_not_stored(daemon):
    vendor, answer = await connect(daemon, Cursor), trio.Event()
    vendor.server.script.append(lambda received: Reply([answer, *vendor(received).parts]))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: create(daemon, "cursor", options={"environment": {"A": "private value"}}))
        await until(lambda: vendor.created)
        nursery.cancel_scope.cancel()
    assert (await data(daemon, f"{API}/tasks"))[0]["status"] == "unknown"
    answer.set()
    await until(lambda: data(daemon, f"{API}/tasks?status=queued"))
    assert vendor.created[0]["envVars"] == {"A": "private value"} and b"private value" not in daemon.stored_bytes()


async def test_an_unreadable_vendor_leaves_the_last_status_and_only_ended_tasks_make_room(daemon, monkeypatch):
    monkeypatch.setattr("omniroute.extensions.cloud.tasks.MAX_TASKS", 1)
    vendor, task = await started(daemon, Devin)
    vendor.state = "running: waiting_for_user"
    assert (await data(daemon, task))["status"] == "awaiting_approval"
    vendor.server.script.append(json_reply([]))
    stale = await data(daemon, task)
    assert stale["status"] == "awaiting_approval" and "unknown shape" in stale["refreshError"]
    assert "Remove some" in (await create(daemon, "devin")).text
    vendor.state = "running: finished"
    assert (await data(daemon, task))["status"] == "completed"
    assert (await create(daemon, "devin")).status_code == 201 and (await daemon.http.get(task)).status_code == 404


async def test_what_cannot_be_done_is_said_before_anything_is_sent(daemon):
    server = await serve(daemon, Devin())
    credential = {"providerId": "devin", "apiKey": "cog_0123456789abcdef", "baseUrl": server.origin}
    assert (await daemon.api("POST", "/v1/agents/credentials", credential))["data"]["apiKey"] == "****cdef"
    assert "orgId=ID" in (await create(daemon, "devin")).text
    await daemon.api("POST", "/v1/agents/credentials", credential | {"orgId": "org-1"})
    for provider, fields, words in [
        ("codex-cloud", {}, "no public API"),
        ("other", {}, "not one of jules"),
        ("jules", {}, "sources set jules --token-env"),
        ("devin", {"prompt": " "}, "prompt"),
        ("devin", {"source": {"repoName": "acme/.."}}, "owner/repo"),
        ("devin", {"source": {"repoName": "acme/app", "repoUrl": "https://github.com/acme/other"}}, "different"),
        ("devin", {"options": {"planApprovalRequired": True}}, "no call that approves"),
        ("devin", {"options": {"environment": {"A": "b"}}}, "options.environment"),
    ]:
        assert words in (await create(daemon, provider, **fields)).text
    assert server.received == []
    assert "Bad key" in (await daemon.http.get(f"{API}/health")).json()["providers"][1]["error"]


async def test_the_commands_take_a_jules_task_through_its_plan(daemon, shell):
    server = await serve(daemon, jules := Jules())
    await shell.run("sources", "set", "jules", f"baseUrl={server.origin}", "--token-env", "KEY", KEY=TOKEN)
    made = await shell.json(
        "agents", "create", "jules", "git@github.com:acme/app.git", PROMPT, "--approve-plan", "--pr"
    )
    assert jules.created[0]["sourceContext"]["githubRepoContext"] == {"startingBranch": "trunk"}
    assert jules.created[0]["automationMode"] == "AUTO_CREATE_PR"
    shown = await shell.run("agents", "status", id := made["id"])
    assert "awaiting_approval" in shown and f"1. {SAID}" in shown
    await shell.run("agents", "approve", id)
    assert jules.state == "IN_PROGRESS"
    assert "goes on. Stop it at https://jules.test/1" in await shell.run("agents", "cancel", id, status=1)
    assert "running" in await shell.run("agents", "list", "--provider", "jules")
    await shell.run("agents", "remove", id, "--force")
    assert await data(daemon, f"{API}/tasks") == []
