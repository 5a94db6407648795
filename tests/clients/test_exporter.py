"""prometheus-pve-exporter, written against real nodes, scrapes the emulator with every collector on."""

import unittest

from pve_exporter.collector import CollectorsOptions, collect_pve

from programs import VERSIONS, fake_pve, proxmoxer_login

EVERY_COLLECTOR = CollectorsOptions(**dict.fromkeys(CollectorsOptions._fields, True))


class Scrape(unittest.TestCase):
    def test_metrics_describe_the_cluster(self) -> None:
        for version in VERSIONS:
            with self.subTest(version), fake_pve("--pve-version", version) as env:
                login = proxmoxer_login(env)
                host = login.pop("host")
                metrics = collect_pve(login, host, True, True, EVERY_COLLECTOR).decode()
                for expected in [
                    f'pve_version_info{{release="{version}"',
                    'pve_up{id="cluster/homelab"} 1.0',
                    'pve_up{id="node/pve3"} 1.0',
                    'pve_up{id="qemu/100"} 1.0',
                    'pve_up{id="lxc/202"} 0.0',
                    'pve_up{id="storage/pve2/nas"} 1.0',
                    'pve_ha_state{id="qemu/103",state="started"} 1.0',
                    'pve_not_backed_up_total{id="cluster/homelab"} 0.0',
                    'pve_onboot_status{id="qemu/100"',
                    'pve_replication_failed_syncs{id="101-0"} 0.0',
                    'pve_subscription_status{id="node/pve1",status="notfound"} 1.0',
                ]:
                    self.assertIn(expected, metrics)
