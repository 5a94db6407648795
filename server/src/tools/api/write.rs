//! Any change that has no tool of its own.

use futures::FutureExt;

use super::{
    backups::Forecast,
    losses::{check_maintenance, check_pruning, erased_by},
    never_sent,
    path::{self, Params, Verb, address_of, resolve},
    previous::{Previous, edits},
    use_instead, wrong_params,
};
use crate::{
    engine::Target,
    pve::{
        methods::{Class, Method, Reach, Request, Staging},
        operations::{Goal, HaOperation, Meaning, Operation, Write},
    },
    tools::{common::prelude::*, power},
};

/// Sends any change to the Proxmox API that no other tool covers. proxmox_api_search gives the method, its
/// parameters and its tier, and proxmox_preview the old and new values.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ApiWrite {
    /// GET only for one that is more than a read.
    method: Verb,
    /// Such as /cluster/backup/nightly.
    path: String,
    /// The method's parameters. Most take `delete` to unset keys.
    #[serde(default)]
    params: Params,
    #[serde(flatten)]
    target: path::Target,
}

impl Change for ApiWrite {
    const NAME: &str = "proxmox_api_write";
    const TOOLSET: Toolset = Toolset::ApiWrite;
    const GATE: Gate<Self> = Gate::DestructiveIf(
        "proxmox_api_search gives the method or a parameter tier 3",
        Self::is_destructive,
    );
    const EXAMPLE: &str =
        r#"{"method": "PUT", "path": "/cluster/ha/resources/vm:103", "params": {"max_restart": 3}}"#;
    const STARTS_TASK: bool = true;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (endpoint, request) = resolve(self.target.root(pve)?, self.method, &self.path, &self.params)?;
        let write = Write::of(request);
        let request = &write.request;
        let method = request.method;
        check_is_ours(pve, request)?;
        check_maintenance(request)?;
        let (previous, wrong, erased, shutdown) = tokio::join!(
            Previous::read(pve, &write),
            wrong_params(pve, method, &endpoint),
            erased_by(pve, &write),
            shutdown_before(pve, &write),
        );
        let edits = previous.as_ref().map(|previous| edits(previous, request)).unwrap_or_default();
        let changes: Value =
            edits.iter().map(|edit| (&edit.key, json!({ "old": edit.old, "new": edit.new }))).collect();
        let Forecast { erases, blocker, proof } =
            Box::pin(Forecast::of(pve, &write, previous.as_ref())).await?;
        let mut reply = merged(json!({ "method": method.verb }), address_of(&endpoint));
        reply["changes"] = changes;
        let place =
            endpoint.backup_server().map(|name| format!(" to backup server {name}")).unwrap_or_default();
        let words = format!("Send {} {endpoint}{place}{}", method.verb, cautions(request));
        let shutdown = shutdown?;
        let guard = previous.as_ref().filter(|_| method.takes_digest && request.param("digest").is_none());
        // A shutdown through the HA manager rewrites HA's config, which outdates the digest that was read before it.
        let digest = guard.filter(|_| shutdown.is_none()).and_then(|previous| previous.digest.as_deref());
        let endpoint = endpoint.with("digest", digest);
        let step = match self.method {
            Verb::Get => Step::get(endpoint, words),
            Verb::Post => Step::post(endpoint, words),
            Verb::Put => Step::put(endpoint, words),
            Verb::Delete => Step::delete(endpoint, words),
        };
        let unnamed = request.reach().contains(&Reach::Unknown).then_some(Target::AllGuests);
        let step = step.editing(edits).erasing(erased?).erasing(erases).touching(unnamed);
        let plan = Plan::with_async_reply(shutdown.into_iter().chain([step]), move |pve, mut outputs| {
            async move {
                let output = outputs.pop().unwrap_or_default();
                if let Some(proof) = proof {
                    reply = merged(reply, proof.check(pve, &output).await?);
                }
                reply["data"] = output.data;
                method.mask_reply(&mut reply["data"]);
                if let Some(note) = takes_effect_later(method) {
                    reply["note"] = note.into();
                }
                Ok(reply)
            }
            .boxed()
        });
        let more_pruning = check_pruning(pve, &write, previous.as_ref()).await.err();
        Ok(plan.likely_failure(wrong).blocked_by(more_pruning).blocked_by(blocker))
    }
}

/// A request that asks HA to stop a running VM comes after a shutdown, which can give the VM time.
async fn shutdown_before(pve: &Reader, write: &Write) -> Result<Option<Step>> {
    let (Operation::Ha(HaOperation::Resource { .. }), Some((vmid, Goal::Stopped | Goal::Disabled))) =
        (&write.operation, write.operation.goal())
    else {
        return Ok(None);
    };
    let shutdown = power::shutdown_before_ha_stops_resource(pve, vmid).await?;
    if shutdown.is_some() && write.request.param("digest").is_some() {
        return Err(Error::input(
            "The VM is shut down first, which changes HA's config. Leave out `digest`, or call proxmox_stop_resource \
             before you read it.",
        ));
    }
    Ok(shutdown)
}

impl ApiWrite {
    /// A request that cannot be resolved is refused later, still before any connection.
    fn is_destructive(&self) -> bool {
        let resolved = resolve(self.target.as_named(), self.method, &self.path, &self.params);
        resolved.is_ok_and(|(_, request)| matches!(request.class(), Class::Unmodelled | Class::Destructive))
    }
}

fn check_is_ours(pve: &Reader, request: &Request) -> Result<()> {
    let Method { verb, path, .. } = request.method;
    match (request.class(), request.dedicated_tools().first()) {
        (Class::Never, _) => Err(never_sent(request.method)),
        (Class::Read, _) => Err(use_instead(pve, format!("{verb} {path} only reads"), super::ApiRead::NAME)),
        (_, Some(tool)) => {
            Err(use_instead(pve, format!("{verb} {path} has a tool with checks of its own"), tool))
        }
        (_, None) => Ok(()),
    }
}

/// What the person who approves should know, and cannot see from the request.
fn cautions(request: &Request) -> String {
    let tier = match (request.raised_by(), request.class()) {
        (Some(condition), _) => format!(". It is destructive because of `{condition}`"),
        (None, Class::Destructive) => ". It can lose data or cut a node off".to_owned(),
        (None, Class::Unmodelled) => ". No test of this server covers what it does".to_owned(),
        _ => String::new(),
    };
    let has_unknown_reach = request.reach().contains(&Reach::Unknown);
    format!("{tier}{}", if has_unknown_reach { ". Which guests it affects is not known" } else { "" })
}

/// A note for a change that takes effect later, although Proxmox answers as if it were done.
fn takes_effect_later(method: &Method) -> Option<&'static str> {
    Some(match method.staging? {
        Staging::Network => {
            "The change is only staged. PUT /nodes/{node}/network applies it, as does the node's next boot."
        }
        Staging::Sdn => "The change is only staged. PUT /cluster/sdn applies it.",
        Staging::Ha => "HA acts on this in its own time; proxmox_ha_status shows how far it is.",
    })
}
