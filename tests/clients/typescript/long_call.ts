// Usage: long_call.ts clone|bulk|patient SERVER | URL KEY
// The official TypeScript client makes one slow call, over stdio or HTTP, and prints its result and how it came.
// For `clone` and `bulk` the client has its defaults, so it gives up on any request after 60 seconds.
// `patient` speaks revision 2026-07-28, and asks both the client and the server to wait for one reply.

import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [work, server, key] = process.argv.slice(2);
assert(work && server, "usage: long_call.ts clone|bulk|patient SERVER | URL KEY");

const GUESTS = 24;
const CLONE = { source_vmid: 9000, name: "worker", wait: true, confirm: true };
const isPatient = work === "patient";

const transport = () => {
  if (key) {
    const requestInit = { headers: { Authorization: `Bearer ${key}` } };
    return new StreamableHTTPClientTransport(new URL(server), { requestInit });
  }
  const own = Object.entries(process.env).filter(([name]) => name.startsWith("PROXMOX_"));
  const env = Object.fromEntries(own.map(([name, value]) => [name, value ?? ""]));
  return new StdioClientTransport({ command: server, env });
};

const options = isPatient ? ({ versionNegotiation: { mode: "auto" } } as const) : {};
const client = new Client({ name: "typescript", version: "1" }, options);
await client.connect(transport());

const call = async (name: string, args: Record<string, unknown>) => {
  const result = await client.callTool({ name, arguments: args }, isPatient ? { timeout: 600_000 } : {});
  const [block] = result.content;
  assert(block?.type === "text");
  assert(!result.isError, block.text);
  return JSON.parse(block.text);
};

const slowCall = async (): Promise<[string, Record<string, unknown>]> => {
  if (work !== "bulk") {
    return ["proxmox_clone_resource", isPatient ? { ...CLONE, wait_timeout: 300 } : CLONE];
  }
  const { containers } = await call("proxmox_list_containers", { status: "running", limit: GUESTS });
  const vmids = containers.map((row: { vmid: number }) => row.vmid);
  return ["proxmox_bulk_action", { action: "shutdown", vmids, confirm: true }];
};

const [tool, args] = await slowCall();
const began = performance.now();
const unfinished = [];
let result = await call(tool, args);
while (result.finished === false) {
  unfinished.push(result);
  result = await call("proxmox_wait_task", { job: result.job });
}
const seconds = (performance.now() - began) / 1000;

const undo = [];
for (const step of result.undo ?? []) {
  undo.push(await call("proxmox_preview", step));
}
const revision = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ result, unfinished, seconds, undo, revision }));
await client.close();
