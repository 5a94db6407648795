"""Usage: replay.py FOLDER

Replays requests that Proxmox's own daemons answered, and wants the same outcome, keys and JSON types.
Each FOLDER/VERSION holds the cluster beforehand, start.toml, and the exchanges in order, sequence.jsonl.
replay_differences.toml lists the differences that remain. Any other fails, as does a listed one that is gone.
"""

import json
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exchanges import UPID, members, send
from programs import Json, fake_pve

LISTED = Path(__file__).with_name("replay_differences.toml")
LEAST_ALIKE = 0.97
# The emulator's clock moves with requests, so this bounds a task in requests.
MOST_POLLS = 500


@dataclass
class Client:
    """Stands in for the recorded client, with the emulator's task ids and token secrets."""

    env: Mapping[str, str]
    latest_task: str = ""
    tokens: dict[str, str] = field(default_factory=lambda: {"nobody": ""})

    def repeat(self, recorded: Json) -> Json:
        """The emulator's side of an exchange, in the form of the recording."""
        path = recorded["path"].replace("{upid}", self.latest_task)
        token = self.tokens.get(recorded["as"], "") if "as" in recorded else None
        reply = send(self.env, recorded["method"], path, recorded["params"], token)
        is_json = "json" in reply.headers.get("Content-Type", "")
        body: Any = reply.json() if is_json else reply.text
        ours: Json = {"status": reply.status_code, "reason": reply.reason, "body": body}
        data = body["data"] if is_json else None
        if isinstance(data, dict) and "full-tokenid" in data:
            self.tokens[data["full-tokenid"]] = f"{data['full-tokenid']}={data['value']}"
        if isinstance(data, str) and UPID.fullmatch(data):
            self.latest_task = data
            ours["task"] = self.await_task(data)
        return ours

    def await_task(self, upid: str) -> Any:
        for _ in range(MOST_POLLS):
            status = send(self.env, "GET", f"/nodes/{upid.split(':')[1]}/tasks/{upid}/status").json()["data"]
            if status["status"] == "stopped":
                return status
        sys.exit(f"{upid} has not ended after {MOST_POLLS} requests")


def outcome(exchange: Json) -> str:
    """The status, and how the task ends. The wording of an error is no part of it."""
    if "task" not in exchange:
        return str(exchange["status"])
    end = exchange["task"]["exitstatus"]
    return "task OK" if end == "OK" else "task warns" if end.startswith("WARNINGS") else "task fails"


def only_in(exchange: Json, other: Json) -> list[str]:
    """The outermost members of one reply that the other lacks, or has with another type."""
    found = set(members(exchange["body"], "body")) - set(members(other["body"], "body"))
    insides = tuple(f"{path}{opening}" for path, _ in found for opening in (".", "[]"))
    return sorted(f"{path}: {kind}" for path, kind in found if not path.startswith(insides))


def difference(real: Json, ours: Json) -> list[str]:
    if outcome(real) != outcome(ours):
        return [f"{outcome(ours)}, not {outcome(real)}"]
    lacks, adds = only_in(real, ours), only_in(ours, real)
    return [f"lacks {member}" for member in lacks] + [f"adds {member}" for member in adds]


def replay(folder: Path) -> Iterator[tuple[Json, Json]]:
    """Each recorded exchange beside the emulator's."""
    with fake_pve("--cluster", str(folder / "start.toml")) as env:
        client = Client(env)
        for line in (folder / "sequence.jsonl").read_text(encoding="utf-8").splitlines():
            real = json.loads(line)
            yield real, client.repeat(real)


def check_exchanges(
    version: str, exchanges: Sequence[tuple[Json, Json]], listed: Json, listed_in: Path
) -> Iterator[str]:
    """Prints the share of requests that are alike, and yields each fault."""
    for number, entry in listed.items():
        if not entry.get("reason"):
            yield f"{version} line {number}: give a reason in {listed_in.name}"
    expected = {int(line): entry["differs"] for line, entry in listed.items()}
    alike = 0
    for line, (real, ours) in enumerate(exchanges, 1):
        found, wanted = difference(real, ours), expected.pop(line, [])
        alike += not found
        where = f"{version} line {line}: {real['method']} {real['path']}"
        if new := [item for item in found if item not in wanted]:
            said = [side.get("task", {}).get("exitstatus", side["reason"]) for side in (real, ours)]
            yield f"{where}: {json.dumps(new)}\n    Proxmox: {said[0]}\n    emulator: {said[1]}"
        if gone := [item for item in wanted if item not in found]:
            yield f"{where}: {json.dumps(gone)} is gone; take it out of {listed_in.name}"
    for line in expected:
        yield f"{version} has no line {line}; take it out of {listed_in.name}"
    share = alike / len(exchanges)
    print(f"{version}: {alike} of {len(exchanges)} requests are alike ({share:.1%})")
    if share < LEAST_ALIKE:
        yield f"{version}: fewer than {LEAST_ALIKE:.0%} of the requests are alike"


def main(folder: Path) -> None:
    listed = tomllib.loads(LISTED.read_text(encoding="utf-8"))
    versions = sorted(sequence.parent for sequence in folder.glob("*/sequence.jsonl"))
    if not versions:
        sys.exit(f"there is no VERSION/sequence.jsonl in {folder}")
    faults: list[str] = []
    for version in versions:
        faults += check_exchanges(version.name, list(replay(version)), listed.pop(version.name, {}), LISTED)
    faults += [f"{LISTED.name} lists {version}, which is not in {folder}" for version in listed]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
