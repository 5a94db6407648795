//! `/access`: who exists, and what each may do.

pub mod acl;
pub mod users;
