//! Giving a backup server's snapshot or group its old notes or protection.

use crate::tools::undo::{Reversal, Undoable, calls::api_write, state_before, values::check_no_mask};
use crate::{engine::Watched, pbs::mark_of, pve::methods::Request, tools::common::prelude::*};

pub(super) async fn restore(pve: &Reader, request: &Request) -> Undoable<Reversal> {
    let (key, read) = mark_of(request);
    let before = state_before(pve, read.clone()).await?;
    check_no_mask(key, &before)?;
    Ok(Reversal::reading(read.clone(), move |after| {
        if after == before {
            return Ok(Vec::new());
        }
        let mut params: Value = read.params().iter().cloned().collect();
        params[key] = before;
        Ok(vec![api_write("PUT", &read, params, Watched::at(read.clone()).expecting(&after))])
    }))
}
