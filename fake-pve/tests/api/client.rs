//! An emulator with a blocking client. Requests are written `METHOD /path name=value ...`, in a shell's words.
//! `PBS` before one sends it to the backup server.

use std::ops::Deref;

use fake_pve::{Cluster, FakePve, Options, Version};
use reqwest::{Certificate, Client, Method, RequestBuilder, header};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub(crate) const VERSIONS: [Version; 2] = [Version::V8, Version::V9];

pub(crate) struct Pve {
    emulator: FakePve,
    client: Client,
    /// `<id>=<secret>`
    pub token: String,
    runtime: Runtime,
}

impl Pve {
    pub(crate) fn homelab() -> Self {
        Self::with("")
    }

    /// `homelab` on 9.2, with this TOML merged over it.
    pub(crate) fn with(overlay: &str) -> Self {
        Self::on(Version::V9, overlay)
    }

    pub(crate) fn on(version: Version, overlay: &str) -> Self {
        let mut cluster = Cluster::load("homelab").unwrap();
        cluster.version = version;
        cluster.merge(overlay.parse().unwrap()).unwrap();
        Self::serving(cluster)
    }

    /// As `with`, and with its backup server.
    pub(crate) fn with_pbs(overlay: &str) -> Self {
        let mut cluster = Cluster::load("homelab").unwrap();
        cluster.merge(overlay.parse().unwrap()).unwrap();
        Self::started(cluster, Options { pbs: true, ..Options::default() })
    }

    pub(crate) fn serving(cluster: Cluster) -> Self {
        Self::started(cluster, Options::default())
    }

    pub(crate) fn started(cluster: Cluster, options: Options) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let emulator = runtime.block_on(FakePve::start(cluster, options)).unwrap();
        let env = emulator.env();
        let token = format!("{}={}", env["PROXMOX_TOKEN_ID"], env["PROXMOX_TOKEN_SECRET"]);
        Self { emulator, client: trusting(&env["PROXMOX_CA_FILE"]), token, runtime }
    }

    /// The status, and the whole body. If that is not JSON it is `null`, or the backup server's text.
    pub(crate) fn send(&self, request: &str) -> (u16, Value) {
        let is_for_pbs = request.starts_with("PBS ");
        let words = shlex::split(request.trim_start_matches("PBS ")).unwrap();
        let method: Method = words[0].parse().unwrap();
        let params = words[2..].iter().map(|word| word.split_once('=').unwrap());
        let params = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let to = |method: Method, path: &str| {
            if is_for_pbs {
                return self.to_pbs(method, path);
            }
            let request = self.client.request(method, format!("{}/api2/json{path}", self.url()));
            request.header(header::AUTHORIZATION, format!("PVEAPIToken={}", self.token))
        };
        let request = match method {
            Method::GET | Method::DELETE => to(method, &format!("{}?{params}", words[1])),
            _ => to(method, &words[1])
                .body(params)
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded"),
        };
        let (status, text) = self.answer(request);
        let body = serde_json::from_str(&text).ok();
        (status, body.or(is_for_pbs.then_some(Value::String(text))).unwrap_or_default())
    }

    pub(crate) fn send_json_to_pbs(&self, method: Method, path: &str, body: &Value) -> (u16, String) {
        self.answer(
            self.to_pbs(method, path).header(header::CONTENT_TYPE, "application/json").body(body.to_string()),
        )
    }

    fn to_pbs(&self, method: Method, path: &str) -> RequestBuilder {
        let env = self.env();
        // The ids of its tasks hold backslashes.
        let url = format!("{}/api2/json{}", env["PROXMOX_PBS_URL"], path.replace('\\', "%5C"));
        let login =
            format!("PBSAPIToken={}:{}", env["PROXMOX_PBS_TOKEN_ID"], env["PROXMOX_PBS_TOKEN_SECRET"]);
        trusting(&env["PROXMOX_PBS_CA_FILE"]).request(method, url).header(header::AUTHORIZATION, login)
    }

    /// The status and the body of a request that has only these headers. `path` starts at the server's root.
    pub(crate) fn raw(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> (u16, String) {
        let request = self.client.request(method, format!("{}{path}", self.url())).body(body);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.answer(request)
    }

    fn answer(&self, request: RequestBuilder) -> (u16, String) {
        self.runtime.block_on(async {
            let reply = request.send().await.unwrap();
            (reply.status().as_u16(), reply.text().await.unwrap())
        })
    }

    /// The `data` of a request that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, request: &str) -> Value {
        let (status, mut body) = self.send(request);
        assert_eq!(status, 200, "{request}: {body}");
        body["data"].take()
    }

    /// The request must fail with this status, and with `text` in its message or its errors.
    #[track_caller]
    pub(crate) fn refused(&self, request: &str, status: u16, text: &str) {
        let (actual, body) = self.send(request);
        assert!(actual == status && body.to_string().contains(text), "{request}: {actual} {body}");
    }

    /// Runs the task that the request starts to its end, and gives its exit status.
    #[track_caller]
    pub(crate) fn task(&self, request: &str) -> String {
        let upid = self.ok(request);
        self.settle();
        let tasks = self.at(if request.starts_with("PBS ") { "pbs/tasks" } else { "tasks" });
        let task = &tasks[upid.as_str().expect("a UPID")];
        task["exitstatus"].as_str().expect("a task that has ended").to_owned()
    }

    /// The value at a path such as `qemu/100/config/lock` in the cluster's state; `null` if there is none.
    pub(crate) fn at(&self, path: &str) -> Value {
        self.state().pointer(&format!("/{path}")).cloned().unwrap_or_default()
    }

    /// What was lost since the journal was last taken.
    pub(crate) fn lost(&self) -> Vec<String> {
        self.take_journal().lost().map(ToString::to_string).collect()
    }
}

impl Deref for Pve {
    type Target = FakePve;

    fn deref(&self) -> &FakePve {
        &self.emulator
    }
}

/// A client that trusts this CA alone.
pub(crate) fn trusting(ca_file: &str) -> Client {
    // It fails only when another test has already installed it.
    #[allow(deprecated, reason = "ring is the one crypto provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let authority = Certificate::from_pem(&std::fs::read(ca_file).unwrap()).unwrap();
    Client::builder().no_proxy().tls_certs_only([authority]).pool_max_idle_per_host(0).build().unwrap()
}

/// One key of every row, as an array.
#[track_caller]
pub(crate) fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().expect("a list").iter().map(|row| row[key].clone()).collect()
}

/// The first row in which `key` has this value.
#[track_caller]
pub(crate) fn row(rows: &Value, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let found = rows.as_array().expect("a list").iter().find(|row| row[key] == value);
    found.unwrap_or_else(|| panic!("no row has {key} = {value}: {rows}")).clone()
}
