//! Reading the config file.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;

use super::{Site, printed};
use crate::status;

#[tokio::test]
async fn a_mistake_stops_start_up_with_its_file_line_and_key() -> Result<()> {
    const LOGIN: &str = "url = 'https://127.0.0.1:1'\ntoken_id = 'a@pve!b'\ntoken_secret = 'sesame'";
    let site = Site::start().await?;
    let key = format!("key_sha256 = '{}'", "ab".repeat(32));
    let rows = [
        ("readonly = true", "2: readonly: no such key; did you mean \"read_only\"?"),
        ("PROXMOX_URL = 'x'", "2: PROXMOX_URL: no such key; did you mean \"url\"?"),
        ("read_only = 'ture'\n[cluster.a]\nLOGIN\nread_only = true", "2: read_only: \"ture\""),
        ("enable_destructive = 'ture'", "2: enable_destructive: "),
        ("toolsets = []", "2: toolsets: it is empty"),
        ("log = 'loud'", "2: log: "),
        ("timeout = 1979-05-27", "2: timeout: expected text"),
        ("token_secret = sesame", "2: "),
        ("[clusters.a]\nLOGIN", "2: clusters: no such section"),
        ("[cluster]\nLOGIN", "3: url: expected a section such as [cluster.NAME]"),
        ("[cluster.'a b']\nLOGIN", "2: a b: a name has"),
        ("url = 'pve'\n[cluster.a]\nLOGIN", "2: url: it belongs in a section [cluster.NAME]"),
        ("[cluster.a]\nLOGIN\nlog = 'info'", "6: log: it belongs at the top"),
        ("[cluster.a]\nLOGIN\n[cluster.b]\nurl = 'pve'", "6: token_id: not set"),
        ("[cluster.a]\nLOGIN\nprotect = [\n'tag:a',\n'web']", "6: protect: \"web\""),
        ("[cluster.a]\nLOGIN\nvm_100_ssh_prot = 22", "6: vm_100_ssh_prot: "),
        ("audit_log = 'a'\n[cluster.a]\nLOGIN\naudit_log = 'b'", "7: audit_log: these calls are recorded in"),
        (
            "[cluster.a]\nLOGIN\n[client.c]\nkey_sha256 = 'sesame'",
            "7: key_sha256: expected the 64 hex digits",
        ),
        ("[cluster.a]\nLOGIN\n[client.c]\nKEY\nclusters = ['b']", "8: clusters: there is no cluster \"b\""),
        ("[cluster.a]\nLOGIN\n[client.c]\nKEY\n[client.d]\nKEY", "9: key_sha256: client c has the same key"),
    ];
    let files = rows.map(|(text, mistake)| (format!("format = 1\n{text}"), mistake));
    let formats = [
        ("format = 2".to_owned(), "1: format: this version reads only format 1"),
        (String::new(), "1: format: not set"),
    ];
    for (text, mistake) in files.into_iter().chain(formats) {
        site.write("config.toml", text.replace("LOGIN", LOGIN).replace("KEY", &key))?;
        let output = site.server().output().await?;
        let (said, expected) =
            (printed(&output), format!("{}:{mistake}", site.path("config.toml").display()));
        assert!(
            output.status.code() == Some(2) && said.contains(&expected) && !said.contains("sesame"),
            "{text}\n{said}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_that_others_can_read_is_refused_with_the_fix() -> Result<()> {
    let site = Site::start().await?;
    let mut vars = site.home.env();
    site.write("secret", vars.remove("PROXMOX_TOKEN_SECRET").unwrap_or_default() + "\r\n")?;
    let open_up = |name| fs::set_permissions(site.path(name), fs::Permissions::from_mode(0o644));
    let is_refused = async |name| {
        let said = printed(&site.server().output().await?);
        anyhow::Ok(said.contains(&format!("chmod 600 {}", site.path(name).display())))
    };
    site.configure("HOME")?;
    open_up("config.toml")?;
    assert!(is_refused("config.toml").await?);

    // As Notepad saves it, with a path that is relative to the file.
    let [url, token, ca] = ["URL", "TOKEN_ID", "CA_FILE"].map(|name| &vars[&format!("PROXMOX_{name}")]);
    let text = format!(
        "\u{feff}format = 1\r\nurl = ['{url}']\r\ntoken_id = '{token}'\r\nca_file = '{ca}'\r\ntoken_secret_file = 'secret'"
    );
    site.write("config.toml", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
    open_up("config.toml")?;
    assert!(site.connect().await?.call(&status()).await?["nodes"].is_array());
    open_up("secret")?;
    assert!(is_refused("secret").await?);
    Ok(())
}
