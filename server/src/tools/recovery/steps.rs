//! The steps of one guest's restore test.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::test::Trial;
use crate::{
    engine::{
        NodeJob, Output,
        guest::{Argv, GuestCommand, Input},
    },
    error::{Cause, Kind},
    tools::{
        common::{joined, prelude::*, test_copy},
        guest::command_line,
        power,
    },
};

const LONGEST_RESTORE: Duration = Duration::from_secs(24 * 3600);
/// For a backup job that has picked the copy up, and for a restore whose reply was lost.
const LONGEST_LOCK: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const MOST_FAILED_READS: u32 = 3;
/// The restore's place among the steps. Only the check for room comes before it.
const RESTORE: usize = 1;

/// The part of a test that a step belongs to.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Room,
    Restore,
    Isolation,
    Boot,
    Check,
    CleanUp,
}

pub(super) async fn of(pve: &Reader, trial: &Arc<Trial>) -> Vec<(Stage, Step)> {
    let (copy, options, isolation) = (&trial.copy, &trial.options, &trial.isolation);
    let room = look(trial, format!("Check again that there is room for {copy}"), |trial, pve, _| {
        async move { trial.check_room(pve).await.map(|()| Value::Null) }.boxed()
    });
    // A restore that fails can leave a guest behind, so the clean-up has to follow it too.
    let restored = Step::check("Go on only if the restore has succeeded", |_, earlier| {
        std::future::ready(earlier[RESTORE].error.clone().map_or(Ok(Value::Null), Err)).boxed()
    });
    let mut steps =
        vec![(Stage::Room, room), (Stage::Restore, restore(trial).may_fail()), (Stage::Restore, restored)];

    if !isolation.unset.is_empty() {
        let endpoint = copy.at(&["config"]).with("delete", joined(&isolation.unset, ","));
        let words = format!("Take {} from {copy}", joined(&isolation.unset, ", "));
        steps.push((Stage::Isolation, Step::put(endpoint, words)));
    }
    if !isolation.unset_as_root.is_empty() {
        let words =
            format!("Take {} from {copy}, which no token may do", joined(&isolation.unset_as_root, ", "));
        let job = NodeJob::Unset { guest: copy.clone(), keys: isolation.unset_as_root.clone() };
        steps.push((Stage::Isolation, pve.step_on_node(&copy.node, job, words).await));
    }
    let verify = look(trial, format!("Verify that {copy} can touch nothing real"), |trial, pve, _| {
        verify(trial, pve).boxed()
    });
    steps.push((Stage::Isolation, verify));

    steps.push((Stage::Boot, power::start(copy).cancellable()));
    if trial.closed.is_none() && copy.kind == GuestKind::Lxc {
        let command = GuestCommand {
            route: pve.route_without_network(copy).await,
            argv: Argv::script(include_str!("scripts/await_init.sh"), []),
            input: Input::Content(Vec::new()),
            timeout: Duration::from_secs(options.boot_timeout),
            keep: None,
        };
        steps.push((
            Stage::Boot,
            Step::command(command, format!("In {copy}, wait for init")).may_fail().cancellable(),
        ));
    }
    let booted = look(trial, format!("See that {copy} is up"), |trial, pve, earlier| {
        booted(trial, pve, earlier).boxed()
    });
    steps.push((Stage::Boot, booted));

    if let Some(check) = options.check.as_ref().filter(|_| trial.closed.is_none()) {
        let route = pve.route_without_network(copy).await;
        let command = command_line(route, check.clone(), options.check_timeout);
        let step = Step::command(command, format!("In {copy}, run the check")).judged_by(|output, _| {
            match output.finished.as_ref().map(|finished| finished.exit_code) {
                Some(0) => Ok(()),
                code => Err(Error::blocked(format!("`check` exited with {}.", json!(code)))),
            }
        });
        steps.push((Stage::Check, step.cancellable()));
    }

    let clean_up = clean_up(trial, steps.len());
    steps.extend(clean_up.map(|step| (Stage::CleanUp, step.as_clean_up())));
    steps
}

type Look = for<'a> fn(Arc<Trial>, &'a Reader, &'a [Output]) -> BoxFuture<'a, Result<Value>>;

fn look(trial: &Arc<Trial>, words: String, read: Look) -> Step {
    let trial = trial.clone();
    Step::check(words, move |pve, earlier| read(trial.clone(), pve, earlier))
}

/// It never has `force`, so Proxmox refuses it if the id is taken.
fn restore(trial: &Trial) -> Step {
    let Trial { source, backup, copy, storage, isolation, .. } = trial;
    let endpoint = api!["nodes", copy.node, copy.kind.api_name()]
        .with("vmid", copy.vmid)
        .with(copy.kind.pick("archive", "ostemplate"), &backup.volid)
        .with_flag("restore", copy.kind == GuestKind::Lxc)
        .with("storage", storage)
        .with(copy.kind.pick("name", "hostname"), test_copy::name(source.vmid))
        .with("description", trial.note());
    let endpoint = isolation
        .settings(storage)
        .into_iter()
        .fold(endpoint, |endpoint, (key, value)| endpoint.with(&key, value));
    Step::post(endpoint, format!("Restore {} as {copy}, with its links down", backup.volid))
        .needing_task()
        .awaited_up_to(LONGEST_RESTORE)
}

async fn verify(trial: Arc<Trial>, pve: &Reader) -> Result<Value> {
    let config = pve.model().read_object(trial.copy.at(&["config"])).await?;
    if !is_marked(&trial, &config) {
        return Err(Error::blocked(format!(
            "{} was not started, since it lacks the copy's description.",
            trial.copy
        )));
    }
    trial.isolation.verify(pve, &trial.copy, &config).await.map(|()| Value::Null)
}

fn is_marked(trial: &Trial, config: &Value) -> bool {
    config.text("description").trim() == trial.note()
}

/// Gives `is_proven` and the `evidence`.
async fn booted(trial: Arc<Trial>, pve: &Reader, earlier: &[Output]) -> Result<Value> {
    let sign_of_life = match (&trial.closed, trial.copy.kind, earlier.last()) {
        (Some(reason), ..) => Err(reason.clone()),
        (None, GuestKind::Lxc, Some(waited)) => of_init(&trial, waited)?,
        (None, ..) => of_agent(&trial, pve).await?,
    };
    check_running(pve, &trial.copy).await?;
    Ok(match sign_of_life {
        Ok(evidence) => json!({ "is_proven": true, "evidence": evidence }),
        Err(reason) => {
            let unchecked = if trial.options.check.is_some() { " So `check` was not run." } else { "" };
            let evidence =
                format!("Proxmox runs it, but nothing shows that its system came up. {reason}{unchecked}");
            json!({ "is_proven": false, "evidence": evidence })
        }
    })
}

/// What shows that the system is up, or why there was no way to look.
type SignOfLife = std::result::Result<String, String>;

fn of_init(trial: &Trial, waited: &Output) -> Result<SignOfLife> {
    match (&waited.error, &waited.finished) {
        (Some(error), _) if error.kind == Kind::SshTimeout => {
            Err(Error::blocked(format!("Its init had not finished after {} s.", trial.options.boot_timeout)))
        }
        // That this server cannot get in says nothing against the backup.
        (Some(error), _) if trial.options.check.is_none() => Ok(Err(error.message.clone())),
        (Some(error), _) => Err(error.clone()),
        (None, finished) => {
            let said = finished.iter().flat_map(|finished| [&finished.stdout, &finished.stderr]);
            let said = joined(said.map(|stream| stream.excerpt(500).text), " ");
            let said = joined(said.split_whitespace(), " ");
            if finished.as_ref().is_some_and(|finished| finished.exit_code == 0) {
                return Ok(Ok(said));
            }
            Err(Error::blocked(format!("Its system did not come up. {said}")))
        }
    }
}

async fn of_agent(trial: &Trial, pve: &Reader) -> Result<SignOfLife> {
    let (copy, seconds) = (&trial.copy, trial.options.boot_timeout);
    let mut polls = pve.polls(LONGEST_PAUSE).until(Instant::now() + Duration::from_secs(seconds));
    let mut silence = String::new();
    while polls.next().await {
        match pve.get(copy.at(&["agent", "info"])).await {
            Ok(info) if info["result"].is_object() => {
                let system = pve.get(copy.at(&["agent", "get-osinfo"])).await.unwrap_or_default();
                let name = system["result"]["pretty-name"].as_str().map(|name| format!(" from {name:.100}"));
                return Ok(Ok(format!("Its guest agent answers{}.", name.unwrap_or_default())));
            }
            Ok(_) => {}
            Err(error) if error.kind == Kind::Http(403) && trial.options.check.is_none() => {
                return Ok(Err(error.message));
            }
            Err(error) if error.kind == Kind::Http(403) => return Err(error),
            Err(error) => silence = error.message,
        }
        check_running(pve, copy).await?;
        pve.report_progress(format!("Waiting for the agent of {copy}"));
    }
    Err(Error::blocked(format!("Its guest agent did not answer within {seconds} s. {silence}").trim_end()))
}

async fn check_running(pve: &Reader, copy: &Guest) -> Result<()> {
    let status = pve.model().read_object(copy.at(&["status", "current"])).await?;
    match status["qmpstatus"].as_str().unwrap_or(status.text("status")) {
        "running" => Ok(()),
        state => Err(Error::blocked(format!("It did not keep running: it is {state}."))),
    }
}

/// `first` is the place that the first of these steps will have.
fn clean_up(trial: &Arc<Trial>, first: usize) -> [Step; 3] {
    let copy = &trial.copy;
    let words = format!("Verify that {copy} is this test's own, with no disk that the test did not make");
    let remains = look(trial, words, |trial, pve, earlier| remains(trial, pve, &earlier[RESTORE]).boxed());
    let found = move |key: &'static str| move |earlier: &[Output]| earlier[first].data.flag(key);
    // Even a stop whose reply is lost has most often worked, and Proxmox destroys no guest that runs.
    let stop = power::hard_stop(copy, &Value::Null).only_if("it runs", found("is_running")).may_fail();
    let endpoint = copy.at(&[]).with("destroy-unreferenced-disks", false);
    let destroy = Step::delete(endpoint, format!("Destroy {copy}"))
        .erasing([format!("{copy}, the copy that this call makes")])
        .only_if("the restore has made it", found("exists"));
    [remains, stop, destroy]
}

/// Tells whether a copy `exists` and `is_running`. Fails if it must not be destroyed.
async fn remains(trial: Arc<Trial>, pve: &Reader, restore: &Output) -> Result<Value> {
    let copy = &trial.copy;
    let has_task = restore
        .error
        .as_ref()
        .is_none_or(|error| error.kind == Kind::TaskFailed || error.detail("upid").is_some());
    let has_ended = restore.error.as_ref().is_none_or(|error| error.kind == Kind::TaskFailed);
    let was_refused =
        |error: &Error| error.is(Cause::IdTaken) || (!has_task && error.kind != Kind::OutcomeUnknown);
    if restore.error.as_ref().is_some_and(was_refused) {
        return Ok(Value::Null);
    }
    let Some(config) = once_unlocked(pve, copy, has_ended).await? else { return Ok(Value::Null) };
    // Proxmox leaves an empty config behind when the restore of a VM fails.
    let is_empty = config.as_object().is_some_and(|config| config.keys().all(|key| key == "digest"));
    let is_remnant = is_empty && has_task && restore.error.is_some();
    if !is_marked(&trial, &config) && !is_remnant {
        return match restore.error {
            Some(_) => Ok(Value::Null),
            None => Err(Error::blocked("Its description has changed, so someone may want to keep it.")),
        };
    }
    let strange = trial.isolation.strange_disks(pve, copy, &config).await;
    if !strange.is_empty() {
        let disks = joined(strange, ", ");
        return Err(Error::blocked(format!(
            "Destroying it would erase {disks}, which this test did not make."
        )));
    }
    let status = pve.get(copy.at(&["status", "current"])).await.unwrap_or_default();
    Ok(json!({ "exists": true, "is_running": status["status"] != "stopped" }))
}

/// The config at the copy's id, once no task holds it. `None` if the id is free.
async fn once_unlocked(pve: &Reader, copy: &Guest, has_restore_ended: bool) -> Result<Option<Value>> {
    let (mut polls, mut failures) = (pve.polls(LONGEST_PAUSE).until(Instant::now() + LONGEST_LOCK), 0);
    while polls.next().await {
        let config = match pve.model().read_object(copy.at(&["config"])).await {
            Ok(config) => config,
            Err(_) if pve.is_vmid_free(copy.vmid).await.unwrap_or(false) => return Ok(None),
            Err(error) if failures == MOST_FAILED_READS => return Err(error),
            Err(_) => {
                failures += 1;
                continue;
            }
        };
        match config.text("lock") {
            "" => return Ok(Some(config)),
            "backup" => {}
            "create" if !has_restore_ended => {}
            lock => return Err(Error::blocked(format!("It is locked ({lock})."))),
        }
        pve.report_progress(format!("Waiting for the lock of {copy}"));
    }
    Err(Error::blocked("It has been locked for an hour."))
}
