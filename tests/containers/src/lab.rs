//! A machine in a container, the emulator, and a home folder with a key that opens the machine.

use std::{
    collections::{BTreeMap, HashMap},
    env, fs,
    path::PathBuf,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;
use testcontainers::{
    Container, CopyTargetOptions, GenericImage, ImageExt,
    bollard::models::PortBinding,
    core::{CmdWaitFor, ExecCommand, IntoContainerPort},
    runners::SyncRunner,
};

use crate::server::{Process, Server};

/// Each is the same machine: by `pct` on the SSH host, by `pct` behind a jump, and by SSH to a VM.
pub const NEAR: u32 = 200;
pub const FAR: u32 = 201;
pub const VM: u32 = 100;

/// The variables that name the images.
pub const SYSTEMD: &str = "GUEST_IMAGE_SYSTEMD";
pub const BUSYBOX: &str = "GUEST_IMAGE_BUSYBOX";

/// Port 22 is 0016. systemd allows only root to log in until it has booted.
const AWAIT_SSHD: &str = r"for _ in $(seq 1200); do
    grep -q ':0016 00000000:0000 0A' /proc/net/tcp && [ ! -e /run/nologin ] && exit
    sleep 0.1
done; exit 1";

pub struct Lab {
    machine: Container<GenericImage>,
    vars: BTreeMap<String, String>,
    pub port: String,
    _emulator: Process,
    pub home: TempDir,
}

/// Runs `check` on both images, by each way in, in an empty folder `/srv/t`.
pub fn in_every_guest(check: impl Fn(&Lab, &mut Server, u32)) {
    for image in [SYSTEMD, BUSYBOX] {
        let lab = Lab::start(image);
        let mut server = lab.server(&[]);
        for vmid in [NEAR, FAR, VM] {
            println!("{image}, guest {vmid}");
            lab.inside("rm -rf /srv/t && mkdir -p /srv/t");
            check(&lab, &mut server, vmid);
        }
    }
}

impl Lab {
    pub fn start(image: &str) -> Self {
        let home = TempDir::new().unwrap();
        let machine = start_machine(image);
        let port = machine.get_host_port_ipv4(22).unwrap().to_string();

        let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster.toml");
        let mut emulator = Process::start(
            program("fake-pve").args(["serve", "--cluster", cluster]).env("TMPDIR", home.path()),
        );
        let mut vars: BTreeMap<String, String> =
            serde_json::from_value(emulator.receive()["env"].take()).unwrap();
        vars.retain(|name, _| {
            ["PROXMOX_URL", "PROXMOX_TOKEN", "PROXMOX_CA"].iter().any(|api| name.starts_with(api))
        });
        vars.extend([
            ("HOME".into(), home.path().display().to_string()),
            ("PROXMOX_SSH_PORT".into(), port.clone()),
            ("PROXMOX_VM_100_SSH_HOST".into(), "127.0.0.1".into()),
            ("PROXMOX_VM_100_SSH_PORT".into(), port.clone()),
        ]);

        let lab = Self { machine, vars, port, _emulator: emulator, home };
        lab.inside(AWAIT_SSHD);
        fs::create_dir(lab.home.path().join(".ssh")).unwrap();
        lab.authorize("id_ed25519", "-t ed25519 -N ''");
        lab
    }

    pub fn server(&self, vars: &[(&str, &str)]) -> Server {
        Server::start(program("proxmox-mcp").envs(&self.vars).envs(vars.iter().copied()))
    }

    /// Makes `~/.ssh/NAME` with these options of ssh-keygen, and lets it log in as root.
    pub fn authorize(&self, name: &str, options: &str) {
        let public =
            self.at_home(&format!("ssh-keygen -q -C '' {options} -f .ssh/{name} && cat .ssh/{name}.pub"));
        self.inside(&format!("mkdir -p /root/.ssh && echo '{public}' >>/root/.ssh/authorized_keys"));
    }

    /// Runs a script in the machine without SSH, and returns what it printed.
    pub fn inside(&self, script: &str) -> String {
        let command =
            ExecCommand::new(["/bin/sh", "-ec", script]).with_cmd_ready_condition(CmdWaitFor::exit());
        let mut ran = self.machine.exec(command).unwrap();
        let [stdout, stderr] = [ran.stdout_to_vec(), ran.stderr_to_vec()]
            .map(|bytes| String::from_utf8(bytes.unwrap()).unwrap());
        assert_eq!(ran.exit_code().unwrap(), Some(0), "{script}\n{stderr}");
        stdout
    }

    /// Runs a script as the server's user, who has no ssh-agent.
    pub fn at_home(&self, script: &str) -> String {
        let mut sh = Command::new("sh");
        sh.args(["-ec", script])
            .current_dir(&self.home)
            .env("HOME", self.home.path())
            .env_remove("SSH_AUTH_SOCK");
        let ran = sh.output().unwrap();
        assert!(ran.status.success(), "{script}\n{}", String::from_utf8_lossy(&ran.stderr));
        String::from_utf8(ran.stdout).unwrap()
    }
}

fn start_machine(variable: &str) -> Container<GenericImage> {
    let image =
        env::var(variable).unwrap_or_else(|_| panic!("{variable} must name an image; see docs/guests.md"));
    let (name, tag) = image.rsplit_once(':').expect("an image is NAME:TAG");
    let script = |path| CopyTargetOptions::new(path).with_mode(0o755);
    GenericImage::new(name, tag)
        .with_exposed_port(22.tcp())
        .with_hostname("pve1")
        .with_privileged(env::var_os("GUEST_PRIVILEGED").is_some())
        .with_copy_to(script("/usr/sbin/pct"), include_bytes!("../pct").to_vec())
        .with_copy_to(script("/usr/bin/publish"), include_bytes!("../publish").to_vec())
        .with_host_config_modifier(|host| {
            let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
            host.publish_all_ports = Some(false);
            host.port_bindings = Some(HashMap::from([("22/tcp".into(), Some(vec![loopback]))]));
        })
        .start()
        .expect("Docker or podman answers at DOCKER_HOST, and has the image")
}

fn program(name: &str) -> Command {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/debug");
    let path = env::var_os("PROGRAMS").map_or(built.into(), PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: run `cargo build` first, or set PROGRAMS", path.display());
    let mut command = Command::new(path);
    // On a loaded machine, any call could otherwise be slow enough to go on as a job.
    command.env_clear().env("PROXMOX_MAX_WAIT", "86400");
    command
}

#[track_caller]
pub fn assert_error(reply: &Value, code: &str, text: &str) {
    let message = reply["error"].as_str().unwrap_or_default();
    assert!(reply["code"] == code && message.contains(text), "expected {code} with {text:?}: {reply}");
}
