//! Metric servers, hardware and directory mappings, and ACME plugins.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::keeping;
use crate::api::param::{Param, array, choice, flag, formatted, group, int, node, properties, text};
use crate::api::section::{DELETE, DIGEST, Errors, Needs, Operation, Section, SectionType};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::Props;
use crate::state::values::Version::{V8, V9};

pub(super) const SECTIONS: &[Section] =
    &[METRIC_SERVERS, DIRECTORIES, PCI_DEVICES, USB_DEVICES, ACME_PLUGINS];

const ID: Param = formatted("id", "pve-configid");

const METRIC_TARGET: Param =
    group(&[formatted("server", "address").required(), int("port").range(1, 65536).required()]);
const METRIC_SERVERS: Section = Section {
    types: &[
        SectionType::new("graphite", "server", &["port disable mtu proto timeout path"]),
        SectionType::new(
            "influxdb",
            "server port",
            &[
                "disable mtu organization bucket token influxdbproto timeout",
                "max-body-size api-path-prefix verify-certificate",
            ],
        ),
        SectionType::new(
            "opentelemetry",
            "server",
            &[
                "port disable otel-protocol otel-path otel-timeout otel-headers otel-verify-ssl",
                "otel-max-body-size otel-resource-attributes otel-compression",
            ],
        ),
    ],
    options: &[
        METRIC_TARGET,
        flag("disable"),
        int("mtu").range(512, 65536),
        int("timeout").min(0),
        formatted("path", "graphite-path"),
        choice("proto", "udp tcp"),
        choice("influxdbproto", "udp http https"),
        text("api-path-prefix"),
        text("bucket"),
        text("organization"),
        text("token"),
        int("max-body-size").min(1),
        flag("verify-certificate"),
        group(&[
            choice("otel-compression", "none gzip"),
            choice("otel-protocol", "http https"),
            text("otel-headers").max_len(1024),
            text("otel-path"),
            text("otel-resource-attributes").max_len(1024),
            int("otel-max-body-size").min(1024),
            int("otel-timeout").range(1, 10),
            flag("otel-verify-ssl"),
        ])
        .only(V9),
    ],
    on_create: &[
        choice("type", "graphite influxdb").required().only(V8),
        choice("type", "graphite influxdb opentelemetry").required().only(V9),
    ],
    posted_to_entry: true,
    hidden: &["token"],
    needs: Needs::on("/", "Sys.Audit", "Sys.Modify"),
    errors: Errors {
        context: None,
        exists: |id| ApiError::failed(format!("Metric server '{id}' already exists")),
        missing: |id| ApiError::failed(format!("status server entry '{id}' does not exist")),
        deleting_missing_fails: true,
    },
    present: |_, _, operation, row| match operation {
        Operation::List => keeping(joined(row! { "disable": 0 }, row), |key| {
            matches!(key, "id" | "type" | "server" | "port" | "disable")
        }),
        _ => keeping(row, |key| !matches!(key, "id" | "digest")),
    },
    ..Section::new("/cluster/metrics/server", ID, |cluster| &mut cluster.metric_servers)
};

/// A kind of mapping: its name, the keys of one node's line in `map`, and its further options.
macro_rules! mapping {
    ($kind:ident, $noun:literal, $map:expr, $($option:literal),*) => {{
        const ACL: &str = concat!("/mapping/", stringify!($kind));
        const ENTRY_ACL: &str = concat!("/mapping/", stringify!($kind), "/{id}");
        const MAY_SEE: &str = "Mapping.Audit|Mapping.Use|Mapping.Modify";
        const MAP: Param = array("map").items(&properties("map", $map));
        Section {
            types: &[SectionType::new(stringify!($kind), "map", &["description", $($option),*])],
            options: &[MAP, DESCRIPTION, $(flag($option)),*],
            on_create: &[MAP.required()],
            on_list: &[node("check-node")],
            needs: Needs {
                list: None,
                listed: Some((ENTRY_ACL, MAY_SEE)),
                read: Some((ENTRY_ACL, MAY_SEE)),
                update: Some((ENTRY_ACL, "Mapping.Modify")),
                ..Needs::on(ACL, MAY_SEE, "Mapping.Modify")
            },
            errors: Errors {
                context: Some([
                    concat!("create ", $noun, " mapping failed"),
                    concat!("update ", $noun, " mapping failed"),
                    concat!("delete ", $noun, " mapping failed"),
                ]),
                exists: |id| ApiError::failed(format!("{} ID '{id}' already defined", stringify!($kind))),
                missing: |id| ApiError::failed(format!("mapping '{id}' not found")),
                deleting_missing_fails: false,
            },
            check: check_mapping,
            present: present_mapping,
            ..Section::new(concat!("/cluster/mapping/", stringify!($kind)), ID, |cluster| {
                &mut cluster.mappings.$kind
            })
        }
    }};
}

const DESCRIPTION: Param = text("description").max_len(4096);
const NODE: Param = node("node").required();
const DEVICE_ID: &str = "[0-9A-Fa-f]{4}:[0-9A-Fa-f]{4}";

const DIRECTORIES: Section =
    mapping!(dir, "directory", &[NODE, formatted("path", "pve-storage-path-in-property-string").required()],);
const PCI_DEVICES: Section = mapping!(
    pci,
    "hardware",
    &[
        NODE,
        DESCRIPTION,
        text("id").pattern(DEVICE_ID).required(),
        text("subsystem-id").pattern(DEVICE_ID),
        text("path").pattern(r"([a-f0-9]{4,}:[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?;?)+").required(),
        int("iommugroup"),
    ],
    "mdev",
    "live-migration-capable"
);
const USB_MAP: &[Param] =
    &[NODE, DESCRIPTION, text("id").pattern(DEVICE_ID).required(), text("path").pattern(r"\d+-\d+(\.\d+)*")];
const USB_DEVICES: Section = Section {
    on_update: &[DELETE, DIGEST, array("map").items(&properties("map", USB_MAP)).required()],
    ..mapping!(usb, "hardware", USB_MAP,)
};

/// An update must repeat `map`, although the schema has it as optional. A node has one directory in a mapping.
fn check_mapping(_: &State, call: &Call, _: &str, _: &mut Props) -> ApiResult<()> {
    ensure!(call.contains_key("map"), "missing value for required option 'map'");
    if call.route.path.starts_with("/cluster/mapping/dir") {
        let lines: Vec<_> = call.array("map").iter().map(|line| Props::parse(line, "")).collect();
        for node in lines.iter().filter_map(|line| line.text("node")) {
            let count = lines.iter().filter(|line| line.text("node") == Some(node)).count();
            ensure!(count == 1, "Node '{node}' is specified {count} times.");
        }
    }
    Ok(())
}

/// Emulated nodes have every device, so a check finds only a node that the mapping leaves out.
fn present_mapping(_: &State, call: &Call, operation: Operation, mut row: Value) -> Value {
    if let Some(node) = call.text("check-node") {
        let mut lines = row["map"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mapped = lines.any(|line| Props::parse(line, "").text("node") == Some(node));
        let warning = row! { "severity": "warning", "message": format!("No mapping for node {node}.") };
        let key = if row["type"] == "usb" { "errors" } else { "checks" };
        row[key] = (!mapped).then_some(warning).into_iter().collect();
    }
    keeping(row, |key| operation == Operation::List || key != "id")
}

const ACME_TYPE: Param = choice("type", "dns standalone");
const ACME_PLUGINS: Section = Section {
    built_in: &[("standalone", "type=standalone")],
    types: &[
        SectionType::new("dns", "api", &["data nodes disable validation-delay"]),
        SectionType::new("standalone", "", &["nodes disable"]),
    ],
    options: &[
        super::acme_providers::API,
        text("data"),
        flag("disable"),
        formatted("nodes", "pve-node-list"),
        int("validation-delay").range(0, 172_800),
    ],
    on_create: &[ACME_TYPE.required()],
    on_list: &[ACME_TYPE],
    needs: Needs::on("/", "Sys.Modify", "Sys.Modify"),
    errors: Errors {
        context: None,
        exists: |id| ApiError::failed(format!("ACME plugin ID '{id}' already exists")),
        missing: |id| ApiError::failed(format!("ACME plugin ID '{id}' does not exist")),
        deleting_missing_fails: false,
    },
    // `data` is sent in base64, and comes back as text.
    present: |_, _, _, row| {
        let data = row["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let data = data.map(|data| String::from_utf8_lossy(&data).into_owned());
        let derived = row! { "plugin": row["id"], "data": data };
        keeping(joined(row, derived), |key| key != "id")
    },
    ..Section::new("/cluster/acme/plugins", ID, |cluster| &mut cluster.acme_plugins)
};
