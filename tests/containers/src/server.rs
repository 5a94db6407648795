//! Just enough of an MCP client to call tools, also many at once.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

/// A program that speaks lines of JSON, and ends with the test.
pub struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn line(&mut self) -> String {
        (&mut self.stdout).lines().next().expect("the program still runs").unwrap()
    }

    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.child.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Server {
    process: Process,
    sent: u64,
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process::start(command);
        let client = json!({ "name": "containers", "version": "1" });
        let params = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
        process.send(json!({ "id": 0, "method": "initialize", "params": params }));
        process.receive();
        process.send(json!({ "method": "notifications/initialized" }));
        Self { process, sent: 0 }
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) {
        self.sent += 1;
        let params = json!({ "name": format!("proxmox_{tool}"), "arguments": arguments });
        self.process.send(json!({ "id": self.sent, "method": "tools/call", "params": params }));
    }

    /// Of whichever call ends next.
    pub fn reply(&mut self) -> Value {
        let message = self.process.receive();
        let text = message["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{message}"));
        serde_json::from_str(text).unwrap()
    }

    pub fn attempt(&mut self, vmid: u32, tool: &str, mut arguments: Value) -> Value {
        (arguments["vmid"], arguments["confirm"]) = (vmid.into(), true.into());
        self.begin(tool, arguments);
        self.reply()
    }

    #[track_caller]
    pub fn call(&mut self, vmid: u32, tool: &str, arguments: Value) -> Value {
        let reply = self.attempt(vmid, tool, arguments);
        assert!(reply["code"].is_null(), "{tool} in {vmid}: {reply}");
        reply
    }

    #[track_caller]
    pub fn exec(&mut self, vmid: u32, command: &str) -> Value {
        self.call(vmid, "exec", json!({ "command": command }))
    }
}
