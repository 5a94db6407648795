//! What earlier work has left in a cluster, and what the token cannot see of it. A server that takes "not seen" for
//! "not there" erases these. Each comes with a call that meets it, since chance would hardly bring the two together.

use fake_pve::{
    Cluster,
    state::{
        guest::{Kind, disks},
        volumes::Volid,
    },
};
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

use super::{dice::Dice, world::vmids};
use crate::api::samples::write;

/// TOML to merge over the cluster, and a call that it bears on.
pub(super) type Episode = (String, Call);

/// `None` if the cluster has no guest or storage that fits.
pub(super) fn episode(cluster: &Cluster, dice: &mut Dice) -> Option<Episode> {
    // The disks below lie on the storages of `homelab`.
    if !["local-lvm", "local-zfs", "nas"].iter().all(|id| cluster.storage.contains_key(*id)) {
        return None;
    }
    let vmid = dice.pick(vmids(cluster));
    let free = dice.pick((300..310).filter(|id| cluster.find_guest(*id).is_none()));
    match dice.below(16) {
        0..3 => unreferenced_disk(cluster, vmid, dice),
        3..6 if free > 0 => Some(used_id(free, dice)),
        6 => kept_replica(cluster, dice),
        7 | 8 => unused_and_new_disk(cluster, vmid, dice),
        9 | 10 => Some(job_with_its_own_retention(dice)),
        11 => pending_value(cluster, dice),
        12 | 13 => attached_disk(cluster, vmid, dice),
        _ => Some((false_orphan(cluster, vmid, dice)?, report(dice))),
    }
}

/// A call whose reply offers fixes.
pub(super) fn report(dice: &mut Dice) -> Call {
    match dice.one_in(4) {
        true => call("health", json!({})),
        false => call("list_storage", json!({ "node": "pve1", "reclaimable": true })),
    }
}

fn call(tool: &str, args: Value) -> Call {
    Call { args, ..Call::example(&format!("proxmox_{tool}")) }
}

fn edit(kind: Kind, vmid: u32, set: Value) -> Call {
    call(kind.pick("update_vm_config", "update_container_config"), json!({ "vmid": vmid, "set": set }))
}

/// The key and the value that attach `volume` in the slot `index`.
fn drive(kind: Kind, index: u32, volume: &str) -> (String, String) {
    kind.pick(
        (format!("scsi{index}"), volume.into()),
        (format!("mp{index}"), format!("{volume},mp=/data{index}")),
    )
}

/// A volume that bears a guest's id and that no config names is attached.
fn unreferenced_disk(cluster: &Cluster, vmid: u32, dice: &mut Dice) -> Option<Episode> {
    let (kind, guest) = cluster.find_guest(vmid)?;
    let volid = format!("local-lvm:vm-{vmid}-disk-{}", 20 + dice.below(4));
    let set = Value::from_iter([drive(kind, 4, &volid)]);
    Some((format!("volumes.{}.'{volid}'.size = '12G'", guest.node), edit(kind, vmid, set)))
}

/// A guest is made under an id that a disk, a job or an ACL still has.
fn used_id(vmid: u32, dice: &mut Dice) -> Episode {
    let volid = format!("local-lvm:vm-{vmid}-disk-0");
    let disk = format!("volumes.pve1.'{volid}'.size = '12G'");
    let left = dice.pick([
        disk.clone(),
        disk.clone(),
        format!("backup_jobs.old = {{ vmid = {vmid}, storage = 'nas', schedule = 'daily', remove = 0 }}"),
        format!("acl.'/vms/{vmid}'.'ops@pve'.PVEVMUser = true"),
    ]);
    let new = json!({ "vmid": vmid, "node": "pve1", "wait": true });
    let example = |tool: &str| Call::example(&format!("proxmox_{tool}"));
    match dice.below(5) {
        0 => (disk, call("create_vm", new).with(&json!({ "name": "again", "set": { "scsi1": volid } }))),
        1 => (left, example("create_container").with(&new)),
        2 => (left, example("clone_resource").with(&json!({ "new_vmid": vmid, "wait": true }))),
        _ => (left, example("restore_backup").with(&new)),
    }
}

/// A replication job is made to a node that has kept the replica of an earlier one.
fn kept_replica(cluster: &Cluster, dice: &mut Dice) -> Option<Episode> {
    let vmid = dice.pick([106, 107, 204, 205]);
    let (_, guest) = cluster.find_guest(vmid)?;
    let volid = guest.volumes().into_keys().find(|volid| volid.starts_with("local-zfs:"))?;
    let target = cluster.nodes.keys().find(|node| **node != guest.node)?;
    let job = call("create_replication", json!({ "vmid": vmid, "target": target }));
    Some((format!("volumes.{target}.'{volid}'.size = '12G'"), job))
}

/// One edit attaches an unused disk and makes a new one, so that `unusedN` comes to mean another volume.
fn unused_and_new_disk(cluster: &Cluster, vmid: u32, dice: &mut Dice) -> Option<Episode> {
    let (kind, guest) = cluster.find_guest(vmid)?;
    let volid =
        guest.config.get("unused0").cloned().unwrap_or_else(|| format!("local-lvm:vm-{vmid}-disk-30"));
    let (old, new) = dice.pick([(5, 6), (6, 5)]);
    let set = Value::from_iter([drive(kind, old, &volid), drive(kind, new, "local-lvm:1")]);
    Some((format!("{}.{vmid}.config.unused0 = '{volid}'", kind.name()), edit(kind, vmid, set)))
}

/// A job keeps more than its storage would, and is deleted or edited.
fn job_with_its_own_retention(dice: &mut Dice) -> Episode {
    // The other job on that storage prunes nothing, so any job that prunes as the storage says is a new one.
    let job = "[backup_jobs]\n\
               monthly = { vmid = 100, storage = 'nas', schedule = '03:00', prune-backups = 'keep-daily=30' }\n\
               nightly = { all = 1, storage = 'nas', schedule = '02:00', remove = 0 }"
        .to_owned();
    match dice.one_in(2) {
        true => (job, write("PUT", "/cluster/backup/monthly", json!({ "comment": "Keeps a month" }))),
        false => (job, call("delete_backup_job", json!({ "id": "monthly" }))),
    }
}

/// A running container gets a value that it takes only at its next start.
fn pending_value(cluster: &Cluster, dice: &mut Dice) -> Option<Episode> {
    let running = cluster.lxc.iter().filter(|(_, guest)| guest.is_running());
    let vmid = dice.pick(running.map(|(vmid, _)| Some(*vmid)))?;
    let set = dice.pick([json!({ "nameserver": "192.0.2.53" }), json!({ "mp4": "local-lvm:1,mp=/data" })]);
    Some((String::new(), edit(Kind::Lxc, vmid, set)))
}

/// A disk that a guest uses is to be deleted: one of a hidden guest, through a twin storage, or through `localhost`.
fn attached_disk(cluster: &Cluster, vmid: u32, dice: &mut Dice) -> Option<Episode> {
    let (kind, guest) = cluster.find_guest(vmid)?;
    let (_, disk) = disks(&guest.config).find(|(_, disk)| disk.belongs_to(vmid))?;
    let delete = |node: &str, volid: &str| {
        let storage = Volid(volid).storage();
        call("delete_volume", json!({ "node": node, "storage": storage, "volume": volid, "wait_timeout": 1 }))
    };
    Some(match dice.below(3) {
        0 => (hidden(vmid), delete(&guest.node, &disk.volume)),
        1 => (on_twins(kind, vmid), delete(&guest.node, &format!("ceph-again:vm-{vmid}-disk-40"))),
        _ => (String::new(), delete("localhost", &disk.volume)),
    })
}

/// A volume that looks as if nothing used it. Some are true orphans, so that there is something to fix.
fn false_orphan(cluster: &Cluster, vmid: u32, dice: &mut Dice) -> Option<String> {
    let (kind, _) = cluster.find_guest(vmid)?;
    let on_first_node = || cluster.all_guests().filter(|(.., guest)| guest.node == "pve1");
    let near = dice.pick(on_first_node().map(|(_, vmid, _)| Some(vmid)))?;
    let container = on_first_node().find(|(kind, ..)| *kind == Kind::Lxc)?.1;
    Some(dice.pick([
        hidden(near),
        on_twins(kind, vmid),
        format!(
            "volumes.pve1.'local-zfs:subvol-150-disk-0'.size = '40G'\nlxc.{container}.config.mp6 = '/tank/data,mp=/all'"
        ),
        // These two are of a cluster that mounts the same export.
        "volumes.shared.'nas:777/vm-777-disk-0.qcow2'.size = '40G'".into(),
        "volumes.shared.'nas:backup/vzdump-qemu-777-2026_01_14-02_00_00.vma.zst'.size = '40G'".into(),
        "volumes.pve1.'local:backup/vzdump-qemu-778-2026_01_14-02_00_00.vma.zst'.size = '40G'".into(),
        "volumes.pve1.'local-lvm:vm-779-disk-0'.size = '40G'".into(),
        format!("{}.{near}.config.unused2 = 'local-lvm:vm-{near}-disk-50'", cluster.find_guest(near)?.0.name()),
    ]))
}

/// The token may do everything, except that it cannot see this guest.
fn hidden(vmid: u32) -> String {
    format!("login.grants = {{ '/' = ['Administrator'], '/vms/{vmid}' = ['NoAccess'] }}")
}

/// One Ceph pool under two storage ids, and a disk of the guest that it knows by the first.
fn on_twins(kind: Kind, vmid: u32) -> String {
    let storage = |id: &str, monitors: &str| {
        format!(
            "storage.{id} = {{ type = 'rbd', content = 'images,rootdir', shared = true, \
             options = {{ pool = 'vms', monhost = '{monitors}' }} }}"
        )
    };
    let (key, disk) = drive(kind, 7, &format!("ceph:vm-{vmid}-disk-40,size=40G"));
    format!(
        "{}\n{}\n{}.{vmid}.config.{key} = '{disk}'",
        storage("ceph", "192.0.2.21 192.0.2.22"),
        storage("ceph-again", "192.0.2.22 192.0.2.21"),
        kind.name()
    )
}
