//! A new VM: blank, from an installer, or from a cloud image.

use super::{
    NewGuest, NewId, Settings,
    appliance::Appliance,
    hardware::{self, DEFAULT_DISK_GIB, Drives, Host},
};
use crate::{
    ids::DnsName,
    tools::{
        common::{Gibibytes, choose_node, prelude::*, space_needed, warn_if_short_of_space},
        config::{disks, needs_root},
    },
};

/// Creates a VM, with defaults to suit `ostype`. With `image` it imports and grows a cloud image and sets up
/// cloud-init. To copy a template, use proxmox_clone_resource.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateVm {
    name: DnsName,
    #[serde(flatten)]
    new: NewGuest,
    /// Default l26, Linux. win11 adds UEFI and TPM.
    ostype: Option<OsType>,
    /// MiB, default 2048; win11 4096.
    #[schemars(range(min = 16), extend("default" = 2048))]
    memory: Option<u32>,
    /// Default 2.
    #[schemars(range(min = 1), extend("default" = 2))]
    cores: Option<u32>,
    /// Installer, such as local:iso/x.iso.
    iso: Option<Volid>,
    /// VirtIO drivers, for Windows.
    drivers_iso: Option<Volid>,
    /// Cloud image or .ova, such as local:import/x.qcow2.
    image: Option<Volid>,
    /// GiB, default 32.
    #[schemars(extend("default" = "32"))]
    disk_size: Option<Gibibytes>,
    /// The value of net0.
    #[schemars(extend("default" = "model=virtio,bridge=vmbr0"))]
    net: Option<String>,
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

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Bios {
    Seabios,
    Ovmf,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OsType {
    L26,
    L24,
    Win11,
    Win10,
    Win8,
    Win7,
    Wvista,
    W2k8,
    W2k3,
    W2k,
    Wxp,
    Solaris,
    Other,
}

impl Change for CreateVm {
    const NAME: &str = "proxmox_create_vm";
    const TOOLSET: Toolset = Toolset::Provision;
    const GATE: Gate<Self> = Gate::DestructiveIf("`set` has a device or folder of the host", |vm| {
        // The tier is the same on every node.
        let request = vm.new.set.as_ref().map(|set| set.add_to(api!["nodes", "any", "qemu"]));
        request.is_some_and(|request| crate::pve::methods::is_destructive("POST", &request))
    });
    const EXAMPLE: &str = r#"{"name": "app", "image": "local:import/debian-12-genericcloud-amd64.qcow2",
        "ciuser": "admin", "agent": true, "start": true, "wait": true}"#;
    const STARTS_TASK: bool = true;

    async fn plan(mut self, pve: &Reader) -> Result<Plan> {
        let mut settings = self.settings()?;
        let storage = &self.new.storage;
        let sources: Vec<_> = [&self.iso, &self.drivers_iso, &self.image].into_iter().flatten().collect();
        let node = choose_node(pve, self.new.node.clone(), &[storage], &sources).await?;
        let appliance = match self.image.take_if(|image| Appliance::is_one(image)) {
            Some(file) => Some(Appliance::read(pve, &node, file).await?),
            None => None,
        };
        if let Some(appliance) = &appliance {
            appliance.add_hardware(&mut settings);
            appliance.add_working_storage(pve, &node, &mut settings).await?;
        }
        let host = Host::read(pve, &node, storage, settings.value("ostype") == Some("win11")).await?;
        if let Some(appliance) = &appliance {
            appliance.add_disks(&mut settings, storage, &host)?;
        }
        let drives = Drives {
            storage,
            disk_size: self.disk_size.as_ref().map(ToString::to_string),
            image: self.image.as_ref(),
            has_appliance: appliance.is_some(),
            iso: self.iso.as_ref(),
            drivers_iso: self.drivers_iso.as_ref(),
        };
        let boot_disk = hardware::complete(&mut settings, &drives, &host)?;
        let id = NewId::choose(pve, self.new.vmid).await?;
        let guest = Guest { vmid: id.vmid, node, kind: GuestKind::Qemu };

        let set_password = password_step(pve, &guest, &mut settings);
        let create =
            Step::post(self.new.request(&guest, &settings), format!("Create {guest}, named {}", self.name));
        let mut steps = Vec::from_iter([create].into_iter().chain(set_password));
        let mut needed = space_needed(&settings);
        if let Some(image) = &self.image {
            let size = self.disk_size.clone().unwrap_or_else(|| Gibibytes::whole(DEFAULT_DISK_GIB));
            let image_bytes = image_bytes(pve, &guest.node, image).await.unwrap_or_default();
            *needed.entry(storage.clone()).or_default() += size.bytes().max(image_bytes);
            if image_bytes <= size.bytes() {
                steps.push(disks::resize(&guest, boot_disk, &size.as_disk_size(), None));
            } else {
                pve.warn(format!("{image} is larger than `disk_size`, so the disk has the image's size."));
            }
        }
        for (index, disk) in appliance.iter().flat_map(Appliance::disks).enumerate() {
            let size = self.disk_size.as_ref().filter(|_| index == 0);
            *needed.entry(storage.clone()).or_default() += size.map_or(0.0, Gibibytes::bytes).max(disk.bytes);
            match size {
                Some(size) if size.bytes() >= disk.bytes => {
                    steps.push(disks::resize(&guest, disk.key, &size.as_disk_size(), None))
                }
                Some(_) => {
                    pve.warn("The appliance's boot disk is larger than `disk_size`, and keeps its size.")
                }
                None => {}
            }
        }
        steps.extend(self.new.start_step(&guest));
        warn_if_short_of_space(pve, &guest.node, needed).await;
        let plan = Plan::new(steps, guest.reply(json!({ "name": self.name })));
        Ok(id.claimed_by(plan.likely_failure(needs_root(guest.kind, &settings, &Value::Null))))
    }
}

impl CreateVm {
    fn settings(&mut self) -> Result<Settings> {
        self.new.settings(&[
            ("name", &self.name),
            ("ostype", &self.ostype.map(word)),
            ("memory", &self.memory),
            ("cores", &self.cores),
            ("sockets", &self.sockets),
            ("cpu", &self.cpu),
            ("machine", &self.machine),
            ("bios", &self.bios.map(word)),
            ("net0", &self.net),
            ("agent", &self.agent.then_some(true)),
            ("scsihw", &self.scsihw),
            ("boot", &self.boot),
            ("ciuser", &self.ciuser),
            ("cipassword", &self.cipassword),
            ("sshkeys", &self.sshkeys),
            ("ipconfig0", &self.ipconfig0),
            ("nameserver", &self.nameserver),
            ("searchdomain", &self.searchdomain),
        ])
    }
}

/// Takes the password out of the create request, which would store it in clear. Only an update hashes it.
fn password_step(pve: &Reader, guest: &Guest, settings: &mut Settings) -> Option<Step> {
    let password = settings.take("cipassword")?;
    if hardware::is_windows(settings) {
        pve.warn("Proxmox stores the cloud-init password of a Windows VM in clear. Change it after the first login.");
    }
    let endpoint = guest.at(&["config"]).with("cipassword", password);
    Some(Step::put(endpoint, format!("Set the cloud-init password of {guest}")))
}

async fn image_bytes(pve: &Reader, node: &NodeName, image: &Volid) -> Option<f64> {
    let content = api!["nodes", node, "storage", image.storage(), "content"].with("content", "import");
    pve.rows(content, &[]).await.ok()?.iter().find(|row| row["volid"] == **image)?.number("size")
}
