//! `/nodes/{node}/qemu/{vmid}/agent`. Its data travels as one character for each byte.

use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::settings::is_windows;
use crate::api::param::{Param, array, flag, int, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::guest_os::{Machine, Running};
use crate::state::State;
use crate::state::guest::{Guest, Power};
use crate::state::values::{Props, Size, Version, key_index};

// A token holds only the privileges that its version has, so each list serves both.
const QUERY: &str = "VM.Monitor|VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted";
const READ: &str = "VM.Monitor|VM.GuestAgent.FileRead|VM.GuestAgent.Unrestricted";
const WRITE: &str = "VM.Monitor|VM.GuestAgent.FileWrite|VM.GuestAgent.Unrestricted";
const RUN: &str = "VM.Monitor|VM.GuestAgent.Unrestricted";
const MANAGE: &str = "VM.Monitor|VM.GuestAgent.FileSystemMgmt|VM.GuestAgent.Unrestricted";
const QUERY_OR_MANAGE: &str =
    "VM.Monitor|VM.GuestAgent.Audit|VM.GuestAgent.FileSystemMgmt|VM.GuestAgent.Unrestricted";
const LONGEST_OUTPUT: usize = 16 << 20;
const FILE: Param = text("file").required();

pub(crate) const ROUTES: &[Route] = &[
    Route::post("/nodes/{node}/qemu/{vmid}/agent/ping", ping).needs_on_guest(QUERY),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/info", info).needs_on_guest(QUERY),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces", interfaces).needs_on_guest(QUERY),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/get-fsinfo", filesystems).needs_on_guest(QUERY),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/get-osinfo", operating_system).needs_on_guest(QUERY),
    Route::post("/nodes/{node}/qemu/{vmid}/agent/fstrim", trim).needs_on_guest(MANAGE),
    Route::post("/nodes/{node}/qemu/{vmid}/agent/fsfreeze-thaw", thaw).needs_on_guest(MANAGE),
    Route::post("/nodes/{node}/qemu/{vmid}/agent/fsfreeze-status", freeze_status)
        .needs_on_guest(QUERY_OR_MANAGE),
    Route::post("/nodes/{node}/qemu/{vmid}/agent/exec", exec)
        .needs_on_guest(RUN)
        .params(&[array("command").required(), text("input-data").max_len(65_536)]),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/exec-status", exec_status)
        .needs_on_guest(RUN)
        .params(&[int("pid").required()]),
    Route::get("/nodes/{node}/qemu/{vmid}/agent/file-read", read).needs_on_guest(READ).params(&[
        FILE,
        int("count").range(1, LONGEST_OUTPUT as i64).only(Version::V9),
        int("offset").min(0).only(Version::V9),
        flag("decode").only(Version::V9),
    ]),
    Route::post("/nodes/{node}/qemu/{vmid}/agent/file-write", write).needs_on_guest(WRITE).params(&[
        FILE,
        text("content").max_len(61_440).required(),
        flag("encode"),
    ]),
];

fn answering<'a>(state: &'a State, call: &Call) -> ApiResult<&'a Guest> {
    let guest = state.guest(&call.guest())?;
    ensure!(guest.agent_enabled(), "No QEMU guest agent configured");
    ensure!(guest.is_running(), "VM {} is not running", call.vmid());
    ensure!(guest.status == Power::Running && !guest.agent_down, "QEMU guest agent is not running");
    Ok(guest)
}

fn enter(state: &mut State, call: &Call) -> ApiResult<Machine> {
    answering(state, call)?;
    state.enter(call.vmid()).ok_or_else(|| agent_error("the guest is gone"))
}

fn agent_error(text: impl std::fmt::Display) -> ApiError {
    let message = format!("Agent error: {text}");
    // The daemon cannot write a character above U+00FF into its status line, and drops the connection.
    if bytes(&message).is_ok() { ApiError::failed(message) } else { ApiError::new(596, "Broken pipe") }
}

fn ping(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call).map(|_| json!({ "result": {} }))
}

fn info(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call)?;
    let command =
        |name| json!({ "name": format!("guest-{name}"), "enabled": true, "success-response": true });
    let names = ["ping", "info", "network-get-interfaces", "exec", "exec-status", "file-read", "file-write"];
    Ok(json!({ "result": { "version": "7.2.15", "supported_commands": names.map(command) } }))
}

fn interfaces(state: &mut State, call: &Call) -> ApiResult {
    let guest = answering(state, call)?;
    let address = |ip: &str, prefix: u8| json!({ "ip-address": ip, "ip-address-type": if ip.contains(':') { "ipv6" } else { "ipv4" }, "prefix": prefix });
    let counters = ["rx", "tx"].into_iter().flat_map(|direction| {
        ["bytes", "packets", "errs", "dropped"].map(|counter| (format!("{direction}-{counter}"), 0))
    });
    let statistics = Value::from_iter(counters);
    let interface = |name: &str, mac: &str, ips: Vec<Value>| json!({ "name": name, "hardware-address": mac, "ip-addresses": ips, "statistics": statistics });
    let mut rows =
        vec![interface("lo", "00:00:00:00:00:00", vec![address("127.0.0.1", 8), address("::1", 128)])];
    let mut leased = Some(address(&guest.address(call.vmid()), 24));
    for (index, nic) in guest.config.iter().filter_map(|(key, nic)| Some((key_index(key, "net")?, nic))) {
        let nic = Props::parse(nic, "model");
        let mac =
            nic.values().find(|value| value.len() == 17 && value.contains(':')).cloned().unwrap_or_default();
        let link_local = address(&format!("fe80::be24:11ff:fe{index:02x}:{:x}", call.vmid() % 0x1_0000), 64);
        let ips = leased.take().into_iter().chain([link_local]).collect();
        rows.push(interface(&format!("eth{index}"), &mac.to_lowercase(), ips));
    }
    Ok(json!({ "result": rows }))
}

fn filesystems(state: &mut State, call: &Call) -> ApiResult {
    let guest = answering(state, call)?;
    let usual = [("/".to_owned(), Props::default())].into();
    let mounts = if guest.filesystems.is_empty() { &usual } else { &guest.filesystems };
    let rows = mounts.iter().zip(1..).map(|((path, mount), number): (_, u32)| {
        let size = |key| mount.text(key).and_then(Size::parse).map(|size| size.0);
        let total = size("total").unwrap_or(guest.boot_disk_size().0);
        json!({
            "name": format!("sda{number}"), "mountpoint": path, "type": mount.text("type").unwrap_or("ext4"),
            "total-bytes": total, "used-bytes": size("used").unwrap_or(total / 3), "disk": [],
        })
    });
    Ok(json!({ "result": rows.collect::<Vec<_>>() }))
}

/// The system follows from the VM's `ostype`.
fn operating_system(state: &mut State, call: &Call) -> ApiResult {
    let (id, name, version, kernel) = match is_windows(&answering(state, call)?.config) {
        true => ("mswindows", "Microsoft Windows", "11", "26100"),
        false => ("debian", "Debian GNU/Linux", "12", "6.1.0-30-amd64"),
    };
    Ok(json!({ "result": {
        "id": id, "name": name, "pretty-name": format!("{name} {version}"), "version": version,
        "version-id": version, "kernel-release": kernel, "kernel-version": "#1 SMP", "machine": "x86_64",
    } }))
}

/// The emulator's disks have no blocks, so nothing is left to discard.
fn trim(state: &mut State, call: &Call) -> ApiResult {
    let listed = filesystems(state, call)?;
    let mounts = listed["result"].as_array().into_iter().flatten();
    let paths: Vec<_> =
        mounts.map(|mount| json!({ "path": mount["mountpoint"], "trimmed": 0, "minimum": 0 })).collect();
    enter(state, call)?;
    Ok(json!({ "result": { "paths": paths } }))
}

/// The reply counts the file systems that were frozen. The emulator never freezes one.
fn thaw(state: &mut State, call: &Call) -> ApiResult {
    enter(state, call).map(|_| json!({ "result": 0 }))
}

fn freeze_status(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call).map(|_| json!({ "result": "thawed" }))
}

fn exec(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call)?;
    let (argv, input) = (call.array("command"), bytes(call.given("input-data"))?);
    let machine = enter(state, call)?;
    let program = argv.first().map_or("", String::as_str);
    if !machine.has_program(program) {
        // Only on Windows does the agent leave the program's name out.
        let named = if machine.has_program("sh") { format!(" “{program}”") } else { String::new() };
        let cause = format!("Failed to execute child process{named} (No such file or directory)");
        return Err(agent_error(format!("Guest agent command failed, error was '{cause}'")));
    }
    let status = Arc::new(OnceLock::new());
    let commands = &mut state.agent_commands;
    commands.started += 1;
    commands.by_pid.insert((call.vmid(), commands.started), status.clone());
    let running =
        machine.start(argv, &[("PATH", "/usr/sbin:/usr/bin"), ("INVOCATION_ID", "qemu-guest-agent")]);
    tokio::spawn(async move { status.set(final_status(running, input).await) });
    Ok(json!({ "pid": commands.started }))
}

/// There is none until the program has ended and its output is closed.
async fn final_status(Running { stdin, stdout, stderr, exit }: Running, input: Vec<u8>) -> Value {
    let _ = stdin.send(input).await;
    drop(stdin);
    let (out, err, code) = tokio::join!(collect(stdout), collect(stderr), exit);
    let mut status = row! { "exited": 1, "exitcode": code.ok() };
    for (name, (data, truncated)) in [("out", out), ("err", err)] {
        if !data.is_empty() {
            status[format!("{name}-data")] = characters(&data).into();
            status[format!("{name}-truncated")] = u8::from(truncated).into();
        }
    }
    status
}

async fn collect(mut stream: mpsc::Receiver<Vec<u8>>) -> (Vec<u8>, bool) {
    let (mut data, mut truncated) = (Vec::new(), false);
    while let Some(more) = stream.recv().await {
        data.extend(more);
        truncated |= data.len() > LONGEST_OUTPUT;
        data.truncate(LONGEST_OUTPUT);
    }
    (data, truncated)
}

fn exec_status(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call)?;
    let (commands, key) =
        (&mut state.agent_commands.by_pid, (call.vmid(), call.number("pid").unwrap_or_default()));
    let command =
        commands.get(&key).ok_or_else(|| agent_error(format!("PID {} does not exist", call.given("pid"))))?;
    let Some(status) = command.get().cloned() else { return Ok(json!({ "exited": 0 })) };
    commands.remove(&key);
    Ok(status)
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let path = call.given("file");
    let whole = enter(state, call)?.read_file(path).map_err(|cause| unopened(path, "r", cause))?;
    let rest = whole.get(call.number("offset").unwrap_or(0)..).unwrap_or_default();
    let part = rest.get(..call.number("count").unwrap_or(LONGEST_OUTPUT)).unwrap_or(rest);
    let content = match call.flag_or("decode", true) {
        true => characters(part),
        false => part.chunks(1 << 20).map(|piece| BASE64_STANDARD.encode(piece)).collect(),
    };
    Ok(
        row! { "content": content, "bytes-read": part.len(), "truncated": (part.len() < rest.len()).then_some(1) },
    )
}

fn write(state: &mut State, call: &Call) -> ApiResult {
    answering(state, call)?;
    let (path, content) = (call.given("file"), call.given("content"));
    let content = match call.flag_or("encode", true) {
        true => bytes(content)?,
        false => BASE64_STANDARD
            .decode(content)
            .map_err(|_| agent_error("Base64 data contains invalid characters"))?,
    };
    enter(state, call)?.write_file(path, &content).map_err(|cause| unopened(path, "wb", cause))?;
    Ok(Value::Null)
}

fn unopened(path: &str, mode: &str, cause: &str) -> ApiError {
    agent_error(format!("failed to open file '{path}' (mode: '{mode}'): {cause}"))
}

fn characters(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn bytes(text: &str) -> ApiResult<Vec<u8>> {
    let narrowed = text.chars().map(u8::try_from).collect::<Result<_, _>>();
    narrowed.map_err(|_| {
        ApiError::failed("Wide character in subroutine entry at /usr/share/perl5/PVE/QemuServer/Agent.pm")
    })
}
