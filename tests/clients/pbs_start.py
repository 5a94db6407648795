"""Builds a cluster file from the reads with which a recording of Proxmox Backup Server begins."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from programs import Json

# This many lines show the starting state, and change nothing.
READS = 48
TOKEN = "admin@pbs!tk"
# What no read shows, and the recording's README tells.
CORRUPT_GROUP = "vm/105"
REMOTE_WITH_WRONG_PASSWORD = "stale"
FILE_KINDS = {"d": "directory", "f": "file", "l": "link"}


def secret_of(token: str) -> str:
    return token.encode().hex()


def toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{toml(key)} = {toml(item)}" for key, item in value.items() if item is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def without(row: Json, *keys: str) -> Json:
    return {key: value for key, value in row.items() if key not in keys}


def path_of(ns: str, row: Json) -> str:
    """A group's or a snapshot's path in its datastore."""
    parts = [f"ns/{level}" for level in ns.split("/") if level] + [row["backup-type"], str(row["backup-id"])]
    if "backup-time" in row:
        parts.append(datetime.fromtimestamp(int(row["backup-time"]), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
    return "/".join(parts)


class Reads:
    def __init__(self, exchanges: Sequence[Json]) -> None:
        self.exchanges = exchanges[:READS]

    def matching(self, path: str) -> Iterator[tuple[Json, Any]]:
        """The parameters and the data, or the text, of each read of a path."""
        for exchange in self.exchanges:
            if unquote(exchange["path"]) == path:
                yield exchange["params"], exchange["body"]["data"] if "body" in exchange else exchange["text"]

    def rows(self, path: str) -> list[Json]:
        return [row for _, rows in self.matching(path) for row in rows]


def files(reads: Reads, store: str) -> Json:
    """The one tree of files that the recording walks through."""

    def inside_archive(filepath: str) -> str:
        return "/" + base64.b64decode(filepath).decode().lstrip("/").partition("/")[2]

    tree: Json = {}
    for row in reads.rows(f"{store}/catalog"):
        entry = {
            "kind": FILE_KINDS[row["type"]],
            "content": "?" * row.get("size", 0),
            "mtime": row.get("mtime"),
        }
        tree[inside_archive(row["filepath"])] = entry
    for params, text in reads.matching(f"{store}/pxar-file-download"):
        tree[inside_archive(params["filepath"])]["content"] = text
    return tree


def snapshot(row: Json, tree: Json, configs: Json) -> Json:
    verification = row.get("verification", {})
    group = f"{row['backup-type']}/{row['backup-id']}"
    return {
        "size": row.get("size"),
        "unfinished": "size" not in row,
        "notes": row.get("comment"),
        "protected": row["protected"],
        "encrypted": row.get("fingerprint"),
        "verification": verification.get("state"),
        "verified_by": verification.get("upid"),
        "corrupt": group == CORRUPT_GROUP,
        "archives": {file["filename"]: file.get("size", 0) for file in row["files"]},
        "config": configs.get(row["backup-type"]),
        "os": None if row["backup-type"] == "vm" else {"files": tree},
    }


def datastore(reads: Reads, config: Json, tree: Json, guest_configs: Json) -> Json:
    store = f"/admin/datastore/{config['name']}"
    [usage] = [row for row in reads.rows("/status/datastore-usage") if row["store"] == config["name"]]
    groups = {
        path_of(params.get("ns", ""), row): {"owner": row["owner"], "notes": row.get("comment")}
        for params, rows in reads.matching(f"{store}/groups")
        for row in rows
    }
    snapshots = {
        path_of(params.get("ns", ""), row): snapshot(row, tree, guest_configs)
        for params, rows in reads.matching(f"{store}/snapshots")
        for row in rows
    }
    for route, entries in {"group-notes": groups, "notes": snapshots}.items():
        for params, notes in reads.matching(f"{store}/{route}"):
            entries[path_of(params.get("ns", ""), params)]["notes"] = notes
    return {
        "config": without(config, "name"),
        "total": usage["total"],
        "used": usage["used"],
        # The newest sample is never taken yet, and the emulator adds that gap itself.
        "history": [-1 if share is None else share for share in usage["history"][:-1]],
        "namespaces": [row["ns"] for row in reads.rows(f"{store}/namespace") if row["ns"]],
        "groups": groups,
        "snapshots": snapshots,
    }


def access(reads: Reads) -> Json:
    users = {}
    for user in reads.rows("/access/users"):
        tokens = {
            token["tokenid"].partition("!")[2]: {
                **without(token, "tokenid"),
                "secret": secret_of(token["tokenid"]),
            }
            for token in user.get("tokens", [])
        }
        users[user["userid"]] = {**without(user, "userid"), "tokens": tokens}
    acl: Json = {}
    for row in reads.rows("/access/acl"):
        acl.setdefault(row["path"], {}).setdefault(row["ugid"], {})[row["roleid"]] = row["propagate"]
    return {"login": {"token": TOKEN}, "users": users, "acl": acl}


def tasks(reads: Reads) -> Json:
    def log(upid: str) -> list[str]:
        return [row["t"].partition(": ")[2] for row in reads.rows(f"/nodes/localhost/tasks/{upid}/log")]

    return {
        row["upid"]: {"exitstatus": row["status"], "endtime": row["endtime"], "log": log(row["upid"])}
        for row in reads.rows("/nodes/localhost/tasks")
    }


def cluster_file(exchanges: Sequence[Json]) -> str:
    reads = Reads(exchanges)
    definitions = reads.rows("/config/datastore")
    tree: Json = {}
    guest_configs: Json = {}
    for store in (f"/admin/datastore/{definition['name']}" for definition in definitions):
        tree |= files(reads, store)
        for params, text in reads.matching(f"{store}/download-decoded"):
            guest_configs[params["backup-type"]] = dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))
    config = {
        kind: {job["id"]: without(job, "id", "next-run") for job in reads.rows(f"/admin/{kind}")}
        for kind in ("verify", "prune", "sync")
    }
    config["remote"] = {row["name"]: without(row, "name") for row in reads.rows("/config/remote")}
    config["remote"][REMOTE_WITH_WRONG_PASSWORD]["password"] = "wrong"
    past = tasks(reads)
    server = {
        "node": next(iter(past)).split(":")[1],
        "datastores": {row["name"]: datastore(reads, row, tree, guest_configs) for row in definitions},
        "config": config,
        "tasks": past,
        **access(reads),
    }
    usage = reads.rows("/status/datastore-usage")[0]
    now = usage["history-start"] + usage["history-delta"] * len(usage["history"])
    lines = [f"{key} = {toml(value)}" for key, value in server.items()]
    return "\n".join(["format = 1", f"now = {now}", "[nodes.pve]", "[pbs]", *lines, ""])
