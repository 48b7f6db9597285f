import gzip

import pytest

from omniroute.context import outside
from omniroute.context.web import engines
from omniroute.context.web.direct import is_public
from tests.support.daemon import Daemon, at_once
from tests.support.mcp import checked, official_client
from tests.support.provider import json_reply
from tests.support.services import TOKEN, page, refused, serve, set_up, web_service

ARTICLE = """<title>T</title><nav><a href="/menu">Menu</a></nav><script>track()</script>
<form><h1>Café</h1><p>See <a href="b?x=1#top">this</a>.<img src="data:image/png;base64,AAAA"></p></form>"""


@pytest.fixture
async def daemon(tmp_path, nursery, monkeypatch):
    """Every name leads to loopback, and only 127.0.0.1 passes for public, so nothing else can be connected to."""

    async def resolver(host):
        return {"public.test": ["127.0.0.1"], "mixed.test": ["127.0.0.1", "127.0.0.2"]}.get(host, ["127.0.0.2"])

    monkeypatch.setattr("omniroute.context.web.direct.is_public", lambda address: address == "127.0.0.1")
    daemon = await Daemon(nursery, tmp_path / "data").start(resolver=resolver)
    await daemon.enable_mcp()
    return daemon


async def service(daemon, name, **settings):
    return await set_up(daemon, name, web_service(name), **settings)


@pytest.mark.parametrize("name", engines.WEB)
async def test_each_search_service(daemon, name):
    async with official_client(daemon) as client:
        assert "omniroute sources set" in await refused(client, "omniroute_web_search", query="a")
        await service(daemon, name)
        for kind in ("web", "news"):
            found = await checked(client, "web_search", query="é & b", search_type=kind)
            assert found["results"] == [
                {"title": "T & co", "url": f"https://example.test/{n}", "snippet": f"about {n}", "position": n}
                for n in (1, 2)
            ]
        assert found["usage"]["search_cost_usd"] == {"exa-search": 0.007, "searxng-search": 0}.get(name)
        assert (await checked(client, "web_search", query="é & b"))["cached"]
        await daemon.api("PATCH", f"/settings/{name}", {"token": "a-wrong-key"})
        assert "HTTP 4" in await refused(client, "omniroute_web_search", query="a")
        assert "refused its key" in await refused(client, "omniroute_web_search", query="a")


@pytest.mark.parametrize(
    ("name", "url"), [("x-search", "https://x.test/1"), ("xquik-search", "https://x.com/dev/status/7")]
)
async def test_each_x_service(daemon, name, url):
    await service(daemon, name)
    async with official_client(daemon) as client:
        [post] = (await checked(client, "x_search", query="release"))["results"]
    assert (post["url"], post["snippet"]) == (url, "It is out")


async def test_search_falls_back_opens_a_breaker_and_is_in_the_accounts(daemon):
    broken = await set_up(daemon, "brave-search", json_reply({"error": f"no {TOKEN}"}, 500), priceUsd=1)
    await service(daemon, "tavily-search", priceUsd=0.01)
    named = await daemon.http.post("/api/tools/web_search", json={"query": "a", "provider": "brave-search"})
    assert "no [redacted]" in named.text
    broken.script += [json_reply({"error": "sent with a 200"})]
    for number in range(20):
        assert (await daemon.tool("web_search", query=f"q{number}"))["provider"] == "tavily-search"
    await daemon.restart()
    assert len(broken.received) < 20 and (await daemon.api("GET", "/settings/brave-search"))["breaker"] == "OPEN"
    assert (await daemon.tool("cost_report", period="day"))["totalCost"] == 0.2


async def test_a_budget_holds_for_parallel_searches_and_refuses_an_unknown_price(daemon):
    server, queries = await service(daemon, "serper-search"), iter(range(99))
    await daemon.api("PATCH", "/settings", {"dailyBudgetUsd": 0.035})

    async def search():
        return await daemon.http.post("/api/tools/web_search", json={"query": f"q{next(queries)}"})

    assert "priceUsd=USD" in (await search()).text
    await daemon.api("PATCH", "/settings/serper-search", {"priceUsd": 0.01})
    assert sum(each.is_success for each in await at_once(8, search)) == len(server.received) == 3


@pytest.mark.parametrize("name", ["firecrawl", "jina-reader", "tavily-search"])
async def test_each_fetching_service(daemon, name):
    server = await service(daemon, name)
    site = await serve(daemon, page(ARTICLE, 403 if name == "tavily-search" else 200))
    url = f"http://public.test:{site.port}/a"
    async with official_client(daemon) as client:
        fetched = await checked(client, "web_fetch", url=url, include_metadata=True)
        assert (fetched["provider"], fetched["content"]) == (name, "text")
        assert "private" in await refused(client, "omniroute_web_fetch", url="http://intranet.test/", provider=name)
        assert len(server.received) == 1
        if name == "firecrawl":
            assert (await checked(client, "web_fetch", url=url, format="screenshot"))["screenshot_url"] == "s.png"
            assert "HTTP 404" in await refused(client, "omniroute_web_fetch", url=f"{url}/gone") and not site.received
            server.default = json_reply({"success": False, "error": "No credit"}, 402)
            assert (await checked(client, "web_fetch", url=url))["provider"] == "direct"


async def test_a_page_is_fetched_with_no_account(daemon, monkeypatch):
    site = await serve(daemon, page(ARTICLE))
    base = f"http://public.test:{site.port}"
    async with official_client(daemon) as client:
        site.script += [page("", 302, location="/docs/é".encode())]
        fetched = await checked(client, "web_fetch", url=f"{base}/a b#c", include_metadata=True)
        assert (
            fetched["content"].startswith(f"# Café\n\nSee [this]({base}/docs/b?x=1#top).")
            and "AAAA" not in fetched["content"]
        )
        assert (fetched["url"], fetched["metadata"]["title"]) == (f"{base}/docs/%C3%A9", "T")
        assert (site.received[0].path, site.received[0].headers["host"]) == ("/a%20b", f"public.test:{site.port}")
        assert (await checked(client, "web_fetch", url=base, format="links"))["links"] == [
            f"{base}/menu",
            f"{base}/b?x=1",
        ]
        old = gzip.compress("<meta charset=iso-8859-1><p>café’s".encode("cp1252"))
        site.script += [page(old, kind="text/html", **{"content-encoding": "gzip"})]
        assert (await checked(client, "web_fetch", url=base))["content"] == "café’s\n"
        site.script += [page("<p>10<sup>6</sup>"), page('<meta http-equiv=refresh content="0;url=/next">')]
        for text in ("10^6^", f"{base}/next"):
            assert text in (await checked(client, "web_fetch", url=base))["content"]
        monkeypatch.setattr(outside, "MAX_REPLY_BYTES", 1 << 20)
        site.script += [
            page(b"%PDF", kind="application/pdf"),
            page(gzip.compress(bytes(2 << 20)), **{"content-encoding": "gzip"}),
        ]
        for problem in ("not text", "limit of 1 MiB"):
            assert problem in await refused(client, "omniroute_web_fetch", url=base)
        assert not (await checked(client, "browser_pool_status"))["status"]["enabled"]


async def test_a_private_address_is_refused_after_dns_and_on_each_redirect_unless_allowed(daemon):
    site = await serve(daemon, page("inside"))
    private = f"http://mixed.test:{site.port}/"
    async with official_client(daemon) as client:
        for url in ("file:///etc/passwd", "http://user@public.test/", "http://a b/", "http://[", "http://a\r\nb: c/"):
            assert "url: " in await refused(client, "omniroute_web_fetch", url=url)
        assert "allowedHosts" in await refused(client, "omniroute_web_fetch", url=private) and not site.received
        site.script += [page("", 301, location=private)]
        assert "allowedHosts" in await refused(client, "omniroute_web_fetch", url=f"http://public.test:{site.port}")
        assert len(site.received) == 1
        await daemon.api("PATCH", "/settings/fetch", {"allowedHosts": ["mixed.test"]})
        assert (await checked(client, "web_fetch", url=private))["content"] == "inside\n"
        assert "own port" in await refused(
            client, "omniroute_web_fetch", url=f"http://mixed.test:{daemon.port}/api/keys"
        )


def test_which_addresses_are_public():
    private = (
        "127.0.0.1 0.0.0.0 10.1.1.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 :: ::1 fe80::1%1 fd00::1"
    )
    private += " ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1 fec0::1"
    assert not any(map(is_public, private.split())) and all(
        map(is_public, ["1.1.1.1", "2606:4700::1", "64:ff9b::101:101"])
    )
