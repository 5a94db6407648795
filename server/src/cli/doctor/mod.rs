//! `doctor`: checks a set-up one layer after another, and gives each failure its fix.

mod report;
mod ssh;
mod toolsets;

use std::process::ExitCode;

use serde_json::Value;
use url::Url;

use super::{
    output::{self, Failure},
    privileges::Major,
};
use crate::{
    Config,
    config::{self, ConfigError, Trust, Vars, connection},
    engine::{Inspector, Reader, api},
    error::{Cause, Error, Kind},
    launch::Options,
    pve::Row,
};
use report::{Check, Finding, Report, Status};

const FIRST_TOKEN: &str = "`proxmoxctl token-recipe read` prints the commands that make a token.";

pub async fn run(options: &Options, as_json: bool) -> Result<ExitCode, Failure> {
    let mut report = Report::new();
    match options.environment().await {
        Ok(environment) => drop(examine(&mut report, Vars(&environment.vars)).await),
        Err(mistake) => report.set(Check::Settings, stops_start_up(mistake)),
    }
    report.print(as_json)?;
    Ok(output::exit_code(report.is_fine()))
}

/// Stops where a failure leaves nothing more to check.
async fn examine(report: &mut Report, vars: Vars<'_>) -> Option<()> {
    let is_reached = reach(report, vars).await.is_some();
    if let Err(mistake) = connection::token_id(vars).and_then(|_| connection::secret(vars)) {
        report.set(Check::Token, Finding::from(mistake).fix(FIRST_TOKEN));
        return None;
    }
    // Their mistakes are reported already.
    connection::url(vars).and(connection::trust(vars)).ok()?;
    let inspector = settle(report, vars).await;
    let inspector = inspector.map_err(|mistake| report.set(Check::Settings, stops_start_up(mistake))).ok()?;
    let pve = inspector.reader().ok().filter(|_| is_reached)?;
    let version = pve.get(api!["version"]).await;
    let version = version.inspect_err(|error| report.set(Check::Token, refused(error, &pve))).ok()?;
    report.set(Check::Token, Finding::ok(format!("Proxmox accepts {}.", pve.token_id())));
    report.set(Check::Version, check_version(&version));
    report.set(Check::Quorum, quorum(&pve).await);
    if let Some(finding) = idle_protection(&pve).await {
        report.set(Check::Settings, finding);
    }
    match toolsets::check(&pve, Major::nearest(&version).0).await {
        Ok((finding, allowances)) => {
            report.set(Check::Privileges, finding);
            report.toolsets = allowances;
        }
        Err(error) => report.set(Check::Privileges, (&error).into()),
    }
    Some(())
}

/// Checks the URL and the certificate with a request that has no token.
async fn reach(report: &mut Report, vars: Vars<'_>) -> Option<()> {
    let trust = connection::trust(vars).map_err(|mistake| {
        let fix = format!("Correct {}, or unset it to be shown the node's fingerprint.", mistake.variable);
        report.set(Check::Tls, Finding::from(mistake).fix(fix));
    });
    let url = connection::url(vars).map_err(|mistake| {
        let finding = Finding::from(mistake).fix("export PROXMOX_URL=https://HOST:8006");
        let demo = "With no cluster at hand, try `proxmoxctl --demo doctor`.";
        report.set(Check::Url, if cfg!(feature = "demo") { finding.fix(demo) } else { finding });
    });
    let (url, trust) = url.ok().zip(trust.ok())?;
    // A mistyped timeout is reported with the other settings.
    let timeout = config::timeout(vars).unwrap_or(config::USUAL_TIMEOUT);
    let answer = Inspector::probe(url.clone(), trust.clone(), timeout).await;
    let answers = Finding::ok(format!("{url} answers."));
    let Err(error) = answer else {
        report.set(Check::Url, answers);
        report.set(Check::Tls, check_trust(&url, &trust));
        return Some(());
    };
    match untrusted(&error) {
        Some(finding) => {
            report.set(Check::Url, answers);
            report.set(Check::Tls, finding);
        }
        None => report.set(Check::Url, (&error).into()),
    }
    None
}

fn refused(error: &Error, pve: &Reader) -> Finding {
    if error.kind != Kind::Http(401) || error.is(Cause::ProxyLogin) {
        return error.into();
    }
    Finding::new(Status::Failed, format!("Proxmox does not accept the token {}.", pve.token_id()))
        .fix(
            "Check PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET. Under Datacenter > Permissions, check that the",
        )
        .fix("token and its user are enabled and have not expired. A lost secret cannot be shown again:")
        .fix(FIRST_TOKEN)
}

fn untrusted(error: &Error) -> Option<Finding> {
    let fingerprint = error.detail("fingerprint")?.as_str()?.to_owned();
    let finding = Finding::new(Status::Failed, error.message.split_inclusive(". ").next()?.trim_end())
        .fix("Compare this SHA-256 fingerprint with the one in the web interface, under the node's")
        .fix("System > Certificates. If they are the same, pin it:")
        .fix(format!("  export PROXMOX_TLS_FINGERPRINT={fingerprint}"))
        .fix("A pin ends when the certificate is renewed. A copy of the cluster's /etc/pve/pve-root-ca.pem")
        .fix("in PROXMOX_CA_FILE lasts longer, if the URL has the node's own name or address.");
    Some(finding)
}

fn check_trust(url: &Url, trust: &Trust) -> Finding {
    let exposed =
        |why| Finding::new(Status::Warning, format!("{why}, so anyone on the path can take the token."));
    match trust {
        _ if url.scheme() == "http" => exposed("The URL has no TLS").fix("Use https in PROXMOX_URL."),
        Trust::Anything => exposed("The certificate is not verified")
            .fix("Unset PROXMOX_TLS_INSECURE and run this again, to be shown the fingerprint to pin."),
        Trust::SystemRoots => Finding::ok("The certificate is trusted by the system's roots."),
        Trust::OwnCa(_) => Finding::ok("The certificate is from the CA in PROXMOX_CA_FILE."),
        Trust::Pinned(_) => Finding::ok("The certificate has the pinned fingerprint."),
    }
}

/// Reads the settings as the server would at start-up.
async fn settle(report: &mut Report, vars: Vars<'_>) -> Result<Inspector, ConfigError> {
    let config = Config::from_vars(vars.0)?;
    report.set(Check::Ssh, ssh::check(&config.ssh, vars).await);
    let destructive =
        if config.controls.destructive_enabled && !config.controls.read_only { "on" } else { "off" };
    let engine = crate::Engine::new(config)?;
    let (listed, all) = (engine.listed_tools().count(), crate::tools::ALL.len());
    let summary = format!("The server lists {listed} of {all} tools. Destructive calls are {destructive}.");
    report.set(Check::Settings, Finding::ok(summary));
    Ok(Inspector::new(engine))
}

fn stops_start_up(mistake: ConfigError) -> Finding {
    let fix = format!("Correct {} or leave it out: the server does not start with it.", mistake.variable);
    Finding::from(mistake).fix(fix)
}

/// The server starts without a connection, so only here can a mistyped tag or pool be noticed.
async fn idle_protection(pve: &Reader) -> Option<Finding> {
    let idle = pve.idle_protect_rules().await.ok().filter(|rules| !rules.is_empty())?.join(", ");
    let finding = Finding::new(
        Status::Warning,
        format!("In PROXMOX_PROTECT, {idle} matches no guest that the token sees."),
    );
    Some(
        finding.fix(
            "Compare its spelling with the tags and pools in `proxmoxctl vms list` and `containers list`.",
        ),
    )
}

fn check_version(version: &Value) -> Finding {
    let name = format!("Proxmox VE {}", version.text("version"));
    match Major::nearest(version) {
        (_, true) => Finding::ok(name + "."),
        (nearest, false) => {
            Finding::new(Status::Warning, format!("{name} is not 8 or 9, which this server is for.")).fix(
                match nearest {
                    Major::V8 => "Upgrade Proxmox. Until then, expect some calls to fail.",
                    Major::V9 => "Look for a newer proxmox-mcp. Until then, expect some calls to fail.",
                },
            )
        }
    }
}

async fn quorum(pve: &Reader) -> Finding {
    let rows = match pve.rows(api!["cluster", "status"], &["name"]).await {
        Ok(rows) => rows,
        Err(error) if error.kind == Kind::Http(403) => {
            let advice = crate::pve::grant_advice(pve.token_id(), "/", "Sys.Audit");
            return Finding::new(Status::Warning, "Unknown: the token lacks Sys.Audit on /.").fix(advice);
        }
        Err(error) => return (&error).into(),
    };
    let Some(cluster) = rows.iter().find(|row| row["type"] == "cluster") else {
        return Finding::ok("A standalone node needs none.");
    };
    let nodes = rows.iter().filter(|row| row["type"] == "node");
    let offline: Vec<_> = nodes.filter(|node| !node.flag("online")).map(|node| node.text("name")).collect();
    let (name, away) = (cluster.text("name"), offline.join(", "));
    let fix =
        "Bring the nodes back, or mend the network between them; `pvecm status` on a node shows the votes.";
    match (cluster.flag("quorate"), offline.is_empty()) {
        (true, true) => Finding::ok(format!("Cluster {name} has quorum, and every node is online.")),
        (true, false) => {
            Finding::new(Status::Warning, format!("Cluster {name} has quorum. Offline: {away}.")).fix(fix)
        }
        (false, _) => {
            Finding::new(Status::Failed, format!("Cluster {name} has no quorum, and takes no changes."))
                .fix(fix)
        }
    }
}
