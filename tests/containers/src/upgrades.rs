//! `upgrade_node` with real apt, dpkg and systemd. The node's only repository is a folder of its own.

use serde_json::{Value, json};

use crate::{
    lab::{Lab, SYSTEMD, assert_error},
    server::Server,
};

const VARS: [(&str, &str); 2] = [("PROXMOX_TOOLSETS", "host"), ("PROXMOX_ENABLE_DESTRUCTIVE", "1")];

/// Its script keeps dpkg busy until there is a `/srv/go`.
const PUBLISH_SLOW_APP: &str = "publish app 2 'echo began >>/srv/runs; until [ -e /srv/go ]; do sleep 0.1; done; echo ended >>/srv/runs'";

/// A node with `app` 1, `proxmox-ve` 8.4.0 and `pve-manager` 8.4.1.
fn node() -> Lab {
    let lab = Lab::start(SYSTEMD);
    lab.inside(
        "rm -f /etc/apt/sources.list.d/* /var/lib/apt/lists/*_*
         echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
         publish app 1; publish proxmox-ve 8.4.0; publish pve-manager 8.4.1
         dpkg --install /srv/repo/*.deb",
    );
    lab
}

fn begin(server: &mut Server, node: &str, wait_timeout: u32) {
    let arguments =
        json!({ "node": node, "wait_timeout": wait_timeout, "confirm": true, "destructive": true });
    server.begin("upgrade_node", arguments);
}

fn upgrade(server: &mut Server) -> Value {
    begin(server, "pve1", 120);
    server.reply()
}

/// As `NAME VERSION STATE`.
fn installed(lab: &Lab, package: &str) -> String {
    lab.inside(&format!("dpkg-query --show -f '${{Package}} ${{Version}} ${{db:Status-Status}}' {package}"))
}

fn wait_until(lab: &Lab, condition: &str) {
    lab.inside(&format!("for _ in $(seq 600); do {condition} && exit; sleep 0.1; done; exit 1"));
}

#[track_caller]
fn assert_run(reply: &Value, started: bool, done: bool) {
    assert!(reply["started"] == started && reply["done"] == done, "{reply}");
}

#[track_caller]
fn assert_app_upgraded_once(lab: &Lab, reply: &Value) {
    assert_eq!(reply["packages"], json!([{ "package": "app", "from": "1", "to": "2" }]), "{reply}");
    assert_eq!(installed(lab, "app"), "app 2 installed");
    assert_eq!(
        lab.inside("cat /srv/runs; grep -c dist-upgrade /var/log/apt/history.log"),
        "began\nended\n1\n"
    );
}

#[test]
fn packages_are_upgraded_and_an_edited_config_file_is_kept() {
    let lab = node();
    let mut server = lab.server(&VARS);
    let reply = upgrade(&mut server);
    assert_run(&reply, false, true);
    assert_eq!(reply["packages"], json!([]), "{reply}");

    lab.inside(
        "publish old 1; dpkg --install /srv/repo/old_1.deb; echo edited >/etc/app.conf
         publish new 1:0.9~rc1 '' 'Conflicts: old'; publish app 2 '' 'Depends: new'; publish pve-manager 8.4.14",
    );
    let mut reply = upgrade(&mut server);
    assert_run(&reply, true, true);
    assert!(reply["log"].to_string().contains("Setting up pve-manager (8.4.14)"), "{reply}");
    reply["packages"].as_array_mut().unwrap().sort_by_key(|change| change["package"].to_string());
    assert_eq!(
        reply["packages"],
        json!([
            { "package": "app", "from": "1", "to": "2" },
            { "package": "new", "from": null, "to": "1:0.9~rc1" },
            { "package": "old", "from": "1", "to": null },
            { "package": "pve-manager", "from": "8.4.1", "to": "8.4.14" },
        ])
    );
    assert_eq!(installed(&lab, "app"), "app 2 installed");
    assert_eq!(lab.inside("cat /etc/app.conf /etc/pve-manager.conf"), "edited\nof version 8.4.14\n");
}

#[test]
fn a_dropped_connection_does_not_cut_dpkg_off() {
    let lab = node();
    lab.inside(PUBLISH_SLOW_APP);
    let mut server = lab.server(&VARS);
    begin(&mut server, "pve1", 120);
    wait_until(&lab, "[ -e /srv/runs ]");
    // Each connection is a child of the listening sshd. Without one, `kill` fails.
    lab.inside(
        r#"sshd=$(systemctl show --value --property MainPID ssh)
           kill -KILL $(grep -ls "^PPid:.$sshd\$" /proc/[0-9]*/status | cut -d/ -f3)
           touch /srv/go"#,
    );
    let reply = server.reply();
    assert_run(&reply, true, true);
    assert_app_upgraded_once(&lab, &reply);
}

#[test]
fn a_run_outlives_its_server_and_the_next_reports_on_it() {
    let lab = node();
    lab.inside(PUBLISH_SLOW_APP);
    let mut killed = lab.server(&VARS);
    begin(&mut killed, "pve1", 120);
    wait_until(&lab, "[ -e /srv/runs ]");
    drop(killed);

    let mut server = lab.server(&VARS);
    begin(&mut server, "pve1", 1);
    assert_run(&server.reply(), false, false);
    assert_eq!(installed(&lab, "app"), "app 2 half-configured");

    begin(&mut server, "pve1", 120);
    lab.inside("touch /srv/go");
    // The last call comes after systemd has forgotten the unit.
    for reply in [server.reply(), upgrade(&mut server)] {
        assert_run(&reply, false, true);
        assert_app_upgraded_once(&lab, &reply);
    }
}

#[test]
fn two_calls_at_once_share_one_run() {
    let lab = node();
    lab.inside(PUBLISH_SLOW_APP);
    let mut server = lab.server(&VARS);
    begin(&mut server, "pve1", 1);
    begin(&mut server, "pve1", 1);
    let mut replies = [server.reply(), server.reply()];
    replies.sort_by_key(|reply| reply["started"].as_bool());
    assert_run(&replies[0], false, false);
    assert_run(&replies[1], true, false);
    lab.inside("touch /srv/go");
    assert_app_upgraded_once(&lab, &upgrade(&mut server));
}

#[test]
fn a_removal_of_proxmox_and_a_new_release_are_refused() {
    let lab = node();
    let mut server = lab.server(&VARS);
    let before = lab.inside("cp /srv/repo/Packages /srv/routine; dpkg --list");
    for (publish, objection) in [
        (
            "publish new 1 '' 'Conflicts: proxmox-ve\nPriority: required\nEssential: yes'",
            "would remove proxmox-ve",
        ),
        ("publish app 2; publish pve-manager 9.0.3", "pve-manager from 8.4.1 to 9.0.3, a new major release"),
        ("publish base-files 13.8", "to 13.8, a new major release"),
    ] {
        lab.inside(&format!("cp /srv/routine /srv/repo/Packages; {publish}"));
        assert_error(&upgrade(&mut server), "TOOL_ERROR", objection);
        assert_eq!(lab.inside("dpkg --list"), before);
    }
}

#[test]
fn a_failing_package_is_reported_and_the_next_call_finishes_it() {
    let lab = node();
    lab.inside("publish app 2 '[ -e /srv/mended ] || { echo out of luck >&2; exit 1; }'");
    let mut server = lab.server(&VARS);
    let reply = upgrade(&mut server);
    assert_error(&reply, "TASK_FAILED", "The upgrade of pve1 failed");
    assert!(reply["log"].as_array().unwrap().contains(&json!("out of luck")), "{reply}");
    assert_eq!(installed(&lab, "app"), "app 2 half-configured");

    lab.inside("touch /srv/mended");
    let reply = upgrade(&mut server);
    assert_run(&reply, true, true);
    assert_eq!(reply["packages"], json!([{ "package": "app", "from": "2", "to": "2" }]), "{reply}");
    assert_eq!(installed(&lab, "app"), "app 2 installed");
}

#[test]
fn a_failing_refresh_changes_nothing() {
    let lab = node();
    lab.inside("publish app 2; echo 'deb [trusted=yes] file:/srv/absent ./' >>/etc/apt/sources.list");
    let reply = upgrade(&mut lab.server(&VARS));
    for text in ["`apt-get update` failed", "/srv/absent", "No package was changed"] {
        assert_error(&reply, "TOOL_ERROR", text);
    }
    assert_eq!(installed(&lab, "app"), "app 1 installed");
}

#[test]
fn a_reboot_is_due_for_a_newer_kernel_or_when_a_package_asks() {
    let lab = node();
    let mut server = lab.server(&VARS);
    for (version, postinst, reason) in [
        (2, "touch /boot/vmlinuz-1.0 /boot/vmlinuz-$(uname -r)", None),
        (3, "touch /boot/vmlinuz-99.8.12-9-pve /boot/vmlinuz-99.8.12-10-pve", Some("Kernel 99.8.12-10-pve")),
        (4, "rm /boot/vmlinuz-99*; touch /run/reboot-required", Some("/run/reboot-required")),
    ] {
        lab.inside(&format!("publish app {version} '{postinst}'"));
        let reply = upgrade(&mut server);
        assert_run(&reply, true, true);
        assert_eq!(reply["reboot_due"], reason.is_some(), "{reply}");
        let given = reply["reboot_reason"].as_str().unwrap_or_default();
        assert!(given.contains(reason.unwrap_or_default()), "{reply}");
    }
}

#[test]
fn another_user_upgrades_through_sudo_also_behind_a_jump() {
    let lab = node();
    lab.inside("publish app 2; useradd -m -p '*' ops; cp -r /root/.ssh /home/ops; chown -R ops /home/ops");
    let mut server = lab.server(&[VARS[0], VARS[1], ("PROXMOX_SSH_USER", "ops")]);
    assert_error(&upgrade(&mut server), "TOOL_ERROR", "a password is required");
    assert_eq!(installed(&lab, "app"), "app 1 installed");

    lab.inside("echo 'ops ALL=(root) NOPASSWD: ALL' >/etc/sudoers.d/ops");
    begin(&mut server, "pve2", 120);
    assert_run(&server.reply(), true, true);
    assert_eq!(installed(&lab, "app"), "app 2 installed");
}
