"""The command line and the stdio relay. Neither loads the MCP SDK or Quart, which only the daemon needs."""

import sys


def main() -> None:
    if sys.argv[1:] == ["--mcp"]:  # An IDE is waiting, so not even click is loaded.
        from omniroute.cli.relay import run_relay

        run_relay()
    else:
        from omniroute.cli.commands import omniroute

        omniroute(prog_name="omniroute")
