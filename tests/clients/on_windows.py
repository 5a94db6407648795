"""Usage: on_windows.py PROXMOX_MCP_EXE [wine]

Checks what is particular to Windows, with the demo: the audit log and its lock, approval in a terminal, the
state folder, and the config for a client.
"""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

from programs import HANDSHAKES, call, mcp_client

STOP = {"guest": "web", "confirm": True, "wait": True}


class Programs:
    """The server and the command line, in a folder whose name has a blank."""

    def __init__(self, built: Path, launcher: list[str], folder: Path) -> None:
        self.launcher, self.folder = launcher, folder
        for library in built.parent.glob("*.dll"):
            shutil.copy(library, folder)
        for name in ("proxmox-mcp.exe", "ProxmoxCtl.exe"):
            shutil.copy(built, folder / name)
        self.server = [*launcher, str(folder / "proxmox-mcp.exe"), "--demo"]
        self.log = folder / "audit.jsonl"
        # A variable's name has no letter case on Windows.
        self.env = {**os.environ, "Proxmox_Audit_Log": self.as_windows_path(self.log)}

    def as_windows_path(self, path: Path) -> str:
        return "Z:" + str(path).replace("/", "\\") if self.launcher else str(path)

    async def ctl(self, *arguments: str, typed: bytes = b"") -> str:
        command = [*self.launcher, str(self.folder / "ProxmoxCtl.exe"), *arguments]
        process = await asyncio.create_subprocess_exec(*command, env=self.env, stdin=PIPE, stdout=PIPE)
        output, _ = await process.communicate(typed)
        assert process.returncode == 0, arguments
        return output.decode()


async def gated_calls_are_logged(programs: Programs) -> None:
    # A killed server can leave half a line, which the next one must cut off.
    programs.log.write_text('{"format":1,"ev')
    programs.log.chmod(0o644)
    for handshake in HANDSHAKES:
        async with mcp_client(programs.server, programs.env, handshake) as client:
            failed, reply = await call(client, "proxmox_stop_resource", {**STOP, "confirm": False})
            assert failed and reply["code"] == "WRITE_CONFIRMATION_REQUIRED", reply
            failed, reply = await call(client, "proxmox_stop_resource", STOP)
            assert not failed and reply["undo"], reply
            assert "stop_resource" in await programs.ctl("history", "--json")
    events = [json.loads(line)["event"] for line in programs.log.read_text().splitlines()]
    assert events == ["fragment", *["outcome", "intent", "outcome"] * len(HANDSHAKES)], events
    if programs.launcher:
        # Wine keeps the rights of the group Everyone in the mode of the file.
        assert programs.log.stat().st_mode & 0o007 == 0


async def the_terminal_approves(programs: Programs) -> None:
    env = {**programs.env, "PROXMOX_APPROVAL": "write", "PROXMOX_APPROVAL_VIA": "terminal"}
    async with mcp_client(programs.server, env) as client:
        stopping = asyncio.create_task(call(client, "proxmox_stop_resource", STOP))
        while not json.loads(await programs.ctl("approve", "--json"))["waiting"]:
            assert not stopping.done(), stopping.result()
        await programs.ctl("approve", typed=b"y\r\n")
        failed, reply = await stopping
        assert not failed, reply


async def a_client_gets_its_config(programs: Programs) -> None:
    programs.env["PROXMOX_APPROVAL"] = "write"
    config = json.loads(await programs.ctl("client-config", "claude-desktop", "--demo"))["mcpServers"][
        "proxmox"
    ]
    assert config["command"].endswith("\\proxmox-mcp.exe"), config
    assert config["env"]["PROXMOX_STATE_DIR"].endswith("\\AppData\\Local\\proxmox-mcp"), config


async def main(built: str, *launcher: str) -> None:
    with tempfile.TemporaryDirectory(prefix="proxmox mcp ", ignore_cleanup_errors=True) as folder:
        programs = Programs(Path(built), list(launcher), Path(folder))
        for check in (gated_calls_are_logged, the_terminal_approves, a_client_gets_its_config):
            await asyncio.wait_for(check(programs), 120)
            print(f"ok: {check.__name__}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
