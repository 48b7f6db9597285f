"""What systemd and launchd need in order to run the daemon. Both start it again only after a failure."""

import plistlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from omniroute.base.limits import STOP_GRACE_S

LABEL = "omniroute"
_STOP_WITHIN_S = round(STOP_GRACE_S + 10)


def systemd_unit(command: Sequence[str], environ: Mapping[str, str]) -> str:
    lines = [
        "[Unit]",
        "Description=OmniRoute, a local AI gateway and MCP server",
        "StartLimitIntervalSec=120",
        "StartLimitBurst=10",
        "",
        "[Service]",
        f"ExecStart={_quoted(command[0])} {' '.join(command[1:])}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in environ.items()),
        "Restart=on-failure",
        "RestartSec=2",
        "KillMode=mixed",  # Plugins are needed until the last request has ended.
        f"TimeoutStopSec={_STOP_WITHIN_S}",
        "",
        "[Install]",
        "WantedBy=default.target",
    ]
    return "\n".join(lines) + "\n"


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(each):02x}" if each in '"\\' or each < " " else each for each in word)
    return f'"{escaped.replace("%", "%%")}"'


def launchd_agent(command: Sequence[str], environ: Mapping[str, str], output: Path) -> str:
    agent = {
        "Label": LABEL,
        "ProgramArguments": list(command),
        "EnvironmentVariables": dict(environ),
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": _STOP_WITHIN_S,
        "StandardErrorPath": str(output),
        "Umask": 0o077,
    }
    return plistlib.dumps(agent).decode()
