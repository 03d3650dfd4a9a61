// Has the TypeScript client use all that a server offers, and prints what it gets. mcp_tour.py does so in Python.
// Its standard input has the plan, the revision, the heading of each question, and a command or a URL with its token.
import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { plan, revision, heading, command, url, token } = JSON.parse(readFileSync(0, "utf8"));
const isStateless = revision === "2026-07-28";
const seen = [];
const logs = [];

const client = new Client(
  { name: "tour", version: "1" },
  {
    capabilities: { roots: {}, elicitation: { form: {}, url: {} } },
    versionNegotiation: { mode: isStateless ? { pin: revision } : "legacy" },
  },
);
client.setRequestHandler("roots/list", () => ({ roots: [] }));
client.setRequestHandler("elicitation/create", ({ params }) => {
  if (!params.message.startsWith(heading)) process.exit(2);
  seen.push(["question", { ...params, message: params.message.slice(heading.length) }]);
  return params.mode === "url" ? { action: "accept" } : { action: "accept", content: { name: "Ada" } };
});
client.setNotificationHandler("notifications/message", ({ params }) => logs.push(["log", params]));

async function note(what, request) {
  seen.push([what, await request.catch(({ code, message, data }) => ({ code, message, data }))]);
}

await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } })
    : new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }),
);
seen.push([client.getServerVersion(), client.getServerCapabilities(), client.getInstructions()]);
if (!isStateless) await note("level", client.setLoggingLevel("error"));
await note("list_tools", client.listTools());
await note("list_prompts", client.listPrompts());
await note("list_resources", client.listResources());
await note("templates", client.listResourceTemplates());
const _meta = isStateless ? { "io.modelcontextprotocol/logLevel": "error" } : undefined;
for (const [name, given] of plan.calls) await note(name, client.callTool({ name, arguments: given, _meta }));
for (const uri of plan.uris) await note(uri, client.readResource({ uri }));
for (const [name, given] of plan.prompts) await note(name, client.getPrompt({ name, arguments: given }));
for (const [ref, argument] of plan.completions) await note("completion", client.complete({ ref, argument }));
await client.close();
console.log(JSON.stringify([...seen, ...logs]));
