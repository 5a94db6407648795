//! `doctor`: checks a set-up one layer after another, and gives each failure its fix.

mod backup_servers;
mod report;
mod ssh;
mod toolsets;

use std::process::ExitCode;

use serde_json::{Value, json};
use url::Url;

use super::{
    advice::Program,
    output::{self, Failure},
    privileges::Major,
};
use crate::{
    config::{self, ConfigError, Trust, Vars, connection},
    engine::{Inspector, Reader, Toolset, api},
    error::{Cause, Error, Kind},
    launch::{ClusterSettings, Options},
    product::Product,
    pve::Row,
};
use report::{Check, Finding, Report, Status};

const FIRST_TOKEN: &str = "`proxmoxctl token-recipe read` prints the commands that make a token.";

pub(super) async fn run(options: &Options, as_json: bool) -> Result<ExitCode, Failure> {
    let mut reports = Vec::new();
    match options.environment().await {
        Ok(environment) => {
            for cluster in &environment.clusters {
                let mut report = Report::new();
                examine(&mut report, cluster).await;
                report.address_fixes(&Program::new(options, cluster.name.as_deref()), cluster.section_name());
                reports.push((cluster.name.clone().unwrap_or_default(), report));
            }
        }
        Err(mistake) => {
            let mut report = Report::new();
            report.set(Check::Settings, stops_start_up(mistake));
            reports.push((String::new(), report));
        }
    }
    let is_fine = reports.iter().all(|(_, report)| report.is_fine());
    let verdict = Program::new(options, None).in_own_words(match is_fine {
        true => "Ready. `proxmoxctl client-config CLIENT` prints what to give your MCP client.",
        false => "Mend what failed, and run `proxmoxctl doctor` again.",
    });
    match (&reports[..], as_json) {
        ([(_, only)], true) => output::print_json(&only.to_json())?,
        ([(_, only)], false) => output::print(&format!("{}\n{verdict}", only.to_text()))?,
        (all, true) => {
            let clusters: Value = all.iter().map(|(name, report)| (name, report.to_json())).collect();
            output::print_json(&json!({ "ok": is_fine, "clusters": clusters }))?;
        }
        (all, false) => {
            let text: String =
                all.iter().map(|(name, report)| format!("== {name} ==\n{}\n", report.to_text())).collect();
            output::print(&(text + &verdict))?;
        }
    }
    Ok(output::exit_code(is_fine))
}

/// Stops where a failure leaves nothing more to check.
async fn examine(report: &mut Report, cluster: &ClusterSettings) -> Option<()> {
    let is_reached = reach(report, cluster).await.is_some();
    let vars = Vars(&cluster.vars);
    if let Err(mistake) =
        connection::token_id(vars, Product::Pve).and_then(|_| connection::secret(vars, Product::Pve))
    {
        report.set(Check::Token, Finding::from(cluster.locate(mistake)).fix(FIRST_TOKEN));
        return None;
    }
    // Their mistakes are reported already.
    connection::url(vars, Product::Pve).and(connection::trust(vars, Product::Pve)).ok()?;
    let settled = settle(report, cluster).await;
    let (inspector, listed) =
        settled.map_err(|mistake| report.set(Check::Settings, stops_start_up(mistake))).ok()?;
    let pve = inspector.reader().ok()?;
    report.backup_servers = backup_servers::check(&pve, &cluster.backup_servers).await;
    is_reached.then_some(())?;
    let version = pve.get(api!["version"]).await;
    let version = version.inspect_err(|error| report.set(Check::Token, refused(error, &pve))).ok()?;
    report.set(Check::Token, Finding::ok(format!("Proxmox accepts {}.", pve.token_id())));
    report.set(Check::Version, check_version(&version));
    report.set(Check::Quorum, quorum(&pve).await);
    if let Some(finding) = idle_protection(&pve).await {
        report.set(Check::Settings, finding);
    }
    match toolsets::check(&pve, &listed, Major::nearest(&version).0).await {
        Ok((finding, allowances)) => {
            report.set(Check::Privileges, finding);
            report.toolsets = allowances;
        }
        Err(error) => report.set(Check::Privileges, (&error).into()),
    }
    Some(())
}

/// Checks each URL and the certificate with a request that has no token.
async fn reach(report: &mut Report, cluster: &ClusterSettings) -> Option<()> {
    let vars = Vars(&cluster.vars);
    let trust =
        connection::trust(vars, Product::Pve).map_err(|mistake| cluster.locate(mistake)).map_err(|mistake| {
            let fix =
                format!("Correct {}, or unset it to be shown the node's fingerprint.", mistake.variable);
            report.set(Check::Tls, Finding::from(mistake).fix(fix));
        });
    let urls = connection::urls(vars, Product::Pve).map_err(|mistake| {
        let finding = Finding::from(cluster.locate(mistake)).fix("export PROXMOX_URL=https://HOST:8006");
        let demo = "With no cluster at hand, try `proxmoxctl --demo doctor`.";
        report.set(Check::Url, if cfg!(feature = "demo") { finding.fix(demo) } else { finding });
    });
    let ((first, fallbacks), trust) = urls.ok().zip(trust.ok())?;
    // A mistyped timeout is reported with the other settings.
    let timeout = config::timeout(vars).unwrap_or(config::USUAL_TIMEOUT);
    let urls = [vec![first], fallbacks].concat();
    let answers = futures::future::join_all(
        urls.iter().map(|url| Inspector::probe(Product::Pve, url.clone(), trust.clone(), timeout)),
    )
    .await;
    let errors = || answers.iter().filter_map(|answer| answer.as_ref().err());
    let unreached: Vec<_> = errors().filter(|error| untrusted(error).is_none()).collect();
    let listed = urls.iter().map(Url::as_str).collect::<Vec<_>>().join(" and ");
    let url_finding = match &unreached[..] {
        [] => Finding::ok(format!("{listed} {}.", if urls.len() == 1 { "answers" } else { "answer" })),
        [first, ..] if unreached.len() == urls.len() => {
            report.set(Check::Url, (*first).into());
            return None;
        }
        some => {
            let finding = Finding::new(
                Status::Warning,
                format!("{} of {} addresses do not answer.", some.len(), urls.len()),
            );
            some.iter().fold(finding, |finding, error| finding.fix(&error.message))
        }
    };
    report.set(Check::Url, url_finding);
    let rejection = errors().find_map(untrusted);
    let is_trusted = rejection.is_none();
    report.set(Check::Tls, rejection.unwrap_or_else(|| check_trust(&urls, &trust)));
    is_trusted.then_some(())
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

fn check_trust(urls: &[Url], trust: &Trust) -> Finding {
    let exposed =
        |why| Finding::new(Status::Warning, format!("{why}, so anyone on the path can take the token."));
    match trust {
        _ if urls.iter().any(|url| url.scheme() == "http") => {
            exposed("The URL has no TLS").fix("Use https in PROXMOX_URL.")
        }
        Trust::Anything => exposed("The certificate is not verified")
            .fix("Unset PROXMOX_TLS_INSECURE and run this again, to be shown the fingerprint to pin."),
        Trust::SystemRoots(more) if more.roots.is_empty() => {
            Finding::ok("The certificate is trusted by the system's roots.")
        }
        Trust::SystemRoots(_) => {
            Finding::ok("The certificate is trusted by the system's roots or by NODE_EXTRA_CA_CERTS.")
        }
        Trust::OwnCa(_) => Finding::ok("The certificate is from the CA in PROXMOX_CA_FILE."),
        Trust::Pinned(_) => Finding::ok("The certificate has the pinned fingerprint."),
    }
}

/// Reads the settings as the server would at start-up. Also gives the toolsets of the tools that it would list.
async fn settle(
    report: &mut Report,
    cluster: &ClusterSettings,
) -> Result<(Inspector, Vec<Toolset>), ConfigError> {
    let config = cluster.config(None)?;
    let vars = Vars(&cluster.vars);
    let ssh_settings = config.ssh.clone();
    let destructive =
        if config.controls.destructive_enabled && !config.controls.read_only { "on" } else { "off" };
    let engine = crate::Engine::new(config).map_err(|mistake| cluster.locate(mistake))?;
    let listed = engine.listed_tools().count();
    let all = crate::tools::ALL.len();
    let summary = format!("The server lists {listed} of {all} tools. Destructive calls are {destructive}.");
    report.set(Check::Settings, Finding::ok(summary));
    let is_listed = |toolset: &Toolset| engine.listed_tools().any(|tool| tool.toolset == *toolset);
    let toolsets: Vec<_> = Toolset::EVERY.iter().copied().filter(is_listed).collect();
    report.set(Check::Ssh, ssh::check(&ssh_settings, vars, toolsets.contains(&Toolset::Host)).await);
    Ok((Inspector::new(engine), toolsets))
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
            "Compare its spelling with the tags and pools in `proxmoxctl vms list` and `proxmoxctl containers list`.",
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
    let name = cluster.text("name");
    let away = offline.join(", ");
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
