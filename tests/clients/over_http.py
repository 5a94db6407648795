"""The official Python and TypeScript clients and the MCP conformance suite use `--http`."""

import json
import subprocess
import tomllib
import unittest
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent

from programs import BUILT, HANDSHAKES, SERVER, Json, call, call_for_picture
from test_mcp import START, STOPPED_VM, Person, status

TYPESCRIPT = Path(__file__).with_name("typescript")
SUITE = TYPESCRIPT / "node_modules/.bin/conformance"
RUNNING_VM = 100
CONSOLE = 'toolsets = ["core", "console"]\n'
APPROVAL = 'approval = "write"\n'


class Door(NamedTuple):
    url: str
    key: str


def demo(controls: str = "") -> AbstractContextManager[Door]:
    return serving(controls, {}, "--demo")


@contextmanager
def serving(controls: str, env: Mapping[str, str], *flags: str) -> Iterator[Door]:
    """A server with one client. `controls` go at the top of its config file."""
    made = json.loads(
        subprocess.check_output([BUILT / "proxmoxctl", "client-key", "tester", "--json"], env={})
    )
    with TemporaryDirectory() as home:
        config = Path(home, "config.toml")
        config.write_text(f"format = 1\n{controls}{made['section']}")
        command = [SERVER, *flags, "--config", str(config), "--http", "127.0.0.1:0"]
        with subprocess.Popen(
            command, env={"HOME": home, **env}, stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stderr is not None
                said = ""
                while "proxmox-mcp: serving " not in said:
                    line = server.stderr.readline()
                    assert line, f"the server has ended: {said}"
                    said += line
                yield Door(said.split()[-1], made["key"])
            finally:
                server.terminate()
        assert server.returncode == 0, f"SIGTERM ended the server with {server.returncode}"


@asynccontextmanager
async def python_client(
    door: Door, handshake: str, person: Person | None = None, statuses: list[int] | None = None
) -> AsyncIterator[Client]:
    """`statuses` gets the status of each HTTP reply."""

    async def note(reply: httpx2.Response) -> None:
        if statuses is not None:
            statuses.append(reply.status_code)

    headers = {"Authorization": f"Bearer {door.key}"}
    async with (
        httpx2.AsyncClient(
            headers=headers, timeout=120, trust_env=False, event_hooks={"response": [note]}
        ) as http,
        Client(
            streamable_http_client(door.url, http_client=http),
            mode=handshake,
            elicitation_callback=person,
            read_timeout_seconds=120,
        ) as client,
    ):
        yield client


class Python(unittest.IsolatedAsyncioTestCase):
    async def test_reads_and_a_gated_write(self) -> None:
        for handshake, is_modern in HANDSHAKES.items():
            with self.subTest(handshake), demo() as door:
                async with python_client(door, handshake) as client:
                    self.assertEqual(client.protocol_version >= "2026-07-28", is_modern)
                    self.assertIn(
                        "proxmox_list_vms", [tool.name for tool in (await client.list_tools()).tools]
                    )

                    failed, refusal = await call(client, "proxmox_start_resource", {"vmid": STOPPED_VM})
                    self.assertEqual((failed, refusal["code"]), (True, "WRITE_CONFIRMATION_REQUIRED"))
                    self.assertEqual(await status(client), "stopped")

                    failed, reply = await call(client, "proxmox_start_resource", START)
                    self.assertEqual((failed, await status(client)), (False, "running"), reply)

    async def test_approval(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), demo(APPROVAL) as door:
                for person, code, leaves in [
                    (None, "APPROVAL_UNAVAILABLE", "stopped"),
                    (Person("decline"), "APPROVAL_DECLINED", "stopped"),
                    (Person("accept"), None, "running"),
                ]:
                    async with python_client(door, handshake, person) as client:
                        _, reply = await call(client, "proxmox_start_resource", START)
                        self.assertEqual((reply.get("code"), await status(client)), (code, leaves), reply)
                    if person is not None:
                        [question] = person.questions
                        self.assertIn(str(STOPPED_VM), question)

    async def test_a_screenshot_is_an_image(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), demo(CONSOLE) as door:
                async with python_client(door, handshake) as client:
                    arguments = {"vmid": RUNNING_VM, "confirm": True}
                    reply, picture = await call_for_picture(client, "proxmox_screenshot", arguments)
                self.assertEqual(picture.size, (reply["image"]["width"], reply["image"]["height"]))
                self.assertIsNotNone(picture.getbbox(), "the screen is black")

    async def test_prompts(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), demo() as door:
                async with python_client(door, handshake) as client:
                    names = [prompt.name for prompt in (await client.list_prompts()).prompts]
                    self.assertEqual(names, ["morning_check", "patch_night", "free_space"])
                    for name in names:
                        [message] = (await client.get_prompt(name)).messages
                        assert isinstance(message.content, TextContent)
                        self.assertIn("proxmox_", message.content.text)

    async def test_a_session_ends_without_a_warning(self) -> None:
        with demo() as door, self.assertNoLogs("mcp", "WARNING"):
            async with python_client(door, "legacy") as client:
                await client.list_tools()

    async def test_a_wrong_key(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), demo() as door:
                statuses: list[int] = []
                with self.assertRaises(ExceptionGroup):
                    async with python_client(
                        Door(door.url, door.key + "0"), handshake, statuses=statuses
                    ) as client:
                        await client.list_tools()
                self.assertEqual(set(statuses), {401})


class TypeScript(unittest.TestCase):
    def test_client(self) -> None:
        for handshake in HANDSHAKES:
            with self.subTest(handshake), demo(CONSOLE + APPROVAL) as door:
                ran = subprocess.run(["node", TYPESCRIPT / "client.ts", *door, handshake], timeout=120)
                self.assertEqual(ran.returncode, 0)


@contextmanager
def without_a_key(door: Door) -> Iterator[str]:
    with subprocess.Popen(
        ["node", TYPESCRIPT / "key_proxy.ts", *door], stdout=subprocess.PIPE, text=True
    ) as proxy:
        try:
            assert proxy.stdout is not None
            yield proxy.stdout.readline().strip()
        finally:
            proxy.terminate()


class Conformance(unittest.TestCase):
    def test_the_scenarios_that_apply(self) -> None:
        chosen = tomllib.loads(Path(__file__).with_name("conformance.toml").read_text())
        for revision, scenarios in chosen.items():
            with demo() as door, without_a_key(door) as url:
                for scenario, exempt in scenarios.items():
                    with self.subTest(revision=revision, scenario=scenario):
                        checks = self.checks_of(url, revision, scenario)
                        self.assertIn("SUCCESS", [check["status"] for check in checks])
                        unmet = [check for check in checks if check["status"] not in ("SUCCESS", "INFO")]
                        self.assertCountEqual([check["id"] for check in unmet], exempt, unmet)

    def checks_of(self, url: str, revision: str, scenario: str) -> list[Json]:
        with TemporaryDirectory() as folder:
            options = [
                "--url",
                url,
                "--spec-version",
                revision,
                "--scenario",
                scenario,
                "--output-dir",
                folder,
            ]
            # Its exit status also counts the exempt checks.
            ran = subprocess.run([SUITE, "server", *options], capture_output=True, timeout=120)
            reports = list(Path(folder).glob("*/checks.json"))
            self.assertEqual(len(reports), 1, ran)
            return list(json.loads(reports[0].read_text()))


if __name__ == "__main__":
    unittest.main(verbosity=2)
