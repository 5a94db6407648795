"""Usage: with_fake_pve.py COMMAND...

Runs COMMAND against a `fake-pve serve` of each version. None of the caller's PROXMOX_ variables reaches it.
"""

import os
import subprocess
import sys

from programs import VERSIONS, fake_pve

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PROXMOX_")}
    for version in VERSIONS:
        with fake_pve("--pve-version", version) as env:
            if subprocess.run(sys.argv[1:], env=inherited | env).returncode != 0:
                sys.exit(f"{' '.join(sys.argv[1:])} failed on PVE {version}")
