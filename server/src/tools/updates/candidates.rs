//! Which of the chosen guests can be updated behind a snapshot.

use crate::{
    engine::guest::Route,
    tools::{
        bulk::{Member, Selectors, Tally, Verdict},
        common::{key_stem, prelude::*},
        snapshots::snapshot_names,
    },
};

pub(super) struct Candidate {
    pub route: Route,
    /// The names that are taken.
    pub snapshots: Vec<String>,
}

/// The guests to update, and a tally of those that are left out.
pub(super) async fn choose(pve: &Reader, selectors: &Selectors) -> Result<(Vec<Candidate>, Tally)> {
    let exception = |member: &Member| match member.is_running && !member.is_paused() {
        true => member.verdict_if_locked(),
        false => Some(Verdict::skipped("Not running.")),
    };
    let (members, mut tally) = selectors.select(pve, "update", exception).await?;
    let examined = pve.model().each(&members).read(|member| examine(pve, &member.guest)).await;
    let mut candidates = Vec::new();
    for (member, result) in examined {
        match result {
            Ok(Ok(candidate)) => candidates.push(candidate),
            Ok(Err(reason)) => tally.record(member.guest.vmid, Verdict::Skipped(reason)),
            Err(error) => tally.record(member.guest.vmid, Verdict::cannot(error)),
        }
    }
    Ok((candidates, tally))
}

/// The inner error is the reason to leave the guest out.
async fn examine(pve: &Reader, guest: &Guest) -> Result<Result<Candidate, String>> {
    let config = pve.model().read_object(guest.at(&["config"]).with("current", true)).await?;
    if !runs_linux(pve, guest, &config).await? {
        return Ok(Err("Not a Linux guest.".to_owned()));
    }
    if let Some(key) = folder_of_the_host(&config) {
        return Ok(Err(format!("A snapshot would miss the host's folder that it can write to ({key}).")));
    }
    let feature = pve.model().read_object(guest.at(&["feature"]).with("feature", "snapshot")).await?;
    if !feature.flag("hasFeature") {
        return Ok(Err("It cannot take a snapshot: one of its disks or mount points has none.".to_owned()));
    }
    if let Some(key) = key_with_stem(&config, "hostpci") {
        pve.warn(format!("If {key} of {guest} is a disk controller, no snapshot covers its disks."));
    }
    let route = pve.route_into(guest.vmid).await?;
    Ok(Ok(Candidate { route, snapshots: snapshot_names(pve, guest).await? }))
}

async fn runs_linux(pve: &Reader, guest: &Guest, config: &Value) -> Result<bool> {
    match config.text("ostype") {
        _ if guest.kind == GuestKind::Lxc => Ok(true),
        "l24" | "l26" => Ok(true),
        // This is the default, so it is no evidence of another system.
        "" | "other" => {
            let unknown = |error: Error| error.adding("Set its `ostype` to l26 if it runs Linux.");
            let reply = pve.model().read_object(guest.at(&["agent", "get-osinfo"])).await.map_err(unknown)?;
            let id = reply["result"].text("id");
            Ok(!id.is_empty() && id != "mswindows" && !id.ends_with("bsd"))
        }
        _ => Ok(false),
    }
}

/// The key of a mount that Proxmox leaves out of a snapshot without a word. It refuses one for an ordinary bind mount.
fn folder_of_the_host(config: &Value) -> Option<&str> {
    if let Some(key) = key_with_stem(config, "virtiofs") {
        return Some(key);
    }
    let mut raw_settings = config["lxc"].as_array().into_iter().flatten();
    let has_bind =
        raw_settings.any(|pair| pair[0] == "lxc.mount.entry" && pair[1].as_str().is_some_and(binds_data));
    has_bind.then_some("lxc.mount.entry")
}

fn key_with_stem<'a>(config: &'a Value, stem: &str) -> Option<&'a str> {
    config.as_object()?.keys().map(String::as_str).find(|key| key_stem(key) == stem)
}

/// `entry` is a line as in fstab. Devices are often passed this way, and hold no files.
fn binds_data(entry: &str) -> bool {
    let [source, _, _, options, ..] = entry.split_whitespace().collect::<Vec<_>>()[..] else { return false };
    let has = |wanted: &str| options.split(',').any(|option| option == wanted);
    let is_of_the_kernel = ["/dev/", "/proc/", "/sys/"].iter().any(|folder| source.starts_with(folder));
    (has("bind") || has("rbind")) && !has("ro") && !is_of_the_kernel
}
