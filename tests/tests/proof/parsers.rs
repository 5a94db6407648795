//! The parsers that we wrote: none panics, and what one accepts it prints in a form that it reads the same.

use std::{fmt::Debug, str::FromStr};

use proptest::prelude::*;
use proxmox_mcp::{
    ids::{ConfigKey, DnsName, NodeName, PoolId, SnapshotName, StorageId, TagList, Upid, Vmid, Volid},
    pve::{GuestKind, PropertyString, attached_volumes, is_on, split_list},
};
use serde_json::json;

/// Any text, or text made of the pieces that the parsers give a meaning.
fn text() -> impl Strategy<Value = String> {
    let pieces =
        "(UPID|pve1|0000ABCD|100|backup|vzdump-qemu-|vm|ct|base|size|32G|[:/,;=@!. \n-]|é|\\.\\.){0,16}";
    prop_oneof![any::<String>(), pieces]
}

fn reads_back<T: FromStr + ToString + PartialEq + Debug>(text: &str) -> Option<T> {
    let parsed = text.parse::<T>().ok()?;
    assert_eq!(parsed.to_string().parse::<T>().ok().as_ref(), Some(&parsed), "{text:?}");
    Some(parsed)
}

proptest! {
    #![proptest_config(proxmox_mcp_tests::seeded(1000))]

    #[test]
    fn an_accepted_name_is_one_path_segment_and_one_list_item(text in text()) {
        let names = [
            reads_back::<NodeName>(&text).map(|name| name.to_string()),
            reads_back::<StorageId>(&text).map(|name| name.to_string()),
            reads_back::<SnapshotName>(&text).map(|name| name.to_string()),
            reads_back::<DnsName>(&text).map(|name| name.to_string()),
            reads_back::<ConfigKey>(&text).map(|name| name.to_string()),
            reads_back::<Vmid>(&text).map(|name| name.to_string()),
        ];
        for name in names.into_iter().flatten() {
            prop_assert!(!name.contains(['/', '=']) && !name.starts_with('.'));
            prop_assert_eq!(split_list(&name).collect::<Vec<_>>(), [&name]);
        }
        reads_back::<TagList>(&text);
        reads_back::<PoolId>(&text);
    }

    #[test]
    fn an_accepted_task_or_volume_id_has_no_way_out_of_its_path(text in text()) {
        if let Some(upid) = reads_back::<Upid>(&text) {
            prop_assert!(!upid.to_string().contains('/'));
        }
        if let Some(volid) = reads_back::<Volid>(&text) {
            prop_assert!(volid.split('/').all(|part| !matches!(part, "" | "." | "..")));
            prop_assert_eq!(format!("{}:{}", volid.storage(), volid.name()), volid.to_string());
            prop_assert!(volid.owner().is_none_or(|vmid| vmid.number() >= 100));
        }
    }

    #[test]
    fn a_task_id_gives_its_parts_to_the_server_and_the_emulator_alike(
        node in "[a-z]([a-z0-9-]{0,8}[a-z0-9])?",
        numbers in "[0-9A-F]{8}:[0-9A-F]{8,9}:[0-9A-F]{8}",
        kind in "[a-z_]{1,12}",
        vmid in proptest::option::of(100u32..=999_999_999),
        user in "[a-z.]{1,8}@(pam|pve)(![a-z]{2,6})?",
    ) {
        let text = format!("UPID:{node}:{numbers}:{kind}:{}:{user}:", vmid.map_or(String::new(), |id| id.to_string()));
        let (ours, emulators) = (reads_back::<Upid>(&text).unwrap(), fake_pve::state::tasks::Upid::parse(&text).unwrap());
        prop_assert_eq!((&*ours.node, &*ours.task_type, ours.vmid.map(Vmid::number)), (&*node, &*kind, vmid));
        prop_assert_eq!((emulators.node, emulators.kind, emulators.user), (&*node, &*kind, &*user));
        prop_assert_eq!(ours.to_string(), text);
    }

    #[test]
    fn a_volume_id_gives_its_guest_whatever_the_storage_is_called(
        storage in "(qemu|lxc|vm-100|ct|[a-z]{2,6})(-store)?",
        vmid in 100u32..=999_999_999,
    ) {
        let (vm, container) = (Some(GuestKind::Qemu), Some(GuestKind::Lxc));
        let names = [
            (format!("vm-{vmid}-disk-0"), None),
            (format!("subvol-{vmid}-disk-1"), None),
            (format!("{vmid}/vm-{vmid}-disk-0.qcow2"), None),
            (format!("base-9000-disk-0/vm-{vmid}-disk-0"), None),
            (format!("backup/vzdump-qemu-{vmid}-2026_01_01-00_00_00.vma.zst"), vm),
            (format!("backup/vzdump-lxc-{vmid}-2026_01_01-00_00_00.tar.zst"), container),
            (format!("backup/vm/{vmid}/2026-01-01T00:00:00Z"), vm),
            (format!("backup/ct/{vmid}/2026-01-01T00:00:00Z"), container),
        ];
        for (name, backed_up) in names {
            let volid = reads_back::<Volid>(&format!("{storage}:{name}")).unwrap();
            prop_assert_eq!(volid.owner().map(Vmid::number), Some(vmid));
            prop_assert_eq!(volid.backup_of().map(|(kind, _)| kind), backed_up);
        }
    }

    #[test]
    fn a_property_string_keeps_its_items(
        first in "[a-z0-9:/.-]{1,20}",
        items in proptest::collection::btree_map("[a-z_]{1,8}", "[a-zA-Z0-9:;=/.]{0,12}", 0..6),
    ) {
        let text = items.iter().fold(first.clone(), |text, (key, value)| format!("{text},{key}={value}"));
        let parsed = PropertyString::parse(&text);
        prop_assert_eq!(parsed.default_value(&[]), Some(&*first));
        prop_assert!(items.iter().all(|(key, value)| parsed.get(key) == Some(value)));
        prop_assert_eq!(parsed.to_string(), text);
    }

    #[test]
    fn any_config_value_can_be_read(text in text()) {
        let parsed = PropertyString::parse(&text);
        prop_assert_eq!(PropertyString::parse(&parsed.to_string()), parsed);
        prop_assert!(split_list(&text).all(|item| !item.is_empty() && !item.contains([',', ';', ' '])));
        prop_assert_eq!(is_on(&text), is_on(&text.to_ascii_uppercase()));
        let config = json!({ "scsi0": text, "description": text });
        prop_assert!(attached_volumes(&config).len() <= 1);
    }
}
