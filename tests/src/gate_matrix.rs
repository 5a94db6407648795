//! Every way to set the two flags and the variable, for a tool and for each argument that moves its tier.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Call, Rig,
    tiers::{Tier, moved_by_arguments},
};

/// Checks every cell for `tool`, and counts the refusals.
pub async fn check(rig: &mut Rig, tool: &str) -> Result<usize> {
    let example = Call::example(tool);
    if example.tier() == Tier::Read {
        return Ok(0);
    }
    let moved = moved_by_arguments().into_iter().filter(|(name, ..)| *name == tool);
    let mut calls: Vec<_> = moved.map(|(_, args, tier)| (example.clone().with(&args), tier)).collect();
    calls.push((example.clone(), example.tier()));
    let mut refusals = 0;
    for variable in ["", "0", "1"] {
        // A call that passes the gate ends at its first request, so all cells meet the same cluster.
        rig.restart_server(&[
            ("PROXMOX_ENABLE_DESTRUCTIVE", variable),
            ("PROXMOX_TOKEN_SECRET", "not-the-secret"),
        ])?;
        for (call, tier) in &calls {
            for flags in every_pair_of_flags() {
                let call = call.clone().with(&flags);
                let refusal = expected_refusal(*tier, &call, variable == "1");
                refusals += usize::from(refusal.is_some());
                let checked = check_cell(rig, &call, refusal).await;
                checked.with_context(|| format!("{call} with PROXMOX_ENABLE_DESTRUCTIVE={variable}"))?;
            }
        }
    }
    Ok(refusals)
}

async fn check_cell(rig: &Rig, call: &Call, refusal: Option<&str>) -> Result<()> {
    let outcome = rig.call(call).await?;
    match refusal {
        Some(code) => outcome.expect_refusal(code)?,
        None => {
            ensure!(!outcome.journal.requests.is_empty(), "expected the call to pass the gate\n{outcome}")
        }
    }
    Ok(())
}

fn expected_refusal(tier: Tier, call: &Call, is_enabled: bool) -> Option<&'static str> {
    match (tier, is_enabled, call.has_flag("confirm"), call.has_flag("destructive")) {
        (Tier::Read, ..)
        | (Tier::GuestRead | Tier::Write, _, true, _)
        | (Tier::Destructive, true, true, true) => None,
        (Tier::GuestRead | Tier::Write, ..) => Some("WRITE_CONFIRMATION_REQUIRED"),
        (Tier::Destructive, false, ..) => Some("DESTRUCTIVE_ENV_REQUIRED"),
        (Tier::Destructive, true, ..) => Some("DESTRUCTIVE_CONFIRMATION_REQUIRED"),
    }
}

/// `None` leaves the flag out.
pub fn flag_values() -> [Option<Value>; 6] {
    [None, Some(json!(false)), Some(json!(true)), Some(json!("true")), Some(json!(1)), Some(Value::Null)]
}

pub fn flags(confirm: Option<Value>, destructive: Option<Value>) -> Value {
    let named = [("confirm", confirm), ("destructive", destructive)];
    named.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn every_pair_of_flags() -> impl Iterator<Item = Value> {
    flag_values()
        .into_iter()
        .flat_map(|confirm| flag_values().map(|destructive| flags(confirm.clone(), destructive)))
}
