//! The last step of a result on its way to the client: making it fit.

pub(super) mod budget;
