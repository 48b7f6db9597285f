"""Runs the daemon in this process."""

import errno
import gc
import json
import logging
import os
import shutil
import socket
import sqlite3
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from omniroute import __version__
from omniroute.base.folder import DEFAULT_PORT, DISK_CURES, RESTORE, Folder, StartupError, read_json, write_private
from omniroute.base.lock import try_lock
from omniroute.base.loopback import is_loopback
from omniroute.cli.autostart import LOST_THE_RACE, READY
from omniroute.cli.claim import STAYING, AlreadyServed, bind, take_folder
from omniroute.cli.client import import_hint
from omniroute.cli.daemon_output import scrub_with
from omniroute.cli.endpoint import Endpoint, Locator

if TYPE_CHECKING:
    from omniroute.daemon import Options, Running

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
SMALLEST_STORE_BYTES = 512
NO_ROOM_BYTES = 1 << 20
_REACHED_AT = {"0.0.0.0": LOOPBACK, "::": "::1"}


def serve_for_user(host: str, port: int, *, trust_loopback: bool, dev: bool = False, started_by: str = "user") -> None:
    locator = Locator(os.environ, local_owner=True)
    locator.folder.create()
    lock = take_folder(locator, host, port)
    try:
        _serve(locator.folder, bind(host, port), started_by, trust_loopback=trust_loopback, dev=dev)
    finally:
        lock.release()


def serve_as_service(port: int) -> None:
    """Giving way is a success. A failure would be tried again, and so undo the other daemon's `stop`."""
    try:
        serve_for_user(LOOPBACK, port, trust_loopback=False, started_by="service")
    except AlreadyServed as error:
        logger.warning("%s", error)


def serve_on_demand(port: int | None, started_by: str) -> None:
    """Whoever started us reads one line from stdout, and then stops listening."""
    if hasattr(os, "fork") and os.fork():
        os._exit(0)  # An IDE that ends its child's whole process tree must not reach the shared daemon.
    folder = Folder.from_environment(os.environ)
    if (lock := try_lock(folder, within_s=0.2)) is None:
        _report(LOST_THE_RACE)
        return
    try:
        # A daemon that was killed left its port behind, and its gateway clients still point there.
        port = read_json(folder.daemon_file).get("port", DEFAULT_PORT if port is None else port)
        _serve(folder, bind(LOOPBACK, port, or_any_port=True), started_by, trust_loopback=False)
    except StartupError as error:
        _report(str(error))
        raise
    finally:
        lock.release()


def _report(line: str) -> None:
    with suppress(OSError):
        os.write(1, line.encode() + b"\n")


def _serve(folder: Folder, bound: socket.socket, started_by: str, *, trust_loopback: bool, dev: bool = False) -> None:
    _refuse_emptied_store(folder)
    gc.disable()  # Loading makes only long-lived objects, and collecting among them is a fifth of the start-up time.
    import trio

    from actors import sole_error
    from eventlog import StorageError
    from omniroute.daemon import Options, run_until_signalled

    listens_on, port = bound.getsockname()[:2]
    host = _REACHED_AT.get(listens_on, listens_on)
    url = Endpoint(host, port).url
    identity = {
        "pid": os.getpid(),
        "host": host,
        "port": port,
        "url": url,
        "version": __version__,
        "startedBy": started_by,
    }
    _raise_open_file_limit()

    def on_ready(running: "Running") -> None:
        gc.freeze()
        gc.set_threshold(20_000, 20, 100)  # Requests free what they make, and a full collection stalls them all.
        gc.enable()
        scrub_with(running.vault.scrub)
        logger.info("started", extra={"fields": identity})
        folder.stop_marker.unlink(missing_ok=True)
        write_private(folder.daemon_file, json.dumps(identity).encode())
        if started_by == "user":
            print(_first_screen(options, running, listens_on), flush=True)
        elif options.on_demand:
            _report(READY)

    options = Options(folder, bound, identity, os.environ, trust_loopback, dev=dev, on_demand=started_by not in STAYING)
    try:
        trio.run(run_until_signalled, options, on_ready)
    except* (StartupError, StorageError, OSError) as group:
        raise _with_cure(sole_error(group), folder) from None
    finally:
        bound.close()
    folder.daemon_file.unlink(missing_ok=True)
    logger.info("stopped")


def _refuse_emptied_store(folder: Folder) -> None:
    """SQLite would take it for a new one. The key is made after the store, so this is no first start cut short."""
    if folder.secret_key.exists() and folder.store.exists() and folder.store.stat().st_size < SMALLEST_STORE_BYTES:
        raise StartupError(f"{folder.store} has lost its content. {RESTORE} To begin again with nothing, delete it.")


def _with_cure(error: BaseException, folder: Folder) -> StartupError:
    from eventlog import DamagedEvent

    if isinstance(error, OSError) and error.errno in DISK_CURES:
        return folder.unusable(error)
    if isinstance(error, StartupError | OSError) or "newer version" in str(error):
        return StartupError(str(error))
    code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
    if isinstance(error, DamagedEvent):
        return StartupError(f"{folder.store}: {error}" + f". {RESTORE}" * ("log restore" not in str(error)))
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StartupError(f"{error}. {RESTORE}")
    if code and shutil.disk_usage(folder.root).free < NO_ROOM_BYTES:  # SQLite may call that an I/O error.
        return folder.unusable(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    return StartupError(str(error))


def _raise_open_file_limit() -> None:
    """Each stream takes two sockets, and the usual soft limit of 256 or 1,024 is below what we admit."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(10_240, hard) if hard > 0 else 10_240), hard))


def _first_screen(options: "Options", running: "Running", listens_on: str) -> str:
    providers, combos = running.providers.state.all(), list(running.combos.state.by_name)
    names = [each.name + (f" (from {each.key_variable})" if each.key_variable else "") for each in providers]
    url, keyless = options.identity["url"], "none needed from this machine: every local program acts as the owner"
    lines = [
        f"OmniRoute {__version__} is running. Ctrl-C stops it.",
        "",
        f"  Base URL   {url}/v1",
        f"  API key    {keyless if options.trust_loopback else 'the output of `omniroute keys create NAME`'}",
        f"  MCP        {f'{url}/mcp, or ' if options.dev else ''}omniroute --mcp",
        f"  Providers  {', '.join(names) or 'none yet'}",
        f"  Data       {options.folder.root}",
    ]
    if not is_loopback(listens_on):
        lines.append(f"  Network    open to other machines on {listens_on}, without TLS")
    provider = providers[0].name if providers else "openai"
    steps = [] if providers else ["omniroute providers add openai     (or ollama, openrouter, groq, ...)"]
    if not combos:
        steps.append(f"omniroute combos create main {provider}/MODEL OTHER/MODEL")
    steps += [f'omniroute ask "Hello" -m "{combos[0] if combos else "main"}"', "omniroute explain"]
    steps.append("omniroute dashboard                (all of this in a browser)")
    lines += ["", "Next, in another terminal:", *(f"  {step}" for step in steps)]
    if not combos and all(each.key_variable for each in providers) and (hint := import_hint(options.environ)):
        lines += ["", hint]
    return "\n".join(lines)
