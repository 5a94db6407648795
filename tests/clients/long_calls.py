"""A clone of 90 seconds and a bulk action of three minutes come through the official TypeScript client.

Each runs over stdio and behind nginx, and neither the client nor nginx has a time limit changed. All cases
run at once, each against an emulator of its own.
"""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from over_http import TYPESCRIPT, Door, serving
from programs import SERVER, Json, fake_pve

# For each kind of work: the cluster, the seconds of one task and of the whole, and the number of writes.
# A bulk action shuts down eight guests at a time.
WORK = {
    "clone": ("homelab", 90, 90, 1),
    "bulk": ("generated:100", 60, 180, 24),
    "patient": ("homelab", 90, 90, 1),
}
CASES = [("clone", "stdio"), ("clone", "nginx"), ("bulk", "stdio"), ("bulk", "nginx"), ("patient", "nginx")]

# Beside the proxy itself, this only keeps nginx's files in one folder.
NGINX_CONFIG = """
daemon off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass http://{upstream}; }}
    }}
}}
"""


@contextmanager
def behind_nginx(door: Door) -> Iterator[Door]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:
        # Under root, nginx's workers run as another user.
        Path(folder).chmod(0o755)
        config = Path(folder, "nginx.conf")
        config.write_text(NGINX_CONFIG.format(port=port, upstream=urlsplit(door.url).netloc))
        with subprocess.Popen(["nginx", "-p", folder, "-c", config, "-e", "stderr"]) as nginx:
            try:
                # It writes this file once it listens.
                while not Path(folder, "nginx.pid").exists():
                    assert nginx.poll() is None, "nginx has ended"
                    time.sleep(0.05)
                yield Door(f"http://127.0.0.1:{port}/mcp", door.key)
            finally:
                nginx.terminate()


def run_client(work: str, way: str, env: Mapping[str, str]) -> Json:
    with ExitStack() as stack:
        server: tuple[str, ...] = (SERVER,)
        if way == "nginx":
            server = stack.enter_context(behind_nginx(stack.enter_context(serving("", env))))
        command = ["node", str(TYPESCRIPT / "long_call.ts"), work, *server]
        return dict(
            json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"], **env}, timeout=600))
        )


def check(work: str, way: str) -> str:
    cluster, task_seconds, seconds, expected_writes = WORK[work]
    options = ["--cluster", cluster, "--task-ms", str(task_seconds * 1000), "--log-requests"]
    with TemporaryDirectory() as folder:
        log = Path(folder, "requests")
        with log.open("w") as file, fake_pve(*options, log=file) as env:
            seen = run_client(work, way, env)
        requests = [json.loads(line) for line in log.read_text().splitlines()]

    result = seen["result"]
    writes = [request["path"] for request in requests if request["method"] != "GET"]
    assert len(writes) == len(set(writes)) == expected_writes, writes
    assert seen["seconds"] >= seconds, f"the work was not slow: {seen}"
    if work == "bulk":
        assert result["ok"] and result["counts"]["done"] == expected_writes, result
    else:
        assert result["task"]["ok"], result
    if work == "patient":
        assert seen["revision"] >= "2026-07-28" and not seen["unfinished"], seen
    else:
        assert seen["unfinished"][0]["upid"].startswith("UPID:"), seen

    # The undo reaches each guest, and only the operator's switch for tier 3 may stand in its way.
    assert seen["undo"], result
    for preview in seen["undo"]:
        assert {blocker["code"] for blocker in preview["blockers"]} <= {"DESTRUCTIVE_ENV_REQUIRED"}, preview
    steps = [step for preview in seen["undo"] for step in preview["steps"]]
    assert sum(len(step.get("branches", [step])) for step in steps) == expected_writes, steps

    replies = len(seen["unfinished"]) + 1
    return f"{work}, {way}: {seen['seconds']:.0f} s; replies: {replies}; writes: {len(writes)}"


if __name__ == "__main__":
    with ThreadPoolExecutor(len(CASES)) as pool:
        for case in [pool.submit(check, *case) for case in CASES]:
            print(case.result())
