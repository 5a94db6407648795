//! What reusing a connection saves.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::{FAR, Lab, NEAR, SYSTEMD, VM};

const ROUNDS: usize = 21;

#[test]
fn a_warm_exec_costs_at_most_a_fifth_of_a_cold_one() {
    let lab = Lab::start(SYSTEMD);
    for (vmid, way) in [(VM, "a VM"), (NEAR, "a container"), (FAR, "a container behind a jump")] {
        // Cold and warm take turns, so that a busy machine slows both.
        let (cold, warm): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| cold_and_warm(&lab, vmid)).unzip();
        let (cold, warm) = (median(cold), median(warm));
        println!("{way}: cold {cold:.1?}, warm {warm:.1?}, ratio {:.2}", warm.div_duration_f64(cold));
        assert!(warm * 5 <= cold);
    }
}

/// The first and the second `exec` of a new server. It has already used the API, so that only SSH is cold.
fn cold_and_warm(lab: &Lab, vmid: u32) -> (Duration, Duration) {
    let mut server = lab.server(&[]);
    server.begin("get_resource", json!({ "vmid": vmid }));
    assert_eq!(server.reply()["vmid"], vmid);
    let mut time = || {
        let began = Instant::now();
        assert_eq!(server.exec(vmid, "true")["exit_code"], 0);
        began.elapsed()
    };
    (time(), time())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
