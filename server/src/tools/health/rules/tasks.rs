//! Work that Proxmox has failed to do: tasks and replication.

use super::{prelude::*, rows_of};
use crate::tools::{
    common::{counted, span},
    health::{fixes, read::Failure},
};

const TASK_STEP: &str = "proxmox_recent_tasks with `failed: true` gives each task's id and more of its log.";
/// The scheduler starts a job within a minute of its time, unless a long run of another holds it up.
const REPLICATION_DELAY: i64 = 3600;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "task_failed",
        check: Check::Tasks,
        severity: Severity::Warning,
        problem: "Task failed in the last 24 hours",
        when: "It was no console, and has not been done again with success",
        next_step: TASK_STEP,
        needs: &[Need::Tasks, Need::Backups],
        run: |facts, found| failures(facts, found, |failure, is_over| failure.is_recent && !is_over),
    },
    Rule {
        id: "task_failed_earlier",
        check: Check::Tasks,
        severity: Severity::Notice,
        problem: "Task of this guest failed in the last 30 days",
        when: "The same for an older failure, on any node. It is sought only with `vmid`",
        next_step: TASK_STEP,
        needs: &[Need::Tasks, Need::Backups],
        run: |facts, found| failures(facts, found, |failure, is_over| !failure.is_recent && !is_over),
    },
    Rule {
        id: "task_made_good",
        check: Check::Tasks,
        severity: Severity::Notice,
        problem: "Task failed, and has since been done again with success",
        when: "The same task has succeeded since, or each guest of a failed backup has a newer one",
        next_step: TASK_STEP,
        needs: &[Need::Tasks, Need::Backups],
        run: |facts, found| failures(facts, found, |_, is_over| is_over),
    },
    Rule {
        id: "replication_failing",
        check: Check::Replication,
        severity: Severity::Warning,
        problem: "Replication is failing",
        when: "An enabled job's last run failed, or it is an hour overdue",
        next_step: "Check the target node and its storage; proxmox_list_replication shows the job.",
        needs: &[Need::Replication],
        run: failing_replication,
    },
    Rule {
        id: "replication_not_yet_run",
        check: Check::Replication,
        severity: Severity::Notice,
        problem: "Replication has not run yet",
        when: "A job is due, and has never been tried",
        next_step: "The scheduler starts a new job within a minute. If this stays, check pvescheduler on the node.",
        needs: &[Need::Replication],
        run: new_replication,
    },
    Rule {
        id: "replication_off",
        check: Check::Replication,
        severity: Severity::Notice,
        problem: "Replication job is switched off, so its replica grows stale",
        when: "The job is disabled",
        next_step: "If that is not meant, run `pvesr enable ID` on a node.",
        needs: &[Need::Guests, Need::ReplicationJobs],
        run: replication_off,
    },
];

/// `is_wanted` is also told whether the failure is over, since what failed has been done by now.
fn failures(facts: &Facts, found: &mut Found, is_wanted: fn(&Failure, bool) -> bool) {
    for failure in &facts.failures {
        let is_saved_since = |vmid: &Vmid| {
            let newest =
                facts.coverage.as_ref().zip(facts.guest(*vmid)).and_then(|(all, row)| all.of(row).newest);
            newest.is_some_and(|backup| backup.time > failure.ended)
        };
        let is_over = match &failure.unsaved[..] {
            [] => failure.has_since_succeeded,
            unsaved => unsaved.iter().all(is_saved_since),
        };
        if is_wanted(failure, is_over) {
            let repeats =
                if failure.times > 1 { format!("{} times, last ", failure.times) } else { String::new() };
            found.add(
                &failure.subject,
                format!("{repeats}{} ago: {}", span(facts.now - failure.ended), failure.why),
            );
        }
    }
}

/// The status of each enabled job, with the node that runs it.
fn replication(facts: &Facts) -> impl Iterator<Item = (&str, &Value)> {
    let jobs = rows_of(&facts.of_nodes.replication);
    jobs.filter(|(_, job)| !job.flag("disable") && facts.concerns(fixes::replicated_guest(job)))
}

fn subject(node: &str, job: &Value) -> String {
    format!("job {} from {node} to {}", job.text("id"), job.text("target"))
}

/// The seconds since the job should have started, if that is long ago.
fn delay(facts: &Facts, job: &Value) -> Option<i64> {
    let due = job.integer("next_sync").filter(|due| *due > 1 && !job.flag("pid"))?;
    Some(facts.now - due).filter(|late| *late > REPLICATION_DELAY)
}

/// Proxmox counts `next_sync` from the last try, so a job without one has been due since 1970.
fn is_untried(job: &Value) -> bool {
    job.integer("last_try") == Some(0) && job.integer("fail_count") < Some(1)
}

fn failing_replication(facts: &Facts, found: &mut Found) {
    for (node, job) in replication(facts).filter(|(_, job)| !is_untried(job)) {
        let synced = match job.integer("last_sync") {
            Some(time @ 1..) => format!("last synced {} ago", span(facts.now - time)),
            _ => "never synced".to_owned(),
        };
        let evidence = match (job.integer("fail_count"), delay(facts, job)) {
            (Some(count @ 1..), _) => {
                format!("{}, {synced}: {}", counted(count as usize, "failure"), job.text("error").trim())
            }
            (_, Some(late)) => format!("due {} ago and not started, {synced}", span(late)),
            _ => continue,
        };
        found.add_with_fix(subject(node, job), evidence, fixes::replicate(facts, node, job));
    }
}

fn new_replication(facts: &Facts, found: &mut Found) {
    for (node, job) in replication(facts).filter(|(_, job)| is_untried(job) && delay(facts, job).is_some()) {
        found.add(subject(node, job), "never synced");
    }
}

fn replication_off(facts: &Facts, found: &mut Found) {
    for job in facts.of_cluster.replication_jobs.iter().flat_map(|jobs| jobs.iter()) {
        if job.flag("disable") && facts.concerns(fixes::replicated_guest(job)) {
            found.add(format!("job {} to {}", job.text("id"), job.text("target")), "disable is 1");
        }
    }
}
