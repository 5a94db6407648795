// Usage: client.ts URL KEY HANDSHAKE
// The official TypeScript client uses a fresh `--demo` that has the toolset `console`, and asks before each write.

import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, key, mode] = process.argv.slice(2);
assert(url && key && (mode === "auto" || mode === "legacy"), "usage: client.ts URL KEY auto|legacy");

const RUNNING_VM = 100;
const STOPPED_VM = 102;
const START = { vmid: STOPPED_VM, confirm: true, wait: true };

const connect = async (bearer: string) => {
  const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } } as const;
  const client = new Client({ name: "typescript", version: "1" }, options);
  const requestInit = { headers: { Authorization: `Bearer ${bearer}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  return client;
};

await assert.rejects(
  connect(`${key}0`),
  (error: { data?: { status?: number } }) => error.data?.status === 401,
);

const client = await connect(key);
assert.equal((client.getNegotiatedProtocolVersion() ?? "") >= "2026-07-28", mode === "auto");

const questions: string[] = [];
let isWilling = false;
client.setRequestHandler("elicitation/create", ({ params }) => {
  questions.push(params.message);
  const boxes = "requestedSchema" in params ? Object.keys(params.requestedSchema.properties) : [];
  const content = Object.fromEntries(boxes.map((box) => [box, true]));
  return isWilling ? { action: "accept", content } : { action: "decline" };
});

const call = async (name: string, args: Record<string, unknown>) => {
  const [block] = (await client.callTool({ name, arguments: args })).content;
  assert(block?.type === "text");
  return JSON.parse(block.text);
};
const status = async () => (await call("proxmox_get_resource", { vmid: STOPPED_VM })).status.status;

assert((await client.listTools()).tools.some((tool) => tool.name === "proxmox_list_vms"));

assert.equal(
  (await call("proxmox_start_resource", { vmid: STOPPED_VM })).code,
  "WRITE_CONFIRMATION_REQUIRED",
);
assert.equal((await call("proxmox_start_resource", START)).code, "APPROVAL_DECLINED");
assert.equal(await status(), "stopped");
isWilling = true;
assert.equal((await call("proxmox_start_resource", START)).code, undefined);
assert.equal(await status(), "running");
assert.deepEqual(
  questions.map((question) => question.includes(`${STOPPED_VM}`)),
  [true, true],
);

const look = { name: "proxmox_screenshot", arguments: { vmid: RUNNING_VM, confirm: true } };
const image = (await client.callTool(look)).content[1];
assert(image?.type === "image");
assert.equal(image.mimeType, "image/png");
assert.equal(Buffer.from(image.data, "base64").toString("latin1", 1, 4), "PNG");

assert((await client.listPrompts()).prompts.some((prompt) => prompt.name === "patch_night"));
const text = (await client.getPrompt({ name: "patch_night" })).messages[0]?.content;
assert(text?.type === "text");
assert.match(text.text, /has not chosen the toolset `host`/);

await client.close();
