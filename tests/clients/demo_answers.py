"""Usage: demo_answers.py COMMAND...

Checks an installed server: COMMAND, given `--demo`, shakes hands both ways and lists the demo's VMs.
"""

import asyncio
import os
import sys

from programs import HANDSHAKES, call, mcp_client


async def main(command: list[str]) -> None:
    for handshake in HANDSHAKES:
        # A launcher such as `nix run` needs the caller's environment.
        async with mcp_client([*command, "--demo"], os.environ, handshake) as client:
            failed, reply = await call(client, "proxmox_list_vms", {})
            version = client.protocol_version
        if failed or not reply["vms"]:
            sys.exit(f"the demo listed no VMs: {reply}")
        print(f"protocol {version}: {reply['count']} VMs")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1:]))
