//! The validator, on a small schema in Proxmox's shape.

use serde_json::{Value, json};

use super::*;

fn tree() -> Value {
    let post = |properties: Value| json!({ "POST": { "parameters": { "additionalProperties": 0, "properties": properties } } });
    let nic = json!({
        "model": { "type": "string", "default_key": 1, "enum": ["virtio", "e1000"] },
        "virtio": { "alias": "macaddr", "keyAlias": "model" },
        "macaddr": { "type": "string", "format": "mac-addr", "optional": 1 },
        "firewall": { "type": "boolean", "optional": 1 },
        "tag": { "type": "integer", "minimum": "1", "maximum": 4094, "optional": 1 },
    });
    let guest = post(json!({
        "vmid": { "type": "integer", "format": "pve-vmid" },
        "name": { "type": "string", "format": "dns-name", "maxLength": 8, "optional": "1" },
        "rate": { "type": "number", "minimum": 0.5, "optional": 1 },
        "force": { "type": "boolean", "requires": "name", "optional": 1 },
        "enable": { "type": "integer", "optional": 1 },
        "tags": { "type": "string", "format": "pve-tag-list", "optional": 1 },
        "serial": { "type": "string", "pattern": r"(?^i:[a-z\_]{,3})\@(?^:\d+)|none", "optional": 1 },
        "broken": { "type": "string", "pattern": "(", "optional": 1 },
        "command": { "type": "array", "items": { "type": "string", "minLength": 2 }, "optional": 1 },
        "net[n]": { "type": "string", "format": nic, "optional": 1 },
    }));
    let volume = post(json!({ "volume": { "type": "string", "pattern": "nas:backup/a" } }));
    json!([
        { "path": "/qemu", "children": [{ "path": "/qemu/{vmid}", "info": guest }] },
        { "path": "/content", "children": [{ "path": "/content/{volume}", "info": volume }] },
    ])
}

fn check(path: &str, params: &Value) -> Result<(), Refusal> {
    ApiSchema::parse(&tree().to_string()).unwrap().check("POST", path, params.as_object().unwrap())
}

#[test]
fn valid_parameters_pass() {
    for params in [
        json!({}),
        json!({ "vmid": 100, "name": "a.b-c", "force": true, "rate": "1.5", "enable": "-1" }),
        json!({ "tags": "a;b c,d", "serial": "A_@12", "command": "ls", "name": null }),
        json!({ "tags": ["a", "b"], "serial": "none", "command": ["ls", "-l"] }),
        json!({ "net0": "virtio,firewall=on,tag=7", "net31": "virtio=BC:24:11:00:00:01" }),
    ] {
        assert_eq!(check("/qemu//100/", &params), Ok(()), "{params}");
    }
    assert_eq!(check("/content/nas:backup/a", &json!({})), Ok(()));
}

#[test]
fn each_mistake_gets_the_text_that_proxmox_gives() {
    let unknown = "property is not defined in schema";
    for (params, key, text) in [
        (json!({ "restore": "1" }), "restore", unknown),
        (json!({ "net32": "virtio" }), "net32", unknown),
        (json!({ "net01": "virtio" }), "net01", unknown),
        (json!({ "net[n]": "virtio" }), "net[n]", unknown),
        (json!({ "vmid": "101" }), "vmid", "duplicate parameter"),
        (json!({ "force": "1" }), "name", "missing property required by 'force'"),
        (json!({ "force": "true", "name": "a" }), "force", "type check ('boolean') failed - got 'true'"),
        (json!({ "enable": true }), "enable", "type check ('integer') failed"),
        (json!({ "enable": "1.5" }), "enable", "type check ('integer') failed - got '1.5'"),
        (json!({ "rate": "inf" }), "rate", "type check ('number') failed - got 'inf'"),
        (json!({ "rate": 0 }), "rate", "value must have a minimum value of 0.5"),
        (json!({ "name": ["a", "b"] }), "name", "type check ('string') failed - got ARRAY"),
        (json!({ "name": "a_b" }), "name", "invalid format - value does not look like a valid DNS name"),
        (json!({ "name": "abcdefghi" }), "name", "value may only be 8 characters long"),
        (json!({ "tags": "a;b/c" }), "tags", "invalid format - invalid characters in tag"),
        (json!({ "serial": "abcd@1" }), "serial", "value does not match the regex pattern"),
        (json!({ "serial": "xnone" }), "serial", "value does not match the regex pattern"),
        (json!({ "broken": "x" }), "broken", "cannot apply the pattern"),
        (json!({ "command": ["ls", "x"] }), "command[1]", "value must be at least 2 characters long"),
        (json!({ "net0": "tag=7" }), "net0", "net0.model: property is missing and it is not optional"),
        (json!({ "net0": "virtio,tag=4095" }), "net0", "net0.tag: value must have a maximum value of 4094"),
        (json!({ "net0": "virtio,vlan=7" }), "net0", "net0.vlan: property is not defined in schema"),
        (
            json!({ "net0": "ne2k" }),
            "net0",
            "'ne2k' does not have a value in the enumeration 'virtio, e1000'",
        ),
        (json!({ "net0": "virtio=01:24:11:00:00:01" }), "net0", "valid unicast MAC address"),
        (json!({ "net0": "virtio,model=e1000" }), "net0", "duplicate key in comma-separated list property"),
        (json!({ "net0": "virtio,tag=" }), "net0", "missing key in comma-separated list property"),
    ] {
        let Err(Refusal::Parameters(errors)) = check("/qemu/100", &params) else {
            panic!("{params} was not refused for its parameters");
        };
        assert_eq!(errors.keys().collect::<Vec<_>>(), [key], "{params}");
        assert!(errors[key].contains(text), "{params}: {errors:?}");
    }
}

#[test]
fn the_path_is_checked_too() {
    for path in ["/qemu", "/qemu/100/start", "/lxc/100"] {
        let text = format!("Method 'POST {path}' not implemented");
        assert_eq!(check(path, &json!({})), Err(Refusal::NoRoute(text)));
    }
    let refusal = check("/qemu/99", &json!({})).unwrap_err().to_string();
    assert!(refusal.contains("vmid: invalid format - value does not look like a valid VM ID"), "{refusal}");
}

#[test]
fn a_nodes_apidoc_loads_as_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = format!("\u{feff}const apiSchema = {:#};\r\nlet cliHelp = [];", tree());
    std::fs::write(&file, script).unwrap();
    let schema = ApiSchema::load(file.path()).unwrap();
    assert_eq!(schema.parameters("POST", "/content/{volume}"), Some(vec!["volume"]));
    assert_eq!(schema.parameters("POST", "/content/{other}"), None);
    for text in ["", "[]", "<html>[404]</html>"] {
        assert!(matches!(ApiSchema::parse(text), Err(SchemaError::Malformed(_))), "{text}");
    }
}

#[test]
fn named_formats_tell_good_from_bad() {
    for (format, good, bad) in [
        ("urlencoded", "ssh-ed25519%20AAAA%2Bb", "ssh-ed25519+AAAA"),
        ("pve-configid", "before-upgrade", "1st"),
        ("pve-poolid", "lab/dev", "a/b/c/d"),
        ("pve-vmid-list", "100, 101", "100,99"),
        ("email-opt", "", "nobody"),
        ("storage-pair-list", "local:nas,fast", "local:"),
        ("pve-volume-id-or-qm-path", "local-lvm:32", "debian.iso"),
        ("address-list", "192.0.2.1 dns.example", "192.0.2.1/24"),
        ("prune-backups", "keep-all=1", "keep-last=-1"),
        ("pve-qm-boot", "order=scsi0;net0", "scsi0"),
        ("pve-qm-ipconfig", "ip=192.0.2.5/24,gw=192.0.2.1", "ip=192.0.2.5"),
        ("pve-fw-addr-spec", "192.0.2.0/24,192.0.2.9", "192.0.2.300"),
        ("pve-fw-dport-spec", "ssh,80:85", "80-85"),
        ("pve-fw-addr-spec", "192.0.2.1-192.0.2.9", "192.0.2.1/24"),
        ("pve-fw-addr-spec", "+dc/admins", "192.0.2.1,2001:db8::1"),
        ("pve-fw-dport-spec", "echo-request", "notaservice"),
        ("pve-fw-sport-spec", "1:2,3", "echo-request"),
        ("pve-fw-protocol-spec", "47", "200"),
        ("pve-fw-icmp-type-spec", "packet-too-big", "ping"),
        ("pve-fw-conntrack-helper", "ftp,sip", "ftp,"),
        ("IPorCIDRorAlias", "dc/office", "192.0.2.1/33"),
        ("ipv4mask", "255.255.254.0", "255.0.255.0"),
        ("pve-vlan-id-or-range-list", "2-100 200", "100-2"),
        ("pve-sdn-subnet-id", "lab-192.0.2.0-24", "lab"),
        ("lxc-ip-with-ll-iface", "fe80::1%eth0", "192.0.2.1%eth0"),
        ("prune-backups", "keep-all=1,keep-last=0", "keep-all=yes,keep-last=2"),
        ("backup-fleecing", "1,storage=local", "enabled=1"),
        ("backup-performance", "max-workers=8", "max-workers=0"),
        ("pve-day-of-week-list", "mon,sun", "monday"),
        ("pve-ha-node-list", "pve1:2,pve2", "pve1:high"),
        ("pve-priv-list", "VM.Audit,VM.Monitor", "VM.Everything"),
        ("pve-replication-job-id", "100-0", "99-0"),
        ("pve-dir-override-list", "iso=images/cd,backup=.old", "iso=../etc"),
        ("pve-storage-options", "vers=4.2,soft", "vers=4.2, soft"),
        ("pve-storage-path", "/mnt/my disk", "mnt"),
        ("pve-storage-portal-dns-list", "san:3260 [2001:db8::1]:3260 2001:db8::1.3260", "san:iscsi"),
        ("pve-storage-vgname", "pve", "p"),
        ("pve-storage-zfs-blocksize", "16k", "12k"),
        ("pve-startup-order", "1,up=30", "order=first"),
        ("pve-cpuset", "0,4-7", "7-4"),
        ("pve-ct-timezone", "Europe/Vienna", "Mars/Olympus"),
        ("pve-hotplug-features", "disk,usb", "disk,1"),
        ("pve-lxc-dev-string", "/dev/dri/card0", "/dev/../etc/shadow"),
        ("pve-lxc-mp-string", "/srv/.cache", "/srv/.."),
        ("pve-qemu-sev-fmt", "snp,no-debug=1", "no-debug=1"),
        ("pve-qemu-tdx-fmt", "tdx,attestation=0", "tdx"),
        ("pve-qm-boot", "order=scsi30;usb0", "order=scsi31"),
        ("pve-qm-bootdisk", "virtio0", "net0"),
        ("pve-qm-cicustom", "user=local:snippets/user.yml", "user=user.yml"),
        ("pve-qm-hostpci", "0000:01:00.0;01:00.1,pcie=1", "01:00.0;"),
        ("pve-qm-ide", "local:iso/a.iso,media=cdrom", "none,iothread=1"),
        ("pve-qm-rng", "/dev/urandom,period=500", "/dev/zero"),
        ("pve-qm-smbios1", "serial=QUJD,base64=1", "uuid=nope"),
        ("pve-qm-watchdog", "ib700,action=reset", "action=explode"),
        ("pve-vm-cpu-conf", "host,flags=+aes;-pcid", "host,flags=+avx"),
        ("pve-vm-cpu-conf", "x86-64-v2-AES,phys-bits=host", "nonesuch"),
        ("pve-calendar-event", "Mon..Fri 2,22:30", "0 2 * * *"),
    ] {
        assert_eq!(check_format(format, good), Ok(()), "{format}");
        assert!(check_format(format, bad).is_err(), "{format} took {bad}");
    }
}

#[test]
fn a_format_follows_the_version() {
    for (name, value, only) in
        [("pve-priv", "VM.Monitor", Version::V8), ("pve-vm-cpu-conf", "EPYC-Turin", Version::V9)]
    {
        for version in [Version::V8, Version::V9] {
            assert_eq!(
                format::check(name, "", value, version).is_ok(),
                version == only,
                "{value} on {version}"
            );
        }
    }
}

#[test]
fn a_route_departs_where_it_takes_less_than_the_schema() {
    let declared = json!({
        "mode": { "enum": ["stop", "halt"] },
        "name": {},
        "net": { "format": { "tag": {} } },
        "size": {},
        "ours": {},
    });
    let schema = json!({
        "mode": { "enum": ["stop", "suspend"] },
        "name": { "format": "dns-name", "optional": 1 },
        "net": { "format": { "tag": {}, "mtu": {} } },
        "size": { "format": "new-format" },
        "theirs": {},
    });
    let [declared, schema] = [declared, schema].map(Properties::declared);
    assert_eq!(
        declared.departures_from(&schema, ""),
        [
            "has no parameter `ours` in the schema",
            "lacks the value `suspend` of `mode`",
            "has no value `halt` of `mode` in the schema",
            "requires `name`, which is optional in the schema",
            "lacks the format `dns-name` of `name`",
            "lacks the parameter `net.mtu`",
            "has no rule for the format `new-format` of `size`",
            "lacks the parameter `theirs`",
        ]
    );
    assert_eq!(declared.departures_from(&declared, ""), [""; 0]);
}

#[test]
fn a_schedule_knows_its_next_run() {
    let second = |time: &str| format!("{time}:00Z").parse::<jiff::Timestamp>().unwrap().as_second();
    let thursday_noon = second("2026-01-15T12:00");
    for (schedule, next) in [
        ("*/15", Some("2026-01-15T12:15")),
        ("02:00", Some("2026-01-16T02:00")),
        ("sat,sun 8..10/2:30", Some("2026-01-17T08:30")),
        ("monthly", Some("2026-02-01T00:00")),
        ("2020-01-01 00:00", None),
    ] {
        let event: CalendarEvent = schedule.parse().unwrap();
        assert_eq!(event.next_after(thursday_noon), next.map(second), "{schedule}");
    }
}
