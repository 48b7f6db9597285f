"""The dashboard in real Chromium."""

import shutil

import trio
from playwright.sync_api import expect, sync_playwright

from tests.support.mcp import Session
from tests.support.processes import rpc
from tests.support.provider import Provider, error


async def test_from_a_new_provider_to_an_explanation_and_a_restart(daemon, shell, nursery):
    await daemon.provider("first", error(500))
    second, link = await nursery.start(Provider().serve), (await shell.run("dashboard")).strip()
    problems, in_daemon = [], trio.from_thread.run

    def use(page):
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda sent: sent.url.startswith(daemon.url) or problems.append(sent.url))
        page.on("dialog", lambda question: question.accept())
        page.set_default_timeout(5000)
        page.goto(link)
        page.get_by_role("link", name="Providers").click()
        page.get_by_label("Name").first.fill("second")
        page.get_by_label("Base URL").fill(second.url)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Added second")

        page.get_by_role("link", name="Combos").click()
        page.get_by_label("Name").fill("main")
        page.get_by_label("Members").fill("second/m\nfirst/m")
        page.get_by_role("button", name="Create combo").click()
        page.get_by_role("button", name="Up").click()
        expect(page.locator("tbody tr").first).to_contain_text("first/m")

        page.get_by_role("link", name="Overview").click()
        expect(page.get_by_text("No request yet")).to_be_visible()
        in_daemon(daemon.chat, "main")
        page.get_by_role("row", name="after 1 failed").get_by_role("link").click()
        expect(page.locator(".timeline li")).to_contain_text(["first/m", "second/m"])

        page.get_by_role("link", name="MCP").click()
        page.get_by_label("Serve MCP").check()
        page.get_by_label("Transport").select_option("streamable-http")
        page.get_by_role("button", name="Save switches").click()
        expect(page.get_by_role("status")).to_contain_text("saved")
        session = in_daemon(Session(daemon.http).open)
        page.get_by_role("button", name="Restart MCP").click()
        expect(page.get_by_role("status")).to_contain_text("restarted")
        assert in_daemon(session.post, rpc("ping")).status_code == 404

        page.set_viewport_size({"width": 360, "height": 700})
        for href in page.locator("nav a").evaluate_all("links => links.map(link => link.href)"):
            page.goto(href)
            assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, href

    def browse():
        with sync_playwright() as playwright:
            use(playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page())

    await trio.to_thread.run_sync(browse)
    assert problems == []
