//! The SSH listener, which is the entry node's sshd. Jump connections to other nodes and to VMs stay in memory.

mod command;
mod connection;
mod keys;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::emulator::Shared;
use crate::error::Error;
use crate::fault::{Action, Stage};
use crate::state::State;
use crate::state::guest::{Power, Vmid};
use crate::state::inside::Sshd;

/// sshd's `MaxStartups`.
const PENDING_LOGINS: usize = 10;
const KEY_FILE: &str = "id_ed25519";

/// What a client needs in order to use the listener.
pub(crate) struct Access {
    port: u16,
    folder: TempDir,
}

impl Access {
    /// Listens on a free port of the address that the API has.
    pub(crate) async fn open(
        api: SocketAddr,
        shared: Arc<Shared>,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let listener =
            TcpListener::bind((api.ip(), 0)).await.map_err(Error::while_trying("listen for SSH"))?;
        let port = listener.local_addr().map_err(Error::while_trying("listen for SSH"))?.port();
        let folder = tempfile::Builder::new()
            .prefix("fake-pve-ssh-")
            .tempdir()
            .and_then(|folder| keys::write_client_key(&folder.path().join(KEY_FILE)).map(|()| folder))
            .map_err(Error::while_trying("write the SSH key to a temporary folder"))?;
        tokio::spawn(serve(listener, Arc::new(Network { shared, pending_logins: Mutex::default() }), stop));
        Ok(Self { port, folder })
    }

    /// An empty value unsets a variable of the user's that would lead elsewhere.
    pub(crate) fn env(&self, api: SocketAddr) -> [(&'static str, String); 12] {
        let file = |name| self.folder.path().join(name).display().to_string();
        [
            ("PROXMOX_SSH_HOST", api.ip().to_string()),
            ("PROXMOX_SSH_PORT", self.port.to_string()),
            ("PROXMOX_SSH_USER", "root".into()),
            ("PROXMOX_SSH_KEY", file(KEY_FILE)),
            ("PROXMOX_SSH_NODES", String::new()),
            ("PROXMOX_SSH_HOST_KEYS", "accept-new".into()),
            ("PROXMOX_SSH_KNOWN_HOSTS", file("known_hosts")),
            ("PROXMOX_SSH_GLOBAL_KNOWN_HOSTS", file("ssh_known_hosts")),
            ("PROXMOX_STATE_DIR", file("state")),
            ("PROXMOX_VM_SSH_USER", String::new()),
            ("PROXMOX_VM_SSH_KEY", String::new()),
            ("PROXMOX_VM_SSH_JUMP", "1".into()),
        ]
    }
}

async fn serve(listener: TcpListener, network: Arc<Network>, stop: CancellationToken) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((socket, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let entry = Host::Node(network.shared.state().entry_node().to_owned());
        connection::accept(network.clone(), entry, socket, &stop);
    }
}

struct Network {
    shared: Arc<Shared>,
    pending_logins: Mutex<BTreeMap<Host, Arc<Semaphore>>>,
}

impl Network {
    fn begin_login(&self, host: &Host) -> Option<OwnedSemaphorePermit> {
        let mut hosts = self.pending_logins.lock();
        let room = hosts.entry(host.clone()).or_insert_with(|| Arc::new(Semaphore::new(PENDING_LOGINS)));
        room.clone().try_acquire_owned().ok()
    }

    /// The fault that is due on `SSH /<node or vmid>/<event>`.
    fn fault(&self, host: &Host, event: &str) -> Option<Action> {
        self.shared.faults().fire(Stage::Wire, "SSH", &format!("/{host}/{event}")).map(|fault| fault.action)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Node(String),
    Vm(Vmid),
}

impl Host {
    fn at(address: &str, state: &State) -> Option<Self> {
        let mut nodes = state.nodes.iter();
        let node = nodes.find(|(name, node)| *name == address || node.ip.as_deref() == Some(address));
        node.map(|(name, _)| Self::Node(name.clone())).or_else(|| {
            let mut running = state.qemu.iter().filter(|(_, vm)| vm.is_running());
            running.find(|(vmid, vm)| vm.address(**vmid) == address).map(|(vmid, _)| Self::Vm(*vmid))
        })
    }

    /// `None` while it does not answer.
    fn sshd(&self, state: &State) -> Option<Sshd> {
        let online = |name: &String| state.nodes.get(name).filter(|node| node.is_online());
        let sshd = match self {
            Self::Node(name) => &online(name)?.sshd,
            Self::Vm(vmid) => {
                &state
                    .qemu
                    .get(vmid)
                    .filter(|vm| vm.status == Power::Running && online(&vm.node).is_some())?
                    .sshd
            }
        };
        sshd.running.then(|| sshd.clone())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Vm(vmid) => vmid.fmt(f),
        }
    }
}
