//! The last steps of a result on its way to the client: masking it, and making it fit.

pub(super) mod budget;
pub(super) mod mask;
