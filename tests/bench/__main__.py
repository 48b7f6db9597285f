"""Time OmniRoute, and any peers, against a stand-in provider on loopback. Exits with 1 if OmniRoute fails a workload.

Install each peer in a folder of its own, outside the checkout:

  portkey   npm install @portkey-ai/gateway@1.15, with "overrides": {"@hono/node-server": "1.13.8"} in package.json
  original  Node 24 in DIR/node; with it, npm install omniroute@3.7.9 better-sqlite3@12. If omniroute's own copy
            of better-sqlite3, under app/node_modules, has no build/ folder, give it the one just built
  litellm   a virtual environment in DIR/.venv, with litellm[proxy]

BENCH_OMNIROUTE names another `omniroute` to time, such as that of an install without the development packages.
A /v1 workload runs up to ten times longer on a contender too slow to finish ten requests a connection.
With a peer, the whole run moves into a network namespace that has only loopback.
"""

import argparse
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

from tests.support.isolation import enter_loopback_namespace

from . import control_workloads, gateway_workloads, provider, report
from .peers import PEERS
from .processes import Scratch, free_port
from .product import Product
from .report import PRODUCT
from .results import FAULTS, NOT_SERVED, NotServedError, failed

WORKLOADS = [*gateway_workloads.WORKLOADS, *control_workloads.WORKLOADS]


def peer_folder(text):
    name, _, folder = text.partition("=")
    if name not in PEERS or not folder or not Path(folder).expanduser().is_dir():
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(PEERS)}, then = and an existing folder")
    return name, Path(folder).expanduser().resolve()


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=6, metavar="N", help="load for each /v1 workload (default: 6)")
    parser.add_argument("--peer", type=peer_folder, action="append", default=[], metavar="NAME=DIR", help="time it too")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    arguments = parser.parse_args()
    arguments.workloads = arguments.workloads or WORKLOADS
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    if arguments.seconds < 1:
        parser.error("--seconds must be 1 or more")
    if set(arguments.workloads) & set(gateway_workloads.WORKLOADS) and not shutil.which("wrk"):
        parser.error("the /v1 workloads need `wrk` on PATH (Debian: apt install wrk)")
    return arguments


def plan(arguments, provider_port):
    """Yield each group of rows, what measures it, and which peers take part."""
    if names := [name for name in gateway_workloads.WORKLOADS if name in arguments.workloads]:
        run = partial(gateway_workloads.run, names=names, seconds=arguments.seconds, provider_port=provider_port)
        yield gateway_workloads.rows(names), run, PEERS
    for name, workload in control_workloads.WORKLOADS.items():
        if name in arguments.workloads:
            yield workload.rows(name), workload.run, workload.peers


def measure(start, provider_port, rows, run):
    """Contenders run one at a time, each on fresh data, so that none takes CPU from another."""
    with Scratch() as scratch:
        try:
            return run(start(scratch, f"http://127.0.0.1:{provider_port}/v1"))
        except NotServedError:
            return [NOT_SERVED] * len(rows)
        except FAULTS as fault:
            return [failed(fault)] * len(rows)


def main():
    arguments = parse_arguments()
    peers = {name: partial(PEERS[name], folder) for name, folder in arguments.peer}
    if peers:
        enter_loopback_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that no server is left behind.
    table, port = {}, free_port()
    with Scratch() as scratch:
        scratch.serve(sys.executable, "-P", provider.__file__, str(port), port=port, ready_path="/v1/models")
        for rows, run, taking_part in plan(arguments, port):
            for name, start in {PRODUCT: Product, **peers}.items():
                if name == PRODUCT or name in taking_part:
                    print(f"{name}: {', '.join(row.name for row in rows)}", file=sys.stderr)
                    for row, result in zip(rows, measure(start, port, rows, run), strict=True):
                        table.setdefault(row, {})[name] = result
    print((report.as_json if arguments.json else report.as_table)(table, peers))
    return int(any(results[PRODUCT].status == "failed" for results in table.values()))


if __name__ == "__main__":
    sys.exit(main())
