//! The way to each host, and how connections are shared, bounded and reopened.

use anyhow::{Result, ensure};
use fake_pve::{Action, Fault};
use futures::future::join_all;
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{Rig, homelab};

use super::{FAR, NEAR, VM, change, exec, expect_entry, expect_no_entry};

async fn connections_to_enter(rig: &Rig, vmid: u32) -> Result<usize> {
    Ok(expect_entry(rig, vmid).await?.journal.ssh_connections)
}

/// Runs `script` in `count` calls at once, each with its own `$n`. Returns how many connections that opened.
async fn at_once(rig: &Rig, vmid: u32, count: usize, script: &str) -> Result<usize> {
    let numbered = |n| exec(vmid, &format!("n={n}; echo >>/tmp/ran; {script}; echo $n"));
    let calls: Vec<_> = (0..count).map(numbered).collect();
    let responses = join_all(calls.iter().map(|call| rig.respond(call, Approval::CannotAsk))).await;
    for (n, response) in responses.into_iter().enumerate() {
        let Response::Reply(reply) = response else { anyhow::bail!("call {n} asked a question") };
        ensure!(reply.body["stdout"] == format!("{n}\n"), "call {n}: {}", reply.body);
    }
    let journal = rig.pve.take_journal();
    // A VM is also asked for its name, once a connection.
    let most = count + if vmid == VM { journal.ssh_connections } else { 0 };
    ensure!(journal.effects.len() <= most, "{count} calls ran {} commands", journal.effects.len());
    let ran = rig.call(&exec(vmid, "stat -c %s /tmp/ran")).await?;
    ensure!(ran.body["stdout"] == format!("{count}\n"), "each of {count} commands runs once\n{ran}");
    Ok(journal.ssh_connections)
}

#[tokio::test]
async fn each_host_is_dialled_once_and_the_jump_host_is_shared() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for (vmid, opened) in [(FAR, 2), (NEAR, 0), (VM, 1), (FAR, 0), (VM, 0)] {
        assert_eq!(connections_to_enter(&rig, vmid).await?, opened, "guest {vmid}");
    }
    for _ in 0..20 {
        assert_eq!(connections_to_enter(&rig, NEAR).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_dropped_connection_is_reopened_with_those_that_it_carried() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    expect_entry(&rig, FAR).await?;
    let drop_at = |host| {
        rig.pve.inject(Fault::new(&format!("SSH /{host}/session"), Action::Drop).expect("a pattern"));
    };
    drop_at("pve2");
    assert_eq!(connections_to_enter(&rig, FAR).await?, 1);
    drop_at("pve1");
    assert_eq!(connections_to_enter(&rig, NEAR).await?, 1);
    assert_eq!(connections_to_enter(&rig, FAR).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_has_gone_silent_is_replaced() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    expect_entry(&rig, NEAR).await?;
    rig.pve.inject(Fault::new("SSH /pve1/session", Action::Hang).expect("a pattern"));
    assert_eq!(connections_to_enter(&rig, NEAR).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_host_that_was_down_is_tried_again() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for running in [false, true, false, true] {
        change(&rig, &format!("nodes.pve1.sshd.running = {running}"))?;
        match running {
            true => expect_entry(&rig, NEAR).await?,
            false => expect_no_entry(&rig, NEAR, &["Nothing was run"]).await?,
        };
    }
    Ok(())
}

#[tokio::test]
async fn thirty_commands_run_at_the_same_time() -> Result<()> {
    // None ends before all have begun.
    let meet = "while [ $(stat -c %s /tmp/ran) -lt 30 ]; do sleep 1; done";
    for (vmid, hosts) in [(NEAR, 1), (FAR, 2), (VM, 2)] {
        let opened = at_once(&Rig::homelab(&[]).await?, vmid, 30, meet).await?;
        assert!((4..=4 * hosts).contains(&opened), "{opened} connections for guest {vmid}");
    }
    Ok(())
}

#[tokio::test]
async fn more_commands_than_sessions_wait_their_turn() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    assert!(at_once(&rig, NEAR, 50, "sleep 1").await? <= 4);
    Ok(())
}

#[tokio::test]
async fn an_sshd_with_fewer_sessions_still_runs_all_and_one_with_none_recovers() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    change(&rig, "nodes.pve1.sshd.max_sessions = 2")?;
    at_once(&rig, NEAR, 16, "sleep 1").await?;
    change(&rig, "nodes.pve1.sshd.max_sessions = 0")?;
    expect_no_entry(&rig, NEAR, &["opens no session"]).await?;
    change(&rig, "nodes.pve1.sshd.max_sessions = 1")?;
    expect_entry(&rig, NEAR).await?;
    Ok(())
}

#[tokio::test]
async fn a_node_with_an_address_of_its_own_is_dialled_directly() -> Result<()> {
    // The same cluster, as seen from its second node.
    let mut cluster = homelab(fake_pve::Version::V9)?;
    cluster.settings.entry_node = Some("pve2".into());
    let second = Rig::start(cluster, &[]).await?;
    let nodes = format!("pve2=127.0.0.1:{}", second.pve.env()["PROXMOX_SSH_PORT"]);

    let rig = Rig::homelab(&[("PROXMOX_SSH_NODES", &nodes)]).await?;
    assert_eq!(connections_to_enter(&rig, FAR).await?, 0);
    let seen = second.pve.take_journal();
    assert_eq!((seen.ssh_connections, seen.effects.len()), (1, 1));
    assert_eq!(connections_to_enter(&rig, NEAR).await?, 1);
    Ok(())
}

#[tokio::test]
async fn without_a_jump_a_vm_is_dialled_at_its_own_host_and_port() -> Result<()> {
    let other = Rig::homelab(&[]).await?;
    let rig = Rig::homelab(&[
        ("PROXMOX_VM_SSH_JUMP", "0"),
        ("PROXMOX_VM_100_SSH_HOST", "127.0.0.1"),
        ("PROXMOX_VM_100_SSH_PORT", &other.pve.env()["PROXMOX_SSH_PORT"]),
    ])
    .await?;
    assert_eq!(connections_to_enter(&rig, VM).await?, 0);
    assert_eq!(other.pve.take_journal().ssh_connections, 1);
    Ok(())
}
