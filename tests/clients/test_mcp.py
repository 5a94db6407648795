"""The official Python MCP client uses the server, under both handshakes."""

import unittest
from collections.abc import Mapping, Sequence
from typing import Literal

from mcp import Client
from mcp.client import ClientRequestContext
from mcp.types import ElicitRequestParams, ElicitResult

from programs import HANDSHAKES, SERVER, call, fake_pve, mcp_client

STOPPED_VM = 102
START = {"vmid": STOPPED_VM, "confirm": True, "wait": True}
APPROVAL = {"PROXMOX_APPROVAL": "write"}


class Person:
    """Gives one answer to every question, and remembers the questions."""

    def __init__(self, action: Literal["accept", "decline", "cancel"]) -> None:
        self.action = action
        self.questions: list[str] = []

    async def __call__(self, context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
        self.questions.append(params.message)
        boxes = getattr(params, "requested_schema", {}).get("properties", {})
        ticked = self.action == "accept"
        return ElicitResult(action=self.action, content=dict.fromkeys(boxes, True) if ticked else None)


async def status(client: Client) -> str:
    _, reply = await call(client, "proxmox_get_resource", {"vmid": STOPPED_VM})
    return str(reply["status"]["status"])


class FirstUse(unittest.IsolatedAsyncioTestCase):
    async def test_demo(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake):
                await self.start_a_vm([SERVER, "--demo"], {}, handshake)

    async def test_https_with_only_the_printed_variables(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), fake_pve() as env:
                self.assertRegex(env["PROXMOX_URL"], "^https://")
                await self.start_a_vm([SERVER], env, handshake)

    async def start_a_vm(self, command: Sequence[str], env: Mapping[str, str], handshake: str) -> None:
        async with mcp_client(command, env, handshake) as client:
            self.assertEqual(client.protocol_version >= "2026-07-28", HANDSHAKES[handshake])
            self.assertIn("proxmox_list_vms", [tool.name for tool in (await client.list_tools()).tools])

            _, listed = await call(client, "proxmox_list_vms", {})
            self.assertIn((STOPPED_VM, "stopped"), [(vm["vmid"], vm["status"]) for vm in listed["vms"]])

            failed, refusal = await call(client, "proxmox_start_resource", {"vmid": STOPPED_VM})
            self.assertEqual((failed, refusal["code"]), (True, "WRITE_CONFIRMATION_REQUIRED"))
            self.assertEqual(await status(client), "stopped")

            failed, reply = await call(client, "proxmox_start_resource", START)
            self.assertFalse(failed, reply)
            self.assertEqual(await status(client), "running")


class Approval(unittest.IsolatedAsyncioTestCase):
    async def test_accepted(self) -> None:
        await self.start_with(Person("accept"), leaves="running")

    async def test_declined(self) -> None:
        await self.start_with(Person("decline"), leaves="stopped")

    async def test_cancelled(self) -> None:
        await self.start_with(Person("cancel"), leaves="stopped")

    async def test_a_client_that_cannot_ask(self) -> None:
        await self.start_with(None, leaves="stopped")

    async def start_with(self, person: Person | None, leaves: str) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake):
                async with mcp_client([SERVER, "--demo"], APPROVAL, handshake, person) as client:
                    failed, reply = await call(client, "proxmox_start_resource", START)
                    self.assertEqual(await status(client), leaves, reply)
                self.assertEqual(failed, leaves == "stopped", reply)
                if failed:
                    self.assertIn("APPROVAL", reply["code"])
                if person is not None:
                    self.assertEqual(len(person.questions), 1)
                    self.assertIn(str(STOPPED_VM), person.questions.pop())
