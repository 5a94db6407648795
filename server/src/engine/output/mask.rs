//! The last look at a reply, a question or an audit record. Reads are masked as they arrive, but a caller's own
//! arguments and a guest's output can still hold the API token's secret.

pub(in crate::engine) use crate::pve::secrets::hide_everywhere as apply;
