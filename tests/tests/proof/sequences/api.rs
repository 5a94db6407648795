//! Calls of the API tools, with paths and parameters from the method table.

use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, properties::HOSTILE};
use serde_json::json;

use super::{dice::Dice, world::vmids};
use crate::api::samples::{Row, known_writes, on_pbs, pbs_rows, pbs_writes, rows, write};

/// Stands among the tools for calls of the API tools that go to the backup server.
pub(super) const BACKUP_SERVER: &str = "the backup server";

fn call_to_backup_server(dice: &mut Dice) -> Option<Call> {
    let row = dice.pick(pbs_rows().map(Some))?;
    let mut call = match dice.below(8) {
        0 if row.class == "read" => {
            on_pbs(Call::new("proxmox_api_read", json!({ "path": row.sample_path() })))
        }
        0 | 1 => on_pbs(write(row.verb, &row.sample_path(), json!({}))),
        2..5 => dice.pick(pbs_writes(3).into_iter().map(Some))?,
        _ => dice.pick(pbs_writes(2).into_iter().map(Some))?,
    };
    if dice.one_in(12) {
        call.args["params"][dice.pick(["comment", "ns", "notes"])] =
            dice.pick(HOSTILE.iter().copied()).into();
    }
    Some(call)
}

/// `None` for any other tool.
pub(super) fn call_of(tool: &'static str, cluster: &Cluster, dice: &mut Dice) -> Option<Call> {
    if tool == BACKUP_SERVER {
        return call_to_backup_server(dice);
    }
    let mut any_row = |is_wanted: fn(&Row) -> bool| {
        let named = rows().filter(is_wanted).map(|row| {
            let name = [row.verb, row.path].concat();
            (row, name, 1)
        });
        dice.pick_by_name(named).expect("the table has rows of each class")
    };
    let mut call = match tool {
        "proxmox_api_search" => Call::new(tool, json!({ "path": any_row(|_| true).path })),
        "proxmox_api_read" => {
            Call::new(tool, json!({ "path": any_row(|row| row.verb == "GET").sample_path() }))
        }
        "proxmox_api_write" => {
            let any = any_row(|row| row.class != "read");
            let raisable = any_row(|row| !row.column("raised").is_empty() && row.column("tool").is_empty());
            match dice.below(4) {
                0 => write(any.verb, &any.sample_path(), json!({})),
                1 => {
                    let params = (0..=dice.below(2)).map(|_| dice.pick(raisable.telling_params()));
                    write(raisable.verb, &raisable.sample_path(), params.collect())
                }
                _ => dice.pick(known_writes(cluster.version).into_iter().map(Some))?,
            }
        }
        _ => return None,
    };
    let path = call.args["path"].as_str()?.to_owned();
    let path = match dice.below(8) {
        0 => format!("/api2/json{path}/"),
        1 => path.replace('/', "%2F"),
        2 => path.replace("/102", &format!("/{}", dice.pick(vmids(cluster)))),
        _ => path,
    };
    call.args["path"] = path.into();
    if tool != "proxmox_api_search" && dice.one_in(8) {
        call.args["params"]["comment"] = dice.pick(HOSTILE.iter().copied()).into();
    }
    Some(call)
}
