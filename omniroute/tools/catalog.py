"""Every tool, in the order in which clients see them."""

from omniroute.tools import combos, requests

ALL_TOOLS = (*requests.TOOLS, *combos.TOOLS)
