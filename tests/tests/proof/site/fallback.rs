//! Several addresses of one cluster.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use anyhow::Result;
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
