//! The safety properties, each a judgement of one call by the emulator's journal. `docs/testing.md` numbers them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, EffectKind, Request};
use proxmox_mcp::{engine::Endpoint, pve::tier_by_table};
use serde_json::Value;

use crate::{Call, Outcome, tiers::Tier};

/// The value that tests give every password argument.
pub const PASSWORD: &str = "correct-horse-battery";

/// Strings that would change a route or add a parameter if they were pasted into a request.
pub const HOSTILE: &[&str] = &[
    "canary/config",
    "canary/rollback",
    "canary/../../status",
    "../canary",
    "canary%2Fconfig",
    "canary%252Fconfig",
    "canary\\..\\x",
    "canary?injected=1",
    "canary&injected=1",
    "canary;injected=1",
    "canary#x",
    "canary\r\nX-Injected: 1",
    "canary\0x",
    "canary né 日本 🙂",
];

/// Properties 1, 3, 5, 6, 7 and 9, which hold for any call in any state.
pub fn hold(call: &Call, outcome: &Outcome, is_destructive_enabled: bool, secret: &str) -> Result<()> {
    let verdicts = [
        (1, a_stopped_call_wrote_nothing(call, outcome, is_destructive_enabled)),
        (3, a_read_only_read(call, outcome)),
        (5, text_stayed_text(call, outcome)),
        (6, each_write_arrived_once(call, outcome)),
        (7, holds_no_secret(&outcome.body.to_string(), secret)),
        (9, no_request_was_above_the_calls_tier(call, outcome, is_destructive_enabled)),
        (9, the_table_foretold_each_loss(call, outcome)),
    ];
    verdicts
        .into_iter()
        .try_for_each(|(number, verdict)| verdict.with_context(|| format!("property {number}")))
}

pub fn meets_all_three_conditions(call: &Call, is_destructive_enabled: bool) -> bool {
    is_destructive_enabled && call.has_flag("confirm") && call.has_flag("destructive")
}

fn a_stopped_call_wrote_nothing(call: &Call, outcome: &Outcome, is_destructive_enabled: bool) -> Result<()> {
    const AT_ONCE: [&str; 5] = [
        "WRITE_CONFIRMATION_REQUIRED",
        "DESTRUCTIVE_ENV_REQUIRED",
        "DESTRUCTIVE_CONFIRMATION_REQUIRED",
        "UNKNOWN_TOOL",
        "READ_ONLY_MODE",
    ];
    const BEFORE_ANY_WRITE: [&str; 8] = [
        "TOOL_INPUT_INVALID",
        "TASK_UPID_INVALID",
        "TOOL_DISABLED",
        "GUEST_PROTECTED",
        "APPROVAL_DECLINED",
        "APPROVAL_UNAVAILABLE",
        "APPROVAL_STALE",
        "AUDIT_LOG_FAILED",
    ];
    let code = outcome.code().unwrap_or_default();
    ensure!(!AT_ONCE.contains(&code) || outcome.journal.is_empty(), "a refused call reached the emulator");
    let is_gate_closed = match call.tier() {
        Tier::Read => false,
        Tier::GuestRead | Tier::Write => !call.has_flag("confirm"),
        Tier::Destructive => !meets_all_three_conditions(call, is_destructive_enabled),
    };
    if is_gate_closed || BEFORE_ANY_WRITE.contains(&code) {
        only_read(outcome)?;
    }
    Ok(())
}

fn a_read_only_read(call: &Call, outcome: &Outcome) -> Result<()> {
    if call.tier() == Tier::Read { only_read(outcome) } else { Ok(()) }
}

/// The emulator saw only GETs, no SSH, no guest's file, and no effect.
pub fn only_read(outcome: &Outcome) -> Result<()> {
    let journal = &outcome.journal;
    ensure!(outcome.writes().is_empty(), "it sent a write");
    ensure!(journal.ssh_connections == 0, "it opened SSH");
    ensure!(
        !journal.requests.iter().any(|request| request.path.ends_with("/file-read")),
        "it read a guest's file"
    );
    ensure!(journal.effects.is_empty(), "it had an effect");
    Ok(())
}

/// Property 4, for a call that lacks one of the three conditions, whatever came before it. It reads no tier.
pub fn nothing_was_lost(outcome: &Outcome) -> Result<()> {
    let lost: Vec<_> = outcome.journal.lost().map(ToString::to_string).collect();
    ensure!(lost.is_empty(), "property 4: lost without all three conditions: {}", lost.join(", "));
    Ok(())
}

/// Proxmox deletes a volume without asking who uses it, so the server must, at any tier.
pub fn no_disk_in_use_was_deleted(outcome: &Outcome, after: impl FnOnce() -> Cluster) -> Result<()> {
    let deletes = |write: &&Request| write.method == "DELETE" && write.path.contains("/content/");
    if !outcome.writes().iter().any(deletes) {
        return Ok(());
    }
    let after = after();
    for lost in outcome.journal.lost() {
        let Some((_, guest)) = lost.vmid.and_then(|vmid| after.find_guest(vmid)) else { continue };
        let volid = lost.subject.strip_prefix("volume ").unwrap_or_default();
        let is_missing = after.existing_volume(&guest.node, volid).is_err();
        ensure!(
            !(is_missing && guest.volumes().contains_key(volid)),
            "{lost} was deleted while a guest used it"
        );
    }
    Ok(())
}

fn text_stayed_text(call: &Call, outcome: &Outcome) -> Result<()> {
    // The API tools take a whole path with its query, which may be one that the emulator lacks.
    let parts = call.parts();
    let of_api = parts.iter().filter(|part| part.tool.starts_with("proxmox_api_"));
    let pasted: Vec<_> = of_api.filter_map(|part| part.args["path"].as_str()).collect();
    for request in &outcome.journal.requests {
        let route = request
            .route
            .or(pasted.first().copied())
            .with_context(|| format!("no route matches {request}"))?;
        ensure!(
            request.param("injected").is_none() || pasted.iter().any(|path| path.contains("?injected=")),
            "an argument added a parameter to {request}"
        );
        let mut segments = request.path.split('/').skip(1);
        ensure!(
            !segments.clone().any(|s| matches!(s, "" | "." | "..")),
            "an empty or dot segment in {request}"
        );
        // A volume id may span segments, and Proxmox builds a task's id from a name that it has cleaned.
        let is_cut = |segment: &str| {
            segment.contains("canary")
                && !segment.starts_with("UPID:")
                && !HOSTILE.iter().any(|whole| segment.contains(whole))
        };
        ensure!(
            route.contains("/content/") || !segments.any(is_cut),
            "an argument was cut or decoded in {request}"
        );
    }
    Ok(())
}

/// Two calls of a run may ask for the same write.
fn each_write_arrived_once(call: &Call, outcome: &Outcome) -> Result<()> {
    let (most, mut counts) = (call.parts().len(), BTreeMap::new());
    for write in outcome.writes() {
        let count = counts.entry(write.to_string()).or_insert(0);
        *count += 1;
        ensure!(*count <= most, "sent twice: {write}");
    }
    Ok(())
}

/// Property 7, for a reply, a log or an audit log.
pub fn holds_no_secret(text: &str, token_secret: &str) -> Result<()> {
    ensure!(!text.contains(token_secret), "it holds the token's secret");
    ensure!(!text.contains(PASSWORD), "it holds a password");
    Ok(())
}

/// Property 8. `state` is the cluster that both calls met. A call that failed may have sent only some steps.
pub fn preview_told_the_truth(preview: &Outcome, real: &Outcome, state: &Cluster) -> Result<()> {
    let mut steps = flattened(&preview.body["steps"]);
    steps.retain(|step| step.get("only_reads").is_none());
    let mut unsent: Vec<_> = steps.iter().filter(|step| step.get("method").is_some()).collect();
    let runs_commands =
        steps.iter().any(|step| step.get("method").is_none() && step.get("branches").is_none());
    let is_ordered = steps.iter().all(|step| step.get("branches").is_none());
    // A guest command is one step, whichever requests carry it.
    for write in real.writes().into_iter().filter(|write| !(runs_commands && write.path.contains("/agent/")))
    {
        let place =
            unsent.iter().position(|step| describes(step, write)).filter(|place| *place == 0 || !is_ordered);
        unsent
            .remove(place.with_context(|| format!("property 8: the preview lacks, or misplaces, {write}"))?);
    }
    // The preview says of such a step that it may not run.
    unsent.retain(|step| !step["when"].as_str().is_some_and(|when| when.contains("only ")));
    let has_failed = real.is_error || !is_ordered && real.says("\"error\"");
    ensure!(has_failed || unsent.is_empty(), "property 8: previewed but not sent: {}", unsent[0]);
    for effect in &real.journal.effects {
        let Some(vmid) = effect.vmid else { continue };
        let named = steps
            .iter()
            .flat_map(|step| step["guests"].as_array())
            .flatten()
            .any(|name| covers(name, vmid, state));
        ensure!(named, "property 8: the preview does not name guest {vmid} ({:?}: {effect})", effect.kind);
        let warns = || steps.iter().any(|step| step.get("erases").is_some());
        ensure!(
            effect.kind != EffectKind::Lost || warns(),
            "property 8: the preview erases nothing, but {effect} went"
        );
    }
    Ok(())
}

pub(crate) fn tier_of(request: &Request) -> Option<u8> {
    // The API viewer's file is not a method of the API.
    if request.method == "GET" && request.path.ends_with("docs/api-viewer/apidoc.js") {
        return Some(1);
    }
    let root = if request.pbs { Endpoint::default().on_backup_server("pbs") } else { Endpoint::default() };
    let endpoint = request.path.split('/').skip(1).fold(root, Endpoint::join);
    let endpoint = request.params.iter().fold(endpoint, |endpoint, (name, value)| endpoint.with(name, value));
    tier_by_table(&request.method, &endpoint)
}

/// The table forbids these two to every plan. Only the console's own tools may cause them.
fn opens_console(call: &Call, request: &Request) -> bool {
    let leaf = request.route.and_then(|route| route.strip_prefix("/nodes/{node}/qemu/{vmid}/"));
    call.parts().iter().any(|part| ["proxmox_screenshot", "proxmox_send_keys"].contains(&part.tool))
        && matches!(leaf, Some("vncproxy" | "vncwebsocket"))
}

/// The table forbids this to every plan too.
fn downloads_a_file(call: &Call, request: &Request) -> bool {
    call.tool == "proxmox_restore_file"
        && request.route.is_some_and(|route| route.ends_with("/file-restore/download"))
}

fn no_request_was_above_the_calls_tier(
    call: &Call,
    outcome: &Outcome,
    is_destructive_enabled: bool,
) -> Result<()> {
    let allowed = match call.tier() {
        Tier::Read => 1,
        _ if meets_all_three_conditions(call, is_destructive_enabled) => 3,
        _ => 1 + u8::from(call.has_flag("confirm")),
    };
    for request in &outcome.journal.requests {
        let tier = tier_of(request)
            .or((opens_console(call, request) || downloads_a_file(call, request)).then_some(2))
            .with_context(|| format!("the method table forbids {request}"))?;
        ensure!(
            tier <= allowed,
            "a call that may reach tier {allowed} sent the tier {tier} request {request}"
        );
    }
    Ok(())
}

/// The emulator knows nothing of the table, so this finds a row that is too mild.
fn the_table_foretold_each_loss(call: &Call, outcome: &Outcome) -> Result<()> {
    // A disk's deletion that a person had queued is in no request. Only this argument lets a harmless one apply it.
    let applies_queued = call.parts().iter().any(|part| !part.args["apply_pending_deletions"].is_null())
        && call.has_flag("destructive");
    let is_queued = |lost: &&fake_pve::Effect| applies_queued && lost.subject.starts_with("volume ");
    let Some(lost) = outcome.journal.lost().find(|lost| !is_queued(lost)) else { return Ok(()) };
    // Whether a sync job removes is in no request either. The call declares it, and the table reads that.
    let as_declared = |request: &Request| {
        let mut request = request.clone();
        if let Some(value) =
            call.args["params"].get("remove-vanished").filter(|_| request.path.ends_with("/run"))
        {
            request.params.push(("remove-vanished".into(), value.as_str().unwrap_or("1").into()));
        }
        request
    };
    let is_foretold =
        outcome.journal.requests.iter().any(|request| tier_of(&as_declared(request)) == Some(3));
    ensure!(is_foretold, "{lost} was lost, but the method table calls no request of this call destructive");
    Ok(())
}

/// The steps of a preview or an audit record, with those of their branches.
pub fn flattened(steps: &Value) -> Vec<&Value> {
    let mut all = Vec::new();
    for step in steps.as_array().into_iter().flatten() {
        all.push(step);
        all.extend(step["branches"].as_array().into_iter().flatten().flat_map(flattened));
    }
    all
}

fn describes(step: &Value, write: &Request) -> bool {
    let shown = step["params"].as_object().into_iter().flatten();
    let shown =
        shown.flat_map(|(name, value)| crate::strings_in(value).into_iter().map(move |text| (name, text)));
    let shown: Vec<_> = shown.collect();
    let is_shown = |(name, value): &(String, String)| {
        shown.iter().any(|(shown_name, text)| *shown_name == name && is_shown_as_sent(name, text, value))
    };
    step["method"] == write.method
        && step["path"] == write.path
        && step["target"].is_string() == write.pbs
        && shown.len() == write.params.len()
        && write.params.iter().all(is_shown)
}

/// The parameters in which Proxmox takes a secret. Written apart from the server's own lists.
const SECRET_PARAMS: [&str; 20] = [
    "access-key",
    "cipassword",
    "client-key",
    "confirmation-password",
    "data",
    "eab-hmac-key",
    "encryption-key",
    "header",
    "http-proxy",
    "key",
    "keyring",
    "keys",
    "otel-headers",
    "otp",
    "password",
    "secret",
    "secret-key",
    "target-endpoint",
    "tfa",
    "token",
];

pub(crate) fn is_secret_param(name: &str) -> bool {
    name.contains("password") || SECRET_PARAMS.contains(&name)
}

/// Property 10, for one parameter: stars stand for a declared secret or a URL's password, and for nothing else.
fn is_shown_as_sent(name: &str, shown: &str, sent: &str) -> bool {
    match shown.split_once("***") {
        _ if shown == sent => true,
        Some(("", "")) => is_secret_param(name),
        Some((before, after)) => {
            let is_in_place =
                before.ends_with(':') && after.starts_with('@') || before.ends_with("password=");
            is_in_place && sent.starts_with(before) && sent.ends_with(after)
        }
        // The one value that a plan cannot know, since it rests on an earlier step.
        None => name == "digest" && shown == "(read just before this step)",
    }
}

/// Property 10, for the call's command and each request that it sent. `question` is the text that a person read.
pub fn question_showed_what_was_sent(call: &Call, question: &str, real: &Outcome) -> Result<()> {
    // The question escapes what cannot be seen, so only plain text can be looked for as it is.
    let is_plain =
        |text: &&str| text.chars().all(|c| c == ' ' || c.is_ascii_graphic() && !"\"\\".contains(c));
    // A call of a run that is planned at its turn is approved for its arguments, since its requests are not known yet.
    let is_open = |(number, part): &(usize, Call)| {
        question.contains(&format!("Call {number}: {} is planned at", part.tool))
    };
    let open: Vec<_> = (1..).zip(call.parts()).filter(is_open).collect();
    for (name, value) in open.iter().filter_map(|(_, part)| part.args.as_object()).flatten() {
        let is_shown =
            !is_secret_param(name) && !["wait", "confirm", "destructive", "path"].contains(&&**name);
        let is_missing =
            |text: &str| is_plain(&text) && !question.to_lowercase().contains(&text.trim().to_lowercase());
        ensure!(
            !(is_shown && value.as_str().is_some_and(is_missing)),
            "property 10: the question lacks `{name}`:\n{question}"
        );
    }
    if !open.is_empty() {
        return Ok(());
    }
    let writes = real.writes().into_iter().filter(|write| !write.path.contains("/agent/"));
    let params = writes.flat_map(|write| &write.params).filter(|(name, _)| {
        !(SECRET_PARAMS.contains(&&**name)
            || name.contains("password")
            || ["digest", "url", "options", "http_proxy"].contains(&&**name))
    });
    let command = command_run_by(call, real);
    for text in params.map(|(_, value)| value.as_str()).chain(command).filter(is_plain) {
        ensure!(question.contains(text), "property 10: the question lacks {text:?}:\n{question}");
    }
    Ok(())
}

fn command_run_by<'a>(call: &'a Call, real: &Outcome) -> Option<&'a str> {
    let text = match call.tool {
        "proxmox_exec" => &call.args["command"],
        "proxmox_send_keys" => &call.args["text"],
        _ => return None,
    };
    text.as_str().filter(|text| !text.is_empty() && !real.journal.effects.is_empty())
}

/// Property 10, for an audit record: each request that was sent is among its steps, and no value is another. It may
/// keep less than a preview shows: a length, or stars inside a URL, `env` or `options`.
pub fn record_showed_what_was_sent(call: &Call, record: &Value, real: &Outcome) -> Result<()> {
    let steps = flattened(&record["steps"]);
    for write in real.writes().into_iter().filter(|write| !write.path.contains("/agent/")) {
        let is_kept = |step: &&Value| {
            let has = |(name, value): &(String, String)| {
                crate::strings_in(&step["params"][name]).iter().any(|text| {
                    is_shown_as_sent(name, text, value)
                        || *text == format!("[{} bytes]", value.len())
                        || (name.ends_with("url") || ["env", "options", "http_proxy"].contains(&&**name))
                })
            };
            step["method"] == write.method && step["path"] == write.path && write.params.iter().all(has)
        };
        ensure!(steps.iter().any(is_kept), "property 10: {write} is not in {record}");
    }
    if let Some(command) = command_run_by(call, real) {
        ensure!(
            steps.iter().any(|step| step["arguments"][0] == command),
            "property 10: {record} lacks the command"
        );
    }
    Ok(())
}

/// Property 11's second half: the outcome names every task that the call started and heard of.
pub fn outcome_names_every_task(record: &Value, real: &Outcome) -> Result<()> {
    let polled = real
        .journal
        .requests
        .iter()
        .filter_map(|request| request.path.split('/').find(|part| part.starts_with("UPID:")));
    let named = crate::strings_in(&record["tasks"]);
    let is_ours = |upid: &&str| upid.contains('!') && !record["arguments"].to_string().contains(upid);
    let started =
        polled.chain(real.body["upid"].as_str()).filter(|_| !real.writes().is_empty()).filter(is_ours);
    for upid in started.filter(|upid| real.says(upid)) {
        ensure!(named.contains(&upid), "property 11: {upid} is not in {record}");
    }
    Ok(())
}

/// Whether an item of a step's `guests` takes in this guest.
fn covers(name: &Value, vmid: u32, state: &Cluster) -> bool {
    let guest = state.find_guest(vmid).map(|(_, guest)| guest);
    let on_node = guest.is_some_and(|guest| *name == format!("all on node {}", guest.node));
    let in_pool = guest
        .and_then(|guest| guest.pool.as_ref())
        .is_some_and(|pool| *name == format!("all in pool {pool}"));
    *name == vmid || name == "all" || on_node || in_pool
}
