"""With real Chromium."""

from tests.support.daemon import at_once
from tests.support.mcp import checked, official_client
from tests.support.services import page, serve


async def test_a_page_that_needs_scripts_is_rendered_and_reaches_no_private_host(daemon):
    forbidden = await serve(daemon, page("secret"))
    script = f"""fetch("/data").then(reply => reply.text()).then(text => root.innerHTML = `<h1>${{text}}</h1>`);
        fetch("{forbidden.origin}"); fetch("/hop"); new WebSocket("ws://127.0.0.1:{forbidden.port}");"""
    pages = {"/": page('<div id=root></div><script src="/app.js"></script>'), "/data": page("Rendered é")}
    pages |= {"/app.js": page(script, kind="text/javascript"), "/hop": page("", 302, location=forbidden.origin)}
    site = await serve(daemon, lambda received: pages.get(received.path, page("", 404)))
    await daemon.enable_mcp()
    await daemon.api("PATCH", "/settings/fetch", {"allowedHosts": [f"127.0.0.1:{site.port}"]})
    async with official_client(daemon) as client:
        fetched = await at_once(3, lambda: checked(client, "web_fetch", url=site.origin))
        fetched.append(await checked(client, "web_fetch", url=site.origin, wait_for_selector="h1"))
        assert {(each["provider"], each["content"]) for each in fetched} == {("browser", "# Rendered é\n")}
        pool = await checked(client, "browser_pool_status")
    assert pool["status"]["browserRunning"] and (
        pool["metrics"]["browserLaunches"],
        pool["metrics"]["contextsReleased"],
    ) == (2, 4)
    await daemon.stop()
    assert forbidden.connections == 0
