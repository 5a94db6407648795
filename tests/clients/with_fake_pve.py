"""Usage: with_fake_pve.py [--cluster=NAME] COMMAND...

Runs COMMAND against a `fake-pve serve` of each version. None of the caller's PROXMOX_ variables reaches it.
"""

import os
import subprocess
import sys

from programs import VERSIONS, fake_pve

if __name__ == "__main__":
    command = sys.argv[1:]
    options = [command.pop(0)] if command and command[0].startswith("--cluster=") else []
    if not command:
        sys.exit(__doc__)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PROXMOX_")}
    for version in VERSIONS:
        with fake_pve("--pve-version", version, *options) as env:
            if subprocess.run(command, env=inherited | env).returncode != 0:
                sys.exit(f"{' '.join(command)} failed on PVE {version}")
