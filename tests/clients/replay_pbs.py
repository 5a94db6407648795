"""Usage: replay_pbs.py SEQUENCE

Replays requests that a backup server's own daemons answered, and wants the same outcome, keys and JSON types.
SEQUENCE holds the exchanges in order, and its first reads show the server's state beforehand.
replay_pbs_differences.toml lists the differences that remain. Any other fails, as does a listed one that is
gone.
"""

import json
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from exchanges import SESSION, UPID
from pbs_start import TOKEN, cluster_file, secret_of
from programs import Json, fake_pve
from replay import MOST_POLLS, check_exchanges

LISTED = Path(__file__).with_name("replay_pbs_differences.toml")


def start_of(upid: str) -> int:
    return int(upid.split(":")[5], 16)


@dataclass
class Client:
    """Stands in for the recorded client, with the emulator's task ids, times, digests and token secrets."""

    env: Mapping[str, str]
    latest_task: str = ""
    # The emulator's task for each recorded one, both as a path holds them.
    tasks: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    # When each task of the replay started, in the recording and in the emulator, whose clock counts requests.
    starts: list[tuple[int, int]] = field(default_factory=list)

    def translated(self, params: Json) -> Json:
        """The parameters with the emulator's digest, and with a period that holds the same tasks."""
        params = dict(params)
        if params.get("digest") in self.digests:
            params["digest"] = self.digests[params["digest"]]
        since, until = (str(params.get(name)) for name in ("since", "until"))
        if since.isdigit() and (earlier := [ours for real, ours in self.starts if real < int(since)]):
            params["since"] = max(earlier) + 1
        if until.isdigit() and (within := [ours for real, ours in self.starts if real <= int(until)]):
            params["until"] = max(within)
        return params

    def learn_tasks(self, recorded: list[Json], ours: list[Json]) -> None:
        """Some tasks, such as that of a group's prune, are named only by the list of tasks."""
        for real, own in zip(recorded, ours, strict=False):
            if real["upid"].split(":")[6:] == own["upid"].split(":")[6:]:
                self.tasks.setdefault(quote(real["upid"], safe=""), quote(own["upid"], safe=""))

    def send(self, recorded: Json) -> requests.Response:
        token = recorded.get("as", TOKEN)
        login = (
            None if token == "nobody" else f"PBSAPIToken={token}:{self.secrets.get(token, secret_of(token))}"
        )
        if "authorization" in recorded:
            login = recorded["authorization"].replace("<secret>", secret_of(TOKEN))
        headers = {"Authorization": login, "Content-Type": recorded.get("request_content_type")}
        path = recorded["path"].replace("{upid}", self.latest_task)
        path = "/".join(self.tasks.get(segment, segment) for segment in path.split("/"))
        in_query = recorded["method"] in ("GET", "DELETE") or "json" in recorded
        params = self.translated(recorded["params"])
        return SESSION.request(
            recorded["method"],
            f"{self.env['PROXMOX_PBS_URL']}/api2/json{path}",
            params=params if in_query else None,
            data=None if in_query else params,
            json=recorded.get("json"),
            headers={name: value for name, value in headers.items() if value},
            verify=self.env["PROXMOX_PBS_CA_FILE"],
            timeout=30,
        )

    def repeat(self, recorded: Json) -> Json:
        """The emulator's side of an exchange, in the form of the recording."""
        reply = self.send(recorded)
        ours: Json = {"status": reply.status_code, "reason": reply.reason}
        content_type = reply.headers.get("Content-Type")
        if not reply.ok or "json" not in (content_type or ""):
            return {**ours, "text": reply.content.decode(errors="replace"), "content_type": content_type}
        ours["body"] = reply.json()
        data, real = ours["body"]["data"], recorded.get("body", {})
        if "digest" in real and "digest" in ours["body"]:
            self.digests[real["digest"]] = ours["body"]["digest"]
        if recorded["path"].endswith("/tasks") and isinstance(data, list):
            self.learn_tasks(real.get("data", []), data)
        if isinstance(data, dict) and {"tokenid", "value"} <= data.keys():
            self.secrets[data["tokenid"]] = data["value"]
        if isinstance(data, str) and UPID.fullmatch(data):
            self.latest_task = quote(data, safe="")
            if UPID.fullmatch(str(real.get("data"))):
                self.tasks[quote(real["data"], safe="")] = self.latest_task
                self.starts.append((start_of(real["data"]), start_of(data)))
            if "task" in recorded:
                ours["task"] = self.await_task()
        return ours

    def await_task(self) -> Any:
        for _ in range(MOST_POLLS):
            asking = {"method": "GET", "path": "/nodes/localhost/tasks/{upid}/status", "params": {}}
            status = self.send(asking).json()["data"]
            if status["status"] == "stopped":
                return status
        sys.exit(f"{self.latest_task} has not ended after {MOST_POLLS} requests")


def comparable(exchange: Json) -> Json:
    """An error or a file has no keys and types, so its content type is compared instead."""
    if "body" in exchange:
        return exchange
    return {**exchange, "reason": exchange.get("text", "")[:300], "body": {str(exchange["content_type"]): ""}}


def replay(recorded: list[Json]) -> list[tuple[Json, Json]]:
    """Each recorded exchange beside the emulator's."""
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start.toml")
        start.write_text(cluster_file(recorded), encoding="utf-8")
        with fake_pve("--cluster", str(start)) as env:
            client = Client(env)
            return [(comparable(real), comparable(client.repeat(real))) for real in recorded]


def main(sequence: Path) -> None:
    exchanges = replay([json.loads(line) for line in sequence.read_text(encoding="utf-8").splitlines()])
    faults = list(
        check_exchanges("PBS", exchanges, tomllib.loads(LISTED.read_text(encoding="utf-8")), LISTED)
    )
    errors = [(real["text"], ours.get("text")) for real, ours in exchanges if real["status"] != 200]
    print(f"PBS: {sum(real == ours for real, ours in errors)} of {len(errors)} errors have the same words")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
