//! A new container.

use super::{NewGuest, NewId, Settings};
use crate::{
    ids::DnsName,
    tools::{
        common::{
            Gibibytes, choose_node, key_stem, new_disk, prelude::*, space_needed, warn_if_short_of_space,
        },
        config::{is_host_path, needs_root},
    },
};

/// Creates a container from an OS template; proxmox_list_templates lists them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateContainer {
    hostname: DnsName,
    /// Such as local:vztmpl/x.tar.zst.
    ostemplate: Volid,
    #[serde(flatten)]
    new: NewGuest,
    /// MiB, default 512.
    #[schemars(range(min = 16), extend("default" = 512))]
    memory: Option<u32>,
    /// Default 1.
    #[schemars(range(min = 1), extend("default" = 1))]
    cores: Option<u32>,
    /// GiB, default 8.
    #[schemars(extend("default" = "8"))]
    rootfs_size: Option<Gibibytes>,
    /// The value of net0.
    #[schemars(extend("default" = "name=eth0,bridge=vmbr0,ip=dhcp"))]
    net: Option<String>,
    /// Default true.
    #[serde(default = "yes")]
    unprivileged: bool,
    /// Default nesting=1.
    features: Option<String>,
    /// Root's password.
    password: Option<String>,
    /// Root's public keys, one a line.
    ssh_public_keys: Option<String>,
}

impl Change for CreateContainer {
    const NAME: &str = "proxmox_create_container";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str =
        r#"{"hostname": "wiki", "ostemplate": "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst"}"#;
    const STARTS_TASK: bool = true;

    async fn plan(mut self, pve: &Reader) -> Result<Plan> {
        let settings = self.settings()?;
        let root = settings.value("rootfs").and_then(|rootfs| new_disk("rootfs", rootfs));
        let storage = root.map_or(self.new.storage.clone(), |(storage, _)| storage);
        let node = choose_node(pve, self.new.node.clone(), &[&storage], &[&self.ostemplate]).await?;
        let id = NewId::choose(pve, self.new.vmid).await?;
        let guest = Guest { vmid: id.vmid, node, kind: GuestKind::Lxc };
        warn_if_short_of_space(pve, &guest.node, space_needed(&settings)).await;
        let endpoint = self
            .new
            .request(&guest, &settings)
            .with("ostemplate", &self.ostemplate)
            .with("password", self.password)
            .with("ssh-public-keys", self.ssh_public_keys.map(|keys| keys.replace("\r\n", "\n")));
        let create = Step::post(endpoint, format!("Create {guest}, named {}", self.hostname));
        let steps = [create].into_iter().chain(self.new.start_step(&guest));
        let plan = Plan::new(steps, guest.reply(json!({ "hostname": self.hostname })));
        let refusal = needs_root(guest.kind, &settings, &json!({ "unprivileged": self.unprivileged }));
        Ok(id.claimed_by(plan.likely_failure(refusal)))
    }
}

impl CreateContainer {
    fn settings(&mut self) -> Result<Settings> {
        let storage = self.new.storage.clone();
        let mut settings = self.new.settings(&[
            ("hostname", &self.hostname),
            ("rootfs", &self.rootfs_size.as_ref().map(|size| format!("{storage}:{size}"))),
            ("memory", &self.memory),
            ("cores", &self.cores),
            ("net0", &self.net),
            // Always sent, since the default differs between PVE 8 and 9.
            ("unprivileged", &self.unprivileged),
            ("features", &self.features),
        ])?;
        let mut mounts = settings.iter().filter(|(key, _)| matches!(key_stem(key), "rootfs" | "mp"));
        if let Some((key, _)) =
            mounts.find(|(key, value)| new_disk(key, value).is_none() && !is_host_path(value))
        {
            return Err(Error::input(format!(
                "`set`: {key} must be a new volume, STORAGE:GIB, since the template is unpacked over it. Attach an \
                 existing one afterwards, with proxmox_update_container_config."
            )));
        }
        settings.default_to("rootfs", format!("{storage}:8"));
        settings.default_to("memory", 512);
        settings.default_to("cores", 1);
        settings.default_to("net0", "name=eth0,bridge=vmbr0,ip=dhcp");
        // Nesting is on, as in the web interface, because systemd needs it. Only root may switch it on for a
        // privileged container.
        settings.default_to("features", self.unprivileged.then_some("nesting=1"));
        Ok(settings)
    }
}
