//! Several addresses of one cluster.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::Result;
use fake_pve::{Cluster, FakePve, Options};
use proxmox_mcp_tests::{Call, Rig};
use serde_json::json;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::{arrival, fault, start, status};

/// A node that is down: it hangs up before TLS. Gives its address, and counts its connections.
async fn dead_node() -> Result<(SocketAddr, Arc<AtomicUsize>)> {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(AtomicUsize::new(0)));
    let (address, counted) = (listener.local_addr()?, count.clone());
    tokio::spawn(async move {
        while listener.accept().await.is_ok() {
            counted.fetch_add(1, SeqCst);
        }
    });
    Ok((address, count))
}

/// Another node of the cluster at `target`, until it is aborted.
async fn second_node(target: SocketAddr) -> Result<(SocketAddr, JoinHandle<()>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let serve = async move {
        let mut relays = tokio::task::JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            relays.spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut tokio::net::TcpStream::connect(target).await?)
                    .await
            });
        }
    };
    Ok((address, tokio::spawn(serve)))
}

#[tokio::test]
async fn a_dead_address_is_tried_once_and_ssh_follows_the_one_that_answers() -> Result<()> {
    let (mut rig, (dead, connections)) = (Rig::homelab(&[]).await?, dead_node().await?);
    let urls = format!("https://localhost:{}, {}", dead.port(), rig.pve.url());
    let pins = format!("{},{}", ["AB"; 32].join(":"), rig.pve.fingerprint());
    rig.restart_server(&[
        ("PROXMOX_URL", &urls),
        ("PROXMOX_TLS_FINGERPRINT", &pins),
        ("PROXMOX_SSH_HOST", ""),
    ])?;
    let started = rig.call(&start(102)).await?;
    assert!(!started.is_error && started.writes().len() == 1, "{started}");
    rig.call(&Call::example("proxmox_screenshot").confirmed()).await?.expect_success()?;
    let preview =
        rig.call(&Call::new("proxmox_exec", json!({ "vmid": 100, "command": "true" })).preview()).await?;
    assert!(preview.says("through [127.0.0.1]:"), "{preview}");
    assert_eq!(connections.load(SeqCst), 1);

    rig.restart_server(&[("PROXMOX_URL", &format!("{dead},localhost:{}", dead.port()))])?;
    let outcome = rig.call(&status()).await?;
    assert!(outcome.says(&dead.to_string()) && outcome.says("nor to https://localhost"), "{outcome}");
    outcome.expect_error("PROXMOX_UNREACHABLE")
}

#[tokio::test]
async fn a_write_that_may_have_arrived_goes_to_no_second_address() -> Result<()> {
    let (mut rig, (second, connections)) = (Rig::homelab(&[]).await?, dead_node().await?);
    rig.restart_server(&[("PROXMOX_URL", &format!("{},https://{second}", rig.pve.url()))])?;
    rig.pve.inject(fault(json!({ "on": "POST /**", "do": "drop-reply" })));
    rig.call(&start(102)).await?.expect_error("OUTCOME_UNKNOWN")?;
    assert_eq!(connections.load(SeqCst), 0);
    Ok(())
}

#[tokio::test]
async fn a_wait_goes_on_at_the_next_address() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let (first, node) = second_node(rig.pve.address()).await?;
    rig.restart_server(&[("PROXMOX_URL", &format!("https://{first} {}", rig.pve.url()))])?;
    rig.pve.merge("settings.tasks.qmstart.requests = 6".parse()?)?;
    let fail_node = async {
        arrival(&rig.pve, |request| request.path.contains("/tasks/")).await?;
        node.abort();
        anyhow::Ok(())
    };
    let call = start(102).with(&json!({ "wait": true }));
    let (outcome, ()) = tokio::try_join!(rig.call(&call), fail_node)?;
    assert_eq!(outcome.body["task"]["ok"], true, "{outcome}");
    Ok(())
}

/// Two emulators stand for two nodes of one cluster, so that each has its own journal, faults and certificate.
async fn two_nodes() -> Result<(Rig, FakePve)> {
    let cluster = Cluster::load("homelab")?;
    let first = FakePve::start(cluster.clone(), Options::default()).await?;
    let mut rig = Rig::start(cluster, &[]).await?;
    let urls = format!("{},{}", first.url(), rig.pve.url());
    let pins = format!("{},{}", first.fingerprint(), rig.pve.fingerprint());
    rig.restart_server(&[("PROXMOX_URL", &urls), ("PROXMOX_TLS_FINGERPRINT", &pins)])?;
    Ok((rig, first))
}

#[tokio::test]
async fn reads_leave_an_address_that_brings_no_answer_and_writes_follow() -> Result<()> {
    for mut sickness in [
        json!({ "on": "* /nodes/**", "do": "status", "status": 595 }),
        json!({ "on": "* /**", "do": "status", "status": 502 }),
        json!({ "on": "* /**", "do": "status", "status": 503 }),
        json!({ "on": "* /**", "do": "drop" }),
    ] {
        let (rig, first) = two_nodes().await?;
        sickness["times"] = 0.into();
        first.inject(fault(sickness.clone()));
        let started = rig.call(&start(102)).await?;
        assert!(!started.is_error && started.writes().len() == 1, "{sickness}\n{started}");
        let seen = first.take_journal().requests;
        assert!(!seen.is_empty() && seen.iter().all(|request| request.method == "GET"), "{sickness}");
        rig.call(&status()).await?.expect_success()?;
        assert!(first.take_journal().requests.is_empty(), "{sickness}");
    }
    Ok(())
}

#[tokio::test]
async fn an_address_whose_certificate_was_renewed_is_passed_over() -> Result<()> {
    let (mut rig, first) = two_nodes().await?;
    let (urls, pin) = (format!("{},{}", first.url(), rig.pve.url()), rig.pve.fingerprint().to_owned());
    rig.restart_server(&[("PROXMOX_URL", &urls), ("PROXMOX_TLS_FINGERPRINT", &pin)])?;
    rig.call(&start(102)).await?.expect_success()?;
    assert!(first.take_journal().requests.is_empty());

    // When no address works, the error names the certificate and the address that has it.
    let (dead, _) = dead_node().await?;
    let urls = format!("https://{dead},{}", first.url());
    rig.restart_server(&[("PROXMOX_URL", &urls), ("PROXMOX_TLS_FINGERPRINT", &pin)])?;
    let outcome = rig.call(&status()).await?;
    assert!(
        outcome.says(&format!("certificate of {}", first.url())) && outcome.says(first.fingerprint()),
        "{outcome}"
    );
    Ok(())
}

#[tokio::test]
async fn a_node_that_no_address_reaches_is_named_and_the_first_address_stays_first() -> Result<()> {
    let (rig, first) = two_nodes().await?;
    for pve in [&first, &rig.pve] {
        pve.inject(fault(json!({ "on": "GET /nodes/pve2/**", "do": "status", "status": 595, "times": 0 })));
    }
    let services = Call::new("proxmox_list_node_services", json!({ "node": "pve2" }));
    rig.call(&services).await?.expect_error("PROXMOX_HTTP_595")?;
    let next = rig.call(&status()).await?;
    assert!(!next.is_error && next.journal.requests.is_empty(), "{next}");
    Ok(())
}

#[tokio::test]
async fn a_write_that_a_proxy_answers_with_502_goes_to_no_second_address() -> Result<()> {
    let (rig, first) = two_nodes().await?;
    first.inject(fault(json!({ "on": "POST /**", "do": "status", "status": 502, "handled": true })));
    let outcome = rig.call(&start(102)).await?;
    assert!(outcome.writes().is_empty(), "{outcome}");
    outcome.expect_error("OUTCOME_UNKNOWN")
}
