//! Mixed calls under faults and restarts: one reply each, no write twice, and flat memory and open files.
//!
//! `STRESS_CALLS` sets how many. It reads `/proc`, so it runs on Linux only.

use std::{
    collections::{BTreeMap, HashSet},
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, FakePve, Fault, Options};
use proxmox_mcp_tests::{
    Call,
    usage::{memory_mib, open_files},
};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::get_resource;
use crate::{
    audit::Log,
    client::{Client, Generation, body, params, server},
    fault, status,
};

const CLUSTER: &str = "generated:30:3";
const USUAL_CALLS: usize = 3000;
const IN_FLIGHT: usize = 32;
const CALLS_A_FAULT: usize = 37;
const RESTARTS: usize = 3;

/// Each write carries its number, by which the journal tells it from every other.
fn call_number(number: usize) -> Call {
    let (vm, container, mark) =
        (100 + number / 10 % 3 * 10, 103 + number / 10 % 3 * 10, format!("write {number}"));
    match number % 10 {
        0 => Call::new("proxmox_update_vm_config", json!({ "vmid": vm, "description": mark })).confirmed(),
        1 => Call::new("proxmox_update_container_config", json!({ "vmid": container, "description": mark }))
            .confirmed(),
        2 => Call::new("proxmox_destroy_resource", json!({ "vmid": vm })).confirmed(),
        3 => Call::new("proxmox_list_vms", json!({ "tag": "prod" })),
        4 => Call::new("proxmox_list_storage", json!({})),
        5 => Call::new("proxmox_get_vm_config", json!({ "vmid": vm })),
        6 => get_resource(1000 + number),
        7 => status(),
        _ => get_resource(100 + number % 30),
    }
}

fn fault_number(number: usize) -> Fault {
    let on = ["GET /**", "PUT /**", "POST /**", "* /nodes/pve2/**", "GET /cluster/resources"][number % 5];
    let mut keys = match number % 7 {
        // Each costs a whole timeout.
        0 if number.is_multiple_of(4) => json!({ "do": "hang", "handled": number.is_multiple_of(8) }),
        0 | 1 => json!({ "do": "drop" }),
        2 => json!({ "do": "drop-reply" }),
        3 => json!({ "do": "status", "status": 595, "times": 3 }),
        4 => json!({ "do": "status", "status": 596, "handled": true }),
        5 => json!({ "do": "bad-json" }),
        _ => json!({ "do": "cut-body" }),
    };
    keys["on"] = on.into();
    fault(keys)
}

/// One address for emulators that come and go: a freed port could go to another test.
async fn relay(target: Arc<Mutex<SocketAddr>>) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let target = *target.lock().expect("no holder panics");
            tokio::spawn(async move {
                let mut far = TcpStream::connect(target).await?;
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await
            });
        }
    });
    Ok(address)
}

#[derive(Default)]
struct Tally {
    unanswered: HashSet<u64>,
    codes: BTreeMap<String, usize>,
    writes: HashSet<String>,
    faulted: usize,
}

impl Tally {
    fn reply(&mut self, reply: &Value) -> Result<()> {
        let is_awaited = reply["id"].as_u64().is_some_and(|id| self.unanswered.remove(&id));
        ensure!(is_awaited, "a second reply, or one to no request: {reply}");
        let body = body(&reply["result"])?;
        *self.codes.entry(body["code"].as_str().unwrap_or("success").to_owned()).or_default() += 1;
        Ok(())
    }

    fn journal(&mut self, pve: &FakePve) -> Result<()> {
        for request in pve.take_journal().requests {
            self.faulted += usize::from(request.faulted);
            if request.method != "GET" {
                let mark = request.param("description").with_context(|| format!("not ours: {request}"))?;
                ensure!(self.writes.insert(mark.to_owned()), "arrived twice: {request}");
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn mixed_calls_under_faults_and_restarts() -> Result<()> {
    let calls = std::env::var("STRESS_CALLS").map_or(Ok(USUAL_CALLS), |calls| calls.parse())?;
    let new_emulator =
        async || anyhow::Ok(FakePve::start(Cluster::load(CLUSTER)?, Options::default()).await?);
    let (mut pve, log) = (new_emulator().await?, Log::new()?);
    let target = Arc::new(Mutex::new(pve.address()));
    let url = format!("https://{}", relay(target.clone()).await?);
    let mut vars = pve.env();
    vars.retain(|name, _| name.starts_with("PROXMOX_TOKEN_"));
    let mut command = server(&vars);
    // Each emulator has a CA of its own.
    command.envs([
        ("PROXMOX_URL", &*url),
        ("PROXMOX_TLS_INSECURE", "1"),
        ("PROXMOX_TIMEOUT", "1"),
        log.var(),
    ]);
    let mut client =
        Client::connect(command.stderr(std::process::Stdio::null()), Generation::Handshake).await?;
    let pid = client.server.id().context("the server has ended")?;

    let (mut tally, mut samples) = (Tally::default(), Vec::new());
    for number in 1..=calls {
        tally.unanswered.insert(client.begin("tools/call", params(&call_number(number))).await?);
        while tally.unanswered.len() >= if number == calls { 1 } else { IN_FLIGHT } {
            tally.reply(&client.receive().await?)?;
        }
        if number % CALLS_A_FAULT == 0 {
            pve.inject(fault_number(number / CALLS_A_FAULT));
            tally.journal(&pve)?;
        }
        if number % (calls / (RESTARTS + 1) + 1) == 0 {
            let old = std::mem::replace(&mut pve, new_emulator().await?);
            *target.lock().expect("no holder panics") = pve.address();
            // Nothing can arrive between these two lines: the test has one thread.
            tally.journal(&old)?;
            drop(old);
        }
        if number % (calls / 10) == 0 {
            // Not the pages of the program's file, which the kernel loads and drops as it likes.
            samples.push((memory_mib(pid, "RssAnon")?, open_files(pid)?));
        }
    }
    tally.journal(&pve)?;
    // Its reply is the next, so no second reply was on its way.
    client.request("ping", json!({})).await?;
    assert!(client.leave().await?.status.success());

    let Tally { codes, writes, faulted, .. } = tally;
    println!(
        "{calls} calls, {} writes, {faulted} faults\n{codes:#?}\nMiB and files: {samples:.1?}",
        writes.len()
    );
    assert!(codes["success"] > calls / 2 && codes["OUTCOME_UNKNOWN"] > 0 && faulted >= calls / 100);
    let outcomes = log.take()?.iter().filter(|record| record["event"] == "outcome").count();
    assert_eq!(outcomes, (1..=calls).filter(|number| number % 10 <= 2).count());
    let warm_mib = samples[1].0;
    assert!(samples.iter().all(|(mib, files)| *mib <= warm_mib + 4.0 && *files <= 40));
    Ok(())
}
