"""Usage: recordings.py FOLDER

Holds the emulator against replies of real nodes: the same status, keys and JSON types.
FOLDER has the test data of three projects, in the folders proxmox-go-sdk, proximo and pulse.
"""

import json
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exchanges import UPID, members, send
from programs import fake_pve

Shape = frozenset[tuple[str, str]]


@dataclass
class Tally:
    compared: int = 0
    not_served: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


def shapes(data: Any) -> set[Shape]:
    """The rows of a list differ, so each has a shape of its own."""
    if isinstance(data, list):
        return {frozenset(members([]))} | {frozenset(members([row])) for row in data}
    return {frozenset(members(data))}


def on_our_node(path: str, node_of_guest: dict[str, str]) -> str:
    """The emulator's HA manager need not put a guest where the real one did."""
    if task := UPID.search(path):
        node = task[0].split(":")[1]
    else:
        node = node_of_guest.get("/".join(path.split("/")[3:5]), "pve")
    return re.sub(r"^/nodes/[^/]+", f"/nodes/{node}", path)


def replay(cassette: Path, tally: Tally) -> None:
    """Sends a recording's requests in order, and wants exactly each real shape.

    A reply depends on timing, such as whether a task has ended, so a shape may come at any point.
    """
    real: dict[str, set[Shape]] = defaultdict(set)
    ours: dict[str, set[Shape]] = defaultdict(set)
    our_task: dict[str, str] = {}
    our_node: dict[str, str] = {}
    with fake_pve("--cluster", str(Path(__file__).with_name("recorded.toml"))) as env:
        for exchange in json.loads(cassette.read_text()):
            path = re.sub(r"^/nodes/[^/]+", "/nodes/pve", exchange["path"])
            name = f"{exchange['method']} {UPID.sub('{upid}', path)}"
            path = on_our_node(UPID.sub(lambda task: our_task[task[0]], path), our_node)
            reply = send(env, exchange["method"], path, exchange.get("request_body", ""))
            if reply.status_code == 501:
                tally.not_served.add(name)
                continue
            tally.compared += 1
            if reply.status_code != exchange["status"]:
                tally.faults.append(f"{cassette.name}: {name}: {reply.status_code} {reply.text}")
                return
            real_data, our_data = exchange["response"]["data"], reply.json()["data"]
            if isinstance(real_data, str) and UPID.fullmatch(real_data):
                our_task[real_data] = our_data
            if "/tasks/" in path and "!" not in exchange["path"]:
                # That task was started with a ticket; the emulator takes only tokens.
                del our_data["tokenid"]
            if "/cluster/resources" in path:
                our_node |= {row["id"]: row["node"] for row in our_data if "vmid" in row}
                # A guest that the real manager was moving had a figure missing.
                real_data = [row for row in real_data if row.get("hastate") != "migrate"]
            real[name] |= shapes(real_data)
            ours[name] |= shapes(our_data)
    for name, wanted in real.items():
        for shape in wanted - ours[name]:
            nearest = min(ours[name], key=lambda other: len(other ^ shape))
            lacks, adds = sorted(shape - nearest), sorted(nearest - shape)
            tally.faults.append(f"{cassette.name}: {name}: lacks {lacks}, adds {adds}")


def compare_excerpts(folder: Path, tally: Tally) -> None:
    """Some replies were cut down or have gaps, so ours may have more keys than they."""
    scrubbed = json.loads((folder / "proximo/pve_real_shapes.json").read_text())
    [job], [pool] = scrubbed["backup_jobs"], scrubbed["pool_members"].values()
    excerpts = {
        "/access/acl": scrubbed["acl"],
        "/cluster/backup": [job],
        "/nodes/pve1/qemu/300/config": scrubbed["guest_config"],
        "/nodes/pve1/qemu/300/snapshot": scrubbed["guest_snapshots"],
        "/nodes/pve1/storage": scrubbed["storage_node"],
        "/pools/prod": pool,
    }
    for kind, place in {"node": "", "qemu": "/qemu/100", "lxc": "/lxc/200"}.items():
        samples = json.loads((folder / f"pulse/pve9_{kind}_rrddata.json").read_text())["data"]
        excerpts[f"/nodes/pve1{place}/rrddata?timeframe=hour"] = samples
    with fake_pve() as env:
        send(env, "POST", "/cluster/backup", {**job, "type": None}).raise_for_status()
        vm = {**scrubbed["guest_config"], "vmid": 300, "scsi0": "local-lvm:32"}
        send(env, "POST", "/nodes/pve1/qemu", vm).raise_for_status()
        for path, data in excerpts.items():
            reply = send(env, "GET", path)
            if reply.status_code == 501:
                tally.not_served.add(f"GET {path}")
                continue
            tally.compared += 1
            reply.raise_for_status()
            if lacks := set(members(data)) - set(members(reply.json()["data"])):
                tally.faults.append(f"GET {path}: lacks {sorted(lacks)}")


def main(folder: Path) -> None:
    cassettes = sorted(folder.glob("proxmox-go-sdk/*.json"))
    if not cassettes:
        sys.exit(f"there are no recordings in {folder}/proxmox-go-sdk")
    tally = Tally()
    for cassette in cassettes:
        replay(cassette, tally)
    compare_excerpts(folder, tally)
    for name in sorted(tally.not_served):
        print(f"not served: {name}")
    print(f"compared {tally.compared} real replies; differences: {len(tally.faults)}")
    if tally.faults:
        sys.exit("\n".join(tally.faults))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
