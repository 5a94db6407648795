//! A node's PCI devices.

use crate::api::param::{flag, formatted, text};
use crate::api::section::typed;
use crate::api::{Call, Route, joined, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::values::{Entries, Props, split_list};

pub(crate) const ROUTES: &[Route] = &[Route::get("/nodes/{node}/hardware/pci", list)
    .needs("/", "Sys.Audit|Sys.Modify")
    .params(&[formatted("pci-class-blacklist", "string-list"), flag("verbose")])];

/// Memory controllers, bridges and processors.
const HIDDEN_CLASSES: &str = "05;06;0b";
const USUAL_DEVICES: [(&str, &str); 3] = [
    ("0000:00:00.0", "class=0x060000,device=0x3e30,device_name=Host Bridge"),
    ("0000:00:02.0", "class=0x030000,device=0x3e92,device_name=UHD Graphics 630"),
    ("0000:00:1f.6", "class=0x020000,device=0x15bb,device_name=Ethernet Connection I219-LM"),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let stated = &state.node(call.node())?.pci;
    let usual: Entries =
        USUAL_DEVICES.iter().map(|(id, keys)| ((*id).to_owned(), Props::parse(keys, ""))).collect();
    let devices = if stated.is_empty() { &usual } else { stated };
    let hidden = call.text("pci-class-blacklist").unwrap_or(HIDDEN_CLASSES);
    let is_shown = |device: &Props| {
        let class = device.text("class").unwrap_or_default().trim_start_matches("0x");
        !split_list(hidden).any(|prefix| class.starts_with(prefix))
    };
    let rows = devices.iter().enumerate().filter(|(_, (_, device))| is_shown(device)).map(
        |(group, (id, device))| {
            let defaults = row! {
                "id": id, "iommugroup": group, "class": "0xff0000", "device": "0x0000", "vendor": "0x8086",
                "vendor_name": (!device.contains_key("vendor")).then_some("Intel Corporation"),
            };
            let mut row = joined(defaults, typed(device, &[text("device_name")]));
            if let Some(members) = row.as_object_mut().filter(|_| !call.flag_or("verbose", true)) {
                members.retain(|key, _| matches!(key.as_str(), "id" | "class" | "vendor" | "device"));
            }
            row
        },
    );
    Ok(rows.collect())
}
