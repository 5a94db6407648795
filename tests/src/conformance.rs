//! What is proven of each tool, and the holes in that.

use std::collections::BTreeSet;

use fake_pve::Version;

use crate::{
    VERSIONS,
    scenario::{Proven, ScenarioFile},
    tiers::Row,
};

/// What the passing scenarios show of one tool.
pub struct Coverage {
    /// The files in which a call of it succeeds.
    pub scenarios: usize,
    pub versions: BTreeSet<Version>,
    pub holes: Vec<String>,
}

/// Runs whichever of `files` have not run yet.
pub fn coverage(row: &Row, files: &[ScenarioFile]) -> Coverage {
    let by_file = files.iter().filter_map(|file| file.verdict().as_ref().ok()).map(|steps| {
        steps.iter().filter(|step| step.tool == row.tool && step.succeeded).collect::<Vec<&Proven>>()
    });
    let by_file: Vec<_> = by_file.filter(|steps| !steps.is_empty()).collect();
    let steps = || by_file.iter().flatten();
    let versions: BTreeSet<_> = steps().map(|step| step.version).collect();
    let unserved = row.serves.iter().filter(|kind| !steps().any(|step| step.kinds.contains(kind)));
    let mut holes: Vec<_> =
        unserved.map(|kind| format!("no scenario for a {}", kind.pick("VM", "container"))).collect();
    let unchecked = VERSIONS.into_iter().filter(|version| !versions.contains(version));
    holes.extend(unchecked.map(|version| format!("no scenario on PVE {}", version.release())));
    Coverage { scenarios: by_file.len(), versions, holes }
}
