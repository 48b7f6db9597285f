"""`omniroute agents`."""

from typing import Any
from urllib.parse import urlencode

import click

from omniroute.cli.output import (
    ask_daemon,
    camel_case,
    json_option,
    list_records,
    printable,
    report,
    secret_from,
    segment,
    table,
)

_API = "/api/v1/agents"


@click.group()
def agents() -> None:
    """Coding agents that run at a vendor: jules, devin and cursor-cloud."""


@agents.command()
@click.argument("provider")
@click.argument("repository")
@click.argument("prompt")
@click.option("--branch", help="The branch to start from.")
@click.option("--pr/--no-pr", default=None, help="Whether to open a pull request.")
@click.option("--approve-plan", is_flag=True, help="Wait for `agents approve` before any work (Jules).")
@click.option("--env", "variables", multiple=True, metavar="VARIABLE", help="Pass on a variable of yours (Cursor).")
@json_option
def create(
    provider: str,
    repository: str,
    prompt: str,
    branch: str | None,
    pr: bool | None,
    approve_plan: bool,
    variables: tuple[str, ...],
    as_json: bool,
) -> None:
    """Start a task on a repository, given as owner/repo or by its URL."""
    environment = {name: secret_from(name, "--env") for name in variables}
    options = {"autoCreatePr": pr, "planApprovalRequired": approve_plan, "environment": environment}
    order = {"providerId": provider, "prompt": prompt, "source": {"repoUrl": repository, "branch": branch}}
    report(ask_daemon("POST", f"{_API}/tasks", order | {"options": options})["data"], as_json, _show)


@agents.command("list")
@click.option("--provider")
@click.option("--status")
@click.option("--limit", type=click.IntRange(1, 500))
@json_option
def list_tasks(as_json: bool, **filters: object) -> None:
    """Show the newest tasks, as they were last seen."""
    found = ask_daemon("GET", f"{_API}/tasks?{urlencode(camel_case(filters), errors='replace')}")["data"]
    rows = [
        (
            each["id"],
            each["providerId"],
            each["status"],
            each["source"]["repoName"],
            " ".join(each["prompt"].split())[:50],
        )
        for each in found
    ]
    report(
        found,
        as_json,
        lambda _: table(("id", "provider", "status", "repository", "prompt"), rows, if_empty="No tasks."),
    )


@agents.command()
@click.argument("id")
@json_option
def status(id: str, as_json: bool) -> None:
    """Ask the vendor how a task stands, and show what it has done."""
    report(ask_daemon("GET", f"{_API}/tasks/{segment(id)}")["data"], as_json, _show)


@agents.command()
@click.argument("id")
@json_option
def approve(id: str, as_json: bool) -> None:
    """Approve a task's plan (Jules)."""
    _act(id, as_json, "The plan is approved.", action="approve")


@agents.command()
@click.argument("id")
@click.argument("text")
@json_option
def message(id: str, text: str, as_json: bool) -> None:
    """Answer the agent, or give it more to do."""
    _act(id, as_json, "The message is sent.", action="message", message=text)


@agents.command()
@click.argument("id")
@json_option
def cancel(id: str, as_json: bool) -> None:
    """Stop a task at the vendor (Devin and Cursor)."""
    _act(id, as_json, "The vendor has accepted the cancellation.", action="cancel")


@agents.command()
@click.argument("id")
@click.option("--force", is_flag=True, help="Even if it is still running, which it will go on doing.")
def remove(id: str, force: bool) -> None:
    """Erase a task from this machine."""
    ask_daemon("DELETE", f"{_API}/tasks/{segment(id)}" + "?force=true" * force)
    click.echo("The task is erased here. The vendor keeps its own copy.")


@agents.command()
@click.argument("provider")
@json_option
def sources(provider: str, as_json: bool) -> None:
    """List the repositories that a vendor can work on."""
    found = ask_daemon("GET", f"{_API}/sources?provider={segment(provider)}")["data"]
    list_records(found, {"repository": "repoName", "url": "repoUrl", "branch": "branch"}, "No repositories.", as_json)


@agents.command()
@json_option
def credentials(as_json: bool) -> None:
    """Show which vendors have a key. `omniroute sources set` gives them one."""
    found = ask_daemon("GET", f"{_API}/credentials")["data"]
    hint = "No keys. Run `omniroute sources set jules --token-env VARIABLE`, or the same for devin or cursor-cloud."
    list_records(found, {"provider": "providerId", "key": "apiKey", "url": "baseUrl"}, hint, as_json)


@agents.command()
@json_option
def health(as_json: bool) -> None:
    """Try each vendor's key."""
    found = ask_daemon("GET", f"{_API}/health")["providers"]
    rows = [(each["id"], each.get("error") or f"Answered in {each['latencyMs']} ms.") for each in found]
    report(found, as_json, lambda _: table(("provider", "state"), rows))


def _act(id: str, as_json: bool, done: str, **fields: str) -> None:
    report(ask_daemon("POST", f"{_API}/tasks/{segment(id)}", fields)["data"], as_json, lambda _: click.echo(done))


def _show(task: dict[str, Any]) -> None:
    facts = {
        "At the vendor": task["vendorStatus"],
        "Page": task["url"],
        "Pull request": (task["result"] or {}).get("prUrl"),
        "Error": task["error"],
        "This may be out of date": task.get("refreshError"),
    }
    lines = [f"{task['id']}: {task['status']}", *(f"{name}: {value}" for name, value in facts.items() if value)]
    lines += [
        f"\n[{each['metadata']['from']}, {each['type']}]\n{each['content']}".rstrip() for each in task["activities"]
    ]
    click.echo(printable("\n".join(lines)))
