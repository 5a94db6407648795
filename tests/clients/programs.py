"""Starts the built programs and connects other people's clients to them."""

import base64
import io
import json
import logging
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from mcp import Client, StdioServerParameters
from mcp.client.session import ElicitationFnT
from mcp.types import ImageContent, TextContent
from PIL import Image

REPOSITORY = Path(__file__).resolve().parents[2]
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "debug"
SERVER = str(BUILT / "proxmox-mcp")
VERSIONS = ("8.4", "9.2")
# The client's name for each handshake, and whether it must end in the 2026-07-28 revision or a later one.
HANDSHAKES = {"auto": True, "legacy": False}

Json = dict[str, Any]

# Under unittest, asyncio warns of every wait for a program to start.
logging.getLogger("asyncio").setLevel(logging.ERROR)


@contextmanager
def fake_pve(*options: str, log: IO[str] | None = None) -> Iterator[dict[str, str]]:
    """Runs `fake-pve serve`, and yields the variables that it prints. `log` gets its standard error."""
    command = [str(BUILT / "fake-pve"), "serve", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            assert process.stdout is not None
            yield json.loads(process.stdout.readline())["env"]
        finally:
            process.terminate()


def proxmoxer_login(env: Mapping[str, str]) -> dict[str, str]:
    """The emulator's variables as the arguments of `proxmoxer.ProxmoxAPI`."""
    user, token_name = env["PROXMOX_TOKEN_ID"].split("!")
    return {
        "host": urlsplit(env["PROXMOX_URL"]).netloc,
        "user": user,
        "token_name": token_name,
        "token_value": env["PROXMOX_TOKEN_SECRET"],
        "verify_ssl": env["PROXMOX_CA_FILE"],
    }


def mcp_client(
    command: Sequence[str],
    env: Mapping[str, str],
    handshake: str = "auto",
    ask: ElicitationFnT | None = None,
) -> Client:
    """The official client. Beside `env`, the server inherits only such variables as PATH and HOME."""
    # On a loaded machine, any call could otherwise be slow enough to go on as a job.
    env = {"PROXMOX_MAX_WAIT": "86400", **env}
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=env)
    return Client(server, mode=handshake, elicitation_callback=ask, read_timeout_seconds=120)


async def call(client: Client, tool: str, arguments: Json) -> tuple[bool, Json]:
    """Whether the call failed, and the JSON object in its one text block."""
    result = await client.call_tool(tool, arguments)
    [block] = result.content
    assert isinstance(block, TextContent), block
    return result.is_error, json.loads(block.text)


async def call_for_picture(client: Client, tool: str, arguments: Json) -> tuple[Json, Image.Image]:
    """The JSON object and the PNG of a call that must succeed."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    [text, image] = result.content
    assert isinstance(text, TextContent) and isinstance(image, ImageContent), result.content
    assert image.mime_type == "image/png" and len(image.data) <= 1_000_000
    return json.loads(text.text), Image.open(io.BytesIO(base64.b64decode(image.data)), formats=["PNG"])
