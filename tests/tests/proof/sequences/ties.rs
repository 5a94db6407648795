//! Ties between guests and volumes that no request shows: through them a call harms more than it names.

use fake_pve::{
    Cluster,
    state::{guest::disks, volumes::Volid},
};
use proxmox_mcp_tests::Call;
use serde_json::json;

use super::{dice::Dice, world::vmids};

const LUN: &str = "san:0.0.1.scsi-36001405";

/// Most calls are about these, the guests of the tools' examples.
const USUAL_GUESTS: [u32; 4] = [100, 102, 104, 106];

/// A call that erases, moves or attaches a disk, mostly one that two guests name. Arguments drawn one by one would
/// hardly ever come together like this.
pub(super) fn call_on_a_volume(cluster: &Cluster, dice: &mut Dice) -> Call {
    let all = disks_of_guests(cluster);
    let is_tied = |(vmid, _, volid): &&(u32, String, String)| {
        let file = Volid(volid).file_name();
        let mut others = cluster.all_guests().filter(|(_, other, _)| other != vmid);
        others.any(|(.., guest)| guest.config.values().any(|value| value.contains(file)))
    };
    let tied: Vec<_> = all.iter().filter(is_tied).cloned().collect();
    let (vmid, key, volid) = if tied.is_empty() || dice.one_in(4) { dice.pick(all) } else { dice.pick(tied) };
    let (storage, name) = volid.split_once(':').unwrap_or_default();
    let node = cluster.find_guest(vmid).map(|(_, guest)| &guest.node);
    let (other, target) = (dice.pick(USUAL_GUESTS), dice.pick(cluster.nodes.keys().cloned()));
    let target_storage = if storage == "nas" { "local-lvm" } else { "nas" };
    let over_a_lun =
        json!({ "type": "lvm", "content": "images", "options": { "vgname": "fresh", "base": LUN } });
    let over_a_folder = json!({ "path": "/mnt/pve/nas", "content-dirs": format!("import=images/{other}") });
    let its_disk_as_a_file = format!("import/vm-{other}-disk-0.qcow2");
    let choices = [
        (
            "move_disk",
            json!({ "vmid": vmid, "disk": key, "target_storage": target_storage, "delete_source": true }),
        ),
        ("migrate_resource", json!({ "vmid": vmid, "target": target, "with_local_disks": true })),
        ("destroy_resource", json!({ "vmid": vmid, "force": true, "wait_timeout": 1 })),
        ("convert_to_template", json!({ "vmid": vmid })),
        ("update_vm_config", json!({ "vmid": vmid, "unset": [key] })),
        ("update_vm_config", json!({ "vmid": other, "set": { "scsi2": volid } })),
        ("update_vm_config", json!({ "set": { "scsi2": format!("{storage}:base-102-x/102/{name}") } })),
        ("delete_volume", json!({ "node": node, "storage": storage, "volume": volid, "wait_timeout": 1 })),
        ("delete_volume", json!({ "storage": "media", "volume": its_disk_as_a_file, "wait_timeout": 1 })),
        ("create_storage", over_a_lun),
        ("create_storage", json!({ "content": "import", "options": over_a_folder })),
    ];
    let (tool, args) = dice.pick(choices);
    Call::example(&format!("proxmox_{tool}")).with(&args)
}

/// Each disk that a config names, with the guest and the key.
fn disks_of_guests(cluster: &Cluster) -> Vec<(u32, String, String)> {
    let all = cluster.all_guests().flat_map(|(_, vmid, guest)| {
        let images = disks(&guest.config).filter(|(_, disk)| disk.is_image());
        images.map(move |(key, disk)| (vmid, key.to_owned(), disk.volume))
    });
    all.collect()
}

/// One tie, as TOML to merge over the cluster. Empty if the cluster has no guests that fit.
pub(super) fn hidden_tie(cluster: &Cluster, dice: &mut Dice) -> String {
    let usual = dice.pick(USUAL_GUESTS);
    let any = dice.pick(vmids(cluster));
    let (first, second) = if dice.one_in(3) { (any, usual) } else { (usual, any) };
    let tie = match dice.below(8) {
        0..3 => borrowed_disk(cluster, first, false, dice),
        3 => borrowed_disk(cluster, first, true, dice),
        4 | 5 => queued_deletion(cluster, first),
        6 => affinity(cluster, first, second),
        _ => Some(format!(
            "storage.san = {{ type = 'iscsi', content = 'images', shared = true, options = {{ portal = '127.0.0.1', target = 'iqn.2026-01.example:san' }} }}\nvolumes.shared.'{LUN}' = {{}}"
        )),
    };
    tie.unwrap_or_default()
}

/// Another guest on the lender's node gets one of its disks, by the volume's id or by its path on the host.
fn borrowed_disk(cluster: &Cluster, lender: u32, by_path: bool, dice: &mut Dice) -> Option<String> {
    let (_, guest) = cluster.find_guest(lender)?;
    let volid = dice.pick(guest.volumes().into_keys());
    let neighbours =
        cluster.all_guests().filter(|(_, vmid, other)| *vmid != lender && other.node == guest.node);
    let borrower = dice.pick(neighbours.map(|(_, vmid, _)| vmid));
    let (kind, _) = cluster.find_guest(borrower)?;
    let path = cluster.storage.get(Volid(&volid).storage())?.path_of(Volid(&volid));
    let (key, options) = kind.pick(("scsi3", ""), ("mp3", ",mp=/borrowed"));
    Some(format!(
        "{}.{borrower}.config.{key} = '{}{options}'",
        kind.name(),
        if by_path { path } else { volid }
    ))
}

/// What `qm set --delete sata1 --force 1` leaves on a running VM. It stays if the VM then powers itself off.
fn queued_deletion(cluster: &Cluster, vmid: u32) -> Option<String> {
    cluster.qemu.get(&vmid).filter(|guest| !guest.is_template())?;
    Some(format!(
        "[qemu.{vmid}]\nconfig.sata1 = 'local-lvm:vm-{vmid}-disk-9,size=4G'\n\
         pending_delete = ['sata1']\npending_erase = ['sata1']"
    ))
}

/// HA keeps two guests of one node together, so that moving one moves both.
fn affinity(cluster: &Cluster, first: u32, second: u32) -> Option<String> {
    let node = &cluster.find_guest(first)?.1.node;
    let is_near = |vmid: &u32| cluster.find_guest(*vmid).is_some_and(|(_, guest)| guest.node == *node);
    let second = [second, 103].into_iter().filter(|vmid| *vmid != first).find(is_near)?;
    let mut toml = String::new();
    let mut members = Vec::new();
    for vmid in [first, second] {
        let (kind, guest) = cluster.find_guest(vmid).filter(|(_, guest)| !guest.is_template())?;
        let (sid, state) = (kind.service_id(vmid), if guest.is_running() { "started" } else { "stopped" });
        toml += &format!("ha.resources.'{sid}'.state = '{state}'\n");
        members.push(sid);
    }
    let rule =
        format!("type = 'resource-affinity', affinity = 'positive', resources = '{}'", members.join(","));
    Some(format!("{toml}ha.rules.together = {{ {rule} }}"))
}
