//! What reusing a connection saves.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::{FAR, Lab, NEAR, SYSTEMD, VM};

const ROUNDS: usize = 21;
const ACCEPTED_CONNECTIONS: &str = "grep '^Tcp: [0-9]' /proc/net/snmp | cut -d ' ' -f 7";

/// The times are a benchmark and decide nothing: on a busy machine they measure the scheduler.
#[test]
fn a_warm_exec_opens_no_connection() {
    let lab = Lab::start(SYSTEMD);
    let accepted = || lab.inside(ACCEPTED_CONNECTIONS).trim().parse::<usize>().unwrap();
    for (vmid, way, hops) in
        [(VM, "a VM", 1), (NEAR, "a container", 1), (FAR, "a container behind a jump", 2)]
    {
        let before = accepted();
        // Cold and warm take turns, so that a busy machine slows both.
        let (cold, warm): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| cold_and_warm(&lab, vmid)).unzip();
        assert_eq!(accepted() - before, ROUNDS * hops, "{way}");
        let (cold, warm) = (median(cold), median(warm));
        let verdict = if warm * 5 <= cold { "met" } else { "MISSED" };
        let ratio = warm.div_duration_f64(cold);
        println!(
            "{way}: cold {cold:.1?}, warm {warm:.1?}, ratio {ratio:.2}; the target of 0.20 is {verdict}"
        );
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
