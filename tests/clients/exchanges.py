"""Sends a recorded request to the emulator, and takes a reply apart for comparison."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import requests

from programs import Json

UPID = re.compile(r"UPID:[^/]+:")
# Kept open, because a TLS handshake for each request would take most of a replay's time.
SESSION = requests.Session()
SESSION.trust_env = False


def send(
    env: Mapping[str, str], method: str, path: str, params: str | Json = "", token: str | None = None
) -> requests.Response:
    """`token` is `<id>=<secret>`, by default the emulator's own. With an empty one, nobody logs in."""
    if token is None:
        token = f"{env['PROXMOX_TOKEN_ID']}={env['PROXMOX_TOKEN_SECRET']}"
    in_query = method in ("GET", "DELETE")
    return SESSION.request(
        method,
        f"{env['PROXMOX_URL']}/api2/json{path}",
        params=params if in_query else None,
        data=None if in_query else params,
        headers={"Authorization": f"PVEAPIToken={token}"} if token else {},
        verify=env["PROXMOX_CA_FILE"],
        timeout=30,
    )


def members(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """The path and JSON type of a value and of everything in it."""
    yield path, "number" if type(value) in (int, float) else type(value).__name__
    if isinstance(value, dict):
        for key, member in value.items():
            yield from members(member, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from members(item, f"{path}[]")
