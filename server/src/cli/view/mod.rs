//! A tool's result for a person. Any result can be shown; the everyday ones have their columns chosen.

pub(super) mod query;
mod sparkline;
pub(super) mod table;
mod units;

use serde_json::{Value, json};

use super::{advice::Program, output::one_line};
use crate::{engine::plan_in_words, pve::Row};

/// Keys that are about the listing itself. Those that matter to a person are among the [`notes`].
const BOOKKEEPING: [&str; 7] = ["count", "total", "next_offset", "next_start", "paged", "warnings", "note"];

/// A tool, one of its lists, and the columns of that list. A list of the tool that is not named here is left out.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("status", "nodes", "node status cpu maxcpu mem maxmem disk maxdisk uptime"),
    ("backup_coverage", "guests", "vmid name type node backup age_days covered_by_job newest"),
    ("list_vms", "vms", GUEST),
    ("list_containers", "containers", GUEST),
    ("list_pool_resources", "resources", "vmid storage type name node status maxmem maxdisk"),
    (
        "resource_usage",
        "guests",
        "vmid name node cpu cores_used mem maxmem idle_memory disk_rate network_rate",
    ),
    ("resource_usage", "samples", "time cpu mem memused netin netout diskread diskwrite"),
    ("list_snapshots", "snapshots", "name snaptime parent vmstate description"),
    ("guest_network", "ipv4", "interface address prefix"),
    ("list_storage", "nodes", "node storage type active used total used_fraction content"),
    ("list_storage_content", "content", "content vmid size ctime volid"),
    ("list_backups", "backups", "vmid ctime size node protected volid"),
    ("list_templates", "container_templates", "size ctime volid"),
    ("list_templates", "vm_isos", "size ctime volid"),
    ("list_disks", "disks", "devpath type size health wearout used model serial"),
    ("list_node_services", "services", "name state unit-state desc"),
    ("list_updates", "updates", "Package OldVersion Version Title"),
    ("list_firewall_rules", "rules", "pos enable type action macro proto source sport dest dport comment"),
    ("recent_tasks", "tasks", "starttime status guest upid"),
    ("ha_status", "entries", "id node state status"),
    ("list_acl", "acl", "path type ugid roleid propagate"),
    ("list_roles", "roles", "roleid special privs"),
    ("list_replication", "jobs", "id source target schedule last_sync next_sync fail_count error"),
    ("cluster_log", "entries", "time node user tag msg"),
    ("audit_permissions", "paths", "path privilege_count has_all_required missing_required"),
];

const GUEST: &str = "vmid name node status lock cpu mem maxmem maxdisk uptime pool tags";

pub(super) fn render(tool: &str, result: &Value, program: &Program) -> String {
    match tool {
        "next_vmid" => units::plain(&result["vmid"]),
        "get_task_log" => items(result, "lines").iter().map(|line| format!("{}\n", log_line(line))).collect(),
        "status" => document(tool, &json!({ "version": result["version"], "nodes": result["nodes"] })),
        // With `without_nodes` the result is no list of findings.
        "health" if result["without_nodes"].is_null() => health(result, program),
        "query" => query::as_table(result),
        "backup_coverage" => coverage(result),
        "preview" => preview(result, program),
        "list_storage" => document(tool, &json!({ "nodes": storage_rows(result) })),
        "recent_tasks" => document(tool, result) + &explanations(items(result, "tasks")),
        "resource_usage" => usage(result),
        _ => document(tool, result),
    }
}

/// What goes to stderr beside the tables.
pub(super) fn notes(result: &Value, program: &Program) -> Vec<String> {
    let warnings = items(result, "warnings").iter().chain(items(result, "not_seen"));
    let warnings = warnings.cloned().chain(query::gaps(result));
    let warnings =
        warnings.map(|warning| format!("warning: {}", program.in_own_words(&units::plain(&warning))));
    let note = result["note"].as_str().map(|note| format!("note: {}", one_line(&program.in_own_words(note))));
    let more = [("next_offset", "--offset"), ("next_start", "--start")].map(|(key, flag)| {
        result.integer(key).map(|next| format!("note: there is more; go on with {flag} {next}"))
    });
    warnings.chain(note).chain(more.into_iter().flatten()).collect()
}

pub(super) fn items<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

/// First the plain values, then each object and list.
fn document(tool: &str, result: &Value) -> String {
    let is_shown =
        |(key, value): &(&String, &Value)| !value.is_null() && !BOOKKEEPING.contains(&key.as_str());
    let entries = result.as_object().into_iter().flatten().filter(is_shown);
    let (parts, facts): (Vec<_>, Vec<_>) =
        entries.partition(|(_, value)| value.is_object() || value.is_array());
    let chosen: Vec<_> = COLUMNS.iter().filter(|(of, ..)| *of == tool).collect();
    let columns = |key: &str| chosen.iter().find(|(_, list, _)| *list == key).map(|(.., columns)| *columns);
    let parts: Vec<_> =
        parts.into_iter().filter(|(key, _)| chosen.is_empty() || columns(key).is_some()).collect();
    let sections = parts.iter().map(|(key, value)| match value.as_array() {
        Some(rows) if rows.is_empty() => format!("No {}.\n", noun(key)),
        _ => {
            let title = if parts.len() > 1 { format!("{}:\n", noun(key)) } else { String::new() };
            title + &section(key, value, columns(key))
        }
    });
    let all = std::iter::once(table::pairs(facts, units::human)).chain(sections);
    all.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

fn noun(key: &str) -> String {
    match key {
        "ipv4" => "IPv4 addresses".to_owned(),
        "content" => "volumes".to_owned(),
        "vms" => "VMs".to_owned(),
        "vm_isos" => "ISO images".to_owned(),
        _ => one_line(key).replace('_', " "),
    }
}

fn section(key: &str, value: &Value, columns: Option<&str>) -> String {
    match value {
        Value::Array(rows) if rows.iter().all(Value::is_object) => table::rows(rows, columns),
        Value::Array(items) => items.iter().map(|item| units::plain(item) + "\n").collect(),
        // Settings are shown as they would be typed, and have other units: `swap` is MiB here and bytes in a status.
        _ if matches!(key, "config" | "options") => table::object(value, |_, value| units::plain(value)),
        _ => table::object(value, units::human),
    }
}

fn log_line(line: &Value) -> String {
    one_line(&line.text("t").replace('\t', "    "))
}

fn storage_rows(result: &Value) -> Vec<Value> {
    let on_node = |node: &Value| {
        let mut rows: Vec<_> = items(node, "storage").iter().filter(|row| row.is_object()).cloned().collect();
        rows.iter_mut().for_each(|row| row["node"] = node["node"].clone());
        rows
    };
    items(result, "nodes").iter().flat_map(on_node).collect()
}

fn explanations(tasks: &[Value]) -> String {
    let explain = |task: &Value| {
        let lines: String =
            items(task, "log").iter().map(|line| format!("  {}\n", units::plain(line))).collect();
        // A job that went well has the lines about the guest that was asked for.
        let verdict = if crate::pve::task_log::has_failed(task) { " failed" } else { "" };
        format!("\n{}{verdict}:\n{lines}", units::plain(&task["upid"]))
    };
    tasks.iter().filter(|task| !items(task, "log").is_empty()).map(explain).collect()
}

/// The samples, with the summary's figures as their last rows, and then each measure as a sparkline.
fn usage(result: &Value) -> String {
    let figure = |name: &str| {
        let measures = result["summary"].as_object().into_iter().flatten();
        let figures = measures.map(|(measure, figures)| (measure.clone(), figures[name].clone()));
        figures.chain([("time".to_owned(), name.into())]).collect::<Value>()
    };
    let mut shown = result.clone();
    if let Some(samples) = shown["samples"].as_array_mut().filter(|samples| !samples.is_empty()) {
        samples.extend(["mean", "peak"].map(figure));
    }
    let measures =
        ["cpu", "mem", "memused", "netin", "netout", "diskread", "diskwrite"].into_iter().filter_map(|key| {
            let series: Vec<_> = items(result, "samples").iter().map(|sample| sample.number(key)).collect();
            let peak = format!("peak {}", units::in_row(&figure("peak"), key));
            series.iter().any(Option::is_some).then(|| vec![key.to_owned(), sparkline::draw(&series), peak])
        });
    let parts = [document("resource_usage", &shown), table::aligned(measures)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn coverage(result: &Value) -> String {
    let summary = format!("{}\n", units::plain(&result["summary"]));
    match items(result, "guests") {
        [] => summary,
        guests => summary + "\n" + &document("backup_coverage", &json!({ "guests": guests })),
    }
}

/// The steps as an approval question shows them, and what stands before a real call.
fn preview(result: &Value, program: &Program) -> String {
    let needs =
        result["needs"].as_object().into_iter().flatten().filter(|(_, is_needed)| **is_needed == true);
    let needs: Value = needs.map(|(name, _)| name.as_str()).collect();
    let needs = if needs == json!([]) { "nothing".to_owned() } else { units::plain(&needs) };
    let steps = plan_in_words(&result["steps"], items(result, "left_out"));
    let blockers = items(result, "blockers").iter();
    let blockers: String =
        blockers.map(|blocker| format!("BLOCKED {}\n", units::plain(&blocker["error"]))).collect();
    let heading =
        format!("This call of {} is tier {}, and needs {needs}.\n", result.text("tool"), result["tier"]);
    let steps =
        if steps.is_empty() && blockers.is_empty() { "It would send nothing.\n".to_owned() } else { steps };
    let undo = match result["undoable"].as_bool() {
        Some(true) => match result["undo_omits"].as_array() {
            None => "It can be undone.\n".to_owned(),
            Some(omits) => {
                let omits: Vec<_> = omits.iter().filter_map(Value::as_str).collect();
                format!(
                    "It can be undone only in part. {}\n",
                    one_line(&program.in_own_words(&omits.join(" ")))
                )
            }
        },
        Some(false) => {
            format!("It cannot be undone. {}\n", one_line(&program.in_own_words(result.text("undo_reason"))))
        }
        None => String::new(),
    };
    [heading, steps, blockers, undo]
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn health(result: &Value, program: &Program) -> String {
    let mut text = String::new();
    for finding in items(result, "findings").iter().chain(items(result, "notices")) {
        let [id, severity, problem, next_step] =
            ["id", "severity", "problem", "next_step"].map(|key| units::plain(&finding[key]));
        let subjects = items(finding, "items")
            .iter()
            .map(|item| vec![" ".repeat(8), units::plain(&item["subject"]), units::plain(&item["evidence"])]);
        text += &format!("{:<10}{problem} [{id}]\n{}", severity.to_uppercase(), table::aligned(subjects));
        if let Some(omitted) = finding.integer("omitted") {
            text += &format!("{:10}and {omitted} more\n", "");
        }
        items(finding, "items")
            .iter()
            .flat_map(|item| fix_lines(item, program))
            .for_each(|line| text += &format!("{:10}{line}\n", ""));
        text += &format!("{:10}Next: {}\n\n", "", program.in_own_words(&next_step));
    }
    for rule in items(result, "ignored") {
        text += &format!("IGNORED   {}: {}\n\n", units::plain(&rule["id"]), units::plain(&rule["count"]));
    }
    if result["details"].is_object() {
        text += &(table::object(&result["details"], |_, value| units::plain(value)) + "\n");
    }
    for gap in items(result, "not_checked") {
        let [checks, subject, reason] = ["checks", "subject", "reason"].map(|key| units::plain(&gap[key]));
        text += &format!("UNCHECKED {subject}: {checks}\n{:10}{reason}\n\n", "");
    }
    text + &format!("{}: {}\n", units::plain(&result["status"]), units::plain(&result["summary"]))
}

/// This program changes nothing, so a fix is shown as the command that previews it.
fn fix_lines(item: &Value, program: &Program) -> Vec<String> {
    let subject = units::plain(&item["subject"]);
    let previews = items(item, "fix").iter().map(|call| {
        let (tool, arguments) =
            (call.text("tool").trim_start_matches("proxmox_"), call["arguments"].to_string());
        let command = program.command(&["call", "preview", "--tool", tool, "--arguments", &arguments]);
        format!("Fix for {subject}, to preview: {}", one_line(&command))
    });
    let notes = [("fix_erases", "It erases"), ("fix_command", "By hand")].into_iter();
    let notes = notes.filter_map(|(key, label)| {
        Some(format!("{label}, for {subject}: {}", one_line(item[key].as_str()?)))
    });
    previews.chain(notes).collect()
}
