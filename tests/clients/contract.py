"""Usage: contract.py TOOLS_JSON

Holds the built server against the interface of the one that it replaces. The server may add optional
arguments, choices and result keys, or make an argument optional, but may not remove, narrow or retype any.
"""

import asyncio
import json
import math
import sys
import tomllib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from programs import SERVER, Json, call, mcp_client

CALLS = tomllib.loads(Path(__file__).with_name("contract_calls.toml").read_text())
CONFIRM = {"confirm": True}
BOTH_FLAGS = {"confirm": True, "destructive": True}
# For each tier, calls in order: PROXMOX_ENABLE_DESTRUCTIVE, the gate's flags, and the error expected.
Gate = list[tuple[str, Json, str | None]]
CONFIRMED: Gate = [
    ("1", {}, "WRITE_CONFIRMATION_REQUIRED"),
    ("0", CONFIRM, None),
]
GATES: dict[str, Gate] = {
    "read": [("0", {}, None)],
    "guest-read": CONFIRMED,
    "write": CONFIRMED,
    "destructive": [
        ("0", BOTH_FLAGS, "DESTRUCTIVE_ENV_REQUIRED"),
        ("1", {"destructive": True}, "DESTRUCTIVE_CONFIRMATION_REQUIRED"),
        ("1", CONFIRM, "DESTRUCTIVE_CONFIRMATION_REQUIRED"),
        ("1", BOTH_FLAGS, None),
    ],
}


def argument_faults(promised: Json, ours: Json) -> Iterator[str]:
    if ours.get("type") != promised["type"]:
        yield f"has the type {ours.get('type')}, not {promised['type']}"
    if ours.get("items", {}).get("type") != promised.get("items"):
        yield f"has the items {ours.get('items')}, not {promised.get('items')}"
    if ours.get("default") != promised.get("default"):
        yield f"has the default {ours.get('default')!r}, not {promised.get('default')!r}"
    if "enum" in ours and not ("enum" in promised and set(promised["enum"]) <= set(ours["enum"])):
        yield f"takes only {ours['enum']}, not {promised.get('enum', 'any text')}"
    # Where the contract states no bound, Proxmox has its own, which the server may repeat.
    if ours.get("minimum", -math.inf) > promised.get("minimum", math.inf):
        yield f"has the minimum {ours['minimum']}, not {promised['minimum']}"
    if ours.get("maximum", math.inf) < promised.get("maximum", -math.inf):
        yield f"has the maximum {ours['maximum']}, not {promised['maximum']}"


def schema_faults(promised: Json, schema: Json) -> Iterator[str]:
    for name, argument in promised.items():
        if name in schema["properties"]:
            for fault in argument_faults(argument, schema["properties"][name]):
                yield f"`{name}` {fault}"
        else:
            yield f"lacks the argument `{name}`"
    required = {name for name, argument in promised.items() if argument.get("required")}
    if newly := set(schema.get("required", [])) - required:
        yield f"also requires {sorted(newly)}"


async def call_faults(tool: str, promised: Json) -> AsyncIterator[str]:
    """Tells the tier from what the gate really refuses, and the keys from a real result."""
    arguments = CALLS.get(tool.removeprefix("proxmox_"), {})
    for enabled, flags, refusal in GATES[promised["tier"]]:
        async with mcp_client([SERVER, "--demo"], {"PROXMOX_ENABLE_DESTRUCTIVE": enabled}) as client:
            failed, reply = await call(client, tool, arguments | flags)
        if (reply["code"] if failed else None) != refusal:
            yield f"with {flags}, a {promised['tier']} tool gives {refusal or 'a result'}, not {reply}"
        elif not failed and (lacking := [key for key in promised["result"] if key not in reply]):
            yield f"the result lacks {lacking}"


async def main(contract: Json) -> None:
    async with mcp_client([SERVER, "--demo"], {"PROXMOX_ENABLE_DESTRUCTIVE": "1"}) as client:
        schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    faults = [f"{tool}: is not listed" for tool in contract if tool not in schemas]
    for tool in sorted(contract.keys() & schemas.keys()):
        faults += [f"{tool}: {fault}" for fault in schema_faults(contract[tool]["arguments"], schemas[tool])]
        faults += [f"{tool}: {fault}" async for fault in call_faults(tool, contract[tool])]
    print(f"checked {len(contract)} tools; departures: {len(faults)}")
    if faults or not contract:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
