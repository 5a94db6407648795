//! What a scenario file cannot show of the everyday jobs: large clusters, concurrent calls and the audit log.

mod bulk;
mod fixes;
mod new_ids;
mod reclaim;
mod rehearsal;
mod sizes;
mod surveys;

use anyhow::{Result, ensure};
use proxmox_mcp_tests::{Call, Outcome, Rig};
use serde_json::Value;

const SIZES: [u64; 2] = [30, 10_000];
/// A busy machine must not turn a large reply into a gap.
const NO_TIMEOUT: (&str, &str) = ("PROXMOX_TIMEOUT", "600");
const LONGEST_ANSWER: usize = 30_000;

/// The ids of a generated cluster. The last digit picks a guest's role, and those that end in 99 are templates.
fn vmids(guests: u64, last_digits: &[u64]) -> Vec<u64> {
    (100..100 + guests).filter(|vmid| last_digits.contains(&(vmid % 10)) && vmid % 100 != 99).collect()
}

/// A call that succeeds and fits, without the engine's last resort of cutting it blindly.
async fn ask(rig: &Rig, call: &Call) -> Result<Outcome> {
    let outcome = rig.call(call).await?;
    outcome.expect_success()?;
    let length = outcome.body.to_string().chars().count();
    ensure!(length <= LONGEST_ANSWER, "{length} characters\n{outcome}");
    ensure!(!outcome.says("Long values were cut"), "{outcome}");
    Ok(outcome)
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
