//! A guest's load over time.

use std::collections::BTreeMap;

use super::common::prelude::*;

/// A guest's CPU, memory, disk and network history: mean, peak and latest, and samples thinned to fit.
#[derive(Deserialize, JsonSchema)]
pub struct ResourceUsage {
    vmid: Vmid,
    /// Default hour.
    #[serde(default)]
    timeframe: Timeframe,
}

#[derive(Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Timeframe {
    #[default]
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Query for ResourceUsage {
    const NAME: &str = "proxmox_resource_usage";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = r#"{"vmid": 100, "timeframe": "day"}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (guest, _) = pve.guest(self.vmid).await?;
        let timeframe = json!(self.timeframe);
        let samples =
            pve.rows(guest.at(&["rrddata"]).with("timeframe", timeframe.as_str()), &["time"]).await?;
        let summary = summary(&samples);
        Ok(pve.fit(|cap| {
            let stride = samples.len().div_ceil(cap.max(1)).max(1);
            // From the end, so that the newest sample is always among them.
            let kept: Vec<_> = samples.iter().rev().step_by(stride).rev().collect();
            let mut reply = guest
                .reply(json!({ "timeframe": timeframe, "summary": summary, "total": samples.len(), "samples": kept }));
            if stride > 1 {
                reply["thinned"] = format!("One sample in {stride} is shown; the summary is of all.").into();
            }
            reply
        }))
    }
}

/// A row omits the keys that have no sample, so each measure has its own series.
fn summary(samples: &[Value]) -> BTreeMap<&str, Value> {
    let mut series: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for sample in samples {
        for key in sample.as_object().into_iter().flat_map(|row| row.keys()).filter(|key| *key != "time") {
            series.entry(key).or_default().extend(sample.number(key));
        }
    }
    let rounded = |number: f64| {
        if number.abs() < 1000.0 { json!((number * 1e4).round() / 1e4) } else { json!(number as i64) }
    };
    let measures = series.into_iter().filter_map(|(key, values)| {
        let latest = *values.last()?;
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let peak = values.into_iter().fold(latest, f64::max);
        Some((key, json!({ "mean": rounded(mean), "peak": rounded(peak), "latest": rounded(latest) })))
    });
    measures.collect()
}
