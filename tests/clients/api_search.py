"""Usage: api_search.py VERSION SCHEMA_JSON

Asks proxmox_api_search an operator's questions, with Proxmox's real descriptions as the node's apidoc.js.
"""

import asyncio
import sys
import tomllib
from pathlib import Path

from programs import SERVER, call, fake_pve, mcp_client

QUESTIONS: dict[str, str] = tomllib.loads(Path(__file__).with_name("api_questions.toml").read_text())
FIRST = 5
NEEDED = 36


async def main(version: str, schema: str) -> None:
    found = 0
    with fake_pve("--pve-version", version, "--api-schema", schema) as env:
        async with mcp_client([SERVER], env | {"PROXMOX_TOOLSETS": "api"}) as client:
            for question, answer in QUESTIONS.items():
                failed, reply = await call(client, "proxmox_api_search", {"query": question})
                if failed or "warnings" in reply:
                    sys.exit(f"{question}: {reply}")
                best = [f"{row['method']} {row['path']}" for row in reply["methods"][:FIRST]]
                if answer in best:
                    found += 1
                else:
                    print(f"missed {question!r}: {answer} is not in {best}")
    print(f"PVE {version}: the right method is in the first {FIRST} for {found} of {len(QUESTIONS)}")
    if found < NEEDED:
        sys.exit(f"at least {NEEDED} are needed")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1], sys.argv[2]))
