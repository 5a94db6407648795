//! What a `vzdump` task does: one guest after another, going on past those that fail.

use super::State;
use super::guest::{Guest, GuestRef, Kind, Vmid, disks};
use super::pbs::Access;
use super::retention::Retention;
use super::storage::Storage;
use super::values::{Props, Size, Time};
use super::volumes::{Volid, Volume};
use super::worker::Log;
use crate::error::{ApiError, ApiResult, ensure};

pub struct BackupRun {
    pub node: String,
    pub who: String,
    pub storage: String,
    pub vmids: Vec<Vmid>,
    /// Whether it was asked for all guests, and so passes over those that `who` may not back up.
    pub all: bool,
    /// The parameters of the request.
    pub options: Props,
}

/// The storage that a run writes to.
struct Target {
    storage: Storage,
    retention: Option<Retention>,
    free: u64,
}

impl BackupRun {
    pub fn perform(mut self, state: &mut State, log: &mut Log) -> ApiResult<()> {
        let mut target = self.open_target(state)?;
        log.line(format!("INFO: starting new backup job: {}", self.command_line()));
        let permitted = |vmid: &Vmid| match state.find_guest(*vmid) {
            Some(_) => state.require(&self.who, &format!("/vms/{vmid}"), "VM.Backup"),
            None => Ok(()),
        };
        if !self.all {
            self.vmids.iter().try_for_each(permitted)?;
        }
        self.vmids.retain(|vmid| permitted(vmid).is_ok());
        let (mut failed, clock) = (false, state.now.format("%F %T"));
        for &vmid in &self.vmids {
            match self.back_up(state, log, &mut target, vmid) {
                Ok(()) => {
                    log.line(format!("INFO: Finished Backup of VM {vmid} (00:00:01)"));
                    log.line(format!("INFO: Backup finished at {clock}"));
                }
                Err(error) => {
                    failed = true;
                    log.line(format!("ERROR: Backup of VM {vmid} failed - {error}"));
                    log.line(format!("INFO: Failed at {clock}"));
                }
            }
        }
        log.line(format!(
            "INFO: Backup job finished {}",
            if failed { "with errors" } else { "successfully" }
        ));
        ensure!(!failed, "job errors");
        Ok(())
    }

    fn open_target(&self, state: &State) -> ApiResult<Target> {
        let id = &self.storage;
        let storage = state
            .active_storage(&self.node, id)
            .map_err(|error| error.prefixed(&format!("could not activate storage '{id}': ")))?;
        ensure!(
            storage.holds("backup"),
            "could not get storage information for '{id}': can't use storage '{id}' for backups - wrong content type"
        );
        state.check_datastore_of(id, Access::Write)?;
        let setting = self.options.text("prune-backups").or(storage.options.text("prune-backups"));
        Ok(Target {
            storage: storage.clone(),
            retention: setting.and_then(Retention::parse),
            free: state.usage(&self.node, id).available(),
        })
    }

    fn command_line(&self) -> String {
        let named = self.options.iter().filter(|(key, _)| *key != "vmid");
        let ids = self.options.get("vmid").map(|ids| ids.replace(',', " "));
        let words = ids.into_iter().chain(named.map(|(key, value)| format!("--{key} {value}")));
        format!("vzdump {}", words.collect::<Vec<_>>().join(" "))
    }

    fn back_up(&self, state: &mut State, log: &mut Log, target: &mut Target, vmid: Vmid) -> ApiResult<()> {
        let at = state.locate(vmid).filter(|at| at.node == self.node);
        let at = at.ok_or_else(|| ApiError::failed(format!("unable to find VM '{vmid}'")))?;
        let asked_mode = self.options.text("mode").unwrap_or("snapshot");
        ensure!(
            asked_mode != "stop" || state.managed_by_ha(at.kind, vmid).is_none_or(|ha| ha.state != "started"),
            "Cannot execute a backup with stop mode on a HA managed and enabled Service. Use snapshot mode or disable the Service."
        );
        self.check_backup_limit(state, target, &at)?;

        let guest = state.guest(&at)?.clone();
        log.line(format!("INFO: Starting Backup of VM {vmid} ({})", at.kind.name()));
        log.line(format!("INFO: Backup started at {}", state.now.format("%F %T")));
        log.line(format!("INFO: status = {}", if guest.is_running() { "running" } else { "stopped" }));
        guest.check_unlocked(at.kind)?;
        state.check_quorum()?;
        log.line(format!("INFO: backup mode: {}", if guest.is_running() { asked_mode } else { "stop" }));
        log.line(format!("INFO: {} Name: {}", at.kind.label(), guest.name(at.kind, vmid)));
        let data = included_data(state, log, &at, &guest)?;

        let restart = asked_mode == "stop" && guest.is_running();
        if restart {
            log.line("INFO: stopping virtual guest");
            state.shut_down_guest(&at, false)?;
        }
        // A stopped VM is started, paused, so that QEMU can read its disks.
        if at.kind == Kind::Qemu && !guest.is_running() {
            state.apply_pending(&at)?;
        }
        let written = self.write_archive(state, log, target, &at, data);
        if restart {
            state.start_guest(&at)?;
            log.line("INFO: guest is online again after 1 seconds");
        }
        written?;
        if let Some(retention) = target.retention.as_ref().filter(|_| self.prunes()) {
            target.free += self.prune(state, log, retention, &at);
        }
        Ok(())
    }

    fn prunes(&self) -> bool {
        self.options.text("remove") != Some("0")
    }

    fn check_backup_limit(&self, state: &State, target: &Target, at: &GuestRef) -> ApiResult<()> {
        let count =
            |protected| self.backups_of(state, at).filter(|(_, old)| old.protected == protected).count();
        if self.options.flag("protected") {
            // A negative setting, which means no limit, does not parse.
            if let Some(limit) = target.storage.options.number::<usize>("max-protected-backups") {
                let id = &self.storage;
                ensure!(
                    count(true) < limit,
                    "The number of protected backups per guest is limited to {limit} on storage '{id}'"
                );
            }
        } else if let Some(limit) = target.retention.as_ref().map(Retention::limit) {
            ensure!(
                self.prunes() || count(false) < limit,
                "There is a max backup limit of {limit} enforced by the target storage or the vzdump parameters. Either increase the limit or delete old backups."
            );
        }
        Ok(())
    }

    fn backups_of<'a>(
        &self,
        state: &'a State,
        at: &GuestRef,
    ) -> impl Iterator<Item = (&'a String, &'a Volume)> + use<'a> {
        let (id, vmid, place) = (&self.storage, at.vmid, state.place(&self.node, &self.storage));
        let files = format!("{id}:backup/vzdump-{}-{vmid}-", at.kind.name());
        let snapshots = format!("{id}:backup/{}/{vmid}/", at.kind.pick("vm", "ct"));
        state.volumes.starting_with(place, files).chain(state.volumes.starting_with(place, snapshots))
    }

    fn write_archive(
        &self,
        state: &mut State,
        log: &mut Log,
        target: &mut Target,
        at: &GuestRef,
        data: Size,
    ) -> ApiResult<()> {
        let (place, on_server) = (state.place(&self.node, &self.storage), target.storage.is_backup_server());
        // The clock can stand still here, while no two real backups of a guest start in one second.
        let mut time = state.now;
        while self.backups_of(state, at).any(|(volid, _)| Volid(volid).backup_time() == Some(time)) {
            time = time.plus(1);
        }
        let compression = self.options.text("compress").unwrap_or("0");
        let volid = target.storage.backup_id(&self.storage, at.kind, at.vmid, time, compression);
        if on_server {
            let snapshot = Volid(&volid).name().trim_start_matches("backup/");
            log.line(format!("INFO: creating Proxmox Backup Server archive '{snapshot}'"));
        } else {
            log.line(format!("INFO: creating vzdump archive '{}'", target.storage.path_of(Volid(&volid))));
        }
        let stored = archive_size(data);
        if stored.0 > target.free {
            log.line("zstd: error 70 : Write error : cannot write block : No space left on device");
            let failure = at
                .kind
                .pick("vma_queue_write: write error - Broken pipe", "command 'tar' failed: exit code 70");
            return Err(ApiError::failed(failure));
        }
        target.free -= stored.0;
        if !on_server {
            log.line(format!("INFO: archive file size: {}MB", stored.0 >> 20));
        }
        let guest = state.guest(at)?;
        let volume = Volume {
            // A backup server reports the size before compression.
            size: if on_server { data } else { stored },
            notes: self.options.text("notes-template").map(|template| notes(template, state, at, guest)),
            protected: self.options.flag("protected"),
            config: guest.archived_config(),
            os: guest.os.clone(),
            ..Volume::default()
        };
        state.volumes.insert(place, &volid, volume);
        Ok(())
    }

    /// Gives the bytes that it freed.
    fn prune(&self, state: &mut State, log: &mut Log, retention: &Retention, at: &GuestRef) -> u64 {
        log.line(format!("INFO: prune older backups with retention: {retention}"));
        // A file that was renamed has no time in its name, and is left alone like a protected one.
        let candidates = self.backups_of(state, at).filter(|(_, volume)| !volume.protected);
        let dated = candidates.filter_map(|(volid, _)| Some((Volid(volid).backup_time()?, volid.clone())));
        let (surplus, place) = (retention.surplus(dated.collect()), state.place(&self.node, &self.storage));
        let mut freed = 0;
        for volid in &surplus {
            log.line(format!("INFO: removing backup '{volid}'"));
            freed += state.volumes.get(place, volid).map_or(0, |volume| volume.size.0);
            state.volumes.erase(place, volid);
        }
        log.line(format!("INFO: pruned {} backup(s) not covered by keep-retention policy", surplus.len()));
        freed
    }
}

/// What a compressed backup of partly filled disks takes.
pub fn archive_size(disks: Size) -> Size {
    Size(disks.0 / 32 * 5)
}

/// The size of the disks that go into the backup, each of which must be within reach.
fn included_data(state: &State, log: &mut Log, at: &GuestRef, guest: &Guest) -> ApiResult<Size> {
    let mut total = 0_u64;
    for (key, disk) in disks(&guest.config) {
        if !disk.is_image() || disk.is_cloud_init() || key.starts_with("unused") || key == "vmstate" {
            continue;
        }
        let (volid, by_default) = (&disk.volume, !key.starts_with("mp"));
        if !disk.options.text("backup").map_or(by_default, |_| disk.options.flag("backup")) {
            log.line(format!("INFO: exclude disk '{key}' '{volid}' (backup=no)"));
            continue;
        }
        state.active_storage(&at.node, Volid(volid).storage())?;
        let volume = state.volumes.get(state.place(&at.node, volid), volid);
        let size = volume.ok_or_else(|| ApiError::failed(format!("no such volume '{volid}'")))?.size;
        log.line(match at.kind {
            Kind::Qemu => format!("INFO: include disk '{key}' '{volid}' {size}"),
            Kind::Lxc => {
                let path = disk.options.text("mp").unwrap_or("/");
                format!("INFO: including mount point {key} ('{path}') in backup")
            }
        });
        total = total.saturating_add(size.0);
    }
    Ok(Size(total))
}

const NOTE_VARIABLES: [&str; 4] = ["cluster", "guestname", "node", "vmid"];

pub fn check_notes_template(template: &str) -> Result<(), String> {
    if template.contains('\n') {
        return Err("contains a line feed".into());
    }
    for part in template.split(r"\\") {
        if let Some(escaped) = part.split('\\').skip(1).find(|rest| !rest.starts_with('n')) {
            let character: String = escaped.chars().take(1).collect();
            return Err(format!("unexpected escape sequence '\\{character}'"));
        }
    }
    let variables = template.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    let mut names = variables.filter(|name| !name.is_empty() && !name.contains([' ', '{', '}']));
    names
        .find(|name| !NOTE_VARIABLES.contains(name))
        .map_or(Ok(()), |name| Err(format!("unknown variable '{name}'")))
}

fn notes(template: &str, state: &State, at: &GuestRef, guest: &Guest) -> String {
    let unescaped =
        template.split(r"\\").map(|part| part.replace(r"\n", "\n")).collect::<Vec<_>>().join(r"\");
    let cluster = state.name.clone().unwrap_or_else(|| "standalone node".into());
    let values = [cluster, guest.name(at.kind, at.vmid), at.node.clone(), at.vmid.to_string()];
    let pairs = NOTE_VARIABLES.iter().zip(values);
    pairs.fold(unescaped, |text, (name, value)| text.replace(&format!("{{{{{name}}}}}"), &value))
}

impl Guest {
    /// The config that a backup holds: without what refers to snapshots, locks or detached disks.
    pub fn archived_config(&self) -> Props {
        let mut config = self.config.clone();
        config.retain(|key, _| {
            !key.starts_with("unused") && !matches!(key.as_str(), "lock" | "parent" | "vmstate")
        });
        config
    }
}

impl Storage {
    /// The volume id of a backup on this storage, whose own id is `id`.
    pub fn backup_id(&self, id: &str, kind: Kind, vmid: Vmid, time: Time, compression: &str) -> String {
        if self.is_backup_server() {
            return format!("{id}:backup/{}/{vmid}/{}", kind.pick("vm", "ct"), time.format("%FT%TZ"));
        }
        let suffix = match compression {
            "zstd" => ".zst",
            "gzip" => ".gz",
            "1" | "lzo" => ".lzo",
            _ => "",
        };
        let (stamp, archive) = (time.format("%Y_%m_%d-%H_%M_%S"), kind.pick("vma", "tar"));
        format!("{id}:backup/vzdump-{}-{vmid}-{stamp}.{archive}{suffix}", kind.name())
    }
}
