"""What a plugin's hook adds to a request."""

from attrs import evolve

from tests.support.extensions import plugin_folder

from . import gateway_workloads
from .results import Result

PARTS = ("small request, no plugin", "with one hook", "290 KB, no plugin", "290 KB, with one hook")


def hook(product):
    def median_ms(name):
        workload = gateway_workloads.WORKLOADS[name]
        return Result(gateway_workloads.median_ms(product, evolve(workload, connections=1), 3))

    said = product.cli("plugins", "install", str(plugin_folder(product.scratch.folder)))
    product.cli("approvals", "approve", said.split()[-1])
    small, large = median_ms("serial"), median_ms("agent")
    product.cli("plugins", "activate", "p")
    return [small, median_ms("serial"), large, median_ms("agent")]
