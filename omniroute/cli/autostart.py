"""Starts a detached daemon for a client that found none."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Literal

from omniroute.base.folder import Folder, StartupError
from omniroute.base.lock import is_locked

StartedBy = Literal["relay", "command"]
READY = "ready"
LOST_THE_RACE = "taken"
_KEPT_FOR_A_RELAY = (
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_",
    "TZ",
    "TMP",
    "TEMP",
    "SYSTEMROOT",
    "SSL_CERT_",
    "NODE_EXTRA_CA_CERTS",
    "PYTHON",
    "LD_",
    "OMNIROUTE_PORT",
    "OMNIROUTE_LOG_",
)


def start_daemon(folder: Folder, environ: Mapping[str, str], started_by: StartedBy) -> None:
    """Returns when it is worth trying to connect again: a daemon is ready, or another one is on its way in or out."""
    folder.create()
    if is_locked(folder):
        time.sleep(0.05)
        return
    if started_by == "relay":  # An IDE's environment, with its keys, belongs to that IDE.
        environ = {
            name: value
            for name, value in environ.items()
            if name.upper().startswith(_KEPT_FOR_A_RELAY) or name.upper().endswith("_PROXY")
        }
    try:
        output = os.open(folder.daemon_output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise folder.unusable(error) from None
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "omniroute", "serve", "--started-by", started_by],
        env={**environ, "DATA_DIR": str(folder.root)},
        cwd=folder.root,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=output,
        start_new_session=True,
    ) as launcher:
        os.close(output)
        assert launcher.stdout is not None
        report = launcher.stdout.readline().decode(errors="replace").strip()
        if not hasattr(os, "fork"):
            launcher.returncode = 0  # There the launcher is the daemon itself, and must not be waited for.
    if report not in (READY, LOST_THE_RACE):
        raise StartupError(report or f"The daemon did not start. See {folder.daemon_output}.")
