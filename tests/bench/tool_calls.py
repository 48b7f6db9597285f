"""The median time of four MCP tools, over any transport. Every result is checked, outside the timing."""

import secrets
import statistics
import time

from . import provider
from .mcp_client import payload
from .results import NotServedError, WrongReplyError, attempt, expect

TOOLS = ("list_combos", "route_request", "explain_route", "cost_report")
# Counts rather than seconds, so that every contender's reports cover the same history.
WARM_UP_CALLS, TIMED_CALLS = 20, 200


class ToolCalls:
    """Each tool's method returns the arguments of a call and a test of its result."""

    def __init__(self, client, model):
        self.client, self.model, self.request_ids = client, model, []

    def list_combos(self):
        return {}, lambda result: len(result["combos"]) == len(provider.MODELS)

    def route_request(self):
        def is_right(result):
            if "requestId" in result:
                self.request_ids.append(result["requestId"])
            return result["response"]["content"] == provider.PLAIN_TEXT

        messages = [{"role": "user", "content": f"Request {secrets.token_hex(6)}: say hello."}]
        return {"model": self.model, "messages": messages}, is_right

    def explain_route(self):
        expect(self.request_ids, "route_request gave no requestId to explain")
        arguments = {"requestId": self.request_ids.pop()}
        return arguments, lambda result: provider.QUICK_MODEL in result["decision"]["modelUsed"]

    def cost_report(self):
        return {}, lambda result: result["requestCount"] >= WARM_UP_CALLS + TIMED_CALLS

    def time_ms(self, tool):
        arguments, is_right = getattr(self, tool)()
        start = time.perf_counter()
        result = self.client.call(f"omniroute_{tool}", arguments)
        elapsed_ms = (time.perf_counter() - start) * 1e3
        try:
            expect(is_right(payload(result)), f"a wrong result: {payload(result)!s:.300}")
        except (LookupError, TypeError):
            raise WrongReplyError(f"a result of the wrong shape: {result!s:.300}") from None
        return elapsed_ms

    def median_ms(self, tool):
        if f"omniroute_{tool}" not in self.client.tool_names():
            raise NotServedError
        times = [self.time_ms(tool) for _ in range(WARM_UP_CALLS + TIMED_CALLS)]
        return statistics.median(times[WARM_UP_CALLS:])


def time_tools(client, contender):
    client.initialize()
    calls = ToolCalls(client, contender.model(provider.QUICK_MODEL))
    return [attempt(calls.median_ms, tool) for tool in TOOLS]
