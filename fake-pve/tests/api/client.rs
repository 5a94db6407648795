//! An emulator with a blocking client. Requests are written `METHOD /path name=value ...`, in a shell's words.

use std::ops::Deref;

use fake_pve::{Cluster, FakePve, Options, Version};
use reqwest::{Certificate, Client, Method, header};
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

    pub(crate) fn serving(cluster: Cluster) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let emulator = runtime.block_on(FakePve::start(cluster, Options::default())).unwrap();
        let env = emulator.env();
        let token = format!("{}={}", env["PROXMOX_TOKEN_ID"], env["PROXMOX_TOKEN_SECRET"]);
        Self { emulator, client: trusting(&env["PROXMOX_CA_FILE"]), token, runtime }
    }

    /// The status, and the whole body; `null` if that is not JSON.
    pub(crate) fn send(&self, request: &str) -> (u16, Value) {
        let words = shlex::split(request).unwrap();
        let method: Method = words[0].parse().unwrap();
        let params = words[2..].iter().map(|word| word.split_once('=').unwrap());
        let params = form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
        let url = format!("{}/api2/json{}", self.url(), words[1]);
        let request = match method {
            Method::GET | Method::DELETE => self.client.request(method, format!("{url}?{params}")),
            _ => (self.client.request(method, url).body(params))
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded"),
        };
        let request = request.header(header::AUTHORIZATION, format!("PVEAPIToken={}", self.token));
        self.runtime.block_on(async {
            let reply = request.send().await.unwrap();
            let status = reply.status().as_u16();
            (status, serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap_or_default())
        })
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
        let task = &self.state()["tasks"][upid.as_str().expect("a UPID")];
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
