//! `exec`.

use std::collections::BTreeSet;

use serde_json::json;

use crate::lab::{BUSYBOX, FAR, Lab, NEAR, SYSTEMD, VM, assert_error, in_every_guest};

const SLEEPERS: &str =
    r"cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0\n' '  ' | grep -o 'sleep 7[0-9][0-9]' || :";

#[test]
fn output_and_exit_codes_come_back() {
    in_every_guest(|_, server, vmid| {
        let reply = server.exec(vmid, "cat; printf 'né 日本 🙂'; echo \"it's\" >&2; exit 255");
        assert_eq!(
            json!([reply["stdout"], reply["stderr"], reply["exit_code"]]),
            json!(["né 日本 🙂", "it's\n", 255])
        );
        assert_eq!(server.exec(vmid, "no-such-program")["exit_code"], 127);
        assert_eq!(server.exec(vmid, "kill -KILL $$")["exit_code"], 137);
        let mentions = "cat /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -c 'needl[e]' # needle";
        let shells: u32 = server.exec(vmid, mentions)["stdout"].as_str().unwrap().trim().parse().unwrap();
        assert!((1..=4).contains(&shells), "only its own shell and pipeline show the command, not {shells}");
        let longest = format!("echo {} | wc -c", "日".repeat(40_000));
        assert_eq!(server.exec(vmid, &longest)["stdout"], "120001\n");

        let reply = server.exec(vmid, "echo first; yes | head -c 3000000; echo last; exit 7");
        let stdout = reply["stdout"].as_str().unwrap();
        assert!(
            stdout.starts_with("first\ny") && stdout.contains("bytes cut") && stdout.ends_with("y\nlast\n")
        );
        assert!(reply["exit_code"] == 7 && reply["stdout_cut_bytes"].as_u64() > Some(2_970_000));
    });
}

#[test]
fn a_timeout_stops_the_command_and_its_children_but_a_finished_one_may_leave_a_job() {
    in_every_guest(|lab, server, vmid| {
        for command in [
            "echo so far; sleep 701 & timeout 900 sleep 702",
            "echo so far; trap '' TERM; sleep 703",
            "echo so far; sleep 704 &",
        ] {
            let reply = server.attempt(vmid, "exec", json!({ "command": command, "timeout": 2 }));
            assert_error(&reply, "SSH_TIMEOUT_FAILED", "was stopped");
            assert_eq!((reply["stdout"].as_str(), lab.inside(SLEEPERS).as_str()), (Some("so far\n"), ""));
        }
        let job = server.exec(vmid, "sleep 805 >/dev/null 2>&1 & echo $!");
        lab.inside(&format!("kill {}", job["stdout"].as_str().unwrap()));
    });
}

#[test]
fn a_command_is_stopped_even_after_the_server_has_gone() {
    let lab = Lab::start(SYSTEMD);
    let mut server = lab.server(&[]);
    let command = "echo $$ >/tmp/pid; exec sleep 706";
    server.begin("exec", json!({ "vmid": NEAR, "command": command, "timeout": 5, "confirm": true }));
    lab.inside("timeout 60 sh -c 'until [ -s /tmp/pid ]; do sleep 0.1; done'");
    drop(server);
    lab.inside("timeout 60 sh -c 'while [ -e /proc/$(cat /tmp/pid) ]; do sleep 0.1; done'");
}

#[test]
fn thirty_commands_run_at_the_same_time() {
    in_every_guest(|_, server, vmid| {
        for n in 0..30 {
            let command =
                format!("cd /srv/t; : >{n}; until set -- *; [ $# = 30 ]; do sleep 1; done; echo {n}");
            server
                .begin("exec", json!({ "vmid": vmid, "command": command, "timeout": 120, "confirm": true }));
        }
        let replies: Vec<_> = (0..30).map(|_| server.reply()).collect();
        let printed: BTreeSet<_> = replies
            .iter()
            .filter(|reply| reply["exit_code"] == 0)
            .map(|reply| reply["stdout"].as_str())
            .collect();
        assert_eq!(printed.len(), 30, "{replies:?}");
    });
}

#[test]
fn a_container_gets_a_clean_environment_and_a_failure_of_pct_is_an_error() {
    let lab = Lab::start(BUSYBOX);
    let mut server = lab.server(&[]);
    for vmid in [NEAR, FAR] {
        let reply = server.exec(vmid, "echo \"$PWD $HOME $FROM_THE_NODE$SSH_CONNECTION.\"; which pct");
        assert_eq!(reply["stdout"], "/root /root .\n/usr/sbin/pct\n");
    }
    let reply = server.attempt(202, "exec", json!({ "command": "true" }));
    assert_error(&reply, "SSH_EXEC_FAILED", "container '202' not running!");
}

#[test]
fn what_a_login_prints_is_not_the_commands_output() {
    let lab = Lab::start(SYSTEMD);
    lab.inside("echo 'echo Welcome; echo Mind the gap >&2' >/root/.bashrc");
    let mut server = lab.server(&[]);
    for vmid in [NEAR, FAR, VM] {
        let reply = server.exec(vmid, "echo mine");
        assert_eq!(json!([reply["stdout"], reply["stderr"]]), json!(["mine\n", ""]));
    }
}

#[test]
fn a_connection_lost_during_a_command_is_reopened_for_the_next_only() {
    let lab = Lab::start(BUSYBOX);
    let mut server = lab.server(&[]);
    let hang_up = "echo ran >>/tmp/runs; for pid in $(pidof sshd); do [ $pid = 1 ] || kill -KILL $pid; done";
    assert_error(
        &server.attempt(VM, "exec", json!({ "command": hang_up })),
        "OUTCOME_UNKNOWN",
        "not sent again",
    );
    assert_eq!(server.exec(VM, "cat /tmp/runs")["stdout"], "ran\n");
}
