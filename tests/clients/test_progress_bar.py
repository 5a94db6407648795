"""`proxmoxctl` draws a progress bar for a long read, but only on a terminal."""

import contextlib
import json
import os
import pty
import subprocess
import termios
import unittest

from programs import BUILT, fake_pve

COMMAND = [str(BUILT / "proxmoxctl"), "status", "--json"]
SLOW = ("--latency-ms", "2000")


class ProgressBar(unittest.TestCase):
    def test_a_terminal_gets_a_bar_that_is_cleared(self) -> None:
        screen, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (24, 100))
        with (
            fake_pve(*SLOW) as env,
            subprocess.Popen(
                COMMAND, env=env | {"TERM": "xterm"}, stdout=subprocess.PIPE, stderr=terminal
            ) as cli,
        ):
            os.close(terminal)
            drawn = b""
            # Linux ends the reading of a terminal that its program has closed with an error.
            with contextlib.suppress(OSError):
                while chunk := os.read(screen, 4096):
                    drawn += chunk
            os.close(screen)
            self.assertIn("nodes", json.loads(cli.communicate()[0]))
        self.assertRegex(drawn.decode(), r"\[[=> ]+\] Proxmox has answered \d+ of \d+ reads")
        self.assertTrue(drawn.endswith(b"\x1b[2K"), drawn[-40:])

    def test_a_pipe_gets_none(self) -> None:
        with fake_pve(*SLOW) as env:
            ran = subprocess.run(COMMAND, env=env | {"TERM": "xterm"}, capture_output=True, check=True)
        self.assertEqual(ran.stderr, b"")
