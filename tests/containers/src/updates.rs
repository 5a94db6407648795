//! `update_guests` with real apt, dpkg and systemd, and under BusyBox with stand-ins for apk and OpenRC.
//! The snapshots are the emulator's, so a rollback does not reach the machine.

use serde_json::{Value, json};

use crate::{
    lab::{BUSYBOX, FAR, Lab, NEAR, SYSTEMD, VM},
    server::Server,
};

const VARS: [(&str, &str); 1] = [("PROXMOX_TOOLSETS", "default,jobs")];

/// `app` 1 is installed. The service `app` runs until there is a `/srv/broken`.
fn debian() -> Lab {
    let lab = Lab::start(SYSTEMD);
    lab.inside(
        r#"rm -f /etc/apt/sources.list.d/* /var/lib/apt/lists/*_*
           echo 'deb [trusted=yes] file:/srv/repo ./' >/etc/apt/sources.list
           publish app 1; dpkg --install /srv/repo/app_1.deb; echo edited >/etc/app.conf
           printf '[Service]\nExecStart=/bin/sh -c "test ! -e /srv/broken && exec sleep infinity"\n' >/etc/systemd/system/app.service
           systemctl start app"#,
    );
    lab
}

fn begin(server: &mut Server, mut arguments: Value) {
    (arguments["settle"], arguments["confirm"]) = (1.into(), true.into());
    server.begin("update_guests", arguments);
}

fn update(server: &mut Server, arguments: Value) -> Value {
    begin(server, arguments);
    server.reply()
}

fn app(from: &str, to: &str) -> Value {
    json!([{ "package": "app", "from": from, "to": to }])
}

#[test]
fn apt_keeps_a_config_file_and_an_upgrade_that_breaks_a_service_stops_the_rest() {
    let lab = debian();
    let mut server = lab.server(&VARS);
    lab.inside("publish app 2 'systemctl restart app; touch /run/reboot-required'");
    let reply = update(&mut server, json!({ "vmids": [NEAR], "dry_run": true }));
    assert_eq!(reply["guests"][0]["pending"], app("1", "2"), "{reply}");

    let reply = update(&mut server, json!({ "vmids": [NEAR], "check": "grep edited /etc/app.conf" }));
    assert!(reply["done"] == json!([NEAR]) && reply["reboot_needed"] == json!([NEAR]), "{reply}");
    assert_eq!(reply["guests"][0]["packages"], app("1", "2"), "{reply}");

    lab.inside("publish app 3 'touch /srv/broken; systemctl restart app'");
    let reply = update(&mut server, json!({ "vmids": [VM, FAR] }));
    assert!(reply["ok"] == false && reply["not_begun"] == json!([FAR]), "{reply}");
    assert_eq!(reply["guests"][0]["failed_services"], json!(["app.service"]), "{reply}");
    assert_eq!(reply["rollback"][0]["arguments"]["snapname"], reply["guests"][0]["snapshot"], "{reply}");

    lab.inside("echo 'deb [trusted=yes] file:/srv/gone ./' >>/etc/apt/sources.list");
    let reply = update(&mut server, json!({ "vmids": [NEAR], "dry_run": true }));
    assert!(reply["failed"].to_string().contains("could not tell which upgrades are pending"), "{reply}");
}

/// Starts an upgrade that lasts until there is a `/srv/go`, cuts every connection, and makes a second call meanwhile.
fn survives_a_lost_connection_and_runs_once(lab: &Lab, sshd: &str) -> Value {
    let mut server = lab.server(&VARS);
    begin(&mut server, json!({ "vmids": [VM] }));
    lab.inside("for _ in $(seq 600); do [ -e /srv/runs ] && exit; sleep 0.1; done; exit 1");
    // Each connection is an sshd that is a child of the listening one. Without any, `kill` fails.
    lab.inside(&format!(
        r#"kill -KILL $(grep -ls "^Name:.sshd" $(grep -ls "^PPid:.{sshd}\$" /proc/[0-9]*/status) | cut -d/ -f3)"#
    ));
    let second = update(&mut lab.server(&VARS), json!({ "vmids": [NEAR] }));
    assert!(second["failed"].to_string().contains("an earlier upgrade still runs"), "{second}");
    lab.inside("touch /srv/go");
    let reply = server.reply();
    assert_eq!(lab.inside("cat /srv/runs"), "began\nended\n", "{reply}");
    reply
}

const SLOWLY: &str =
    "echo began >>/srv/runs; until [ -e /srv/go ]; do sleep 0.1; done; echo ended >>/srv/runs";

#[test]
fn under_systemd_an_upgrade_survives_a_lost_connection() {
    let lab = debian();
    lab.inside(&format!("publish app 2 '{SLOWLY}'"));
    let reply =
        survives_a_lost_connection_and_runs_once(&lab, "$(systemctl show --value --property MainPID ssh)");
    assert!(reply["ok"] == true && reply["guests"][0]["packages"] == app("1", "2"), "{reply}");
}

#[test]
fn under_busybox_an_upgrade_survives_a_lost_connection_and_a_crashed_service_is_found() {
    let lab = Lab::start(BUSYBOX);
    lab.inside(&format!(
        r#"mkdir -p /srv; echo 1-r0 >/srv/version; echo started >/srv/state
           cat >/bin/apk <<'END'
#!/bin/sh
case $* in
update) ;;
'info -v') echo "app-$(cat /srv/version)" ;;
'upgrade --simulate') echo '(1/1) Upgrading app (1-r0 -> 2-r0)' ;;
'upgrade --wait 120') {SLOWLY}; echo 2-r0 >/srv/version; echo crashed >/srv/state ;;
*) exit 1 ;;
esac
END
           printf '#!/bin/sh\necho " app [  $(cat /srv/state)  ]"\n' >/bin/rc-status
           chmod +x /bin/apk /bin/rc-status"#
    ));
    let reply = survives_a_lost_connection_and_runs_once(&lab, "1");
    assert_eq!(reply["guests"][0]["packages"], app("1-r0", "2-r0"), "{reply}");
    assert_eq!(reply["guests"][0]["failed_services"], json!(["app"]), "{reply}");
}
