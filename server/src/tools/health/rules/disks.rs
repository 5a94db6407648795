//! Physical disks, by what SMART says of them.

use super::{prelude::*, rows_of};

const STEP: &str = "Make sure of your backups, then replace it; `smartctl -a` on the node has the details.";
/// Proxmox's `wearout` is the percentage of life that is left.
const LEAST_LIFE_LEFT: f64 = 10.0;
/// The names of SMART's figures. ATA disks give attributes, and NVMe and SAS disks lines of text.
const BAD_SECTORS: [&str; 5] = [
    "Reallocated_Sector_Ct",
    "Current_Pending_Sector",
    "Offline_Uncorrectable",
    "Media and Data Integrity Errors",
    "Elements in grown defect list",
];
const TEMPERATURES: [&str; 4] =
    ["Temperature_Celsius", "Airflow_Temperature_Cel", "Temperature", "Current Drive Temperature"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "disk_failing",
        check: Check::Disks,
        severity: Severity::Critical,
        problem: "Disk is failing",
        when: "SMART reports a failure",
        next_step: STEP,
        needs: &[Need::Disks],
        run: failing,
    },
    Rule {
        id: "disk_worn",
        check: Check::Disks,
        severity: Severity::Warning,
        problem: "SSD is nearly worn out",
        when: "10% of its life is left",
        next_step: STEP,
        needs: &[Need::Disks],
        run: |facts, found| on_passing_disks(facts, found, wear),
    },
    Rule {
        id: "disk_bad_sectors",
        check: Check::Disks,
        severity: Severity::Warning,
        problem: "Disk has bad sectors",
        when: "It has reallocated, pending or uncorrectable sectors, or media errors",
        next_step: STEP,
        needs: &[Need::Smart],
        run: |facts, found| on_passing_disks(facts, found, bad_sectors),
    },
    Rule {
        id: "disk_hot",
        check: Check::Disks,
        severity: Severity::Warning,
        problem: "Disk is hot",
        when: "A spinning disk has 55 °C, or any other 70 °C",
        next_step: "Check the fans and the flow of air around it.",
        needs: &[Need::Smart],
        run: |facts, found| on_passing_disks(facts, found, heat),
    },
];

fn add(found: &mut Found, node: &str, disk: &Value, trouble: String) {
    let evidence = format!("{trouble}; model {}, serial {}", disk.text("model"), disk.text("serial"));
    found.add(format!("{} on {node}", disk.text("devpath")), evidence);
}

fn failing(facts: &Facts, found: &mut Found) {
    for (node, disk) in rows_of(&facts.of_nodes.disks) {
        match disk.text("health") {
            "PASSED" | "OK" => {}
            "" | "UNKNOWN" | "N/A" | "SMART Disabled" => found.cannot_tell(
                format!("{} on {node}", disk.text("devpath")),
                "The disk gives no SMART status.",
            ),
            health => add(found, node, disk, format!("SMART says {health}")),
        }
    }
}

fn on_passing_disks(facts: &Facts, found: &mut Found, trouble_of: fn(&Value) -> Option<String>) {
    for (node, disk) in rows_of(&facts.of_nodes.disks) {
        if let Some(trouble) = trouble_of(disk).filter(|_| matches!(disk.text("health"), "PASSED" | "OK")) {
            add(found, node, disk, trouble);
        }
    }
}

fn wear(disk: &Value) -> Option<String> {
    disk.number("wearout")
        .filter(|left| *left <= LEAST_LIFE_LEFT)
        .map(|left| format!("{left}% of its life left"))
}

fn bad_sectors(disk: &Value) -> Option<String> {
    let counted =
        |name: &&str| figure(disk, name).filter(|count| *count > 0).map(|count| format!("{name} is {count}"));
    let counts: Vec<_> = BAD_SECTORS.iter().filter_map(counted).collect();
    (!counts.is_empty()).then(|| counts.join(", "))
}

fn heat(disk: &Value) -> Option<String> {
    let degrees = TEMPERATURES.iter().find_map(|name| figure(disk, name))?;
    let hottest = if disk["type"] == "hdd" { 55 } else { 70 };
    (degrees >= hottest).then(|| format!("{degrees} °C"))
}

/// The number at the start of a value such as `34 (Min/Max 20/45)` or `1,024`.
fn figure(disk: &Value, name: &str) -> Option<u64> {
    let smart = &disk["smart"];
    let attribute = smart["attributes"].as_array().into_iter().flatten().find(|row| row["name"] == name);
    let line = smart.text("text").lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    attribute.map(|row| row.text("raw")).or(line)?.split_whitespace().next()?.replace(',', "").parse().ok()
}
