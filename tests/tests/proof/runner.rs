//! The scenario runner fails when it should, and says where.

use anyhow::Result;
use proxmox_mcp_tests::scenario::ScenarioFile;

const PASSING: &str = r#"format = 1
about = "Deleting a snapshot loses it."
env = { PROXMOX_ENABLE_DESTRUCTIVE = "1" }

[[step]]
call = "proxmox_delete_snapshot"
args = { vmid = 102, snapname = "clean", confirm = true, destructive = true }
sends = ["DELETE /nodes/pve1/qemu/102/snapshot/clean"]
lost = ["snapshot 102/clean"]
"#;

fn failure_of(text: &str) -> Result<Option<String>> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    Ok(ScenarioFile::new("own/test", file.path()).verdict().as_ref().err().cloned())
}

#[test]
fn a_file_saved_on_windows_passes_too() -> Result<()> {
    assert_eq!(failure_of(PASSING)?, None);
    assert_eq!(failure_of(&format!("\u{feff}{}", PASSING.replace('\n', "\r\n")))?, None);
    Ok(())
}

#[test]
fn each_mistake_and_unmet_expectation_gets_its_file_line_and_key() -> Result<()> {
    let with = |line: &str| format!("{PASSING}{line}\n");
    let rows = [
        (PASSING.replace("format = 1", "format = 2"), 1, "format"),
        (PASSING.replace("sends =", "# sends ="), 5, "sends"),
        (PASSING.replace("lost =", "# lost ="), 5, "lost"),
        (PASSING.replace("confirm = true, ", ""), 5, "error"),
        (PASSING.replace("snapshot/clean", "snapshot/other"), 8, "sends"),
        (PASSING.replace("snapshot/clean", "snapshot/clean force=1"), 8, "sends"),
        (PASSING.replace("102/clean", "102/other"), 9, "lost"),
        (with("sent = []"), 10, "sent"),
        (with("requests = 'many'"), 10, "requests"),
        (with("requests = 0"), 10, "requests"),
        (with("max_requests = 0"), 10, "max_requests"),
        (with("refused = 'TOOL_ERROR'"), 10, "refused"),
        (with("reads = ['GET /storage']"), 10, "reads"),
        (with("enters = [102]"), 10, "enters"),
        (with("says = ['no such words']"), 10, "says"),
        (with("never_says = ['UPID']"), 10, "never_says"),
        (with("result = { vmid = 103 }"), 10, "result"),
        (with("state = { qemu.102.snapshots.clean = '<any>' }"), 10, "state"),
        (with("given = { qemu.102.colour = 'red' }"), 10, "qemu.102.colour"),
        (with("approval = 'accept'"), 10, "approval"),
        (with("faults = [{ on = 'PUT /pools', do = 'drop' }]"), 10, "faults"),
    ];
    for (text, line, key) in rows {
        let failure = failure_of(&text)?.unwrap_or_default();
        let is_named =
            failure.contains(&format!("scenarios/own/test.toml:{line}: ")) && failure.contains(key);
        assert!(is_named, "expected line {line} and `{key}` for\n{text}\nbut got: {failure}");
    }
    Ok(())
}
