"""Renders pages in headless Chromium, for the `browser` extra. Chromium itself has no network: each of its requests is
made by `Direct`, under the same checks."""

import os
import shutil
import socket
import time
from collections import Counter
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple, NoReturn

import trio

from actors import Child
from omniroute.base.clock import Clock
from omniroute.base.errors import Refusal
from omniroute.context.options import FetchOptions
from omniroute.context.outside import Reply
from omniroute.context.sources import Sources
from omniroute.context.web.direct import Direct, Place
from omniroute.context.web.pages import site_error

INSTALL = "needs the browser extra: in the clone, `pip install -c requirements.lock -e '.[browser]'`"
BROWSERS = 2
IDLE_S = 300
PAGE_DEADLINE_S = 25
SETTLE_S = 3
MOST_REQUESTS = 200
MOST_HTML_CHARS = 16 << 20
_UNSEEN = ("image", "media", "font", "stylesheet")
_PASSED_ON = ("accept", "accept-language", "content-type", "origin", "referer", "user-agent", "cookie")
_NOT_PASSED_BACK = ("content-encoding", "content-length", "transfer-encoding")
_METRICS = (
    *("browserLaunches", "browserLaunchFailures", "contextsCreated", "contextsReused", "contextsEvicted"),
    *("contextsReleased", "contextCreateFailures", "shutdowns"),
)


class _Job(NamedTuple):
    url: str
    first_reply: Reply
    selector: str | None
    outcome: trio.MemorySendChannel[str | Refusal]


class BrowserPool:
    """Playwright does not run on Trio, so each browser has a thread. A page gets a fresh context, shared with none."""

    def __init__(self, sources: Sources, direct: Direct, clock: Clock) -> None:
        self.child = Child("browsers", self._run)
        self.installed = find_spec("playwright") is not None
        self._sources = sources
        self._direct = direct
        self._clock = clock
        self._give, self._take = trio.open_memory_channel[_Job](0)
        self._give_to_new, self._take_as_new = trio.open_memory_channel[_Job](0)
        self._counts = Counter[str]()
        self._active_ms: int | None = None

    def describe(self) -> dict[str, Any]:
        counts, active_ms = self._counts, self._active_ms
        status = {
            "enabled": self.installed,
            "engine": "chromium" if self.installed else None,
            "stealthAvailable": False,
            "contexts": counts["contextsCreated"] - counts["contextsReleased"],
            "browserRunning": counts["browserLaunches"] > counts["shutdowns"],
            "lastActivityAgoMs": -1 if active_ms is None else self._clock() - active_ms,
        }
        reason = "crashed" if counts["crashed"] else "idle" if counts["shutdowns"] else None
        return {"status": status, "metrics": {name: counts[name] for name in _METRICS} | {"lastShutdownReason": reason}}

    async def render(self, place: Place, selector: str | None) -> tuple[str, str]:
        """The page's last address, and its HTML once its scripts have run."""
        url, reply = await self._direct.get(place, {"accept": "text/html"})
        if reply.status >= 300:
            raise site_error(url, reply.status)
        if "html" not in reply.headers.get("content-type", "html"):
            raise Refusal(415, "not_text", "The browser renders only HTML.")
        outcome, answer = trio.open_memory_channel[str | Refusal](1)
        with trio.move_on_after(2 * PAGE_DEADLINE_S):
            await self._hand_over(_Job(url, reply, selector, outcome))
            if isinstance(html := await answer.receive(), Refusal):
                raise html
            return url, html
        raise Refusal(504, "timeout", "The browsers are busy.")

    async def _hand_over(self, job: _Job) -> None:
        """To a browser that is idle, or else to one that can be started."""
        while True:
            for channel in (self._give, self._give_to_new):
                with suppress(trio.WouldBlock):
                    return channel.send_nowait(job)
            await trio.sleep(0.05)

    async def _run(self, *, task_status: trio.TaskStatus[None]) -> NoReturn:
        async def keep_one() -> None:
            async for job in self._take_as_new:
                try:
                    await trio.to_thread.run_sync(self._serve, job, self._executable())
                except Exception as error:  # A broken Playwright must not take the gateway down with it.
                    with suppress(trio.WouldBlock):
                        job.outcome.send_nowait(Refusal(503, "no_browser", f"The browser failed: {_headline(error)}"))

        async with trio.open_nursery() as nursery:
            for _ in range(BROWSERS):
                nursery.start_soon(keep_one)
            task_status.started()
        raise AssertionError("the channel is never closed")

    def _executable(self) -> str | None:
        """`None` is the one that `playwright install chromium` fetched."""
        named = self._sources.require("fetch", FetchOptions).options.chromium
        return named or next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

    def _serve(self, job: _Job | None, executable: str | None) -> None:
        from playwright.sync_api import Error, sync_playwright

        def answer(outcome: str | Refusal) -> None:
            assert job is not None
            self._active_ms = self._clock()
            trio.from_thread.run_sync(job.outcome.send_nowait, outcome)

        with sync_playwright() as playwright, socket.socket() as dead_end:
            dead_end.bind(("127.0.0.1", 0))  # It never listens, so whatever escapes interception is refused.
            flags = [f"--proxy-server=127.0.0.1:{dead_end.getsockname()[1]}", "--proxy-bypass-list=<-loopback>"]
            flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--webrtc-ip-handling-policy=disable_non_proxied_udp"]
            flags += ["--force-webrtc-ip-handling-policy=disable_non_proxied_udp"]
            try:
                browser = playwright.chromium.launch(
                    executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0
                )
            except Error as error:
                self._counts["browserLaunchFailures"] += 1
                cure = "Install Chromium, or run `playwright install chromium`."
                answer(Refusal(503, "no_browser", f"The browser cannot start: {_headline(error)} {cure}"))
                return
            self._counts["browserLaunches"] += 1
            try:
                while job:
                    try:
                        answer(self._render(browser, job))
                    except Error as error:
                        answer(Refusal(502, "render_failed", f"The browser failed: {_headline(error)}"))
                    self._counts["crashed"] = not browser.is_connected()
                    job = None if self._counts["crashed"] else trio.from_thread.run(self._next_job)
            finally:
                self._counts["shutdowns"] += 1

    async def _next_job(self) -> _Job | None:
        with trio.move_on_after(IDLE_S):
            return await self._take.receive()
        return None

    def _render(self, browser: Any, job: _Job) -> str:
        from playwright.sync_api import Error

        deadline, replies, requests = time.monotonic() + PAGE_DEADLINE_S, [job.first_reply], iter(range(MOST_REQUESTS))

        def left_ms(most_s: float = PAGE_DEADLINE_S) -> float:
            return max(0.5, min(most_s, deadline - time.monotonic())) * 1000

        def relay(route: Any) -> None:
            request = route.request
            reply = replies.pop() if replies else None
            if not reply and request.resource_type not in _UNSEEN and next(requests, None) is not None:
                headers = {name: value for name, value in request.headers.items() if name in _PASSED_ON}
                asked = request.url, headers, request.method, request.post_data_buffer
                reply = trio.from_thread.run(self._fetch, deadline - time.monotonic(), *asked)
            with suppress(Error):  # The page may have been closed meanwhile.
                if reply is None:
                    route.abort()
                    return
                headers = {name: value for name, value in reply.headers.items() if name not in _NOT_PASSED_BACK}
                route.fulfill(status=reply.status, headers=headers, body=reply.body)

        self._counts["contextCreateFailures"] += 1
        context = browser.new_context(service_workers="block", accept_downloads=False)
        self._counts.update(contextCreateFailures=-1, contextsCreated=1)
        try:
            context.route("**/*", relay)
            page = context.new_page()
            page.goto(job.url, wait_until="domcontentloaded", timeout=left_ms())
            if job.selector:
                page.wait_for_selector(f"css={job.selector}", state="attached", timeout=left_ms())
            else:
                with suppress(Error):  # Some pages never fall quiet.
                    page.wait_for_load_state("networkidle", timeout=left_ms(SETTLE_S))
            return str(page.inner_html("html", timeout=left_ms()))[:MOST_HTML_CHARS]
        finally:
            self._counts["contextsReleased"] += 1
            context.close()

    async def _fetch(self, within_s: float, url: str, *request: Any) -> Reply | None:
        """Shielded, since a cancellation must not be raised inside Playwright."""
        with trio.move_on_after(max(within_s, 0), shield=True), suppress(Refusal, ValueError):
            return (await self._direct.get(await self._direct.locate(url), *request))[1]
        return None


def _headline(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
