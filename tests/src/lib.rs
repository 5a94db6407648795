//! What the tests that see both the server and the emulator share.

pub mod advice;
pub mod calls;
pub mod conformance;
pub mod gate_matrix;
pub mod no_undo;
pub mod properties;
mod rig;
pub mod scenario;
pub mod smoke;
pub mod tiers;
pub mod undo;
pub mod usage;

pub use calls::Call;
pub use rig::{NO_JOBS, Outcome, Rig, VERSIONS, block_on, homelab, object, options, strings_in};

/// The same cases on every run, and no files of past failures.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
