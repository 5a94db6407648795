//! Making a VM from an appliance in the OVA format.

use serde_json::json;

use crate::client::Pve;

const APPLIANCE: &str = "volumes.pve1.'local:import/router.ova'.config = \
    { name = 'router', cores = 1, bios = 'ovmf', scsi0 = 'root.vmdk,size=3G', net0 = 'vmxnet3' }";
const METADATA: &str = "GET /nodes/pve1/storage/local/import-metadata";

#[test]
fn the_metadata_of_an_appliance_names_its_settings_disks_and_nics() {
    let pve = Pve::with(APPLIANCE);
    let vm = pve.ok(&format!("{METADATA} volume=import/router.ova"));
    assert_eq!(
        vm["create-args"],
        json!({ "name": "router", "cores": 1, "bios": "ovmf", "boot": "order=scsi0" })
    );
    let root = json!({ "volid": "local:import/router.ova/root.vmdk", "size": 3_u64 << 30 });
    assert_eq!(vm["disks"], json!({ "scsi0": root, "efidisk0": 1 }));
    assert_eq!(vm["net"], json!({ "net0": { "model": "vmxnet3" } }));
    pve.refused(
        &format!("{METADATA} volume=import/debian-12-genericcloud-amd64.qcow2"),
        500,
        "invalid format",
    );
}

#[test]
fn a_disk_inside_an_appliance_is_unpacked_on_a_storage_that_holds_image_files() {
    let pve = Pve::with(APPLIANCE);
    let create = "POST /nodes/pve1/qemu vmid=300 scsi0=local-lvm:0,import-from=local:import/router.ova";
    pve.refused(&format!("{create}/root.vmdk"), 400, "import working storage 'local' does not support");
    assert!(
        pve.task(&format!("{create}/other.vmdk import-working-storage=nas")).contains("Not found in archive")
    );
    assert_eq!(pve.task(&format!("{create}/root.vmdk import-working-storage=nas")), "OK");
    assert_eq!(pve.at("qemu/300/config/scsi0"), "local-lvm:vm-300-disk-0,size=3G");
}
