//! A new VM: blank, from an installer, or from a cloud image.

use super::{NewGuest, NewId};
use crate::{
    engine::Endpoint,
    ids::DnsName,
    tools::{
        common::{Gibibytes, choose_node, prelude::*},
        config::encode_ssh_keys,
        disks,
    },
};

/// Creates a VM. With `image` it imports and grows a cloud image and sets up cloud-init, ready to boot. To copy a
/// template, use proxmox_clone_resource.
#[derive(Deserialize, JsonSchema)]
pub struct CreateVm {
    name: DnsName,
    #[serde(flatten)]
    new: NewGuest,
    /// MiB, default 2048.
    #[serde(default = "memory")]
    #[schemars(range(min = 16))]
    memory: u32,
    /// Default 2.
    #[serde(default = "cores")]
    #[schemars(range(min = 1))]
    cores: u32,
    /// Installer, such as local:iso/x.iso.
    iso: Option<Volid>,
    /// Cloud image, such as local:import/x.qcow2.
    image: Option<Volid>,
    /// GiB, default 32.
    #[serde(default = "disk_size")]
    disk_size: Gibibytes,
    /// The value of net0.
    #[serde(default = "net")]
    net: String,
    /// Enable the guest agent.
    #[serde(default)]
    agent: bool,
    /// SCSI controller.
    scsihw: Option<String>,
    /// Such as order=scsi0;ide2.
    boot: Option<String>,
    /// ovmf is UEFI.
    bios: Option<Bios>,
    /// Such as q35.
    machine: Option<String>,
    /// Type, such as host.
    cpu: Option<String>,
    /// CPU sockets.
    #[schemars(range(min = 1))]
    sockets: Option<u32>,
    /// Cloud-init user.
    ciuser: Option<String>,
    /// Its password.
    cipassword: Option<String>,
    /// Its public keys, one a line.
    sshkeys: Option<String>,
    /// ip=dhcp, or ip=CIDR,gw=IP.
    ipconfig0: Option<String>,
    /// DNS servers.
    nameserver: Option<String>,
    /// DNS domain.
    searchdomain: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Bios {
    Seabios,
    Ovmf,
}

fn memory() -> u32 {
    2048
}

fn cores() -> u32 {
    2
}

fn disk_size() -> Gibibytes {
    Gibibytes::whole(32)
}

fn net() -> String {
    "model=virtio,bridge=vmbr0".to_owned()
}

impl Change for CreateVm {
    const NAME: &str = "proxmox_create_vm";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"name": "app", "image": "local:import/debian-12-genericcloud-amd64.qcow2",
        "ciuser": "admin", "agent": true, "start": true, "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let sources: Vec<_> = self.iso.iter().chain(&self.image).collect();
        let node = choose_node(pve, self.new.node.clone(), &[&self.new.storage], &sources).await?;
        let id = NewId::choose(pve, self.new.vmid).await?;
        let guest = Guest { vmid: id.vmid, node, kind: GuestKind::Qemu };
        let mut steps =
            vec![Step::post(self.request(&guest), format!("Create {guest}, named {}", self.name))];
        if let Some(image) = &self.image {
            if self
                .image_bytes(pve, &guest.node, image)
                .await
                .is_none_or(|bytes| bytes <= self.disk_size.bytes())
            {
                steps.push(disks::resize(&guest, "scsi0", &self.disk_size.as_disk_size()));
            } else {
                pve.warn(format!("{image} is larger than `disk_size`, so the disk has the image's size."));
            }
        }
        steps.extend(self.new.start_step(&guest));
        Ok(id.claimed_by(Plan::new(steps, guest.reply(json!({ "name": self.name })))))
    }
}

impl CreateVm {
    fn request(&self, guest: &Guest) -> Endpoint {
        let storage = &self.new.storage;
        let disk = match &self.image {
            Some(image) => format!("{storage}:0,import-from={image}"),
            None => format!("{storage}:{}", self.disk_size),
        };
        let is_uefi = self.bios == Some(Bios::Ovmf);
        let for_image = |value: &'static str| self.image.as_ref().map(|_| value);
        let endpoint = self
            .new
            .request(guest)
            .with("name", &self.name)
            .with("memory", self.memory)
            .with("cores", self.cores)
            .with("sockets", self.sockets)
            .with("cpu", &self.cpu)
            .with("machine", &self.machine)
            .with("bios", self.bios.map(|_| if is_uefi { "ovmf" } else { "seabios" }))
            // Without this disk, UEFI forgets its boot entries at every stop.
            .with("efidisk0", is_uefi.then(|| format!("{storage}:1,efitype=4m")))
            .with("scsi0", disk)
            .with("ide2", self.iso.as_ref().map(|iso| format!("{iso},media=cdrom")))
            .with("net0", &self.net)
            .with_flag("agent", self.agent)
            // Cloud kernels lack a driver for the default controller, and many hang without a serial port.
            .with("scsihw", self.scsihw.as_deref().or(for_image("virtio-scsi-single")))
            .with("boot", self.boot.as_deref().or(for_image("order=scsi0")))
            .with("serial0", for_image("socket"))
            .with("vga", for_image("serial0"))
            .with("ostype", for_image("l26"));
        let cloud_init = [
            ("ciuser", self.ciuser.clone()),
            ("cipassword", self.cipassword.clone()),
            ("sshkeys", self.sshkeys.as_deref().map(encode_ssh_keys)),
            ("ipconfig0", self.ipconfig0.clone().or(for_image("ip=dhcp").map(String::from))),
            ("nameserver", self.nameserver.clone()),
            ("searchdomain", self.searchdomain.clone()),
        ];
        if cloud_init.iter().all(|(_, value)| value.is_none()) {
            return endpoint;
        }
        // The settings reach the guest only through this drive. Under UEFI an IDE one shows up too late.
        let slot = if self.iso.is_some() || is_uefi { "scsi1" } else { "ide2" };
        let endpoint = endpoint.with(slot, format!("{storage}:cloudinit"));
        cloud_init.into_iter().fold(endpoint, |endpoint, (key, value)| endpoint.with(key, value))
    }

    async fn image_bytes(&self, pve: &Reader, node: &NodeName, image: &Volid) -> Option<f64> {
        let content = api!["nodes", node, "storage", image.storage(), "content"].with("content", "import");
        pve.rows(content, &[]).await.ok()?.iter().find(|row| row["volid"] == **image)?.number("size")
    }
}
