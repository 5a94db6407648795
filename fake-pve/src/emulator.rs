//! A running emulator, and the handle by which tests watch and steer it.

use std::collections::BTreeMap;
use std::io::Write as _;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::pbs::PbsSchema;
use crate::error::Error;
use crate::fault::{Fault, Faults};
use crate::journal::Journal;
use crate::schema::ApiSchema;
use crate::ssh;
use crate::state::node::{Certificate, ServedCertificates};
use crate::state::values::Version;
use crate::state::{Cluster, State};
use crate::wire::{self, Product, tls::Identity};

/// Serves until it is dropped.
pub struct FakePve {
    shared: Arc<Shared>,
    address: SocketAddr,
    ca_file: NamedTempFile,
    pbs_ca_file: Option<NamedTempFile>,
    ssh: ssh::Access,
    _stop: DropGuard,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// A free loopback port by default.
    pub listen: SocketAddr,
    /// In place of the cluster's own.
    pub version: Option<Version>,
    /// Also check each request against Proxmox's own schema.
    pub api_schema: Option<ApiSchema>,
    /// Also serve the cluster's backup server, if it has one, on a free port of the same address.
    pub pbs: bool,
    /// Also check each request to the backup server against its own schema.
    pub pbs_schema: Option<PbsSchema>,
    /// Added to every reply.
    pub latency: Duration,
    /// The wall time that every task takes at least.
    pub task_time: Duration,
    /// Turn it off where nobody takes the journal, which would grow without bound.
    pub journal: bool,
    /// Write each request and its status to standard error, as one line of JSON.
    pub log_requests: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            version: None,
            api_schema: None,
            pbs: false,
            pbs_schema: None,
            latency: Duration::ZERO,
            task_time: Duration::ZERO,
            journal: true,
            log_requests: false,
        }
    }
}

impl FakePve {
    pub async fn start(cluster: Cluster, options: Options) -> Result<Self, Error> {
        Self::starting(cluster, options).await
    }

    /// An `async fn` is compiled in each crate that awaits it, and this one would bring both servers along.
    #[inline(never)]
    fn starting(cluster: Cluster, options: Options) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(Self::listen(cluster, options))
    }

    async fn listen(cluster: Cluster, options: Options) -> Result<Self, Error> {
        let node = Listener::bind(options.listen, cluster.entry_node()).await?;
        let pbs = if options.pbs && !cluster.pbs.is_absent() {
            Some(Listener::bind((options.listen.ip(), 0).into(), &cluster.pbs.node).await?)
        } else {
            None
        };
        let served_pbs = pbs.as_ref().map(|pbs| ServedPbs {
            address: dialable(pbs.address),
            certificate: pbs.certificates.node.clone(),
        });
        let shared = Arc::new(Shared {
            state: Mutex::new(fresh_state(cluster, &options, node.certificates.clone(), served_pbs.as_ref())),
            faults: Mutex::default(),
            fingerprint: node.certificates.node.fingerprint.clone(),
            pbs: served_pbs,
            options,
        });
        let stop = CancellationToken::new();
        let _stop = stop.clone().drop_guard();
        let address = node.address;
        let ca_file = node.serve(Product::Pve, &shared, &stop);
        let pbs_ca_file = pbs.map(|pbs| pbs.serve(Product::Pbs, &shared, &stop));
        let ssh = ssh::Access::open(address, shared.clone(), stop).await?;
        Ok(Self { shared, address, ca_file, pbs_ca_file, ssh, _stop })
    }

    /// Every variable that proxmox-mcp needs to use this emulator, and nothing but this emulator.
    pub fn env(&self) -> BTreeMap<String, String> {
        let state = self.shared.state();
        let variables = [
            ("PROXMOX_URL", self.url()),
            ("PROXMOX_TOKEN_ID", state.login.token.clone()),
            ("PROXMOX_TOKEN_SECRET", state.token_secret(&state.login.token)),
            ("PROXMOX_CA_FILE", self.ca_file.path().display().to_string()),
        ];
        let of_pbs = self.shared.pbs.as_ref().zip(self.pbs_ca_file.as_ref()).map(|(pbs, ca_file)| {
            [
                ("PROXMOX_PBS_URL", format!("https://{}", pbs.address)),
                ("PROXMOX_PBS_TOKEN_ID", state.pbs.login.token.clone()),
                ("PROXMOX_PBS_TOKEN_SECRET", state.pbs.token_secret(&state.pbs.login.token)),
                ("PROXMOX_PBS_CA_FILE", ca_file.path().display().to_string()),
            ]
        });
        variables
            .into_iter()
            .chain(of_pbs.into_iter().flatten())
            .chain(self.ssh.env(self.address()))
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// Where to connect; loopback when it listens on every address.
    pub fn address(&self) -> SocketAddr {
        dialable(self.address)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// Of the certificate that it serves, as Proxmox displays it.
    pub fn fingerprint(&self) -> &str {
        &self.shared.fingerprint
    }

    /// Of the backup server's certificate, if one is served.
    pub fn pbs_fingerprint(&self) -> Option<&str> {
        self.shared.pbs.as_ref().map(|pbs| pbs.certificate.fingerprint.as_str())
    }

    /// Gives what happened since the last call.
    pub fn take_journal(&self) -> Journal {
        std::mem::take(&mut self.shared.state().journal)
    }

    pub fn inject(&self, fault: Fault) {
        self.shared.faults().add(fault);
    }

    /// Removes all faults, and gives those that never fired.
    pub fn clear_faults(&self) -> Vec<Fault> {
        self.shared.faults().clear()
    }

    /// Runs to their end the tasks that will end.
    pub fn settle(&self) {
        self.shared.state().settle();
    }

    /// The cluster as it is now, in the shape of its file.
    pub fn state(&self) -> serde_json::Value {
        self.shared.state().to_value()
    }

    /// The cluster as it is now.
    pub fn cluster(&self) -> Cluster {
        self.shared.state().cluster.clone()
    }

    /// Changes the live cluster as someone else would: the journal does not see it.
    pub fn merge(&self, overlay: toml::Table) -> Result<(), Error> {
        self.shared.state().merge_live(overlay)
    }

    /// Starts afresh with another cluster, on the same listeners.
    pub fn reset(&self, cluster: Cluster) {
        let certificates = self.shared.state().certificates.clone();
        *self.shared.state() =
            fresh_state(cluster, &self.shared.options, certificates, self.shared.pbs.as_ref());
        self.clear_faults();
    }
}

/// A bound port, with a certificate from a CA of its own.
struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    acceptor: TlsAcceptor,
    certificates: ServedCertificates,
    ca_file: NamedTempFile,
}

impl Listener {
    async fn bind(address: SocketAddr, host_name: &str) -> Result<Self, Error> {
        let listening = format!("listen on {address}");
        let socket = TcpListener::bind(address).await.map_err(Error::while_trying(&listening))?;
        let address = socket.local_addr().map_err(Error::while_trying(&listening))?;
        let Identity { acceptor, served: certificates } = Identity::generate(host_name, address.ip())?;
        let ca_file = tempfile::Builder::new()
            .prefix("fake-pve-ca-")
            .suffix(".pem")
            .tempfile()
            .and_then(|mut file| file.write_all(certificates.authority.pem.as_bytes()).map(|()| file))
            .map_err(Error::while_trying("write the CA certificate to a temporary file"))?;
        Ok(Self { socket, address, acceptor, certificates, ca_file })
    }

    /// Gives the CA's file, which lasts for as long as it is kept.
    fn serve(self, product: Product, shared: &Arc<Shared>, stop: &CancellationToken) -> NamedTempFile {
        tokio::spawn(wire::serve(product, self.socket, self.acceptor, shared.clone(), stop.clone()));
        self.ca_file
    }
}

fn dialable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

pub(crate) struct ServedPbs {
    address: SocketAddr,
    pub certificate: Certificate,
}

fn fresh_state(
    mut cluster: Cluster,
    options: &Options,
    certificates: ServedCertificates,
    pbs: Option<&ServedPbs>,
) -> State {
    if let Some(pbs) = pbs {
        cluster.move_pbs_to(pbs.address, &pbs.certificate.fingerprint);
    }
    cluster.version = options.version.unwrap_or(cluster.version);
    let mut state = State::new(cluster, options.task_time);
    state.certificates = certificates;
    state
}

/// What the listeners and the handle have in common.
pub(crate) struct Shared {
    state: Mutex<State>,
    faults: Mutex<Faults>,
    pub fingerprint: String,
    pub pbs: Option<ServedPbs>,
    pub options: Options,
}

impl Shared {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if !self.options.journal {
            state.journal = Journal::default();
        }
        state
    }

    pub(crate) fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock()
    }
}
