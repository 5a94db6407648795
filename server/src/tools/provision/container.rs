//! A new container.

use super::{NewGuest, NewId};
use crate::{
    ids::DnsName,
    tools::common::{Gibibytes, choose_node, prelude::*},
};

/// Creates a container from an OS template; proxmox_list_templates lists them.
#[derive(Deserialize, JsonSchema)]
pub struct CreateContainer {
    hostname: DnsName,
    /// Such as local:vztmpl/x.tar.zst.
    ostemplate: Volid,
    #[serde(flatten)]
    new: NewGuest,
    /// MiB, default 512.
    #[serde(default = "memory")]
    #[schemars(range(min = 16))]
    memory: u32,
    /// Default 1.
    #[serde(default = "cores")]
    #[schemars(range(min = 1))]
    cores: u32,
    /// GiB, default 8.
    #[serde(default = "rootfs_size")]
    rootfs_size: Gibibytes,
    /// The value of net0.
    #[serde(default = "net")]
    net: String,
    /// Default true.
    #[serde(default = "yes")]
    unprivileged: bool,
    /// A token may set only nesting=1.
    features: Option<String>,
    /// Root's password.
    password: Option<String>,
    /// Root's public keys, one a line.
    ssh_public_keys: Option<String>,
}

fn memory() -> u32 {
    512
}

fn cores() -> u32 {
    1
}

fn rootfs_size() -> Gibibytes {
    Gibibytes::whole(8)
}

fn net() -> String {
    "name=eth0,bridge=vmbr0,ip=dhcp".to_owned()
}

impl Change for CreateContainer {
    const NAME: &str = "proxmox_create_container";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str =
        r#"{"hostname": "wiki", "ostemplate": "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let node = choose_node(pve, self.new.node.clone(), &[&self.new.storage], &[&self.ostemplate]).await?;
        let id = NewId::choose(pve, self.new.vmid).await?;
        let guest = Guest { vmid: id.vmid, node, kind: GuestKind::Lxc };
        let endpoint = self
            .new
            .request(&guest)
            .with("hostname", &self.hostname)
            .with("ostemplate", &self.ostemplate)
            .with("rootfs", format!("{}:{}", self.new.storage, self.rootfs_size))
            .with("memory", self.memory)
            .with("cores", self.cores)
            .with("net0", self.net)
            // Always sent, since the default differs between PVE 8 and 9.
            .with("unprivileged", self.unprivileged)
            .with("features", self.features)
            .with("password", self.password)
            .with("ssh-public-keys", self.ssh_public_keys.map(|keys| keys.replace("\r\n", "\n")));
        let create = Step::post(endpoint, format!("Create {guest}, named {}", self.hostname));
        let steps = [create].into_iter().chain(self.new.start_step(&guest));
        Ok(id.claimed_by(Plan::new(steps, guest.reply(json!({ "hostname": self.hostname })))))
    }
}
