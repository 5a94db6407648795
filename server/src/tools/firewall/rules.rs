//! A firewall's rules, which are known only by their position.

use super::{Firewall, Scope};
use crate::{
    ids::{Digest, text_id},
    tools::common::{Comment, List, joined, prelude::*},
};

text_id!(Action, about: "ACCEPT, DROP, REJECT or a group.",
    expected: "ACCEPT, DROP, REJECT or the name of a security group",
    pattern: r"[A-Za-z][\w-]{1,19}");

text_id!(Word, about: "A name.", expected: "one name, such as net0 or echo-request", pattern: r"[\w.:/-]+");

/// Lists a firewall's rules in order.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListFirewallRules {
    #[serde(flatten)]
    scope: Scope,
}

impl Query for ListFirewallRules {
    const NAME: &str = "proxmox_list_firewall_rules";
    const TOOLSET: Toolset = Toolset::Firewall;
    const EXAMPLE: &str = r#"{"scope": "cluster"}"#;
    const LISTS: &[&str] = &["rules"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let firewall = self.scope.find(pve).await?;
        Ok(firewall.reply(listing("rules", rules_of(pve, &firewall).await?)))
    }
}

async fn rules_of(pve: &Reader, firewall: &Firewall) -> Result<Vec<Value>> {
    pve.rows(firewall.at("rules"), &["pos"]).await
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RuleType {
    In,
    Out,
    Group,
    Forward,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogLevel {
    Emerg,
    Alert,
    Crit,
    Err,
    Warning,
    Notice,
    Info,
    Debug,
    Nolog,
}

/// Adds a firewall rule at `pos`. The first rule that matches wins.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AddFirewallRule {
    #[serde(flatten)]
    scope: Scope,
    #[serde(rename = "type")]
    kind: RuleType,
    action: Action,
    /// IPs, CIDRs or +ipset.
    #[serde(default)]
    source: List<String>,
    #[serde(default)]
    dest: List<String>,
    #[serde(default)]
    proto: List<String>,
    /// Such as 22,8000:8100; needs proto.
    #[serde(default)]
    dport: List<String>,
    #[serde(default)]
    sport: List<String>,
    /// Such as SSH.
    #[serde(default, rename = "macro")]
    service: List<String>,
    /// Such as echo-request.
    icmp_type: Option<Word>,
    /// Such as net0.
    iface: Option<Word>,
    log: Option<LogLevel>,
    comment: Option<Comment>,
    #[serde(default = "yes")]
    enable: bool,
    #[serde(default)]
    pos: usize,
}

impl Change for AddFirewallRule {
    const NAME: &str = "proxmox_add_firewall_rule";
    const TOOLSET: Toolset = Toolset::Firewall;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str =
        r#"{"scope": "guest", "vmid": 100, "type": "in", "action": "ACCEPT", "proto": "tcp", "dport": "22"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let rule = self.rule()?;
        let firewall = self.scope.find(pve).await?;
        let count = if self.pos == 0 { 0 } else { rules_of(pve, &firewall).await?.len() };
        let pos = self.pos.min(count);
        let comment = self.comment;
        tokio::join!(firewall.warn_if_off(pve), firewall.warn_if_bypassed(pve));

        // Proxmox puts every new rule first, whatever `pos` says. It stays off until it is in its place.
        let rules = firewall.at("rules");
        let fields = FIELDS.iter().fold(rules.clone(), |create, key| create.with(key, rule[*key].as_str()));
        let create = fields
            .with("log", self.log.map(word))
            .with("comment", &comment)
            .with("enable", self.enable && pos == 0);
        let state = if self.enable && pos == 0 { "" } else { ", disabled" };
        let words =
            format!("Add the rule `{}` at the top of the {firewall} firewall{state}", in_words(&rule));
        let mut steps = vec![Step::post(create, words)];
        if pos > 0 {
            let mut new = rule.clone();
            new["comment"] = json!(comment.as_deref());
            // `moveto` counts in the list that still has the rule at its top.
            let moving = Step::put(
                rules.clone().join(0).with("moveto", pos + 1),
                format!("Move it to position {pos}"),
            );
            steps.push(moving.with_fresh_digest(rules.clone(), digest_if_at(0, new.clone())));
            let enabling = Step::put(rules.clone().join(pos).with("enable", true), "Enable it");
            steps.extend(self.enable.then(|| enabling.with_fresh_digest(rules, digest_if_at(pos, new))));
        }
        let reply =
            firewall.reply(json!({ "type": self.kind, "action": rule["action"], "pos": pos, "added": true }));
        Ok(Plan::new(steps, reply).exclusive())
    }
}

/// The digest of a list of rules that has the new one, still disabled, at `pos`. With it, a write to that position
/// fails rather than change someone else's rule.
fn digest_if_at(pos: usize, new: Value) -> impl Fn(&Value) -> Result<String> + use<> {
    move |rules| {
        let found =
            rules.as_array().into_iter().flatten().find(|rule| rule.integer("pos") == Some(pos as i64));
        let is_new = |found: &&Value| {
            in_words(found).eq_ignore_ascii_case(&in_words(&new))
                && found.text("comment").trim() == new.text("comment").trim()
                && !found.flag("enable")
                && !found.text("digest").is_empty()
        };
        found.filter(is_new).map(|found| found.text("digest").to_owned()).ok_or_else(|| {
            Error::blocked(
                "Someone else changed the rules meanwhile, so the new rule stays disabled where it is, and no other \
                 rule was changed. proxmox_list_firewall_rules shows it.",
            )
        })
    }
}

/// What a rule matches and does.
const FIELDS: [&str; 10] =
    ["type", "action", "iface", "macro", "proto", "source", "sport", "dest", "dport", "icmp-type"];

impl AddFirewallRule {
    fn rule(&self) -> Result<Value> {
        let is_group = self.kind == RuleType::Group;
        let action = if is_group { self.action.to_string() } else { self.action.to_ascii_uppercase() };
        if !is_group && !["ACCEPT", "DROP", "REJECT"].contains(&&*action) {
            return Err(Error::input("`action` must be ACCEPT, DROP or REJECT, unless `type` is group."));
        }
        if self.proto.len() > 1 || self.service.len() > 1 {
            return Err(Error::input("A rule takes one `proto` and one `macro`; add a rule for each."));
        }
        if self.proto.is_empty() && !(self.dport.is_empty() && self.sport.is_empty()) {
            return Err(Error::input("`dport` and `sport` need `proto`, such as tcp."));
        }
        let rule = json!({
            "type": self.kind, "action": action, "macro": self.service.joined(),
            "proto": self.proto.joined().map(|proto| proto.to_ascii_lowercase()),
            "source": self.source.joined(), "sport": self.sport.joined(),
            "dest": self.dest.joined(), "dport": self.dport.joined(),
            "iface": self.iface, "icmp-type": self.icmp_type,
        });
        // Proxmox would drop them, and apply the group to all traffic.
        match FIELDS[3..].iter().find(|key| is_group && !rule[**key].is_null()) {
            Some(key) => Err(Error::input(format!("A rule of `type` group takes no `{key}`."))),
            None => Ok(rule),
        }
    }
}

fn in_words(rule: &Value) -> String {
    let given = FIELDS.iter().filter(|key| !rule[**key].is_null());
    joined(given.map(|key| format!("{key}={}", rule[*key].to_string().trim_matches('"'))), " ")
}

/// Deletes the firewall rule at `pos`. Later rules move up.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeleteFirewallRule {
    #[serde(flatten)]
    scope: Scope,
    pos: usize,
    /// From the list; fails if it changed.
    digest: Option<Digest>,
}

impl Change for DeleteFirewallRule {
    const NAME: &str = "proxmox_delete_firewall_rule";
    const TOOLSET: Toolset = Toolset::Firewall;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"scope": "guest", "vmid": 100, "pos": 0}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let firewall = self.scope.find(pve).await?;
        let pos = self.pos;
        let rules = rules_of(pve, &firewall).await?;
        let rule = rules.get(pos).ok_or_else(|| {
            let count = rules.len();
            Error::blocked(format!(
                "The {firewall} firewall has no rule at position {pos}: it has {count}, counted from 0."
            ))
        })?;
        // The request always carries a digest, so that it deletes the very rule that was read.
        let digest = self.digest.as_deref().or(rule["digest"].as_str());
        let stale = (digest != rule["digest"].as_str())
            .then(|| "The rules have changed since `digest` was read; list them again.".to_owned());
        let words = format!("Delete rule {pos} of the {firewall} firewall, `{}`", in_words(rule));
        let step = Step::delete(firewall.at("rules").join(pos).with("digest", digest), words);
        let reply = firewall.reply(json!({ "pos": pos, "deleted": true, "rule": rule }));
        Ok(Plan::new([step], reply).likely_failure(stale).exclusive())
    }
}
