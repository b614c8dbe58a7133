// Walks team.line with the official TypeScript client, and prints each answer's heading.
// Usage: node client.mjs WORKSPACE COMMAND|URL
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [workspacePath, server] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(
  server.startsWith("http:")
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server, env: process.env }),
);
await client.listTools();
let call = {
  name: "start_workflow",
  arguments: { workflowId: "team.line", workspacePath, goal: "Test" },
};
while (call) {
  const { text } = (await client.callTool(call)).content[0];
  console.log(text.match(/^# (.*)/m)[1]);
  const block = text.match(/```json\n(.*)\n```/);
  call = block && {
    name: "continue_workflow",
    arguments: { ...JSON.parse(block[1]), output: { notesMarkdown: "Done." } },
  };
}
await client.close();
