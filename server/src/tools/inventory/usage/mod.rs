//! The load of a guest or a node over time, and the guests ranked by theirs.

mod history;
mod ranking;

use crate::tools::common::{GuestFilter, prelude::*, require_node};
pub(crate) use history::rounded;
use ranking::{Ranking, Sort};

/// With `vmid`, or `node` alone: its CPU, memory, disk and network history, with mean, peak and latest. Otherwise
/// ranks the guests, now or over `timeframe`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ResourceUsage {
    vmid: Option<Vmid>,
    /// A history's default is hour.
    #[schemars(extend("default" = "hour"))]
    timeframe: Option<Timeframe>,
    /// Most samples; 0 gives only the summary.
    samples: Option<usize>,
    /// Default cpu. disk is I/O.
    sort: Option<Sort>,
    /// Guests to show. Default 10.
    #[schemars(range(min = 1, max = 10_000))]
    limit: Option<usize>,
    /// Histories to read for a ranking. Default 100.
    #[schemars(range(min = 1, max = 10_000))]
    max_guests: Option<usize>,
    #[serde(flatten)]
    filter: GuestFilter,
}

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Timeframe {
    #[default]
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// Rows of a ranking, and samples of a node, whose rows are long.
const DEFAULT_ROWS: usize = 10;

impl Query for ResourceUsage {
    const NAME: &str = "proxmox_resource_usage";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 100, "timeframe": "day"}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let GuestFilter { node, status, tag, pool, name } = &self.filter;
        let is_ranking =
            self.sort.is_some() || status.is_some() || tag.is_some() || pool.is_some() || name.is_some();
        let timeframe = word(self.timeframe.unwrap_or_default());
        match (self.vmid, node) {
            (Some(_), _) if is_ranking => Err(Error::input(
                "`vmid` gives one guest's history. Leave it out to rank guests with `sort` and the filters.",
            )),
            (Some(vmid), _) => {
                let (guest, _) = pve.guest(vmid).await?;
                let samples = history::read(pve, guest.at(&["rrddata"]), &timeframe).await?;
                Ok(history::reply(pve, guest.reply(json!({ "timeframe": timeframe })), samples, self.samples))
            }
            (None, Some(node)) if !is_ranking && self.limit.is_none() => {
                require_node(&pve.nodes().await?, "node", node)?;
                let samples = history::read(pve, api!["nodes", node, "rrddata"], &timeframe).await?;
                let most = self.samples.or((!pve.wants_everything()).then_some(DEFAULT_ROWS));
                Ok(history::reply(pve, json!({ "node": node, "timeframe": timeframe }), samples, most))
            }
            (None, _) => {
                let guests = self.filter.guests(pve).await?;
                let sort = self.sort.unwrap_or_default();
                let ranking = match self.timeframe {
                    None => Ranking::now(&guests, sort),
                    Some(_) => Ranking::over(pve, &guests, sort, &timeframe, self.max_guests).await,
                };
                Ok(pve.fit(|cap| ranking.render(cap.min(self.limit.unwrap_or(DEFAULT_ROWS)))))
            }
        }
    }
}
