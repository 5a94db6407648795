//! Any read of the API.

use serde_json::value::RawValue;

use super::{
    ApiWrite,
    narrow::{keep_matches, prune, select_in_order},
    never_sent,
    path::{Params, Target, Verb, address_of, resolve},
    use_instead, wrong_params,
};
use crate::{
    error::Kind,
    pve::{RawRow, methods::Class},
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
    #[serde(flatten)]
    target: Target,
}

impl Query for ApiRead {
    const NAME: &str = "proxmox_api_read";
    const TOOLSET: Toolset = Toolset::Api;
    const EXAMPLE: &str = r#"{"path": "/nodes/pve1/network", "params": {"type": "bridge"}}"#;
    const LISTS: &[&str] = &["data"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (endpoint, request) = resolve(self.target.root(pve)?, Verb::Get, &self.path, &self.params)?;
        let method = request.method;
        let tools = request.dedicated_tools();
        match request.class() {
            Class::Read => tools.iter().try_for_each(|tool| pve.check_not_disabled(tool))?,
            Class::Never => return Err(never_sent(method)),
            _ => {
                let reason = format!(
                    "GET {} is more than a read: it enters a guest or a backup, changes something, or makes the node dial an address",
                    method.path
                );
                return Err(use_instead(pve, reason, tools.first().map_or(ApiWrite::NAME, String::as_str)));
            }
        }
        let answer = match pve.answer::<Box<RawValue>>(endpoint.clone()).await {
            Err(error) if error.kind == Kind::Http(400) => {
                return Err(wrong_params(pve, method, &endpoint)
                    .await
                    .into_iter()
                    .fold(error, Error::adding));
            }
            answer => answer?,
        };
        let wanted = self.wanted.as_ref().map(|wanted| wanted.trim().to_lowercase());
        let body = match serde_json::from_str::<Vec<RawRow>>(answer.data.get()) {
            Ok(rows) => {
                drop(answer.data);
                let sent = rows.len();
                if let Some(all) =
                    json!({ "all": answer.total }).integer("all").filter(|all| (sent as i64) < *all)
                {
                    pve.warn(format!(
                        "Proxmox sent {sent} of its {all} rows. `start` and `limit` in `params` choose which."
                    ));
                }
                self.page_of_list(pve, rows, wanted.as_deref())
            }
            Err(_) => {
                let data = serde_json::from_str(answer.data.get()).map_err(|cause| {
                    Error::new(
                        Kind::BadReply,
                        format!("The reply to GET {endpoint} cannot be read: {cause}."),
                    )
                })?;
                self.narrowed(pve, data, wanted.as_deref())
            }
        };
        Ok(merged(address_of(&endpoint), body))
    }
}

impl ApiRead {
    /// A list may be too long to parse whole, so only the rows of this page become values.
    fn page_of_list(&self, pve: &Reader, mut rows: Vec<RawRow>, wanted: Option<&str>) -> Value {
        let mut shown_keys = select_in_order(&mut rows, wanted);
        keep_fields(pve, &mut shown_keys, &self.fields);
        let page = pve.page_of(rows.iter().map(|row| {
            let mut row = row.value();
            if let Some(wanted) = wanted {
                prune(&mut row, wanted);
            }
            if let Some(entries) = row.as_object_mut() {
                entries.retain(|key, _| shown_keys.get(key).is_some());
            }
            row
        }));
        json!({ "count": rows.len(), "data": page })
    }

    /// A text of several lines becomes a list of them.
    fn narrowed(&self, pve: &Reader, mut data: Value, wanted: Option<&str>) -> Value {
        if let Some(text) = data.as_str().filter(|text| text.contains('\n')) {
            data = text.lines().collect();
        }
        if let Some(wanted) = wanted {
            keep_matches(&mut data, wanted);
        }
        keep_fields(pve, &mut data, &self.fields);
        match data {
            Value::Array(lines) => listing("data", lines),
            data => json!({ "data": data }),
        }
    }
}
