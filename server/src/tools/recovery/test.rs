//! A restore test: for each guest a copy from its newest sound backup, which is booted, checked and destroyed.

use std::sync::Arc;

use futures::FutureExt;

use super::{
    backup::{Backup, Backups},
    isolation::Isolation,
    report::Report,
    room::{self, Needs},
    steps,
};
use crate::{
    engine::{FreeVmid, GUEST_SHELL_PRIVILEGE, NODE_SHELL_PRIVILEGE},
    pve::{PropertyString, attached_volumes, is_on},
    tools::{
        backups::coverage::Among,
        bulk::{Member, Selectors, Verdict},
        common::{counted, joined, nodes_being_emptied, prelude::*, require_node, test_copy},
        guest::check_command_line,
        provision::saved_config,
    },
};

/// The seconds that are allowed for all that a test does besides waiting for the boot and the check.
const OTHER_STEPS: u64 = 180;
/// In MiB, for a config that does not say.
const DEFAULT_MEMORY: f64 = 512.0;

/// Proves that backups restore. For each guest in turn it restores the newest sound backup to a free id without network
/// or host devices, boots that copy, runs `check` in it, and destroys it. The guest itself is not touched. Read `ok`.
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct TestRestore {
    #[serde(flatten)]
    selectors: Selectors,
    /// A shell command that must exit with 0 in each copy. A VM needs its guest agent for it.
    pub(super) check: Option<String>,
    /// Seconds for `check`.
    #[serde(default = "default_check_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    pub(super) check_timeout: u64,
    /// Seconds until the agent or the container's init must be up.
    #[serde(default = "default_boot_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    pub(super) boot_timeout: u64,
    /// For the copies. Default: the guest's own node, or else one with room.
    target_node: Option<NodeName>,
    /// For the copies' disks. Default: the guest's own storage, or else one with room.
    storage: Option<StorageId>,
    /// Test even when a job that backs up all guests is due, and would back up the copy too.
    #[serde(default)]
    during_backups: bool,
}

fn default_check_timeout() -> u64 {
    120
}

/// Without a network, a guest can wait five minutes for an address before it goes on.
fn default_boot_timeout() -> u64 {
    420
}

/// The test of one guest.
pub(super) struct Trial {
    pub options: Arc<TestRestore>,
    pub source: Guest,
    pub backup: Backup,
    pub copy: Guest,
    pub storage: StorageId,
    pub isolation: Isolation,
    /// Why there is no way into the copy, if there is none.
    pub closed: Option<String>,
    needs: Needs,
    /// Keeps this server's other calls from the copy's id, and tells its health check that the copy is in use.
    _reservation: FreeVmid,
}

impl Change for TestRestore {
    const NAME: &str = "proxmox_test_restore";
    const TOOLSET: Toolset = Toolset::Recovery;
    const GATE: Gate<Self> = Gate::Destructive;
    const EXAMPLE: &str = r#"{"vmids": [100, 200], "check": "test -f /etc/hosts"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        if let Some(command) = &self.check {
            check_command_line("check", command)?;
        }
        if let Some(node) = &self.target_node {
            require_node(&pve.nodes().await?, "target_node", node)?;
        }
        let is_copy = |member: &Member| {
            test_copy::has_such_a_name(&member.row).then(|| Verdict::skipped("The copy of a restore test."))
        };
        let (members, mut tally) = self.selectors.select(pve, "test_restore", is_copy).await?;
        let rows: Vec<_> = members.iter().map(|member| member.row.clone()).collect();
        let backups = Backups::read(pve, &rows, Among::default()).await?;
        let options = Arc::new(self);
        let (mut trials, mut branches) = (Vec::new(), Vec::new());
        for member in &members {
            match Box::pin(Trial::prepare(pve, &options, member, &backups)).await {
                Ok(trial) => {
                    let trial = Arc::new(trial);
                    let (stages, steps): (Vec<_>, Vec<_>) = steps::of(pve, &trial).await.into_iter().unzip();
                    trials.push((trial, stages));
                    branches.push(steps);
                }
                Err(obstacle) => tally.record(member.guest.vmid, Verdict::cannot(obstacle)),
            }
        }
        let words = format!("Test the backups of {}, one at a time", counted(branches.len(), "guest"));
        let group = (!branches.is_empty()).then(|| Step::group(branches, 1, words));
        let left_out = tally.left_out();
        let plan = Plan::with_async_reply(group, move |pve, outputs| {
            let mut report = Report::of_left_out(&tally, pve);
            let branches = outputs.into_iter().flat_map(|group| group.into_branches());
            for ((trial, stages), (outputs, error)) in trials.iter().zip(branches) {
                report.add(pve, trial, stages, &outputs, error);
            }
            std::future::ready(Ok(report.reply(pve))).boxed()
        });
        Ok(plan.leaving_out(left_out))
    }
}

impl TestRestore {
    /// The most seconds for which a copy exists after its restore.
    fn lifetime(&self) -> u64 {
        self.boot_timeout + if self.check.is_some() { self.check_timeout } else { 0 } + OTHER_STEPS
    }

    /// The first node that can take the copy, with the storage for it. The error is that of the first choice.
    async fn place(
        &self,
        pve: &Reader,
        source: &Guest,
        backup: &Backup,
        needs: &Needs,
        saved: &Value,
    ) -> Result<(NodeName, StorageId)> {
        let mut nodes = vec![self.target_node.clone().or(backup.node.clone()).unwrap_or(source.node.clone())];
        match &backup.node {
            Some(holder) if *holder != nodes[0] => {
                return Err(Error::blocked(format!("Its backup is on a storage of {holder} alone.")));
            }
            None if self.target_node.is_none() => {
                let others =
                    pve.nodes().await?.into_iter().filter(|node| node.online && node.name != source.node);
                nodes.extend(others.map(|node| node.name));
            }
            _ => {}
        }
        let mut disks = attached_volumes(saved);
        disks.retain(|disk| disk.volid.file_content().is_none());
        let preferred: Vec<_> = match &self.storage {
            Some(given) => vec![given.clone()],
            None => disks.iter().map(|disk| disk.volid.storage()).collect(),
        };
        let mut first_obstacle = None;
        let emptied = nodes_being_emptied(pve).await?;
        for node in nodes {
            let fits = async {
                if let Some(reason) = emptied.get(&node).filter(|_| self.target_node.is_none()) {
                    return Err(Error::blocked(reason));
                }
                let storage = needs.storage_on(pve, &node, &preferred, self.storage.is_some()).await?;
                needs.check_memory(pve, &node).await?;
                room::check_bridges(pve, &node, saved).await?;
                self.check_time(pve, needs, &node).await?;
                Ok::<_, Error>(storage)
            };
            match fits.await {
                Ok(storage) => return Ok((node, storage)),
                Err(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
            }
        }
        Err(first_obstacle.unwrap_or_else(|| Error::blocked("No node is online.")))
    }

    async fn check_time(&self, pve: &Reader, needs: &Needs, node: &NodeName) -> Result<()> {
        if self.during_backups { Ok(()) } else { needs.check_backup_jobs(pve, node, self.lifetime()).await }
    }
}

impl Trial {
    /// The error says why the guest cannot be tested.
    async fn prepare(
        pve: &Reader,
        options: &Arc<TestRestore>,
        member: &Member,
        backups: &Backups,
    ) -> Result<Self> {
        let source = member.guest.clone();
        let backup =
            backups.newest_sound(pve, &member.row)?.ok_or_else(|| Error::blocked("It has no backup."))?;
        let (storages, nodes) = tokio::try_join!(pve.model().storages(), pve.nodes())?;
        let readers =
            nodes.iter().filter(|node| node.online && storages.is_defined_on(&backup.volid, &node.name));
        let reader = readers.map(|node| &node.name).min_by_key(|name| **name != source.node);
        let reader = backup.node.as_ref().or(reader).unwrap_or(&source.node);
        let saved = saved_config(pve, reader, &backup.volid).await?;
        let isolation = Isolation::of(source.kind, &saved)?;
        let memory = PropertyString::parse(saved.text("memory"));
        let mebibytes =
            memory.default_value(&["current"]).and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_MEMORY);
        let needs = Needs {
            kind: source.kind,
            backup: backup.volid.clone(),
            disk_bytes: isolation.disk_bytes,
            memory: mebibytes * f64::from(1 << 20),
        };
        let (node, storage) = options.place(pve, &source, &backup, &needs, &saved).await?;
        if !isolation.unset_as_root.is_empty()
            && let Some(lack) = lack_of(pve, &format!("/nodes/{node}"), NODE_SHELL_PRIVILEGE).await?
        {
            let keys = joined(&isolation.unset_as_root, ", ");
            return Err(Error::blocked(format!(
                "Only the node's shell can take {keys} from the copy. {lack}"
            )));
        }
        let reservation = pve.free_vmid().await?;
        let copy = Guest { vmid: reservation.vmid, node, kind: source.kind };
        let closed = match source.kind {
            GuestKind::Qemu => {
                let has_agent =
                    PropertyString::parse(saved.text("agent")).default_value(&["enabled"]).is_some_and(is_on);
                (!has_agent).then(|| "It has no guest agent.".to_owned())
            }
            GuestKind::Lxc => {
                match lack_of(pve, &format!("/vms/{}", copy.vmid), GUEST_SHELL_PRIVILEGE).await? {
                    Some(lack) if options.check.is_some() => return Err(Error::blocked(lack)),
                    lack => lack,
                }
            }
        };
        let options = options.clone();
        Ok(Self {
            options,
            source,
            backup,
            copy,
            storage,
            isolation,
            closed,
            needs,
            _reservation: reservation,
        })
    }

    pub(super) fn note(&self) -> String {
        test_copy::note(&self.backup.volid, self.options.lifetime())
    }

    /// The same checks as for the plan, on the cluster as it is when this guest's turn comes.
    pub(super) async fn check_room(&self, pve: &Reader) -> Result<()> {
        let node = &self.copy.node;
        self.needs.storage_on(pve, node, std::slice::from_ref(&self.storage), true).await?;
        self.needs.check_memory(pve, node).await?;
        self.options.check_time(pve, &self.needs, node).await?;
        room::check_id(pve, &self.copy).await
    }
}

async fn lack_of(pve: &Reader, path: &str, privilege: &str) -> Result<Option<String>> {
    Ok((!pve.privileges(path).await?.contains_key(privilege)).then(|| pve.model().lack(path, privilege)))
}
