"""Several keys for one provider, rests, throttles and proxies."""

import ssl
from base64 import b64encode
from contextlib import ExitStack, suppress

import pytest
import trio
import trustme

from omniroute.gateway.throttle import Throttle
from omniroute.providers.roster import Provider as Stored
from omniroute.routing.options import Config
from omniroute.routing.plan import Candidate
from omniroute.routing.profiles import PROFILES
from omniroute.wire.quota import read_quotas
from tests.support.daemon import at_once, background, until
from tests.support.provider import Provider, Reply, error, whole


def keys_used(provider):
    used = [each.headers["authorization"].rpartition("-")[2] for each in provider.received]
    provider.received.clear()
    return used


async def test_a_limited_key_rests_for_that_model_across_restarts_while_the_next_serves(daemon, shell):
    a, _ = await daemon.pair(error(429, headers={"retry-after": "600"}))
    await shell.run("providers", "add-key", "a", "Second key", "--api-key-env", "KEY", KEY="sk-secret-two")
    await daemon.chat()
    await daemon.restart()
    await daemon.chat()
    await daemon.chat("a/other")
    assert keys_used(a) == ["a", "two", "two", "a"]
    daemon.clock.advance(601)
    a.script += [error(500), error(401)]
    assert await daemon.who(3) == "baa" and keys_used(a) == ["a", "a", "two", "two"]
    assert await daemon.who(key=await daemon.key("*", allowedConnections=["b:default"])) == "b"
    await shell.run("providers", "remove", "a:second-key")
    assert "refused our key" in (await daemon.explain(await daemon.chat()))["summary"]
    await shell.run("providers", "edit", "a", "--api-key-env", "KEY", KEY="sk-secret-new")
    assert await daemon.who() == "a" and keys_used(a) == ["new"] and b"sk-secret" not in daemon.stored_bytes()


async def test_a_custom_endpoint_in_two_calls(daemon, nursery):
    provider = await nursery.start(Provider().serve)
    spec = {"name": "Mine", "prefix": "mine", "baseUrl": provider.url, "apiType": "chat"}
    node = (await daemon.api("POST", "/provider-nodes", spec))["node"]
    assert "no key" in (await daemon.chat("mine/m")).text
    for name, priority in (("one", 2), ("two", 1)):
        made = await daemon.api(
            "POST", "/providers", {"provider": node["id"], "name": name, "apiKey": f"sk-{name}", "priority": priority}
        )
    await daemon.chat("mine/m")
    await daemon.api("PUT", f"/providers/{made['connection']['id']}", {"isActive": False})
    await daemon.chat("mine/m")
    assert keys_used(provider) == ["two", "one"]
    listed = await daemon.http.get("/api/providers", params={"provider": node["id"], "limit": 1})
    assert (len(listed.json()["connections"]), listed.json()["total"], "sk-" in listed.text) == (1, 2, False)
    for name, status in (("openai-compatible-chat-gone", 404), ("unheard-of", 400), ("openai", 400)):
        assert (await daemon.http.post("/api/providers", json={"provider": name, "name": "x"})).status_code == status


async def test_calls_past_a_concurrency_limit_queue_and_then_fall_back(daemon):
    go = trio.Event()
    a, _ = await daemon.pair(maxConcurrent=2)
    a.default = Reply([go, *whole().parts])
    async with background(at_once, 5, daemon.chat):
        await until(lambda: len(a.received) == 2)
        await daemon.api("PATCH", "/combos/c", {"config": {"queueTimeoutMs": 10}})
        assert await daemon.who() == "b" and len(a.received) == 2
        go.set()
    assert len(a.received) == 5


@pytest.mark.parametrize(("profile", "starts_s"), [("default", [0, 0, 0]), ("conservative", [0.35, 20.65, 60])])
async def test_only_a_profile_paces_calls(autojump_clock, profile, starts_s):
    throttle, started, provider = Throttle(), [], Stored("a", "openai", "", None, ())
    for _ in range(61):
        with ExitStack() as held:
            assert await throttle.enter(
                held, Candidate("a", "m"), provider, None, Config(queue_timeout_ms=60_000), PROFILES[profile]
            )
            started.append(trio.current_time())
    assert [started[1], *started[-2:]] == pytest.approx(starts_s)


@pytest.mark.parametrize(
    ("pattern", "reset", "until_ms"),
    [
        ("x-ratelimit-{}-tokens", "2m59.56s", 179_560),
        ("x-ratelimit-{}-requests", "120ms", 120),
        ("anthropic-ratelimit-input-tokens-{}", "2033-05-18T03:33:50Z", 30_000),
        ("x-ratelimit-{}", "2000000009000", 9000),
        ("x-ratelimit-{}-requests-day", "12.5", 12_500),
        ("x-ratelimit-{}", "nonsense", 60_000),
    ],
)
def test_each_vendors_rate_limit_headers(pattern, reset, until_ms):
    headers = {pattern.format(word): value for word, value in (("limit", "200"), ("remaining", "50"), ("reset", reset))}
    [quota] = read_quotas(headers, now_ms := 2 * 10**12)
    assert (quota.left, quota.until_ms - now_ms) == (0.25, until_ms)
    assert read_quotas(headers | {pattern.format("limit"): "-1"}, now_ms) == []


class Proxy:
    """Tunnels to one port on loopback, whatever host is asked for."""

    def __init__(self, to_port):
        self.to_port, self.heads, self.seen = to_port, [], b""

    async def serve(self, *, task_status):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
        task_status.started(self)
        await trio.serve_listeners(self._tunnel, [listener])

    async def _tunnel(self, near):
        self.heads.append((await near.receive_some()).decode())
        await near.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        async with await trio.open_tcp_stream("127.0.0.1", self.to_port) as far, background(self._pump, near, far):
            await self._pump(far, near)

    async def _pump(self, source, sink):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                self.seen += data
                await sink.send_all(data)


class Loopback(trio.abc.HostnameResolver):
    async def getaddrinfo(self, host, port, *arguments, **options):
        return await trio.socket.getaddrinfo("127.0.0.1", port, type=trio.socket.SOCK_STREAM)

    async def getnameinfo(self, address, flags):
        raise NotImplementedError


async def test_a_proxy_is_only_a_tunnel_with_verified_tls(daemon, nursery, tmp_path):
    trio.socket.set_custom_hostname_resolver(Loopback())
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("llm.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    provider = await nursery.start(Provider().serve, context)
    proxy = await nursery.start(Proxy(provider.port).serve)
    await daemon.api(
        "POST", "/providers", {"name": "a", "baseUrl": f"https://llm.test:{provider.port}/v1", "apiKey": "sk-hidden"}
    )
    trusting = {"NODE_EXTRA_CA_CERTS": str(tmp_path / "ca.pem")}
    for environ, tunnels in [
        ({"HTTPS_PROXY": proxy.address}, 1),
        ({"https_proxy": proxy.address, "NO_PROXY": "x, .test"}, 1),
    ]:
        await daemon.restart(environ=trusting | environ)
        assert await daemon.who(2, "a/m") == "aa" and len(proxy.heads) == tunnels
    attached = await daemon.api("PATCH", "/providers/a", {"proxy": f"http://me:p%40ss@{proxy.address}"})
    assert await daemon.who(model="a/m") == "a" and attached["node"]["proxy"] == proxy.address
    assert (
        proxy.heads[1].startswith(f"CONNECT llm.test:{provider.port} ")
        and b64encode(b"me:p@ss").decode() in proxy.heads[1]
    )
    assert b"sk-hidden" not in proxy.seen and b"p%40ss" not in daemon.stored_bytes()
    await daemon.restart()
    assert "CERTIFICATE_VERIFY_FAILED" in (await daemon.chat("a/m")).text
    await daemon.provider("plain")
    for name, url, words in [("plain", proxy.address, "needs an https"), ("a", f"socks5://{proxy.address}", "SOCKS")]:
        assert words in (await daemon.http.patch(f"/api/providers/{name}", json={"proxy": url})).text
