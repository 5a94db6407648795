//! The `fake-pve` command, as a process.

use std::collections::BTreeMap;
use std::io::{BufRead as _, BufReader, Read as _};
use std::net::TcpListener;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::client::{column, trusting};

const PROGRAM: &str = env!("CARGO_BIN_EXE_fake-pve");

/// A running `fake-pve serve`, and a client that knows only what it printed.
struct Served {
    process: Child,
    stdout: BufReader<ChildStdout>,
    env: BTreeMap<String, String>,
    /// A killed process cannot remove its temporary files.
    _temporary: tempfile::TempDir,
}

impl Served {
    fn start(options: &[&str]) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        let mut command = Command::new(PROGRAM);
        command.arg("serve").args(options).env("TMPDIR", temporary.path()).stdout(Stdio::piped());
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(process.stdout.take().unwrap());
        let mut line = String::new();
        stdout.read_line(&mut line).unwrap();
        let env =
            serde_json::from_value(serde_json::from_str::<Value>(&line).unwrap()["env"].take()).unwrap();
        Self { process, stdout, env, _temporary: temporary }
    }

    /// The status and the body.
    fn get(&self, path: &str) -> (u16, Value) {
        let env = &self.env;
        let token = format!("PVEAPIToken={}={}", env["PROXMOX_TOKEN_ID"], env["PROXMOX_TOKEN_SECRET"]);
        let request =
            trusting(&env["PROXMOX_CA_FILE"]).get(format!("{}/api2/json{path}", env["PROXMOX_URL"]));
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let reply = request.header("Authorization", token).send().await.unwrap();
            (reply.status().as_u16(), serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap())
        })
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn run(arguments: &[&str]) -> Output {
    Command::new(PROGRAM).args(arguments).output().unwrap()
}

/// It has `/nodes`, and a `/cluster/resources` that takes no parameter.
fn small_schema() -> String {
    let get = json!({ "GET": { "parameters": { "additionalProperties": 0 } } });
    let cluster = json!({ "path": "/cluster", "children": [{ "path": "/cluster/resources", "info": get }] });
    json!([{ "path": "/nodes", "info": get }, cluster]).to_string()
}

#[test]
fn the_printed_variables_lead_to_the_homelab_on_loopback() {
    let served = Served::start(&[]);
    assert!(served.env["PROXMOX_URL"].starts_with("https://127.0.0.1:"));
    assert_eq!(served.env["PROXMOX_SSH_HOST"], "127.0.0.1");
    assert_eq!(served.get("/cluster/resources?type=vm").1["data"].as_array().unwrap().len(), 20);
}

#[cfg(unix)]
#[test]
fn it_prints_one_line_and_removes_its_files_when_told_to_stop() {
    let mut served = Served::start(&[]);
    let files =
        ["PROXMOX_CA_FILE", "PROXMOX_SSH_KEY"].map(|name| std::path::PathBuf::from(&served.env[name]));
    assert!(files.iter().all(|file| file.exists()));
    Command::new("sh").args(["-c", &format!("kill {}", served.process.id())]).status().unwrap();
    let mut rest = String::new();
    served.stdout.read_to_string(&mut rest).unwrap();
    assert_eq!((served.process.wait().unwrap().code(), rest.as_str()), (Some(0), ""));
    assert!(!files.iter().any(|file| file.exists()));
}

#[test]
fn it_serves_the_cluster_and_version_asked_for() {
    let own = file("format = 1\nnodes.attic = {}");
    for (cluster, node) in [("single", "pve"), ("generated:5:1", "pve1"), (path(&own), "attic")] {
        let served = Served::start(&["--cluster", cluster, "--pve-version", "8.4"]);
        assert_eq!(column(&served.get("/nodes").1["data"], "node"), json!([node]));
        assert_eq!(served.get("/version").1["data"]["release"], "8.4");
    }
}

/// Only Linux answers on all of 127.0.0.0/8.
#[cfg(target_os = "linux")]
#[test]
fn its_certificate_fits_the_address_that_it_listens_on() {
    let served = Served::start(&["--listen", "127.0.0.2:0"]);
    assert!(served.env["PROXMOX_URL"].starts_with("https://127.0.0.2:"));
    assert_eq!(served.get("/version").0, 200);
}

#[test]
fn a_schema_is_enforced_as_json_and_as_apidoc_js() {
    let apidoc = format!("\u{feff}const apiSchema = {}\r\n;\r\nlet rows = [1];\r\n", small_schema());
    for schema in [file(&small_schema()), file(&apidoc)] {
        let served = Served::start(&["--api-schema", path(&schema)]);
        assert_eq!([served.get("/nodes").0, served.get("/version").0], [200, 501]);
        let (status, body) = served.get("/cluster/resources?type=vm");
        assert!(
            status == 400 && body["errors"]["type"].to_string().contains("not defined in schema"),
            "{body}"
        );
    }
}

#[test]
fn a_fault_hits_the_requests_that_it_counts() {
    let served = Served::start(&["--fault", "{ on = 'GET /version', do = 'status', after = 1, times = 2 }"]);
    assert_eq!([0; 4].map(|_| served.get("/version").0), [200, 500, 500, 200]);
}

#[test]
fn what_keeps_it_from_starting_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let (mistaken, page) = (file("format = 1\nnodes.pve.ram = 1"), file("<html>Sign in</html>"));
    for (option, value, cause) in [
        ("--cluster", "homelb", "the built-in clusters are homelab".into()),
        ("--cluster", path(&mistaken), format!("{}:2: nodes.pve.ram: ", path(&mistaken))),
        ("--listen", &taken, format!("cannot listen on {taken}")),
        ("--listen", "nowhere", "--listen".into()),
        ("--api-schema", "absent.js", "cannot read the API schema absent.js".into()),
        ("--api-schema", path(&page), "not a Proxmox API schema".into()),
        ("--fault", "{ on = 'GET /version', do = 'burn' }", "unknown variant `burn`".into()),
        ("--pve-version", "7", "use 8.4 or 9.2".into()),
    ] {
        let output = run(&["serve", option, value]);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.contains(&cause), "{option} {value}: {stderr}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
}

#[test]
fn check_routes_names_what_the_schema_lacks() {
    let schema = file(&small_schema());
    let output = run(&["check-routes", "--pve-version", "9.2", path(&schema)]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr.contains("GET /version is not in the schema"), "{stderr}");
    assert!(stderr.contains("GET /cluster/resources has no parameter `type`"), "{stderr}");
}

#[test]
fn the_page_of_routes_is_current() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/routes.md")).unwrap();
    let printed = String::from_utf8(run(&["routes"]).stdout).unwrap();
    assert!(page.lines().eq(printed.lines()), "run `cargo run -p fake-pve -- routes > docs/routes.md`");
}

#[test]
fn the_log_has_a_line_for_each_request_and_no_password() {
    let mut served = Served::start(&["--log-requests"]);
    served.get("/version?password=hunter2");
    let mut line = String::new();
    BufReader::new(served.process.stderr.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&line).unwrap(),
        json!({ "method": "GET", "path": "/version", "params": { "password": "***" }, "status": 400 }),
    );
}
