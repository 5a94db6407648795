// Usage: key_proxy.ts URL KEY
// Passes requests on to URL with a bearer key, which the conformance suite cannot send. It prints its own URL.

import assert from "node:assert/strict";
import { createServer, request } from "node:http";
import { pipeline } from "node:stream";

const [url, key] = process.argv.slice(2);
assert(url && key, "usage: key_proxy.ts URL KEY");

const proxy = createServer((incoming, outgoing) => {
  // Host and Origin stay as they came, since the suite tests the server's checks of them.
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${key}`];
  const forwarded = request(url, { method: incoming.method, headers, agent: false }, (reply) => {
    outgoing.writeHead(reply.statusCode ?? 502, reply.rawHeaders).flushHeaders();
    pipeline(reply, outgoing, () => {});
  });
  forwarded.on("error", () => outgoing.destroy());
  incoming.pipe(forwarded);
});

proxy.listen(0, "127.0.0.1", () => {
  const address = proxy.address();
  assert(address && typeof address === "object");
  console.log(`http://127.0.0.1:${address.port}/mcp`);
});
