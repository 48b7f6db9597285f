"""Every tool, by group, in the order in which clients see them."""

from omniroute.tools import advice, ccr, combos, compression, discovery, health, lists, requests, spend

GROUPS = {
    "Discovery": discovery.TOOLS,
    "Requests": requests.TOOLS,
    "Combos": combos.TOOLS,
    "Advice": advice.TOOLS,
    "Spend and caches": spend.TOOLS,
    "Health and pools": health.TOOLS,
    "Models and proxies": lists.TOOLS,
    "Compression": compression.TOOLS,
    "CCR store": ccr.TOOLS,
}
ALL_TOOLS = tuple(tool for group in GROUPS.values() for tool in group)
