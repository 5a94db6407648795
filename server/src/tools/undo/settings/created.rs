//! Deleting a thing that a call has made.

use super::{id_name, row_for};
use crate::{
    engine::{Endpoint, Guard, Progress, Watched},
    pve::{
        methods::{Method, Request},
        operations::{Thing, Write},
    },
    tools::{
        access::DeleteToken,
        backups::DeleteBackupJob,
        common::prelude::*,
        ha::DeleteHaResource,
        storage::DeleteStorage,
        undo::{
            Reversal, Undoable,
            calls::{api_write, call, path_of},
            no_inverse,
            values::{keys, rows},
        },
    },
};

/// `attachments` holds while nothing has been attached to the thing that Proxmox would delete with it.
pub(in crate::tools::undo) fn delete(
    write: &Write,
    thing: Thing,
    attachments: Option<Guard>,
) -> Undoable<Reversal> {
    let request = &write.request;
    if thing == Thing::Subnet {
        return Ok(delete_subnet(request));
    }
    let item = path_of_new_item(request).ok_or_else(|| no_inverse(write))?;
    let ids: Value = ["id", "sid", "storage", "userid", "tokenid"]
        .map(|name| (name, request.param(name)))
        .into_iter()
        .collect();
    let reversal = Reversal::reading(item.clone(), move |after| {
        if after.is_null() {
            return Err(format!("{item} cannot be read back."));
        }
        if rows(&after).chain(rows(&after["members"])).next().is_some()
            || keys(&after["tokens"]).next().is_some()
        {
            return Err(format!("Someone else has added to {item} since this call."));
        }
        let mut watched = Watched::at(item.clone());
        // A job's next run moves on by itself.
        if after.get("next-run").is_some() {
            watched = watched.keys(keys(&after).filter(|key| !["digest", "next-run"].contains(key)));
        }
        let guard = watched.expecting(&after).and(attachments);
        Ok(vec![match thing {
            Thing::Token => {
                call::<DeleteToken>(json!({ "userid": ids["userid"], "tokenid": ids["tokenid"] }), guard)
            }
            Thing::BackupJob => call::<DeleteBackupJob>(json!({ "id": ids["id"] }), guard),
            Thing::HaResource => call::<DeleteHaResource>(json!({ "sid": ids["sid"] }), guard),
            Thing::Storage => call::<DeleteStorage>(json!({ "storage": ids["storage"] }), guard),
            _ => api_write("DELETE", &item, json!({}), guard),
        }])
    });
    // HA keeps a new resource even if its guest never reaches the state that was asked for.
    Ok(reversal.also_after(Progress::TaskFailed))
}

/// Most things are made at their list, with the id as a parameter. Some are made at their own path.
fn path_of_new_item(request: &Request) -> Option<Endpoint> {
    let method = request.method;
    let deletes_item = |row: &&Method| {
        row.verb == "DELETE"
            && id_name(row).is_some()
            && row.path.rsplit_once('/').is_some_and(|(list, _)| list == method.path)
    };
    let id = request
        .endpoint
        .product()
        .methods()
        .iter()
        .find(deletes_item)
        .and_then(|row| request.param(id_name(row)?));
    match id {
        Some(id) => Some(id.split('/').fold(path_of(request), Endpoint::join)),
        None => id_name(method).and(row_for(request, "DELETE", method.path)).map(|_| path_of(request)),
    }
}

/// A subnet's id is made of its zone and its address, so it is taken from the list.
fn delete_subnet(request: &Request) -> Reversal {
    let (list, cidr) = (path_of(request), request.text("subnet").to_owned());
    Reversal::reading(list.clone(), move |after| {
        let subnet = rows(&after).find(|row| row["cidr"] == cidr).ok_or("The new subnet is not listed.")?;
        let guard = Watched::at(list.clone()).rows("subnet", [subnet.text("subnet")]).expecting(&after);
        Ok(vec![api_write("DELETE", &list.join(subnet.text("subnet")), json!({}), guard)])
    })
}
