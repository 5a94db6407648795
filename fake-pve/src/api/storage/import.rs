//! Appliances in the OVA format: the VM that one describes, and the disks inside it.

use serde_json::{Map, Value};

use super::STORAGE;
use crate::api::param::text;
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::disks;
use crate::state::values::{Props, Size, integer_or_text, key_stem};
use crate::state::volumes::Volid;

pub(crate) const ROUTES: &[Route] =
    &[Route::get("/nodes/{node}/storage/{storage}/import-metadata", metadata)
        .params(&[STORAGE, text("volume").required()])];

const USUAL_DISK_SIZE: Size = Size::gib(8);

fn metadata(state: &mut State, call: &Call) -> ApiResult {
    let volid = format!("{}:{}", call.given("storage"), call.given("volume"));
    state.check_volume_access(&call.who, &volid, None)?;
    let content = Volid(&volid).folder().unwrap_or("images");
    ensure!(content == "import", "invalid content type '{content}'");
    ensure!(Volid(&volid).format() == "ova", "invalid format");
    let vm = described_vm(state, call.node(), &volid)?;

    let (mut images, mut nics, mut arguments) = (Map::new(), Map::new(), Map::new());
    for (key, disk) in disks(&vm) {
        let size = disk.size().unwrap_or(USUAL_DISK_SIZE);
        images.insert(key.into(), row! { "volid": format!("{volid}/{}", disk.volume), "size": size });
    }
    for (key, value) in vm.iter().filter(|(key, _)| !images.contains_key(*key)) {
        if key_stem(key) == "net" {
            nics.insert(key.clone(), row! { "model": value });
        } else {
            arguments.insert(key.clone(), integer_or_text(value));
        }
    }
    if !images.is_empty() {
        let order: Vec<_> = images.keys().map(String::as_str).collect();
        arguments.insert("boot".into(), format!("order={}", order.join(";")).into());
    }
    let mut warnings = vec![row! { "type": "ova-needs-extracting" }];
    if vm.text("bios") == Some("ovmf") {
        images.insert("efidisk0".into(), Value::from(1));
        warnings.push(row! { "type": "efi-state-lost", "key": "bios", "value": "ovmf" });
    }
    Ok(row! {
        "type": "vm", "source": call.given("volume"), "create-args": arguments, "disks": images, "net": nics,
        "warnings": warnings,
    })
}

/// The volume's `config`, in which a drive names a file of the archive and a NIC names its model.
fn described_vm(state: &State, node: &str, appliance: &str) -> ApiResult<Props> {
    let stated = &state.existing_volume(node, appliance)?.config;
    let name = Volid(appliance).file_name().trim_end_matches(".ova");
    let usual = [
        ("name", name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "")),
        ("cores", "2".into()),
        ("memory", "2048".into()),
        ("ostype", "l26".into()),
        ("scsi0", "disk1.vmdk".into()),
        ("net0", "e1000".into()),
    ];
    Ok(if stated.is_empty() { Props::from_iter(usual) } else { stated.clone() })
}

/// The size of the disk that an `import-from` names, which may lie inside an appliance.
pub(crate) fn size_of_source(state: &State, node: &str, source: &str) -> ApiResult<Size> {
    let Some((appliance, file)) = Volid(source).inside_appliance() else {
        return Ok(state.readable_volume(node, source)?.size);
    };
    let vm = described_vm(state, node, appliance)?;
    let disk = disks(&vm).map(|(_, disk)| disk).find(|disk| disk.volume == file);
    let disk = disk
        .ok_or_else(|| ApiError::failed(format!("error during extraction: {file}: Not found in archive")))?;
    Ok(disk.size().unwrap_or(USUAL_DISK_SIZE))
}

/// A disk inside an appliance is first unpacked, on the appliance's storage unless the request names another.
pub(crate) fn check_working_storage(state: &State, call: &Call, settings: &Props) -> ApiResult<()> {
    for (key, disk) in disks(settings) {
        let source = Volid(disk.options.text("import-from").unwrap_or_default());
        if source.inside_appliance().is_none() {
            continue;
        }
        let chosen = call.text("import-working-storage");
        let id = chosen.unwrap_or(source.storage());
        let storage = state.storage_config(id)?;
        if !storage.holds("images") || !storage.is_file_based() {
            let problem = format!(
                "import working storage '{id}' does not support 'images' content type or is not file based."
            );
            return Err(ApiError::parameter(
                if chosen.is_some() { "import-working-storage" } else { key },
                problem,
            ));
        }
        state.require(&call.who, &format!("/storage/{id}"), "Datastore.AllocateSpace")?;
    }
    Ok(())
}
