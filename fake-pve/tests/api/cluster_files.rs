//! Cluster files: how they may be saved, and what is said of a mistake in one.

use fake_pve::Cluster;
use serde_json::{Value, json};

use crate::client::{Pve, column};

const FORMAT_1: &str = include_str!("cluster-format-1.toml");

/// Loads these bytes from a file. An error calls it `FILE`.
fn load(bytes: impl AsRef<[u8]>) -> Result<Value, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    Cluster::load(path)
        .map(|cluster| cluster.to_value())
        .map_err(|error| error.to_string().replace(path, "FILE"))
}

#[test]
fn a_file_of_format_1_is_still_served() {
    let pve = Pve::serving(Cluster::parse(FORMAT_1, "frozen").unwrap());
    assert_eq!(pve.token, "ops@pve!agent=11111111-2222-3333-4444-555555555555");
    assert_eq!(pve.ok("GET /version")["release"], "8.4");
    assert_eq!(column(&pve.ok("GET /cluster/resources type=vm"), "name"), json!(["web", "dns"]));
    assert_eq!(pve.ok("GET /nodes/b/qemu/100/config")["memory"], "4096");
    assert_eq!(pve.ok("GET /nodes/b/status")["memory"]["total"], 32_u64 << 30);
    assert_eq!(column(&pve.ok("GET /nodes/b/storage/nas/content"), "protected"), json!([1]));
    assert_eq!(column(&pve.ok("GET /nodes/b/tasks"), "status"), json!(["job errors"]));
    assert_eq!(pve.send("GET /nodes/a/status").0, 595);
    pve.refused("POST /nodes/b/lxc/200/status/start", 403, "VM.PowerMgmt");
}

#[test]
fn line_ends_and_byte_order_marks_make_no_difference() {
    let clean = load(FORMAT_1).unwrap();
    let windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    assert_eq!(load(&windows).unwrap(), clean);
    assert_eq!(load(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    assert_eq!(load(FORMAT_1.trim_end()).unwrap(), clean);
}

#[test]
fn a_size_is_read_as_people_write_it() {
    for size in ["'32G'", "'32g'", "'32 GiB'", "'32GB'", "'32768M'", "34359738368"] {
        let cluster = load(format!("format = 1\nnodes.pve.maxmem = {size}")).unwrap();
        assert_eq!(cluster["nodes"]["pve"]["maxmem"], 32_u64 << 30, "{size}");
    }
}

#[test]
fn a_mistake_gets_its_file_line_and_key() {
    for (lines, expected) in [
        (
            "[nodes.pve]\nmaxmemm = '1G'",
            "FILE:4: nodes.pve.maxmemm: unknown field `maxmemm`, expected one of",
        ),
        ("[nodes.pve]\nmaxmem = 'lots'", "FILE:4: nodes.pve.maxmem: `lots` is not a size"),
        ("[nodes.pve]\nbridges = [\n'vmbr0',\n1]", "FILE:6: nodes.pve.bridges.1: invalid type"),
        ("[nodes.pve]\nbooted = 2026-01-15", "FILE:4: nodes.pve.booted: `2026-01-15` is not a time"),
        (
            "[qemu.100]\nstatus = 'on'",
            "FILE:4: qemu.100.status: unknown variant `on`, expected one of `running`",
        ),
        ("[qemu.100]\nnode = 'pve9'", "FILE:4: qemu.100.node: there is no node `pve9`"),
        ("[qemu.100]\npool = 'prod'", "FILE:4: qemu.100.pool: there is no pool `prod`"),
        ("[qemu.web]\nnode = 'pve'", "FILE:3: qemu.web: a guest's key is its id"),
        ("[qemu.5]\nnode = 'pve'", "FILE:3: qemu.5: a guest needs an id of its own"),
        ("[lxc.100]\nnode = 'pve'", "FILE:3: lxc.100: a guest needs an id of its own"),
        ("[qemu.100.config]\ntags = ['a']", "FILE:4: qemu.100.config.tags: expected a string"),
        ("[storage.nas]\ncontent = 'iso'", "FILE:3: storage.nas.type: a storage needs a `type`"),
        ("[storage.local]\ntype = 'Dir'", "FILE:4: storage.local.type: a storage needs a `type`"),
        (
            "[storage.local]\ncontent = 'iso,backups'",
            "FILE:4: storage.local.content: invalid content type 'backups'",
        ),
        (
            "version =\u{a0}9",
            r#"FILE:3: string values must be quoted, expected literal string, in "version =\u{a0}9""#,
        ),
        (
            "[volumes.shared]\n'local:iso/a.iso' = {}",
            "FILE:4: volumes.shared.local:iso/a.iso: volumes of shared",
        ),
        ("[login]\ngrants.'/' = ['Admin']", "FILE:4: login.grants./: there is no role or privilege `Admin`"),
        ("version = '7.4'", "FILE:3: version: version `7.4` is not emulated"),
        ("[qemu.100\nnode = 'pve'", "FILE:3: "),
    ] {
        let text = format!("format = 1\nextends = 'single'\n{lines}\n");
        for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let error = load(saved).expect_err(lines);
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

#[test]
fn another_format_is_refused_before_its_keys_are_read() {
    for (text, line) in [("# New\nformat = 2\nracks = 1", 2), ("nodes.pve = {}", 1), ("", 1)] {
        let expected = format!("FILE:{line}: format: this program reads files that say `format = 1`");
        assert_eq!(load(text), Err(expected));
    }
}

#[test]
fn a_file_extends_a_built_in_cluster_and_can_take_from_it() {
    let cluster =
        load("format = 1\nextends = 'single'\nlxc.201 = '<remove>'\nqemu.100.config.cores = 8").unwrap();
    let config = &cluster["qemu"]["100"]["config"];
    assert_eq!(json!([config["cores"], config["name"]]), json!([8, "home-assistant"]));
    assert_eq!(
        json!([cluster["lxc"]["201"], cluster["volumes"]["pve"]["local-lvm:vm-201-disk-0"]]),
        json!([null, null])
    );
    let error = load("format = 1\nextends = 'lab.toml'").unwrap_err();
    assert!(error.starts_with("FILE:2: extends: ") && error.contains("homelab, single"), "{error}");
}

#[test]
fn a_large_file_reads_as_a_small_one_and_has_its_limits() {
    // Each description holds what looks like the header of another guest.
    let guest = |vmid: usize| {
        format!(
            "[qemu.{vmid}]\nnode = 'pve'\nconfig.description = \'\'\'\n{}\n[qemu.99]\n\'\'\'\n",
            "é".repeat(vmid % 900)
        )
    };
    let text = format!("format = 1\n{}[nodes.pve]\n", (100..1100).map(guest).collect::<String>());
    let cluster = fake_pve::Cluster::parse(&text, "large").unwrap();
    assert!(
        cluster.qemu.len() == 1000
            && cluster.qemu.values().all(|guest| guest.config["description"].ends_with("[qemu.99]\n"))
    );

    let mistake =
        |more: &str| fake_pve::Cluster::parse(&format!("{text}{more}"), "large").unwrap_err().to_string();
    assert!(
        mistake("[lxc.2000]\nnode = 'absent'").starts_with("large:6004: lxc.2000.node: there is no node")
    );
    assert!(mistake("[lxc.2000]\nnode =").starts_with("large:6004: "));
    assert!(mistake(&" ".repeat(256 << 20)).contains("may have 256 MiB"));
}
