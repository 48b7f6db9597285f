"""Every tool, by group, in the order in which clients see them."""

from omniroute.tools import ccr, combos, discovery, requests

GROUPS = {
    "Discovery": discovery.TOOLS,
    "Requests": requests.TOOLS,
    "Combos": combos.TOOLS,
    "CCR store": ccr.TOOLS,
}
ALL_TOOLS = tuple(tool for group in GROUPS.values() for tool in group)
