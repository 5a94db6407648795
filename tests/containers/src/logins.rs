//! Keys, agents, host lists and sudo, as OpenSSH's own programs make them.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    lab::{BUSYBOX, FAR, Lab, NEAR, SYSTEMD, VM, assert_error},
    server::Process,
};

fn who(lab: &Lab, vmid: u32, vars: &[(&str, &str)]) -> Value {
    lab.server(vars).attempt(vmid, "exec", json!({ "command": "whoami" }))
}

#[track_caller]
fn assert_root(reply: &Value) {
    assert_eq!(reply["stdout"], "root\n", "{reply}");
}

#[test]
fn each_kind_of_key_works_from_a_file_and_from_the_agent() {
    let lab = Lab::start(BUSYBOX);
    let socket = lab.home.path().join("agent").display().to_string();
    let mut agent = Process::start(Command::new("ssh-agent").args(["-s", "-D", "-a", &socket]));
    agent.line();
    for (name, options) in
        [("ed", "-t ed25519"), ("ec", "-t ecdsa"), ("rsa", "-t rsa"), ("pem", "-t rsa -m PEM")]
    {
        lab.authorize(name, &format!("{options} -N ''"));
        let key = ("PROXMOX_SSH_KEY", &*format!("~/.ssh/{name}"));
        assert_root(&who(&lab, NEAR, &[key]));

        lab.at_home(&format!("export SSH_AUTH_SOCK={socket}; ssh-add -D; ssh-add .ssh/{name}"));
        lab.at_home(&format!(
            "ssh-keygen -p {} -P '' -N passphrase -f .ssh/{name}",
            if name == "pem" { "-m PEM" } else { "" }
        ));
        assert_error(&who(&lab, NEAR, &[key]), "SSH_CONNECT_FAILED", "is encrypted");
        assert_root(&who(&lab, FAR, &[key, ("SSH_AUTH_SOCK", &socket)]));
    }
}

#[test]
fn a_host_is_asked_for_the_kind_of_key_that_the_hashed_list_has() {
    let lab = Lab::start(BUSYBOX);
    for kind in ["rsa", "ecdsa", "ed25519"] {
        let key = lab.inside(&format!("cat /etc/ssh/ssh_host_{kind}_key.pub"));
        lab.at_home(&format!(
            "cd .ssh; echo '[127.0.0.1]:{} {key}' >known_hosts; ssh-keygen -H -f known_hosts",
            lab.port
        ));
        assert_root(&who(&lab, NEAR, &[("PROXMOX_SSH_HOST_KEYS", "strict")]));
    }
}

#[test]
fn a_changed_host_key_is_refused_and_the_advice_mends_it() {
    let lab = Lab::start(SYSTEMD);
    assert_root(&who(&lab, NEAR, &[]));
    lab.inside("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh");
    let reply = who(&lab, NEAR, &[]);
    assert_error(&reply, "SSH_CONNECT_FAILED", "has changed");
    lab.at_home(reply["error"].as_str().unwrap().split('`').nth(1).expect("a command to run"));
    assert_root(&who(&lab, NEAR, &[]));
}

#[test]
fn another_user_needs_sudo_for_containers_and_is_itself_in_a_vm() {
    let lab = Lab::start(SYSTEMD);
    lab.inside("useradd -m -p '*' ops; cp -r /root/.ssh /home/ops; chown -R ops /home/ops");
    let ops = [("PROXMOX_SSH_USER", "ops")];
    assert_error(&who(&lab, NEAR, &ops), "SSH_EXEC_FAILED", "a password is required");
    lab.inside("echo 'ops ALL=(root) NOPASSWD: /usr/sbin/pct exec *' >/etc/sudoers.d/ops");
    assert_root(&who(&lab, FAR, &ops));

    let mut server = lab.server(&ops);
    server.call(NEAR, "write_file", json!({ "path": "/root/note", "content": "né" }));
    assert_eq!(lab.inside("cat /root/note; chmod 600 /etc/motd"), "né");
    assert_eq!(server.exec(VM, "whoami")["stdout"], "ops\n");
    for (tool, arguments) in [
        ("read_file", json!({ "path": "/etc/motd" })),
        ("write_file", json!({ "path": "/etc/motd", "content": "" })),
        ("list_directory", json!({ "path": "/root" })),
    ] {
        assert_error(&server.attempt(VM, tool, arguments), "TOOL_ERROR", "ermission denied");
    }
}
