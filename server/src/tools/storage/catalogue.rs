//! Proxmox's catalogue of container templates.

use crate::{
    error::quoted,
    tools::common::{architecture_of, joined, prelude::*},
};

/// The entries by name, without their long descriptions and checksums.
pub(super) async fn catalogue(pve: &Reader, node: &NodeName) -> Result<Vec<Value>> {
    const KEYS: [&str; 6] = ["template", "package", "version", "architecture", "section", "headline"];
    let rows = pve.rows(api!["nodes", node, "aplinfo"], &["section", "template"]).await?;
    if rows.is_empty() {
        pve.warn(format!("The catalogue of {node} is empty. `pveam update` on that node fetches it."));
    }
    Ok(rows.iter().map(|row| KEYS.iter().map(|key| (*key, row[*key].clone())).collect()).collect())
}

/// The file name of the template that `name` means: that file, or the package's file for the node's architecture.
pub(super) async fn find_template(pve: &Reader, node: &NodeName, name: &str) -> Result<String> {
    let (rows, nodes) = tokio::try_join!(catalogue(pve, node), pve.nodes())?;
    let architecture = if architecture_of(&nodes, node) == "aarch64" { "arm64" } else { "amd64" };
    let is_meant = |row: &&Value| {
        row.text("template").eq_ignore_ascii_case(name)
            || (row.text("package").eq_ignore_ascii_case(name) && row["architecture"] == architecture)
    };
    let meant: Vec<_> = rows.iter().filter(is_meant).map(|row| row.text("template")).collect();
    let problem = match meant[..] {
        [template] => return Ok(template.to_owned()),
        [] => {
            let system = name.split(['-', '_', ' ']).next().unwrap_or_default().to_lowercase();
            let alike = rows.iter().map(|row| row.text("template")).filter(|file| file.starts_with(&system));
            let alike = joined(alike.take(10), ", ");
            let hint = if alike.is_empty() { String::new() } else { format!(" It has {alike}.") };
            format!(
                "is not in the catalogue of {node}.{hint} proxmox_list_templates with `catalogue` lists it"
            )
        }
        _ => format!("has several versions; name one of {}", meant.join(", ")),
    };
    Err(Error::blocked(format!("`template`: {} {problem}.", quoted(name))))
}
