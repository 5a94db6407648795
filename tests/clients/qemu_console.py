"""The console tools against real QEMU, whose monitor says what the guest shows and what it was sent."""

import asyncio
import json
import subprocess
import time
import unittest
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from mcp import Client
from PIL import Image, ImageChops, ImageStat

from programs import SERVER, VERSIONS, Json, call, call_for_picture, fake_pve, mcp_client

VM = {"vmid": 100, "confirm": True}
PASSWORD = "Tr0ub4d&"
PRINTABLE = "".join(map(chr, range(0x20, 0x7F)))
CLUSTER = """
format = 1
name = "console"
now = 2026-01-15T12:00:00Z
nodes.pve1.ip = "127.0.0.1"
users."root@pam".tokens.mcp.privsep = false

[qemu.100]
node = "pve1"
status = "running"
vnc = {{ socket = "{socket}", password = "{password}" }}
"""


class Qemu:
    """A running QEMU, by its monitor."""

    def __init__(self, folder: Path, commands: IO[bytes], replies: IO[bytes]) -> None:
        self.folder, self.commands, self.replies = folder, commands, replies

    def do(self, command: str, **arguments: Any) -> None:
        self.commands.write(json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n")
        self.commands.flush()
        answers = (line for line in map(json.loads, self.replies) if line.keys() & {"return", "error"})
        answer = next(answers, {"error": "QEMU has ended"})
        assert "error" not in answer, answer

    def memory(self, address: int, size: int) -> bytes:
        self.do("pmemsave", val=address, size=size, filename=str(self.folder / "memory"))
        return (self.folder / "memory").read_bytes()

    def text(self) -> str:
        """On the screen, in text mode, where every other byte is a colour."""
        return self.memory(0xB8000, 2 * 80 * 25)[::2].decode("cp437")

    def typed(self) -> str:
        """What boot_sector.s has been sent."""
        return self.memory(0x8000, 2000).rstrip(b"\0").decode("cp437")

    def screen(self) -> Image.Image:
        self.do("screendump", filename=str(self.folder / "screen.ppm"))
        with Image.open(self.folder / "screen.ppm") as picture:
            return picture.copy()

    async def shows(self, text: str) -> None:
        await until(self.text, lambda shown: text in shown)

    async def has_got(self, text: str) -> None:
        await until(self.typed, lambda typed: typed == text)


async def until(look: Callable[[], str], is_right: Callable[[str], bool]) -> None:
    deadline = time.monotonic() + 30
    while not is_right(seen := look()):
        assert time.monotonic() < deadline, f"it stays at {seen!r}"
        await asyncio.sleep(0.05)


@asynccontextmanager
async def console(
    version: str = VERSIONS[-1], boot_menu: bool = False, password: str = PASSWORD
) -> AsyncIterator[tuple[Qemu, Client]]:
    """`password` is the one that the emulator hands out."""
    with TemporaryDirectory() as name:
        folder, source = Path(name), Path(__file__).with_name("boot_sector.s")
        subprocess.run(["x86_64-linux-gnu-as", "--32", "-o", "boot.o", source], cwd=folder, check=True)
        link = "x86_64-linux-gnu-ld -m elf_i386 -Ttext 0x7c00 --entry 0x7c00 --oformat binary -o disk boot.o"
        subprocess.run(link.split(), cwd=folder, check=True)
        (folder / "cluster.toml").write_text(CLUSTER.format(socket=folder / "vnc", password=password))
        # The display and its password are set up as qemu-server does it.
        command = (
            "qemu-system-x86_64 -accel tcg -m 32 -nodefaults -nic none -device VGA -qmp stdio "
            "-vnc unix:vnc,password=on -drive file=disk,format=raw "
            f"-boot menu={'on' if boot_menu else 'off'},splash-time=65535"
        )
        pipe = subprocess.PIPE
        with subprocess.Popen(command.split(), cwd=folder, stdin=pipe, stdout=pipe) as process:
            try:
                assert process.stdin is not None and process.stdout is not None
                qemu = Qemu(folder, process.stdin, process.stdout)
                qemu.do("qmp_capabilities")
                qemu.do("set_password", protocol="vnc", password=PASSWORD)
                with fake_pve("--cluster", str(folder / "cluster.toml"), "--pve-version", version) as env:
                    async with mcp_client([SERVER], env | {"PROXMOX_TOOLSETS": "console"}) as client:
                        await qemu.shows("Press ESC for boot menu" if boot_menu else "Type here:")
                        yield qemu, client
            finally:
                process.kill()


class Console(unittest.IsolatedAsyncioTestCase):
    async def send(self, client: Client, **arguments: Any) -> Json:
        failed, reply = await call(client, "proxmox_send_keys", VM | arguments)
        self.assertFalse(failed, reply)
        return reply

    async def exact_screenshot(self, qemu: Qemu, client: Client) -> Image.Image:
        # Or the cursor would blink between the two pictures.
        qemu.do("stop")
        _, picture = await call_for_picture(client, "proxmox_screenshot", VM)
        self.assert_same(picture, qemu.screen())
        qemu.do("cont")
        return picture

    def assert_same(self, picture: Image.Image, expected: Image.Image) -> None:
        self.assertEqual(picture.size, expected.size)
        self.assertIsNotNone(expected.getbbox(), "the screen is black")
        self.assertIsNone(ImageChops.difference(picture, expected).getbbox(), "these pixels differ")

    async def test_the_firmware_is_seen_and_reacts_to_keys(self) -> None:
        for version in VERSIONS:
            with self.subTest(version):
                async with console(version, boot_menu=True) as (qemu, client):
                    self.assertIn("SeaBIOS", qemu.text())
                    before = await self.exact_screenshot(qemu, client)

                    await self.send(client, keys=["esc"])
                    await qemu.shows("Select boot device")
                    change = ImageChops.difference(before, await self.exact_screenshot(qemu, client))
                    _, top, _, bottom = change.getbbox() or (0, 0, 0, 0)
                    self.assertGreater(bottom - top, 32, "no more than the cursor has changed")

                    await self.send(client, keys=["1"])
                    await qemu.shows("Type here:")
                    await self.send(client, keys=["ctrl-alt-delete"])
                    await until(qemu.text, lambda text: "SeaBIOS" in text and "Type here:" not in text)

    async def test_every_printable_character_arrives(self) -> None:
        async with console() as (qemu, client):
            await self.send(client, text=PRINTABLE + "\t\n")
            await qemu.has_got(PRINTABLE + "\t\r")

    async def test_a_letter_held_with_shift_is_a_capital(self) -> None:
        async with console() as (qemu, client):
            await self.send(client, keys=["shift-a", "b", "shift-1", "C"])
            await qemu.has_got("Ab!C")

    async def test_a_long_text_arrives(self) -> None:
        # Most take Shift, and so four events. Together they are far more than QEMU's queue holds.
        text = "".join(f"LINE_{number}: ~!@#$%^&*(AAbb){{}}|<>? " for number in range(10))
        async with console() as (qemu, client):
            self.assertEqual((await self.send(client, text=text))["keys_sent"], len(text))
            await qemu.has_got(text)

    async def test_calls_in_a_row_lose_no_key(self) -> None:
        async with console() as (qemu, client):
            for word in ["ONE ", "two ", "THREE!", "4"]:
                await self.send(client, text=word)
            await qemu.has_got("ONE two THREE!4")

    async def test_the_picture_after_typing_has_the_text(self) -> None:
        async with console() as (qemu, client):
            typing = VM | {"text": "Hello, World!", "screenshot": True}
            _, picture = await call_for_picture(client, "proxmox_send_keys", typing)
            await qemu.shows("Hello, World!")
            left, top, right, bottom = ImageChops.difference(picture, qemu.screen()).getbbox() or (0, 0, 0, 0)
            self.assertTrue(right - left <= 9 and bottom - top <= 2, "more than the cursor differs")

    async def test_the_screen_changes_size_during_a_call(self) -> None:
        async with console() as (qemu, client):
            keys = VM | {"keys": ["f1"], "screenshot": True}
            _, picture = await call_for_picture(client, "proxmox_send_keys", keys)
            self.assertEqual(picture.size, (1000, 600))
            await qemu.has_got("+")
            await self.exact_screenshot(qemu, client)

    async def test_a_wide_screen_is_scaled_down(self) -> None:
        async with console() as (qemu, client):
            # So that the size changes while no viewer is connected.
            qemu.do("send-key", keys=[{"type": "qcode", "data": "f2"}])
            await qemu.has_got("+")
            reply, picture = await call_for_picture(client, "proxmox_screenshot", VM)
            sizes = {"width": 1280, "height": 720, "screen_width": 1920, "screen_height": 1080}
            self.assertEqual((reply["image"], picture.size), (sizes, (1280, 720)))
            expected = qemu.screen().resize(picture.size, Image.Resampling.BILINEAR)
            self.assertGreater(min(ImageStat.Stat(expected).mean), 5)
            self.assertLess(max(ImageStat.Stat(ImageChops.difference(picture, expected)).mean), 0.5)

    async def test_a_wrong_password_is_named_and_nothing_is_typed(self) -> None:
        async with console(password="mistaken") as (qemu, client):
            failed, reply = await call(client, "proxmox_send_keys", VM | {"text": "x"})
            self.assertTrue(failed, reply)
            self.assertRegex(reply["error"], r"Authentication failed\. No key was sent")
            self.assertEqual(qemu.typed(), "")


if __name__ == "__main__":
    unittest.main(verbosity=2)
