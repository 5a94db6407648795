//! Any read of the API.

use super::{
    ApiWrite,
    narrow::{keep_matches, put_in_order},
    never_sent,
    path::{Params, Verb, resolve},
    use_instead, wrong_params,
};
use crate::{
    error::Kind,
    pve::methods::Class,
    tools::common::{List, keep_fields, prelude::*},
};

/// Reads any path of the Proxmox API that no other tool covers; proxmox_api_search finds it. Secrets are masked.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ApiRead {
    /// Such as /nodes/pve1/network.
    path: String,
    /// The method's parameters.
    #[serde(default)]
    params: Params,
    /// Only these keys of each row.
    #[serde(default)]
    fields: Vec<List<String>>,
    /// Only rows that hold this text, in any letter case.
    #[serde(rename = "match")]
    wanted: Option<String>,
}

impl Query for ApiRead {
    const NAME: &str = "proxmox_api_read";
    const TOOLSET: Toolset = Toolset::Api;
    const EXAMPLE: &str = r#"{"path": "/nodes/pve1/network", "params": {"type": "bridge"}}"#;
    const LISTS: &[&str] = &["data"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (endpoint, request) = resolve(Verb::Get, &self.path, &self.params)?;
        let (method, tools) = (request.method, request.dedicated_tools());
        match request.class() {
            Class::Read => tools.iter().try_for_each(|tool| pve.check_not_disabled(tool))?,
            Class::Never => return Err(never_sent(method)),
            _ => {
                let reason = format!(
                    "GET {} is more than a read: it enters a guest or makes the node dial an address",
                    method.path
                );
                return Err(use_instead(pve, reason, tools.first().map_or(ApiWrite::NAME, String::as_str)));
            }
        }
        let answer = match pve.answer::<Value>(endpoint.clone()).await {
            Err(error) if error.kind == Kind::Http(400) => {
                return Err(wrong_params(pve, method, &endpoint)
                    .await
                    .into_iter()
                    .fold(error, Error::adding));
            }
            answer => answer?,
        };
        let (mut data, length) = (answer.data, json!({ "all": answer.total }).integer("all"));
        if let Some((rows, all)) =
            data.as_array().zip(length).filter(|(rows, all)| (rows.len() as i64) < *all)
        {
            let sent = rows.len();
            pve.warn(format!(
                "Proxmox sent {sent} of its {all} rows. `start` and `limit` in `params` choose which."
            ));
        }
        if let Some(text) = data.as_str().filter(|text| text.contains('\n')) {
            data = text.lines().collect();
        }
        put_in_order(&mut data);
        if let Some(wanted) = self.wanted {
            keep_matches(&mut data, &wanted.trim().to_lowercase());
        }
        keep_fields(pve, &mut data, &self.fields);
        let body = match data {
            Value::Array(rows) => listing("data", rows),
            data => json!({ "data": data }),
        };
        Ok(merged(json!({ "path": endpoint.to_string() }), body))
    }
}
