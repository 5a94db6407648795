//! `proxmoxctl client-config`: the present settings, in the form that an MCP client takes.

mod client;
mod http;
mod stdio;

use url::Url;

use super::output::{self, Failure};
use crate::launch::Options;
use client::Client;

const USUAL_URL: &str = "http://localhost:8765/mcp";

/// Print an MCP client's config from the present settings, without the secret
#[derive(clap::Args)]
pub(super) struct ClientConfig {
    #[arg(value_name = "CLIENT", ignore_case = true)]
    client: Client,
    /// Connect to a server that runs with --http at this URL, in place of starting one. For n8n and open-webui the
    /// default is http://localhost:8765/mcp
    #[arg(long, value_name = "URL", value_parser = endpoint)]
    url: Option<Url>,
}

/// The server has one path, so a bare `host:port` says enough.
fn endpoint(text: &str) -> Result<Url, &'static str> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty();
    let mut url = url.ok().filter(is_usable).ok_or("expected a URL such as https://mcp.example/mcp")?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url)
}

impl ClientConfig {
    pub(super) async fn print(self, options: &Options) -> Result<(), Failure> {
        let config = match self.url {
            Some(url) => http::config(self.client, &url, options)?,
            None if self.client.starts_servers() => stdio::config(self.client, options).await?,
            None => {
                let url = endpoint(USUAL_URL).map_err(|mistake| Failure::usage(&mistake))?;
                http::config(self.client, &url, options)?
            }
        };
        output::note(&format!("{}:", self.client.place()));
        output::print(&config)
    }
}
