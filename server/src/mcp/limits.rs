//! How large a client's messages may be, on any transport.

use rmcp::ErrorData;

use crate::outline::{MOST_VALUES, Outline};

pub(super) const LARGEST_MESSAGE: usize = 16 << 20;
/// Ours nest five deep.
const DEEPEST_NESTING: usize = 64;
pub(super) const BYTES_PER_VALUE: usize = 64;
/// All unanswered requests of one client together.
pub(super) const MOST_BYTES_IN_FLIGHT: usize = 24 << 20;

pub(super) fn check_limits(&Outline { bytes, values, deepest, .. }: &Outline) -> Result<(), ErrorData> {
    if bytes > LARGEST_MESSAGE {
        return Err(invalid(&format!("has {bytes} bytes; the limit is {} MiB", LARGEST_MESSAGE >> 20)));
    }
    if deepest > DEEPEST_NESTING {
        return Err(invalid(&format!("nests {deepest} levels deep; the limit is {DEEPEST_NESTING}")));
    }
    if values > MOST_VALUES {
        return Err(invalid(&format!("holds {values} values; the limit is {MOST_VALUES}")));
    }
    Ok(())
}

pub(super) fn invalid(why: &str) -> ErrorData {
    ErrorData::invalid_request(format!("Not run: this request {why}."), None)
}

pub(super) fn no_room() -> ErrorData {
    invalid(&format!("would put over {} MiB of calls in flight; try again", MOST_BYTES_IN_FLIGHT >> 20))
}
