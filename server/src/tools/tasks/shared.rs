//! Tasks that work on several guests, such as a backup job. They have no id, so only their logs name their guests.

use std::{cmp::Reverse, sync::LazyLock};

use regex_lite::Regex;

use crate::{
    ids::Upid,
    pve::task_log,
    tools::common::{a_few_at_once, prelude::*},
};

/// Each takes a request for its log.
const MOST_SEARCHED: usize = 30;

pub(super) fn is_shared(task: &Value) -> bool {
    let kind = task.text("type");
    kind.starts_with("bulk")
        || (task.text("id").is_empty()
            && ["vzdump", "startall", "stopall", "suspendall", "migrateall"].contains(&kind))
}

/// Those of these shared tasks that name the guest, each with the lines that do under `log`, and with
/// `failed_for_guest`. The tasks of its `home` node are searched first.
pub(super) async fn naming(
    pve: &Reader,
    vmid: Vmid,
    home: Option<&NodeName>,
    mut tasks: Vec<Value>,
) -> Vec<Value> {
    let is_at_home = |task: &Value| home.is_some_and(|home| task["node"] == **home);
    tasks.sort_by_key(|task| Reverse((is_at_home(task), task.integer("starttime"))));
    if tasks.len() > MOST_SEARCHED {
        pve.warn(format!(
            "Of {} tasks for several guests, {MOST_SEARCHED} were searched for guest {vmid}: the newest, on its own \
             node first.",
            tasks.len()
        ));
    }
    let searches: Vec<_> =
        tasks.into_iter().take(MOST_SEARCHED).map(|task| search(pve, vmid, task)).collect();
    a_few_at_once(searches).await.into_iter().flatten().collect()
}

async fn search(pve: &Reader, vmid: Vmid, mut task: Value) -> Option<Value> {
    let upid: Upid = task.text("upid").parse().ok()?;
    let log = pve.or_warn(&format!("The log of {upid}"), pve.task_log_text(&upid).await)?;
    let lines: Vec<String> = log.iter().filter(|line| names(line, vmid)).cloned().collect();
    if lines.is_empty() {
        return None;
    }
    let says = |words: &str| lines.iter().any(|line| line.contains(words));
    // A backup that broke off has failed for every guest that it did not finish.
    let is_cut_short =
        upid.task_type == "vzdump" && task_log::has_failed(&task) && !says("Finished Backup of VM");
    task["failed_for_guest"] = (says(" failed") || is_cut_short).into();
    task["log"] = task_log::causes(&lines).into();
    if upid.task_type == "vzdump" && task_log::has_failed(&task) {
        task["failed_guests"] = json!(task_log::failed_backups(&log).into_keys().collect::<Vec<_>>());
    }
    Some(task)
}

/// Whether a line of a task's log or a node's journal is about this guest. A bare number could be a size or a pid.
pub(crate) fn names(line: &str, vmid: Vmid) -> bool {
    static IDS: LazyLock<Regex> = LazyLock::new(|| {
        let before =
            r"\b(?:VM|CT|vm|ct|guest|container|lxc|vzdump|subvol|tap|veth|(?:qm|vz)[a-z]+)[ :@'/-]{0,2}";
        Regex::new(&format!(r"{before}(\d+(?: \d+)*)|\b(\d+)\.scope")).expect("the pattern is a literal")
    });
    let id = vmid.to_string();
    line.contains(&id)
        && IDS.captures_iter(line).any(|found| {
            found.iter().skip(1).flatten().any(|ids| ids.as_str().split(' ').any(|named| named == id))
        })
}
