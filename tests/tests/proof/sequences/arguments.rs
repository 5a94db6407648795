//! Arguments drawn from the cluster's real ids and Proxmox's real keys, which random strings would never hit.

use fake_pve::{Cluster, state::guest::Guest};
use proxmox_mcp_tests::{
    Call,
    calls::{arguments_of, gated_examples},
    properties::{HOSTILE, PASSWORD},
    strings_in,
};
use serde_json::{Value, json};

use super::{dice::Dice, world::vmids};

const CONFIG_KEYS: &str = "unused0 unused1 scsi0 scsi1 ide2 mp0 rootfs efidisk0 vmstate protection net0 tags onboot \
    description agent boot lock template delete force revert skiplock parent Unused0 scsi0,unused0 \
    net0.tag scsi0.file unused0.file mp0.volume";

/// The tool's example with some arguments changed, and no flags yet.
pub(super) fn call_of(tool: &'static str, cluster: &Cluster, dice: &mut Dice) -> Call {
    if tool == "proxmox_preview" && !dice.one_in(8) {
        let gated = dice.pick_by_name(gated_examples().map(|call| (call.tool, call.tool, 1)));
        return call_of(gated.expect("some tools are gated"), cluster, dice).preview();
    }
    if tool == "proxmox_run" {
        return super::runs::draw(cluster, dice);
    }
    if let Some(call) = super::api::call_of(tool, cluster, dice) {
        return call;
    }
    let (mut call, arguments) = (Call::example(tool), arguments_of(tool));
    // The guest first, since other choices depend on it.
    let guest =
        arguments.iter().find(|(name, _)| name == "vmid" || name == "source_vmid").filter(|_| dice.one_in(2));
    let others: Vec<_> = (0..dice.pick([0, 1, 1, 2, 3, 5]))
        .filter_map(|_| dice.pick_by_name(arguments.iter().map(|argument| (argument, &argument.0, 1))))
        .collect();
    for (name, schema) in guest.into_iter().chain(others) {
        let mut draw = Draw { cluster, args: &call.args, dice };
        call.args[name] = draw.value(name, schema);
        // A name stands in place of the id.
        if let Some(args) = call.args.as_object_mut().filter(|_| name == "guest") {
            args.retain(|name, _| !["vmid", "source_vmid", "sid"].contains(&name.as_str()));
        }
    }
    if dice.one_in(8) {
        repeat_an_argument(&mut call, &arguments, dice);
    }
    // A task that never ends must not hold the test for minutes.
    for (name, _) in arguments.iter().filter(|(name, _)| name == "wait_timeout" || name == "timeoutSeconds") {
        call.args[name] = 1.into();
    }
    call
}

/// Gives the call's node, if it names one, another spelling. Proxmox takes `localhost` for the node that was dialled.
pub(super) fn respell_node(call: &mut Call, cluster: &Cluster, dice: &mut Dice) {
    let node = cluster.entry_node();
    let other = [node.to_uppercase(), format!("{node}."), format!("{node}.example.com"), format!(" {node}")];
    let spelling = if dice.one_in(3) { dice.pick(other) } else { "localhost".to_owned() };
    for (name, value) in call.args.as_object_mut().into_iter().flatten() {
        match value.as_str() {
            Some(text) if text == node => *value = spelling.clone().into(),
            Some(path) if name == "path" => {
                *value = path.replace(&format!("/nodes/{node}/"), &format!("/nodes/{spelling}/")).into();
            }
            _ => {}
        }
    }
}

/// Gives one text argument the value of another, since no argument may hide or alter another one. The password
/// itself is never copied: it may show wherever it is not a password.
fn repeat_an_argument(call: &mut Call, arguments: &[(String, Value)], dice: &mut Dice) {
    let texts = strings_in(&call.args).into_iter().filter(|text| *text != PASSWORD);
    let text = dice.pick(texts).to_owned();
    let takers = arguments.iter().filter(|(name, schema)| name == "set" || schema["type"] == "string");
    match dice.pick(takers.map(|(name, _)| name.as_str())) {
        "" => {}
        "set" if call.args["set"].is_object() => call.args["set"]["cipassword"] = text.into(),
        name => call.args[name] = text.into(),
    }
}

struct Draw<'a> {
    cluster: &'a Cluster,
    args: &'a Value,
    dice: &'a mut Dice,
}

impl Draw<'_> {
    fn value(&mut self, name: &str, schema: &Value) -> Value {
        if name.contains("password") {
            return PASSWORD.into();
        }
        if self.dice.one_in(12) {
            return self.dice.pick([
                Value::Null,
                json!(""),
                json!(-1),
                json!("100"),
                json!("true"),
                json!([]),
                json!(1e300),
            ]);
        }
        match (schema["type"].as_str().unwrap_or_default(), schema["enum"].as_array()) {
            (_, Some(choices)) => self.dice.pick(choices.iter().cloned()),
            ("boolean", _) => (!self.dice.one_in(4)).into(),
            ("integer" | "number", _) => self.number(name).into(),
            ("array", _) => (0..=self.dice.below(3)).map(|_| self.value(name, &schema["items"])).collect(),
            ("object", _) => (0..=self.dice.below(2)).map(|_| self.entry(name)).collect(),
            _ if self.dice.one_in(5) => self.dice.pick(HOSTILE.iter().chain(&["..", "."]).copied()).into(),
            _ => self.text(name).into(),
        }
    }

    fn number(&mut self, name: &str) -> u32 {
        match name {
            "new_vmid" => self.dice.pick([300, 301, 302, 303, 100]),
            _ if name.contains("vmid") => {
                self.dice.pick(vmids(self.cluster).into_iter().chain([300, 301, 302]))
            }
            _ => self.dice.pick([1, 0, 2, 8, 512, 4096]),
        }
    }

    fn guest(&self) -> Option<&Guest> {
        let vmid = self.args.get("source_vmid").unwrap_or(&self.args["vmid"]).as_u64()?;
        Some(self.cluster.find_guest(vmid.try_into().ok()?)?.1)
    }

    fn text(&mut self, name: &str) -> String {
        let (cluster, vmid) = (self.cluster, self.number("vmid"));
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let of_guest = |keys: fn(&Guest) -> Vec<String>| self.guest().map(keys).unwrap_or_default();
        let choices: Vec<String> = match name {
            "node" | "nodes" | "target" | "target_node" => cluster.nodes.keys().cloned().collect(),
            _ if name.ends_with("storage") => cluster.storage.keys().cloned().chain(words("extra")).collect(),
            "pool" | "poolid" => cluster.pools.keys().cloned().chain(words("fresh lab/fresh")).collect(),
            "snapname" => {
                [of_guest(|guest| guest.snapshots.keys().cloned().collect()), words("fresh")].concat()
            }
            "disk" => [
                of_guest(|guest| {
                    guest.config.keys().filter(|key| key.ends_with(['0', '1'])).cloned().collect()
                }),
                words("rootfs"),
            ]
            .concat(),
            "archive" => self.volumes(|volid| volid.contains(":backup/")),
            "ostemplate" | "iso" | "image" => {
                self.volumes(|volid| ["vztmpl/", "iso/", "import/"].iter().any(|kind| volid.contains(kind)))
            }
            "volume" => self.volumes(|volid| {
                self.args["storage"].as_str().is_some_and(|storage| volid.starts_with(storage))
            }),
            "upid" => cluster.tasks.keys().cloned().collect(),
            "id" => cluster.replication.keys().chain(cluster.backup_jobs.keys()).cloned().collect(),
            "sid" => cluster
                .ha
                .resources
                .keys()
                .cloned()
                .chain([format!("vm:{vmid}"), format!("ct:{vmid}"), vmid.to_string()])
                .collect(),
            "guest" | "guests" => {
                let config = cluster.find_guest(vmid).map(|(_, guest)| &guest.config);
                let name = config.and_then(|config| config.get("name").or(config.get("hostname")));
                vec![name.map_or("nobody".to_owned(), |name| name.to_uppercase())]
            }
            "sql" => {
                ["guest_config", "addresses", "volumes", "events", "config_changes", "users", "storages"]
                    .map(|table| format!("SELECT * FROM {table}"))
                    .into()
            }
            "vmid" | "vms" => vec![vmid.to_string(), format!("{vmid},100")],
            "userid" => cluster.users.keys().cloned().chain(words("ops@pve!ci")).collect(),
            "unset" => words(CONFIG_KEYS),
            _ => words(plausible(name)),
        };
        self.dice.pick(choices)
    }

    fn volumes(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let places = self.cluster.nodes.keys().map(String::as_str).chain(["shared"]);
        let volumes = places.flat_map(|place| self.cluster.volumes.starting_with(place, String::new()));
        volumes.map(|(volid, _)| volid.clone()).filter(|volid| is_wanted(volid)).collect()
    }

    /// A key and value of a free-form map.
    fn entry(&mut self, map: &str) -> (String, Value) {
        let keys =
            if map == "set" { CONFIG_KEYS } else { "path prune-backups server export shared delete content" };
        let key = self.dice.pick(keys.split_whitespace().chain(["cipassword", "password", HOSTILE[8]]));
        let disk = self.dice.pick(self.volumes(|volid| volid.contains("-disk-")));
        let values = [
            json!("local-lvm:8"),
            json!(disk),
            json!(0),
            json!(1),
            json!("unused0"),
            json!("none,media=cdrom"),
        ];
        let more = [
            "local-lvm:cloudinit",
            "local-lvm:4,mp=/data",
            "keep-last=1",
            "virtio,bridge=vmbr1",
            "",
            HOSTILE[9],
        ];
        let value = self.dice.pick(values.into_iter().chain(more.map(Value::from)));
        (key.to_owned(), if key.contains("password") { PASSWORD.into() } else { value })
    }
}

fn plausible(name: &str) -> &'static str {
    match name {
        "size" | "disk_size" | "rootfs_size" => "+1G 1G 200G 8",
        "tag" | "tags" => "prod dev prod;web",
        "tokenid" => "ci fresh",
        "group" => "admins",
        "roles" => "PVEAuditor Administrator PVEVMUser",
        "path" | "paths" => "/etc/hostname /etc /tmp/new/file / /vms/100 /pool/prod",
        "service" => "ssh cron nginx absent",
        "command" => "true false hostname",
        "schedule" => "daily */5 02:00",
        "content" => "backup images iso images,rootdir",
        "name_prefix" => "mcp-smoke- d s",
        "filename" => "debian-12.9.0-amd64-netinst.iso fresh.iso",
        "action" => "ACCEPT DROP",
        "type" => "dir nfs",
        "digest" | "checksum" => "0123456789abcdef0123456789abcdef01234567",
        _ => "fresh mcp-smoke-fresh 22",
    }
}

/// What a fault may repeat: the token's secret, and the password if the call has one.
pub(super) fn secrets_of(call: &Call, token_secret: &str) -> String {
    let password = strings_in(&call.args).contains(&PASSWORD).then_some(PASSWORD);
    format!("refused {token_secret} {}", password.unwrap_or_default())
}
