use serde_json::json;

use crate::client::{Pve, column, row};

#[test]
fn a_job_comes_back_with_its_next_run_and_parsed_retention() {
    let pve = Pve::homelab();
    pve.ok(
        "POST /cluster/backup id=weekly schedule='sat 03:30' storage=pbs vmid=100 prune-backups=keep-last=3",
    );
    let saturday = "2026-01-17T03:30:00Z".parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(
        row(&pve.ok("GET /cluster/backup"), "id", "weekly"),
        json!({
            "id": "weekly", "type": "vzdump", "enabled": 1, "schedule": "sat 03:30", "next-run": saturday,
            "storage": "pbs", "vmid": "100", "prune-backups": { "keep-last": "3" },
        }),
    );
    pve.ok("DELETE /cluster/backup/weekly");
    pve.refused("DELETE /cluster/backup/weekly", 500, "No such job 'weekly'");
}

#[test]
fn a_job_needs_a_schedule_and_one_selection() {
    let pve = Pve::homelab();
    pve.refused("POST /cluster/backup all=1", 400, "nor 'schedule' were set");
    pve.refused("POST /cluster/backup all=1 schedule='0 2 * * *'", 400, "schedule");
    pve.refused("POST /cluster/backup schedule=daily", 500, "property is missing");
    pve.refused("POST /cluster/backup schedule=daily all=1 vmid=100", 500, "conflicts with option 'vmid'");
    assert_eq!(column(&pve.ok("GET /cluster/backup"), "id"), json!(["nightly"]));
}

#[test]
fn even_a_disabled_job_counts_as_cover() {
    let pve = Pve::homelab();
    let uncovered = || column(&pve.ok("GET /cluster/backup-info/not-backed-up"), "vmid");
    pve.ok("DELETE /cluster/backup/nightly");
    pve.ok("POST /cluster/backup schedule=daily exclude=100,101,200");
    assert_eq!(uncovered(), json!([100, 101, 200]));
    pve.ok("POST /cluster/backup schedule=daily pool=prod enabled=0");
    assert_eq!(uncovered(), json!([200]));
}

#[test]
fn a_new_selection_replaces_the_old_one() {
    let pve = Pve::homelab();
    pve.ok("POST /cluster/backup id=job starttime=02:00 dow=sat exclude=100");
    pve.ok("PUT /cluster/backup/job vmid=100");
    let job = pve.ok("GET /cluster/backup/job");
    assert_eq!(
        json!([job["schedule"], job["vmid"], job["all"], job["exclude"]]),
        json!(["sat 02:00", "100", null, null])
    );
    assert_eq!(column(&pve.ok("GET /cluster/backup/job/included_volumes")["children"], "id"), json!([100]));
    pve.refused("PUT /cluster/backup/job delete=vmid", 500, "vmid: property is missing");
}
