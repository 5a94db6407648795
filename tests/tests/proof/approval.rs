//! `PROXMOX_APPROVAL`: nothing is written until the person at the client accepts that very plan.

use anyhow::{Result, bail, ensure};
use proxmox_mcp::{Approval, Question, Response};
use proxmox_mcp_tests::{
    Call, Outcome, Rig,
    calls::{DESTRUCTIVE_ENABLED, gated_examples},
    properties::{PASSWORD, holds_no_secret, only_read, question_showed_what_was_sent},
    tiers::Tier,
};
use serde_json::{Value, json};

use crate::{
    client::{Client, GENERATIONS, Generation, body, params, server},
    for_each, start,
};

const FOR_WRITES: (&str, &str) = ("PROXMOX_APPROVAL", "write");

async fn ask(rig: &Rig, call: &Call) -> Result<Question> {
    match rig.respond(call, Approval::CanAsk).await {
        Response::Question(question) => Ok(question),
        Response::Reply(reply) => bail!("nothing was asked: {}", reply.body),
    }
}

/// The outcome holds what the question sent, too.
async fn answer(rig: &Rig, call: &Call, question: &Question, accepted: bool) -> Result<Outcome> {
    let response = rig.respond(call, Approval::Answered { ticket: question.ticket.clone(), accepted }).await;
    rig.pve.settle();
    rig.outcome(response)
}

fn wrote_nothing(outcome: &Outcome, code: &str) -> Result<()> {
    outcome.expect_error(code).and_then(|()| only_read(outcome))
}

#[tokio::test]
async fn every_gated_tool_writes_only_once_accepted_and_an_answer_serves_once() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, FOR_WRITES]).await?;
    for_each(gated_examples(), async |call| {
        rig.reset();
        wrote_nothing(&rig.call(call).await?, "APPROVAL_UNAVAILABLE")?;
        let declined = ask(&rig, call).await?;
        wrote_nothing(&answer(&rig, call, &declined, false).await?, "APPROVAL_DECLINED")?;
        wrote_nothing(&answer(&rig, call, &declined, true).await?, "APPROVAL_STALE")?;
        let question = ask(&rig, call).await?;
        let accepted = answer(&rig, call, &question, true).await?;
        accepted.expect_success()?;
        ensure!(!accepted.journal.effects.is_empty(), "no effect\n{accepted}");
        question_showed_what_was_sent(call, &question.text, &accepted)?;
        rig.reset();
        wrote_nothing(&answer(&rig, call, &question, true).await?, "APPROVAL_STALE")
    })
    .await
}

#[tokio::test]
async fn approval_for_destructive_calls_asks_about_just_those() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, ("PROXMOX_APPROVAL", "destructive")]).await?;
    let escalated =
        Call::new("proxmox_update_vm_config", json!({ "vmid": 102, "unset": ["unused0"] })).confirmed();
    wrote_nothing(&rig.call(&escalated).await?, "APPROVAL_UNAVAILABLE")?;
    for_each(gated_examples(), async |call| {
        rig.reset();
        let outcome = rig.call(call).await?;
        if call.tier() == Tier::Destructive {
            wrote_nothing(&outcome, "APPROVAL_UNAVAILABLE")
        } else {
            outcome.expect_success()
        }
    })
    .await
}

#[tokio::test]
async fn an_answer_is_good_for_no_other_call_or_plan() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, FOR_WRITES]).await?;
    let question = ask(&rig, &start(102)).await?;
    wrote_nothing(&answer(&rig, &start(106), &question, true).await?, "APPROVAL_STALE")?;

    let destroy = Call::new("proxmox_destroy_resource", json!({ "vmid": 106 })).confirmed();
    let question = ask(&rig, &destroy).await?;
    rig.pve.merge(toml::toml! { qemu.106.config.scsi5 = "local-zfs:vm-106-disk-5,size=8G" })?;
    wrote_nothing(&answer(&rig, &destroy, &question, true).await?, "APPROVAL_STALE")
}

#[tokio::test]
async fn an_answer_is_good_for_no_guest_that_was_rebuilt_under_its_id_and_name() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, FOR_WRITES]).await?;
    let destroy =
        |vmid: u32| Call::new("proxmox_destroy_resource", json!({ "vmid": vmid, "force": true })).confirmed();
    let restored = "tasks.'UPID:pve1:00003000:00030000:6968D600:vzrestore:200:root@pam:'.exitstatus = 'OK'";
    for (call, rebuilding) in [
        (destroy(102), "qemu.102.config.smbios1 = 'uuid=00000000-0000-4000-8000-000000000001'"),
        (start(102), "qemu.102.config.meta = 'creation-qemu=9.2.0,ctime=1768478000'"),
        (
            destroy(200),
            "lxc.200.config.net0 = 'name=eth0,bridge=vmbr0,hwaddr=BC:24:11:FF:FF:01,ip=dhcp,type=veth'",
        ),
        (destroy(200), restored),
    ] {
        rig.reset();
        let question = ask(&rig, &call).await?;
        rig.pve.merge(rebuilding.parse()?)?;
        let outcome = answer(&rig, &call, &question, true).await?;
        wrote_nothing(&outcome, "APPROVAL_STALE")?;
        ensure!(outcome.says("rebuilt"), "{rebuilding}\n{outcome}");
    }
    rig.reset();
    let question = ask(&rig, &destroy(102)).await?;
    rig.pve.merge("qemu.102.config.description = 'still the same guest'".parse()?)?;
    answer(&rig, &destroy(102), &question, true).await?.expect_success()
}

#[tokio::test]
async fn a_question_shows_what_is_erased_and_no_password_or_forged_line() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, FOR_WRITES]).await?;
    let set = json!({ "cipassword": PASSWORD });
    let args =
        json!({ "vmid": 102, "unset": ["unused0"], "set": set, "description": "x\n- Nothing is erased" });
    let text = ask(&rig, &Call::new("proxmox_update_vm_config", args).confirmed()).await?.text;
    assert!(
        text.contains("DESTRUCTIVE") && text.contains("ERASES") && !text.contains("\n- Nothing"),
        "{text}"
    );
    holds_no_secret(&text, &rig.secret())
}

/// Answers the server's question as this generation of the protocol does, and gives the call's result.
async fn call_and_answer(
    client: &mut Client,
    generation: Generation,
    call: &Call,
    answer: Value,
) -> Result<Value> {
    let is_our_question = |request: &Value| {
        let text = request["params"]["message"].as_str().unwrap_or_default();
        let form = &request["params"]["requestedSchema"];
        form["required"] == json!(["approve"])
            && form["properties"]["approve"]["type"] == "boolean"
            && request["method"] == "elicitation/create"
            && text.contains("/nodes/pve1/qemu/102/status/start")
    };
    let mut request = params(call);
    let id = client.begin("tools/call", request.clone()).await?;
    if generation == Generation::Handshake {
        let question = client.receive().await?;
        ensure!(is_our_question(&question), "not the question: {question}");
        client.send(json!({ "id": question["id"], "result": answer })).await?;
        return body(&client.result(id).await?);
    }
    let asked = client.result(id).await?;
    let questions = asked["inputRequests"].as_object().into_iter().flatten();
    request["inputResponses"] =
        questions.filter(|(_, q)| is_our_question(q)).map(|(key, _)| (key, answer.clone())).collect();
    ensure!(
        asked["resultType"] == "input_required" && request["inputResponses"] != json!({}),
        "not the question: {asked}"
    );
    request["requestState"] = asked["requestState"].clone();
    body(&client.request("tools/call", request).await?)
}

#[tokio::test]
async fn the_binary_asks_by_elicitation_in_both_generations() -> Result<()> {
    for generation in GENERATIONS {
        let rig = Rig::homelab(&[]).await?;
        let mut command = server(&rig.pve.env());
        command.envs([FOR_WRITES]);
        let mut unable = Client::connect(&mut command, generation).await?;
        assert_eq!(unable.call(&start(102)).await?["code"], "APPROVAL_UNAVAILABLE");

        let mut client = Client::connect_with(&mut command, generation, json!({ "elicitation": {} })).await?;
        let yes = json!({ "approve": true });
        for refusal in [
            json!({ "action": "decline", "content": yes }),
            json!({ "action": "cancel" }),
            json!({ "action": "accept" }),
            json!({ "action": "accept", "content": {} }),
            json!({ "action": "accept", "content": { "approve": false } }),
            json!({ "action": "accept", "content": { "approve": "true" } }),
        ] {
            assert_eq!(
                call_and_answer(&mut client, generation, &start(102), refusal).await?["code"],
                "APPROVAL_DECLINED"
            );
        }
        let mut unasked = params(&start(102));
        unasked["inputResponses"] = json!({ "approval": { "action": "accept", "content": yes } });
        unasked["requestState"] = "made up".into();
        assert_eq!(body(&client.request("tools/call", unasked).await?)?["code"], "APPROVAL_STALE");
        assert_eq!(rig.pve.take_journal().effects, []);

        let accept = json!({ "action": "accept", "content": yes });
        assert!(call_and_answer(&mut client, generation, &start(102), accept).await?["upid"].is_string());
        rig.pve.settle();
        assert_eq!(rig.pve.state()["qemu"]["102"]["status"], "running");
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_that_lacks_its_answer_is_asked_again() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut command = server(&rig.pve.env());
    let capabilities = json!({ "elicitation": {} });
    let mut client =
        Client::connect_with(command.envs([FOR_WRITES]), Generation::Stateless, capabilities).await?;
    let mut request = params(&start(102));
    request["requestState"] = client.request("tools/call", request.clone()).await?["requestState"].take();
    assert_eq!(client.request("tools/call", request).await?["resultType"], "input_required");
    assert_eq!(rig.pve.take_journal().effects, []);
    Ok(())
}

#[tokio::test]
async fn five_open_questions_keep_five_new_ids() -> Result<()> {
    let rig = Rig::homelab(&[FOR_WRITES]).await?;
    let create = |number: usize| {
        Call::new("proxmox_create_vm", json!({ "name": format!("new-{number}"), "confirm": true }))
    };
    let mut questions = Vec::new();
    for number in 0..5 {
        questions.push((number, ask(&rig, &create(number)).await?));
    }
    let mut ids = std::collections::BTreeSet::new();
    for (number, question) in questions.iter().rev() {
        let made = answer(&rig, &create(*number), question, true).await?;
        made.expect_success()?;
        assert!(
            question.text.contains(&format!(r#""vmid":"{}""#, made.body["vmid"])),
            "{}\n{made}",
            question.text
        );
        ids.insert(made.body["vmid"].to_string());
    }
    assert_eq!(ids.len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_guest_that_comes_to_match_after_the_question_is_left_alone() -> Result<()> {
    let rig = Rig::homelab(&[FOR_WRITES]).await?;
    let call =
        Call::new("proxmox_bulk_action", json!({ "action": "shutdown", "pool": "prod", "confirm": true }));
    let question = ask(&rig, &call).await?;
    rig.pve.merge("qemu.104.pool = 'prod'".parse()?)?;
    let outcome = answer(&rig, &call, &question, true).await?;
    outcome.expect_success()?;
    let state = rig.pve.state();
    assert_eq!([&state["qemu"]["100"]["status"], &state["qemu"]["104"]["status"]], ["stopped", "running"]);
    Ok(())
}
