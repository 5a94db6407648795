//! What a tool must not be able to do. Only `.ci/run sealed` compiles this, and expects exactly the marked errors.
//! It sits among the tools because, seen from another crate, far more is private.

use super::common::prelude::*;

/// Compiles, so that the lines below do not fail for some reason that all share.
async fn a_tool_reads_and_describes(pve: &Reader) -> Result<Step> {
    pve.get(api!["version"]).await?;
    Ok(Step::post(api!["pools"], "Create a pool"))
}

#[cfg(must_not_compile = "types")]
mod refused_by_the_compiler {
    use super::*;

    async fn a_tool_writes_by_itself(pve: &Reader) {
        pve.post(api!["pools"]).await; // error: no method named `post`
    }

    fn a_tool_reaches_the_engine_behind_its_reader(pve: &Reader) {
        let _ = &pve.context; // error: field `context` of struct
    }

    fn a_tool_makes_a_client_or_a_reader() {
        let _ = crate::engine::cluster::http::Api::new; // error: module `cluster` is private
        let _ = Reader::new; // error: associated function `new` is private
    }

    fn a_tool_applies_its_plan() {
        let _ = crate::engine::apply::run; // error: module `apply` is private
    }

    fn a_tool_forges_a_permit_or_opens_the_gate() {
        let _ = crate::engine::gate::WritePermit(()); // error: module `gate` is private
        let _ = crate::engine::gate::open; // error: module `gate` is private
    }
}

#[cfg(must_not_compile = "lints")]
fn a_tool_goes_round_the_engine() {
    let _ = reqwest::Client::builder; // error: disallowed method
    let _ = tokio::net::TcpStream::connect::<&str>; // error: disallowed method
    let _ = std::process::Command::new::<&str>; // error: disallowed method
    let _ = std::env::var::<&str>; // error: disallowed method
}
