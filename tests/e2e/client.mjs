// Lists and calls a tool with the official TypeScript client: node client.mjs TRANSPORT TARGET KEY
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [kind, target, key] = process.argv.slice(2);
const options = { requestInit: { headers: { authorization: `Bearer ${key}` } } };
const transports = {
  stdio: () => new StdioClientTransport({ command: target, args: ["--mcp"], env: process.env }),
  sse: () => new SSEClientTransport(new URL(`${target}/api/mcp/sse`), options),
  "streamable-http": () => new StreamableHTTPClientTransport(new URL(`${target}/api/mcp/stream`), options),
};
const client = new Client({ name: "e2e", version: "1" });
await client.connect(transports[kind]());
const { tools } = await client.listTools();
const result = await client.callTool({ name: "omniroute_ccr_store", arguments: { content: "Hello" } });
console.log(JSON.stringify({ tools: tools.length, stored: result.structuredContent.stored }));
await client.close();
