//! The config of a client that connects to a server which runs with `--http`, and what that server then needs.

use serde_json::json;
use url::{Host, Url};

use super::{
    Client,
    stdio::{TOOL_LIST, seconds_in},
};
use crate::{
    cli::output,
    config::{self, ConfigError, Settings, Vars},
    launch::Options,
};

/// Stands for the client's key, which only its owner has: the config file holds a hash.
const KEY: &str = "PASTE_THE_KEY_HERE";

pub(super) fn config(client: Client, url: &Url, options: &Options) -> Result<String, ConfigError> {
    let settings = options.settings()?;
    let section = settings.clients().iter().find(|section| section.name == client.name());
    let mut vars = settings.vars(None);
    vars.extend(section.into_iter().flat_map(|section| section.vars.clone()));
    let chosen = seconds_in(&vars);
    let max_wait = client.max_wait(chosen);

    let mut own_keys = Vec::new();
    if let Some(seconds) = max_wait.filter(|_| max_wait != chosen) {
        own_keys.push(format!("max_wait = {seconds}"));
    }
    if !client.can_ask() && Vars(&vars).get("PROXMOX_APPROVAL_VIA") != Some("terminal") {
        own_keys.push(
            r#"approval_via = "terminal"    # it cannot show a question, should one be asked"#.to_owned(),
        );
    }
    if let Some(most) = client.most_tools().filter(|_| Vars(&vars).get(TOOL_LIST).is_none()) {
        own_keys.push(format!(
            r#"tool_list = "short"    # it takes {most} tools from all of its servers together"#
        ));
    }
    let name = client.name();
    if section.is_none() {
        output::note(&format!(
            "First add this client to the server's config file, whose first line is `format = 1`. That shows its key, once:\n  proxmoxctl client-key {name} >> FILE"
        ));
    }
    if !own_keys.is_empty() {
        output::note(&format!("Add this under [client.{name}]:\n  {}", own_keys.join("\n  ")));
    }
    explain_server(url, &settings)?;
    Ok(of_client(client, url, max_wait))
}

/// The server answers only under the names that it knows, and on loopback only to its own machine.
fn explain_server(url: &Url, settings: &Settings) -> Result<(), ConfigError> {
    let vars = settings.vars(None);
    let host = url.host_str().unwrap_or_default().to_owned();
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        _ => host == "localhost",
    };
    let mut hosts = config::http::hosts(Vars(&vars))?;
    if !is_local && !hosts.contains(&host) {
        hosts.push(host.clone());
        output::note(&format!(
            "Set this at the top of the file, before any section:\n  http_hosts = {}",
            json!(hosts)
        ));
    }
    let port = url.port_or_known_default().unwrap_or_default();
    let has_certificate = Vars(&vars).get("PROXMOX_HTTP_CERT_FILE").is_some();
    let address = match (is_local, host.as_str()) {
        (true, "localhost") => port.to_string(),
        (true, _) => format!("{host}:{port}"),
        (false, _) => format!("0.0.0.0:{port}"),
    };
    let start = "Start the server, or restart it:\n  proxmox-mcp --config FILE --http";
    output::note(&match (url.scheme(), is_local) {
        ("https", _) if !has_certificate => format!(
            "{start} 8765\nA reverse proxy must add TLS and pass {url} on to that port. To do without one, set \
             http_cert_file and http_key_file, and use --http {address}."
        ),
        ("http", false) => format!(
            "{start} {address} --http-behind-proxy\nThe key then travels in the clear. Keep that port to a network \
             that you trust, such as Docker's own, or use https."
        ),
        _ => format!("{start} {address}"),
    });
    Ok(())
}

fn of_client(client: Client, url: &Url, max_wait: Option<u64>) -> String {
    let login = format!("Bearer {KEY}");
    let headers = json!({ "Authorization": login });
    let form = |[address, transport, login]: [&str; 3]| {
        format!("{address}: {url}\n{transport}\n{login}, with the key that `proxmoxctl client-key` showed")
    };
    let server = match client {
        Client::N8n => {
            return form(["Endpoint", "Server Transport: HTTP Streamable", "Authentication: Bearer Auth"]);
        }
        Client::OpenWebui => return form(["URL", "Type: MCP (Streamable HTTP)", "Auth: Bearer"]),
        Client::ClaudeCode => {
            let rest =
                crate::system::arguments(&[url.as_str(), "--header", &format!("Authorization: {login}")]);
            return format!("claude mcp add --scope user --transport http proxmox {rest}");
        }
        // Its config file takes only commands, so mcp-remote carries stdio to HTTP. The header's value is in a
        // variable, because some versions split an argument at blanks.
        Client::ClaudeDesktop => {
            let mut args = vec!["-y", "mcp-remote", url.as_str(), "--header", "Authorization:${AUTH_HEADER}"];
            args.extend((url.scheme() == "http").then_some("--allow-http"));
            json!({ "command": "npx", "args": args, "env": { "AUTH_HEADER": login } })
        }
        Client::Codex => json!({ "url": url.as_str(), "http_headers": headers }),
        Client::Cursor => json!({ "url": url.as_str(), "headers": headers }),
        Client::Openclaw => {
            json!({ "url": url.as_str(), "transport": "streamable-http", "headers": headers })
        }
        // Its file is often committed with a project, so it asks for the key and stores that elsewhere.
        Client::Vscode => {
            let headers = json!({ "Authorization": "Bearer ${input:proxmox-key}" });
            json!({ "type": "http", "url": url.as_str(), "headers": headers })
        }
    };
    let mut file = client.file_with(server, max_wait);
    if client == Client::Vscode {
        let description = "The key that proxmoxctl client-key showed";
        file["inputs"] = json!([{ "type": "promptString", "id": "proxmox-key", "description": description, "password": true }]);
    }
    client.text_of(&file)
}
