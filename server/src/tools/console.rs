//! A VM's screen and keyboard.

use super::common::prelude::*;
use crate::{
    engine::ConsoleSession,
    pve::{PropertyString, keyboard::Keys},
};

/// A picture of a running VM's screen, as for one that does not boot or is at an installer.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Screenshot {
    vmid: Vmid,
}

impl Change for Screenshot {
    const NAME: &str = "proxmox_screenshot";
    const TOOLSET: Toolset = Toolset::Console;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Display { guest, state, .. } = Display::of(pve, self.vmid).await?;
        let words = format!("Take a picture of the screen of {guest}");
        let reply = guest.reply(json!({ "status": state }));
        Ok(plan(
            Step::console(ConsoleSession { guest, keys: Keys::default(), takes_screenshot: true }, words),
            reply,
        ))
    }
}

/// Types `text` or presses `keys` at a running VM's console. It has no way to know what has the focus: look first.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SendKeys {
    vmid: Vmid,
    /// As on a US keyboard. A newline is Enter.
    text: Option<String>,
    /// Pressed one after another, such as ["down", "enter"] or ["ctrl-alt-delete"].
    keys: Option<Vec<String>>,
    /// Also return a picture of the screen afterwards.
    #[serde(default)]
    screenshot: bool,
}

impl Change for SendKeys {
    const NAME: &str = "proxmox_send_keys";
    const TOOLSET: Toolset = Toolset::Console;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 100, "text": "root"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let text = self.text.unwrap_or_default();
        let names = self.keys.unwrap_or_default();
        if text.is_empty() == names.is_empty() {
            return Err(Error::input("Give either `text` or `keys`."));
        }
        let Display { guest, state, layout } = Display::of(pve, self.vmid).await?;
        let (verb, keys) = if names.is_empty() {
            ("Type text", Keys::of_text(&text, &layout)?)
        } else {
            ("Press keys", Keys::of_names(&names, &layout)?)
        };
        if state != "running" {
            return Err(Error::blocked(format!("{guest} is {state}, so it takes no keys. Resume it first.")));
        }
        let words = format!("{verb} at the console of {guest}");
        let reply = guest.reply(json!({ "keys_sent": keys.strokes().len() }));
        let step = Step::console(ConsoleSession { guest, keys, takes_screenshot: self.screenshot }, words);
        Ok(plan(if self.screenshot { step.requires_tool(Screenshot::NAME) } else { step }, reply))
    }
}

fn plan(step: Step, mut reply: Value) -> Plan {
    Plan::replying([step], |mut outputs| {
        if let Some(output) = outputs.pop().filter(|output| !output.data.is_null()) {
            reply["image"] = output.data;
        }
        Ok(reply)
    })
}

/// A VM that has a screen now.
struct Display {
    guest: Guest,
    /// QEMU's, such as `running` or `paused`.
    state: String,
    layout: String,
}

impl Display {
    async fn of(pve: &Reader, vmid: Vmid) -> Result<Self> {
        let (guest, status) = pve.guest(vmid).await?;
        guest.require(GuestKind::Qemu, "A container has no screen: use proxmox_exec.")?;
        if status["status"] == "stopped" {
            return Err(Error::blocked(format!(
                "{guest} is stopped, so it has no screen. Use proxmox_start_resource first."
            )));
        }
        let config = pve.get(guest.at(&["config"]).with("current", true)).await?;
        let vga = PropertyString::parse(config.text("vga"));
        let kind = vga.default_value(&["type"]).unwrap_or_default();
        if kind == "none" || kind.starts_with("serial") {
            return Err(Error::blocked(format!(
                "{guest} has no screen, since its `vga` is {kind}. Use proxmox_exec; or give it one with \
                 proxmox_update_vm_config and `set: {{\"vga\": \"std\"}}`, and then reboot it."
            )));
        }
        let state = status["qmpstatus"].as_str().unwrap_or(status.text("status")).to_owned();
        Ok(Self { guest, state, layout: config.text("keyboard").to_owned() })
    }
}
