//! The copies of restore tests that no call of this server is working on.

use crate::tools::{
    common::{GuestRow, prelude::*, test_copy},
    health::{need::Need, survey::Survey},
};

pub(crate) struct TestCopy {
    pub row: GuestRow,
    pub config: Value,
    /// The seconds by which its test should have ended. Negative while another server may still be testing it.
    pub overdue: i64,
}

pub(super) async fn read(survey: &Survey<'_>) -> Vec<TestCopy> {
    let is_suspect =
        |row: &&GuestRow| test_copy::has_such_a_name(row) && !survey.pve.is_vmid_reserved(row.vmid());
    let suspects: Vec<_> = survey.guests.iter().filter(is_suspect).collect();
    let mut copies = Vec::new();
    for row in suspects {
        if survey.wants(Need::TestCopies) && survey.can_audit(Need::TestCopies, row.node()) {
            copies.extend(survey.read(Need::TestCopies, &row.label(), examine(survey, row)).await.flatten());
        }
    }
    copies
}

async fn examine(survey: &Survey<'_>, row: &GuestRow) -> Result<Option<TestCopy>> {
    let (model, guest) = (survey.pve.model(), &row.guest);
    let config = model.read_object(guest.at(&["config"])).await?;
    let Some(lifetime) = test_copy::lifetime_in(&config) else { return Ok(None) };
    let history = api!["nodes", guest.node, "tasks"]
        .with("vmid", guest.vmid)
        .with("source", "all")
        .with("typefilter", guest.kind.pick("qmrestore", "vzrestore"));
    let restores = model.read_list(history, &[]).await?;
    // A restore that is no longer in the node's history is long past.
    let restored = restores.iter().map(|task| task.integer("endtime").unwrap_or(survey.now)).max();
    let overdue = restored.map_or(0, |time| survey.now - time - lifetime);
    Ok(Some(TestCopy { row: row.clone(), config, overdue }))
}
