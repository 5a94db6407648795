"""proxmoxer, written against real nodes, takes guests through their life on the emulator."""

import unittest
from collections.abc import Iterator
from typing import Any

from proxmoxer import ProxmoxAPI, ResourceException
from proxmoxer.tools import Tasks

from programs import VERSIONS, Json, fake_pve, proxmoxer_login

VMID = 300
TEMPLATE = "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst"


class LifeCycle(unittest.TestCase):
    def test_vm(self) -> None:
        create = {"name": "trial", "memory": 1024, "scsi0": "local-zfs:8", "net0": "virtio,bridge=vmbr0"}
        for pve in self.clusters():
            self.live(pve, "qemu", create, archive_key="archive", restore={})

    def test_container(self) -> None:
        create = {"hostname": "trial", "memory": 1024, "ostemplate": TEMPLATE, "rootfs": "local-zfs:8"}
        for pve in self.clusters():
            self.live(pve, "lxc", create, archive_key="ostemplate", restore={"restore": 1})

    def clusters(self) -> Iterator[Any]:
        for version in VERSIONS:
            with fake_pve("--pve-version", version) as env:
                pve = ProxmoxAPI(**proxmoxer_login(env))
                self.assertEqual(pve.version.get()["release"], version)
                yield pve

    def live(self, pve: Any, kind: str, create: Json, archive_key: str, restore: Json) -> None:
        def finish(upid: str) -> None:
            status = Tasks.blocking_status(pve, upid, timeout=30, polling_interval=0.02)
            self.assertEqual(status["exitstatus"], "OK", upid)

        def nodes_listing_it() -> list[str]:
            return [row["node"] for row in pve.cluster.resources.get(type="vm") if row["vmid"] == VMID]

        node = pve.nodes("pve1")
        guest = node(kind)(VMID)
        finish(node(kind).post(vmid=VMID, **create))
        self.assertEqual(nodes_listing_it(), ["pve1"])

        finish(guest.status.start.post())
        self.assertEqual(guest.status.current.get()["status"], "running")

        finish(guest.snapshot.post(snapname="first"))
        self.assertCountEqual([row["name"] for row in guest.snapshot.get()], ["first", "current"])

        finish(node.vzdump.post(vmid=VMID, storage="nas", mode="snapshot", compress="zstd"))
        [backup] = node.storage("nas").content.get(content="backup", vmid=VMID)

        finish(guest.status.stop.post())
        guest.config.put(memory=2048)
        restore = {**restore, archive_key: backup["volid"], "vmid": VMID, "storage": "local-zfs"}
        with self.assertRaisesRegex(ResourceException, "already exists"):
            node(kind).post(**restore)
        finish(node(kind).post(force=1, **restore))
        self.assertEqual(int(guest.config.get()["memory"]), 1024)

        finish(guest.migrate.post(target="pve2"))
        self.assertEqual(nodes_listing_it(), ["pve2"])

        finish(pve.nodes("pve2")(kind)(VMID).delete())
        self.assertEqual(nodes_listing_it(), [])
        self.assertEqual(pve.nodes("pve2").storage("local-zfs").content.get(vmid=VMID), [])
