//! What cloud-init hands to a VM, and how its password is stored.

use percent_encoding::percent_decode_str;

use super::settings::is_windows;
use crate::api::param::choice;
use crate::api::{Call, Route};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::values::{Props, key_index, sha1_hex, split_list};

pub(crate) const ROUTES: &[Route] = &[Route::get("/nodes/{node}/qemu/{vmid}/cloudinit/dump", dump)
    .needs_on_guest("VM.Audit")
    .params(&[choice("type", "user network meta").required()])];

/// Only an update calls this: a create stores the password as it came. Windows needs it in clear.
/// The result has the form of a SHA-256 crypt hash, but is not one.
pub(crate) fn stored_password(config: &Props, password: &str) -> String {
    let is_hash =
        matches!(password.split('$').collect::<Vec<_>>()[..], ["", "1" | "5" | "6" | "2a" | "2y", _, _, ..]);
    if is_hash || is_windows(config) {
        return password.to_owned();
    }
    format!("$5$emulated${}", sha1_hex(password))
}

/// Always in the `nocloud` format.
fn dump(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let config = &state.guest(&at)?.config;
    let name = config.get("name").cloned().unwrap_or_else(|| format!("VM{}", at.vmid));
    // Builds from before April 2026 show it to any reader.
    let shows_password = state.allows(&call.who, &at.acl_path(), "VM.Config.Cloudinit");
    let text = match call.given("type") {
        "user" => user_data(config, &name, shows_password),
        "network" => network_data(config),
        _ => {
            format!("instance-id: {}\n", sha1_hex(&(user_data(config, &name, true) + &network_data(config))))
        }
    };
    Ok(text.into())
}

fn user_data(config: &Props, name: &str, shows_password: bool) -> String {
    let domain = config.text("searchdomain").filter(|_| !name.contains('.'));
    let (user, host) = (config.text("ciuser"), name.split('.').next().unwrap_or_default());
    let mut lines = vec![
        "#cloud-config".to_owned(),
        format!("hostname: {host}"),
        "manage_etc_hosts: true".to_owned(),
        format!("fqdn: {}", domain.map_or(name.to_owned(), |domain| format!("{name}.{domain}"))),
    ];
    lines.extend(user.map(|user| format!("user: {user}")));
    lines.extend((user == Some("root")).then(|| "disable_root: False".to_owned()));
    let password = config.text("cipassword").map(|stored| if shows_password { stored } else { "**********" });
    lines.extend(password.map(|password| format!("password: {password}")));
    if let Some(keys) = config.text("sshkeys") {
        lines.push("ssh_authorized_keys:".to_owned());
        let keys = percent_decode_str(keys).decode_utf8_lossy();
        lines.extend(keys.lines().filter(|key| !key.trim().is_empty()).map(|key| format!("  - {key}")));
    }
    lines.push("chpasswd:\n  expire: False".to_owned());
    lines.extend((user != Some("root")).then(|| "users:\n  - default".to_owned()));
    lines.extend((config.text("ciupgrade") != Some("0")).then(|| "package_upgrade: true".to_owned()));
    lines.join("\n") + "\n"
}

fn network_data(config: &Props) -> String {
    let mut lines = vec!["version: 1".to_owned(), "config:".to_owned()];
    for (index, nic) in config.iter().filter_map(|(key, nic)| Some((key_index(key, "net")?, nic))) {
        let Some(addresses) = config.text(&format!("ipconfig{index}")) else { continue };
        let mac = nic.split([',', '=']).nth(1).unwrap_or_default().to_lowercase();
        lines.push(format!("    - type: physical\n      name: eth{index}\n      mac_address: '{mac}'"));
        lines.push("      subnets:".to_owned());
        lines.extend(subnets(&Props::parse(addresses, "")).iter().map(|line| format!("      {line}")));
    }
    if config.contains_key("nameserver") || config.contains_key("searchdomain") {
        lines.push("    - type: nameserver".to_owned());
    }
    for (key, title) in [("nameserver", "address"), ("searchdomain", "search")] {
        let Some(list) = config.text(key) else { continue };
        lines.push(format!("      {title}:"));
        lines.extend(split_list(list).map(|item| format!("      - '{item}'")));
    }
    lines.join("\n") + "\n"
}

fn subnets(addresses: &Props) -> Vec<String> {
    let gateway = |key| addresses.text(key).map(|gateway| format!("  gateway: '{gateway}'"));
    let mut lines = Vec::new();
    match addresses.text("ip").map(|ip| ip.split_once('/')) {
        Some(Some((address, prefix))) => {
            let bits = u32::MAX.checked_shr(prefix.parse().unwrap_or(32)).unwrap_or(0);
            let mask = std::net::Ipv4Addr::from(!bits);
            lines.extend(["- type: static".into(), format!("  address: '{address}'")]);
            lines.extend([format!("  netmask: '{mask}'")].into_iter().chain(gateway("gw")));
        }
        Some(None) => lines.push("- type: dhcp4".into()),
        None => {}
    }
    match addresses.text("ip6") {
        Some("dhcp") => lines.push("- type: dhcp6".into()),
        Some("auto") => lines.push("- type: ipv6_slaac".into()),
        Some(address) => {
            lines.extend(["- type: static6".into(), format!("  address: '{address}'")]);
            lines.extend(gateway("gw6"));
        }
        None => {}
    }
    lines
}
