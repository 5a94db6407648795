use serde_json::{Value, json};

use super::{Class::*, *};

/// From `VERB /path name=value ...`, in which `N` is short for `/nodes/pve1`.
fn lookup(request: &str) -> Option<Request> {
    let request = request.replace(" N/", " /nodes/pve1/");
    let mut words = request.split(' ');
    let verb = words.next()?;
    let endpoint = words.next()?.split('/').skip(1).fold(Endpoint::default(), Endpoint::join);
    let params = words.filter_map(|word| word.split_once('='));
    find(verb, &params.fold(endpoint, |endpoint, (name, value)| endpoint.with(name, value)))
}

fn known(request: &str) -> Request {
    lookup(request).unwrap_or_else(|| panic!("no row for {request}"))
}

#[test]
fn a_path_finds_the_route_that_proxmox_would() {
    let rows = [
        ("GET /version", Some("/version")),
        ("GET /pools/lab", Some("/pools/{poolid}")),
        ("GET /pools/lab/dev", None),
        ("POST /version", None),
        ("GET /Version", None),
        ("GET N/qemu/100/status/start", None),
        ("GET N/storage/local/content", Some("/nodes/{node}/storage/{storage}/content")),
        (
            "GET N/storage/local/content/local:iso/status",
            Some("/nodes/{node}/storage/{storage}/content/{volume}"),
        ),
        ("DELETE /cluster/firewall/ipset/lan", Some("/cluster/firewall/ipset/{name}")),
        ("DELETE /cluster/firewall/ipset/lan/10.0.0.0/8", Some("/cluster/firewall/ipset/{name}/{cidr}")),
    ];
    for (request, path) in rows {
        assert_eq!(lookup(request).map(|found| found.method.path), path, "{request}");
    }
    let entry = known("PUT /cluster/firewall/ipset/lan/10.0.0.0/8 comment=x");
    assert_eq!(Vec::from_iter(known("PUT /pools vms=100,101").items("vms")), ["100", "101"]);
    let values = ["name", "cidr", "comment", "digest"].map(|name| entry.param(name));
    assert_eq!(values, [Some("lan"), Some("10.0.0.0/8"), Some("x"), None]);
}

#[test]
fn no_path_fits_two_rows() {
    for method in all() {
        let path: Vec<_> = method.path.split('/').skip(1).collect();
        let fitting =
            all().iter().filter(|other| other.verb == method.verb && other.placeholders_in(&path).is_some());
        assert_eq!(fitting.count(), 1, "{} {}", method.verb, method.path);
    }
}

#[test]
fn a_malformed_row_is_not_read() {
    for line in [
        "GET /a",
        "GET /a safe",
        "PUT /a write takes:x",
        "PUT /a write rasied:x",
        "PUT /a write reach:nodes",
        "PUT /a write tool:a(b",
    ] {
        assert!(Method::parse(line).is_none(), "{line}");
    }
}

#[test]
fn only_a_get_is_a_read_and_nine_in_ten_are() {
    let reads: Vec<_> = all().iter().filter(|method| method.class == Read).collect();
    assert!(
        reads
            .iter()
            .all(|method| method.verb == "GET" && method.raised.is_empty() && method.reach.is_empty())
    );
    assert!(reads.len() * 10 >= all().iter().filter(|method| method.verb == "GET").count() * 9);
    assert!(all().iter().all(|method| method.class != Never || method.raised.is_empty()));
}

#[test]
fn the_class_follows_from_the_parameters() {
    let rows = [
        ("GET N/qemu/100/config", Read),
        ("GET N/qemu/100/agent/file-read file=/etc/shadow", Write),
        ("POST N/qemu/100/agent/suspend-hybrid", Unmodelled),
        ("POST N/execute", Never),
        ("DELETE N/lxc/200", Destructive),
        ("POST /storage type=lvm vgname=a", Write),
        ("POST /storage type=lvm vgname=a base=san:0.0.1.lun", Destructive),
        ("POST N/vzdump vmid=100", Destructive),
        ("POST N/vzdump vmid=100 remove=0", Write),
        ("POST N/vzdump vmid=100 remove=0 remove=1", Destructive),
        ("POST N/vzdump vmid=100 prune-backups=keep-all=1", Write),
        ("POST N/vzdump vmid=100 prune-backups=keep-all=0,keep-last=1", Destructive),
        ("PUT /cluster/ha/resources/vm:103 state=stopped", Write),
        ("PUT /cluster/backup/nightly delete=comment,remove", Destructive),
        ("PUT N/qemu/100/config delete=scsi1", Write),
        ("PUT N/qemu/100/config delete=scsi1 force=0", Write),
        ("PUT N/qemu/100/config delete=scsi1 force=1", Destructive),
        ("PUT N/qemu/100/config delete=onboot;unused12", Destructive),
        ("PUT N/qemu/100/config delete=onboot\0unused0", Destructive),
        ("PUT N/qemu/100/config description=unused0", Write),
        ("PUT N/lxc/200/config unused0=local:200/a.raw", Destructive),
        ("PUT N/lxc/200/config protection=1", Write),
        ("PUT N/lxc/200/config protection=0", Destructive),
        ("DELETE /cluster/replication/101-0", Destructive),
        ("DELETE /cluster/replication/101-0 keep=0", Destructive),
        ("DELETE /cluster/replication/101-0 keep=1", Write),
        ("DELETE /cluster/replication/101-0 force=1", Write),
        ("POST N/lxc/200/status/reboot", Destructive),
        ("POST N/services/corosync/restart", Destructive),
        ("POST N/services/corosync\n/restart", Destructive),
    ];
    for (request, class) in rows {
        assert_eq!(known(request).class(), class, "{request}");
    }
    assert_eq!(
        [Read, Write, Unmodelled, Destructive, Never].map(Class::tier),
        [Some(1), Some(2), Some(3), Some(3), None]
    );
    assert_eq!(tier_by_table("POST", &Endpoint::default().join("pools")), Some(2));
    assert!(known("PUT /storage/nas").method.takes_digest && !known("POST /storage").method.takes_digest);
    assert_eq!(known("POST N/qemu vmid=100 force=1").raised_by(), Some("force=1"));
}

#[test]
fn the_reach_follows_from_the_request() {
    let upid =
        |kind_and_id| format!("DELETE N/tasks/UPID:pve2:00002000:00020000:6968D5E8:{kind_and_id}:root@pam:");
    let rows = [
        ("POST /pools poolid=a", ""),
        ("POST N/qemu/100/clone newid=300", "100 300"),
        (
            "PUT N/qemu/100/config scsi1=st:0,import-from=st:vm-102-disk-0 description=st:vm-103-disk-0",
            "100 102",
        ),
        ("DELETE N/storage/local/content/107/vm-107-disk-0.raw", "107"),
        ("DELETE N/storage/pbs/content/pbs:backup/vm/107/2026-01-14T03:00:00Z", "107"),
        ("PUT /cluster/ha/resources/vm:103", "103"),
        ("POST /cluster/ha/rules resources=vm:103,ct:200,other", "103 200 unknown"),
        ("PUT /cluster/replication/101-0", "101"),
        ("POST N/stopall vms=100,101", "100 101"),
        ("POST N/stopall vms=", "node:pve1"),
        ("POST N/vzdump pool=lab/dev", "pool:lab/dev"),
        ("POST /cluster/backup exclude=100", "all"),
        ("POST /cluster/backup all=1 node=pve2", "node:pve2"),
        ("PUT /storage/nas disable=1", "unknown"),
        ("PUT /access/acl path=/", "all"),
        ("PUT /access/acl path=/pool", "all"),
        ("PUT /access/acl path=//vms/104/", "104"),
        ("PUT /access/acl path=/pool/lab/dev", "pool:lab/dev"),
        ("PUT /access/acl path=/storage/nas", ""),
        (&upid("qmstart:100"), "100"),
        (&upid("vzdump:"), "node:pve2"),
        (&upid("bulk-start:"), "all"),
        (&upid("aptupdate:"), ""),
        ("DELETE N/tasks/other", "unknown"),
    ];
    let in_words = |reach| match reach {
        Reach::Guest(vmid) => vmid.to_string(),
        Reach::GuestsOn(node) => format!("node:{node}"),
        Reach::GuestsIn(pool) => format!("pool:{pool}"),
        Reach::AllGuests => "all".to_owned(),
        Reach::Unknown => "unknown".to_owned(),
    };
    for (request, expected) in rows {
        let reach: Vec<_> = known(request).reach().into_iter().map(in_words).collect();
        assert_eq!(reach.join(" "), expected, "{request}");
    }
}

#[test]
fn only_volumes_that_exist_already_are_named() {
    let volumes = |request| json!(known(request).volumes());
    let create = "POST N/qemu scsi0=st:32 ide2=st:cloudinit ide0=nas:iso/c.iso,media=cdrom net0=virtio=BC:24:11:00:00:01";
    assert_eq!(volumes(create), json!(["nas:iso/c.iso"]));
    assert_eq!(volumes("PUT N/storage/st/content/st:backup/x,y.tar"), json!(["st:backup/x,y.tar"]));
    assert_eq!(volumes("POST N/lxc/200/move_volume volume=rootfs storage=a"), json!([]));
}

#[test]
fn the_tools_follow_from_the_request() {
    assert_eq!(known("POST N/qemu vmid=300").dedicated_tools(), ["proxmox_create_vm"]);
    assert_eq!(known("POST N/qemu archive=a:b").dedicated_tools(), ["proxmox_restore_backup"]);
    assert!(known("PUT /cluster/firewall/options ebtables=0").dedicated_tools().is_empty());
    let switch = known("PUT /cluster/firewall/options enable=0");
    assert_eq!(switch.dedicated_tools(), ["proxmox_set_firewall_enabled"]);
    assert_eq!(switch.method.dedicated_tools(), ["proxmox_set_firewall_enabled"]);
    assert_eq!(
        known("PUT /cluster/ha/resources/103 state=disabled").implied_tools(),
        ["proxmox_stop_resource"]
    );
}

#[test]
fn every_tool_in_the_table_exists() {
    let named = all().iter().flat_map(|method| method.tools.iter().chain(&method.also));
    for name in row::full_names(named.map(|tool| tool.item)) {
        assert!(crate::tools::ALL.iter().any(|tool| tool.name == name), "{name}");
    }
}

#[test]
fn the_audit_log_keeps_no_parameter_that_is_a_secret_of_any_method() {
    for name in all().iter().flat_map(|method| &method.secret_params) {
        assert_ne!(crate::pve::secrets::logged(name, &json!("s3cret")), "s3cret", "{name}");
    }
}

#[test]
fn a_secret_is_masked_in_its_own_place_only() {
    let storage = known("POST /storage").method;
    assert!(storage.is_secret_param("password") && !storage.is_secret_param("username"));
    let rows: [(&str, Value, Value); 6] = [
        (
            "GET /cluster/sdn/ipams",
            json!([{ "token": "s", "url": "u" }]),
            json!([{ "token": "***", "url": "u" }]),
        ),
        (
            "GET /pools",
            json!({ "data": "s", "options": "password=s" }),
            json!({ "data": "s", "options": "password=***" }),
        ),
        (
            "GET N/qemu/100/pending",
            json!([{ "key": "cipassword", "value": "s", "pending": "s" }, { "key": "name", "value": "a" }]),
            json!([{ "key": "cipassword", "value": "***", "pending": "***" }, { "key": "name", "value": "a" }]),
        ),
        (
            "GET N/lxc/200/config",
            json!({ "lxc": [["lxc.environment.runtime", "A=s"], ["lxc.cap.drop", "a"]] }),
            json!({ "lxc": [["lxc.environment.runtime", "***"], ["lxc.cap.drop", "a"]] }),
        ),
        (
            "GET N/qemu/100/cloudinit/dump",
            json!("user: a\npassword: s:t\nb"),
            json!("user: a\npassword: ***\nb"),
        ),
        (
            "GET N/ceph/cfg/db",
            json!([{ "name": "a_secret_b", "value": "s" }, { "name": "a_key", "value": "s" }, { "name": "a_keys", "value": "1" }]),
            json!([{ "name": "a_secret_b", "value": "***" }, { "name": "a_key", "value": "***" }, { "name": "a_keys", "value": "1" }]),
        ),
    ];
    for (request, mut reply, masked) in rows {
        known(request).method.mask_reply(&mut reply);
        assert_eq!(reply, masked, "{request}");
    }
}
