//! A node as a machine: its load, power, disks, updates, certificates and subscription.

use std::collections::BTreeMap;

use serde_json::Value;

use super::param::{choice, flag, text};
use super::section::typed;
use super::{Call, Route, cluster, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::{Props, Size, Version, sha1_hex};

const NODE: &str = "/nodes/{node}";

pub(super) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/status", status).needs(NODE, "Sys.Audit"),
    Route::post("/nodes/{node}/status", power).needs(NODE, "Sys.PowerMgmt").params(&[choice(
        "command",
        "reboot shutdown",
    )
    .required()]),
    Route::get("/nodes/{node}/version", cluster::version),
    Route::get("/nodes/{node}/disks/list", disks).params(&[
        flag("include-partitions"),
        flag("skipsmart"),
        choice("type", "unused journal_disks"),
    ]),
    Route::get("/nodes/{node}/disks/smart", smart)
        .needs("/", "Sys.Audit")
        .params(&[text("disk").pattern("/dev/[a-zA-Z0-9/]+").required(), flag("healthonly")]),
    Route::get("/nodes/{node}/apt/update", updates).needs(NODE, "Sys.Modify"),
    Route::get("/nodes/{node}/certificates/info", certificates),
    Route::put("/nodes/{node}/certificates/acme/certificate", renew_certificate)
        .needs(NODE, "Sys.Modify")
        .params(&[flag("force")]),
    Route::get("/nodes/{node}/subscription", subscription),
];

fn status(state: &mut State, call: &Call) -> ApiResult {
    let node = state.node(call.node())?;
    let kernel = node.running_kernel(state.version);
    let load = format!("{:.2}", node.cpu * f64::from(node.maxcpu));
    let space = |total: Size, used: Size| row! { "total": total, "used": used.0.min(total.0), "free": total.0.saturating_sub(used.0) };
    let (memory, rootfs) = (space(node.maxmem, node.mem), space(node.maxdisk, node.disk));
    let available = (state.version == Version::V9).then(|| memory["free"].clone());
    let since_9 = |text| (state.version == Version::V9).then_some(text);
    let processor = row! {
        "model": node.cpu_model.as_deref().unwrap_or("Emulated CPU"), "cpus": node.maxcpu, "cores": node.maxcpu, "sockets": 1, "mhz": "3400.000",
        "flags": "fpu lm sse sse2 ssse3 sse4_1 sse4_2 popcnt svm aes avx avx2", "hvm": "1", "user_hz": 100,
        "vendor": since_9("AuthenticAMD"), "family": since_9("25"),
    };
    Ok(row! {
        "uptime": node.uptime(state.now), "cpu": node.cpu, "wait": 0, "idle": 0, "loadavg": [load, load, load],
        "memory": joined(memory, row! { "available": available }),
        "rootfs": joined(rootfs.clone(), row! { "avail": rootfs["free"] }),
        "swap": space(Size::gib(8), node.swap.unwrap_or(Size(0))), "ksm": { "shared": 0 },
        "cpuinfo": processor,
        "pveversion": format!("pve-manager/{}", node.release.as_deref().unwrap_or(state.version.full())), "kversion": format!("Linux {kernel}"),
        "current-kernel": { "sysname": "Linux", "release": kernel, "version": "#1 SMP", "machine": "x86_64" },
        "boot-info": { "mode": "efi", "secureboot": 0 },
    })
}

/// The node answers first, and goes down a moment later.
fn power(state: &mut State, call: &Call) -> ApiResult {
    let (node, reboot) = (call.node().to_owned(), call.given("command") == "reboot");
    state.later(1, move |state| state.take_node_down(&node, reboot));
    Ok(Value::Null)
}

fn disks(state: &mut State, call: &Call) -> ApiResult {
    // Either path will do, so the refusal names neither.
    if !["/", &format!("/nodes/{}", call.node())]
        .iter()
        .any(|path| state.allows(&call.who, path, "Sys.Audit"))
    {
        return Err(ApiError::new(403, "Permission check failed"));
    }
    let mut rows = Vec::new();
    for (path, disk) in &state.node(call.node())?.disks {
        let size = disk.text("size").and_then(Size::parse).unwrap_or(Size::gib(1024));
        let common = row! { "size": size, "gpt": 1, "osdid": -1 };
        let usual = row! {
            "devpath": path, "health": "PASSED", "wearout": "N/A", "type": "ssd", "rpm": 0, "vendor": "unknown",
            "model": "unknown", "wwn": "unknown", "serial": serial(call.node(), path),
        };
        let mut row = joined(joined(usual, typed(disk, &[text("serial"), text("model")])), common.clone());
        if call.flag("skipsmart") {
            row = joined(row, row! { "health": "UNKNOWN", "wearout": "N/A" });
        }
        rows.push(row);
        if call.flag("include-partitions") && disk.contains_key("used") {
            let number = if path.ends_with(|last: char| last.is_ascii_digit()) { "p1" } else { "1" };
            let partition = row! { "devpath": format!("{path}{number}"), "parent": path, "type": "partition", "used": disk.text("used") };
            rows.push(joined(partition, common));
        }
    }
    rows.retain(|row| match (call.text("type"), row["used"].as_str()) {
        (Some("unused"), Some(_)) => false,
        (Some("journal_disks"), Some(used)) => matches!(used, "partitions" | "LVM"),
        _ => true,
    });
    Ok(rows.into())
}

/// Proxmox parses the attributes of an ATA disk, and passes on as text what `smartctl` prints of any other.
fn smart(state: &mut State, call: &Call) -> ApiResult {
    let (node, path) = (state.node(call.node())?, call.given("disk"));
    let disk =
        node.disks.get(path).ok_or_else(|| ApiError::failed(format!("{path}: not a valid block device")))?;
    let health = row! { "health": disk.text("health").unwrap_or("PASSED") };
    if call.flag("healthonly") {
        return Ok(health);
    }
    let figure = |key: &str| node.smart.get(path).and_then(|figures| figures.number::<u64>(key));
    let temperature = figure("temperature").unwrap_or(35);
    if disk.text("type") == Some("nvme") {
        let errors = figure("uncorrectable").unwrap_or(0);
        let text = format!(
            "\nSMART/Health Information (NVMe Log 0x02)\n{:36}{temperature} Celsius\n{:36}{errors}\n",
            "Temperature:", "Media and Data Integrity Errors:"
        );
        return Ok(joined(health, row! { "type": "text", "text": text }));
    }
    let attributes = [
        (5, "Reallocated_Sector_Ct", figure("reallocated")),
        (194, "Temperature_Celsius", Some(temperature)),
        (197, "Current_Pending_Sector", figure("pending")),
        (198, "Offline_Uncorrectable", figure("uncorrectable")),
    ];
    let attributes = attributes.map(|(id, name, raw): (u8, &str, Option<u64>)| {
        row! {
            "id": format!("{id:3}"), "name": name, "flags": "-O--CK", "value": 100, "worst": 100, "threshold": 0,
            "fail": "-", "raw": raw.unwrap_or(0).to_string(),
        }
    });
    Ok(joined(health, row! { "type": "ata", "attributes": attributes }))
}

fn updates(state: &mut State, call: &Call) -> ApiResult {
    let rows = state.node(call.node())?.updates.iter().map(|(package, update)| {
        let usual = row! {
            "Package": package, "Title": package, "Description": package, "Arch": "amd64", "Origin": "Debian",
            "Priority": "optional", "Section": "admin",
        };
        joined(usual, typed(update, &[text("Version"), text("OldVersion")]))
    });
    Ok(rows.collect())
}

fn certificates(state: &mut State, call: &Call) -> ApiResult {
    const YEAR: i64 = 365 * 86_400;
    let (name, authority) = (call.node(), "/CN=Proxmox Virtual Environment/O=PVE Cluster Manager CA");
    let node = state.node(name)?;
    let issued = node.booted.unwrap_or(state.now);
    let usual = [("pve-root-ca.pem", 10 * YEAR), ("pve-ssl.pem", 2 * YEAR)];
    let mut expiries: BTreeMap<_, _> = usual.map(|(file, life)| (file, issued.plus(life))).into();
    expiries.extend(node.certificates.iter().map(|(file, expiry)| (file.as_str(), *expiry)));
    let rows = expiries.into_iter().map(|(file, expiry)| {
        let is_authority = file == "pve-root-ca.pem";
        let served = if is_authority { &state.certificates.authority } else { &state.certificates.node };
        let names: Vec<_> = [name, "localhost", "127.0.0.1"].into_iter().filter(|_| !is_authority).collect();
        row! {
            "filename": file, "issuer": authority, "notbefore": issued.min(expiry.plus(-YEAR / 4)), "notafter": expiry,
            "subject": if is_authority { authority.to_owned() } else { format!("/OU=PVE Cluster Node/CN={name}") },
            "fingerprint": served.fingerprint, "pem": served.pem, "san": names,
            "public-key-type": "id-ecPublicKey", "public-key-bits": 256,
        }
    });
    Ok(rows.collect())
}

/// No authority is dialled: every order is granted, for 90 days.
fn renew_certificate(state: &mut State, call: &Call) -> ApiResult {
    const FILE: &str = "pveproxy-ssl.pem";
    const DAY: i64 = 86_400;
    let node = state.node(call.node())?;
    let expiry = node.certificates.get(FILE);
    ensure!(expiry.is_some(), "No current (custom) certificate found, please order a new certificate!");
    if !call.flag("force") && expiry > Some(&state.now.plus(30 * DAY)) {
        let problem = "Certificate does not expire within the next 30 days, and 'force' is not set.";
        return Err(ApiError::parameter("force", problem));
    }
    let has_domains = node.config.text("acme").is_some_and(|acme| acme.contains("domains="))
        || node.config.keys().any(|key| key.starts_with("acmedomain"));
    ensure!(has_domains, "ACME domain list in node configuration is missing!");
    let name = call.node().to_owned();
    let upid = state.spawn(call.worker("acmerenew", ""), move |state, log| {
        let expiry = state.now.plus(90 * DAY);
        state.node_mut(&name)?.certificates.insert(FILE.into(), expiry);
        log.line("Setting pveproxy certificate and key");
        log.line("Revoking old certificate");
        Ok(())
    });
    Ok(upid.into())
}

fn subscription(state: &mut State, call: &Call) -> ApiResult {
    let mut subscription = state.node(call.node())?.subscription.clone();
    if subscription.is_empty() {
        subscription =
            Props::from_iter([("status", "notfound"), ("message", "There is no subscription key")]);
    }
    Ok(joined(typed(&subscription, &[]), row! { "serverid": serial(call.node(), "subscription") }))
}

fn serial(node: &str, part: &str) -> String {
    sha1_hex(&format!("{node} {part}")).to_uppercase().chars().take(16).collect()
}
