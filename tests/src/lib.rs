//! The harness that runs the server against the emulator.
