"""Peers and outside clients call home by default, so they run only where there is no network but loopback."""

import os
import shutil
import socket
import subprocess
import sys

REEXECUTED = "OMNIROUTE_TESTS_UNSHARED"


def enter_loopback_namespace():
    """Return only inside such a namespace. Otherwise start this command again in one, or exit."""
    refusal = "Outside programs run only in a network namespace with nothing but loopback"
    if not (shutil.which("unshare") and shutil.which("ip")):
        sys.exit(f"{refusal}, which needs `unshare` (util-linux) and `ip` (iproute2) on PATH.")
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces == ["lo"]:
        if subprocess.run(["ip", "link", "set", "lo", "up"], check=False).returncode:
            sys.exit(f"{refusal}, and loopback could not be brought up.")
    elif REEXECUTED in os.environ:
        sys.exit(f"{refusal}, but this one has {', '.join(interfaces)}.")
    else:
        flags = "-n" if os.geteuid() == 0 else "-rn"
        os.execvpe("unshare", ["unshare", flags, sys.executable, *sys.orig_argv[1:]], os.environ | {REEXECUTED: "1"})
