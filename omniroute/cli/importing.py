"""`omniroute import`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from omniroute.base.folder import read_json, write_private
from omniroute.base.original import DATABASE, find_original
from omniroute.cli.client import DaemonError, find_or_start
from omniroute.cli.endpoint import Locator
from omniroute.cli.output import json_option, printable, report

if TYPE_CHECKING:
    from omniroute.cli.importers.draft import Draft

"""What has been imported, by daemon, so that what the owner removes does not come back."""


@click.command("import")
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show what would be imported, and change nothing.")
@click.option("--restore", is_flag=True, help="Also bring back what was imported before and removed since.")
@json_option
def import_(source: Path | None, dry_run: bool, restore: bool, as_json: bool) -> None:
    """Move in from the original OmniRoute or LiteLLM.

    SOURCE is the original's storage.sqlite or its folder, or a LiteLLM config.yaml. Without it, the original's usual
    folders are searched. SOURCE is only read, and nothing that is already set up here is changed.
    """
    from omniroute.cli.importers.draft import Draft

    path, locator = _file_of(source), Locator(os.environ)
    daemon, record = find_or_start(locator), read_json(locator.folder.imported)
    earlier = record.setdefault("local" if locator.may_start else daemon.url, [])
    draft = Draft(daemon.ask("GET", "/api/config")["document"], set(earlier), urlsplit(daemon.url).port or 0, restore)
    _translate(path, draft)
    if draft.added:
        application = {"document": draft.document, "secrets": draft.secrets, "prune": False, "dryRun": dry_run}
        try:
            # Reading a large database can outlast an idle connection.
            find_or_start(locator).ask("POST", "/api/config", application)
        except DaemonError as error:
            raise DaemonError(f"Nothing was imported: {error}") from None
        if not dry_run:
            earlier[:] = sorted({*earlier, *draft.added})
            locator.folder.create()
            write_private(locator.folder.imported, json.dumps(record, indent=1).encode(), sync=True)
    outcome = {
        "source": str(path),
        "dryRun": dry_run,
        "added": list(draft.added.values()),
        "kept": draft.kept,
        "notCarried": [{"what": what, "reason": why} for why, titles in draft.left_out.items() for what in titles],
    }
    report(outcome, as_json, _show)


def _file_of(source: Path | None) -> Path:
    if source is None:
        if found := find_original(os.environ):
            return found
        raise click.ClickException(
            f"The original's {DATABASE} is in none of its usual folders. Give its path, or that of a LiteLLM config."
        )
    if not source.is_dir():
        return source
    if found := next(filter(Path.is_file, (source / DATABASE, source / "config.yaml")), None):
        return found
    raise click.ClickException(f"{source} holds neither {DATABASE} nor config.yaml.")


def _translate(path: Path, draft: "Draft") -> None:
    from omniroute.cli.importers import litellm, original
    from omniroute.cli.importers.draft import Unfit

    try:
        with path.open("rb") as file:
            is_database = file.read(16) == b"SQLite format 3\0"
        (original if is_database else litellm).translate(path, os.environ, draft)
    except Unfit as problem:
        raise click.ClickException(printable(f"Nothing was imported from {path}: {problem}.")) from None
    except OSError as error:
        raise click.ClickException(f"Nothing was imported: {error.filename or path}: {error.strerror}.") from None


def _show(outcome: dict[str, Any]) -> None:
    def say(text: str, indent: str = "") -> None:
        click.echo(indent + printable(text))

    verb = "Would import" if outcome["dryRun"] else "Imported"
    say(f"{verb} from {outcome['source']}:" if outcome["added"] else f"Nothing new in {outcome['source']}.")
    for title in outcome["added"]:
        say(title, "  ")
    if outcome["kept"]:
        say(f"\nImported before, and left as they are here: {len(outcome['kept'])}.")
    if outcome["notCarried"]:
        say("\nNot carried over:")
    last_reason = None
    for each in outcome["notCarried"]:
        if each["reason"] != last_reason:
            last_reason = each["reason"]
            say(f"{last_reason[0].upper()}{last_reason[1:]}:", "  ")
        say(each["what"], "    ")
