"""The other gateways, each started from the folder where it is installed. `__main__` says how to install them."""

import json
import os
import secrets

from . import provider
from .http_client import fetch
from .processes import free_port
from .results import expect


class Peer:
    mcp_command = None

    def model(self, name):
        return name


class Portkey(Peer):
    def __init__(self, folder, scratch, provider_url):
        self.scratch, self.port = scratch, free_port()
        script = folder / "node_modules/@portkey-ai/gateway/build/start-server.js"
        self.pid = scratch.serve(
            "node", script, f"--port={self.port}", "--headless", port=self.port, ready_path="/"
        ).pid
        self.headers = {
            "Authorization": f"Bearer {provider.KEY}",
            "x-portkey-provider": "openai",
            "x-portkey-custom-host": provider_url,
        }


class LiteLLM(Peer):
    def __init__(self, folder, scratch, provider_url):
        self.scratch, self.port = scratch, free_port()
        key = f"sk-{secrets.token_hex(16)}"
        upstream = {"api_base": provider_url, "api_key": provider.KEY}
        models = [
            {"model_name": name, "litellm_params": {"model": f"openai/{name}", **upstream}} for name in provider.MODELS
        ]
        config = scratch.folder / "litellm.yaml"
        config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": key}}))
        scratch.env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        command = folder / ".venv/bin/litellm", "--config", config, "--host", "127.0.0.1", "--port", str(self.port)
        self.pid = scratch.serve(*command, port=self.port, ready_path="/health/liveliness").pid
        self.headers = {"Authorization": f"Bearer {key}"}


class Original(Peer):
    """The TypeScript OmniRoute."""

    def __init__(self, folder, scratch, provider_url):
        self.scratch, self.port = scratch, free_port()
        scratch.env |= {
            "PATH": f"{folder / 'node/bin'}{os.pathsep}{scratch.env['PATH']}",
            "DATA_DIR": str(scratch.folder / "data"),
            "JWT_SECRET": secrets.token_hex(32),
            "API_KEY_SECRET": secrets.token_hex(32),
            "INITIAL_PASSWORD": secrets.token_hex(16),
            "OMNIROUTE_ALLOW_PRIVATE_PROVIDER_URLS": "true",
            "OMNIROUTE_DISABLE_BACKGROUND_SERVICES": "true",
            "OMNIROUTE_MEMORY_MB": "4096",
            "OMNIROUTE_BASE_URL": f"http://127.0.0.1:{self.port}",
        }
        launcher = folder / "node/bin/node", folder / "node_modules/omniroute/bin/omniroute.mjs"
        command = *launcher, "--no-open", "--port", str(self.port)
        self.pid = scratch.serve(*command, port=self.port, ready_path="/api/monitoring/health").pid
        self.mcp_command = *launcher, "--mcp"
        self.configure(provider_url)

    def model(self, name):
        return f"standin/{name}"

    def configure(self, provider_url):
        cookie = {}

        def send(method, path, **fields):
            reply = fetch(self.port, method, path, json.dumps(fields).encode(), cookie)
            expect(reply.status in (200, 201), f"{path} gave {reply.status}: {bytes(reply.body[:300])}")
            return reply

        login = send("POST", "/api/auth/login", password=self.scratch.env["INITIAL_PASSWORD"])
        cookie["Cookie"] = login.headers["set-cookie"].partition(";")[0]
        node = send(
            "POST", "/api/provider-nodes", name="standin", prefix="standin", baseUrl=provider_url, apiType="chat"
        )
        send("POST", "/api/providers", provider=node.json()["node"]["id"], name="standin", apiKey=provider.KEY)
        for name in provider.MODELS:
            send("POST", "/api/combos", name=f"{name}-combo", models=[self.model(name)])
        key = send("POST", "/api/keys", name="bench").json()["key"]
        # Its throttle would be measured instead of its speed.
        send("PATCH", "/api/resilience", requestQueue={"autoEnableApiKeyProviders": False})
        # Its MCP tools cannot log in to its own management routes.
        send("PATCH", "/api/settings", requireLogin=False)
        self.headers = {"Authorization": f"Bearer {key}"}
        self.scratch.env["OMNIROUTE_API_KEY"] = key


PEERS = {"portkey": Portkey, "original": Original, "litellm": LiteLLM}
