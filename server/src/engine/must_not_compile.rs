//! What the rest of the engine must not be able to do without the gate. See `tools/must_not_compile.rs`.

use crate::{
    engine::{
        cluster::http::{Api, Method, Sender},
        gate,
    },
    pve::Endpoint,
};

fn a_permit_is_forged() {
    let _ = gate::WritePermit(()); // error: constructor `WritePermit` is private
    let _ = gate::ReadPermit(()); // error: constructor `ReadPermit` is private
}

async fn a_read_permit_is_spent_on_a_write(
    api: &Api,
    permit: &gate::ReadPermit,
    endpoint: &Endpoint,
    sender: Sender<'_>,
) {
    let never = &Default::default();
    let _ = api.write(permit, Method::POST, endpoint, sender, never).await; // error: expected `&WritePermit`
}
