//! The samples that Proxmox keeps of a guest or a node, and their summary.

use std::collections::BTreeMap;

use crate::{error::Cause, pve::Endpoint, tools::common::prelude::*};

/// The samples, oldest first. Proxmox has no file of them until a node's first report.
pub(crate) async fn read(pve: &Reader, rrddata: Endpoint, timeframe: &str) -> Result<Vec<Value>> {
    match pve.rows(rrddata.with("timeframe", timeframe), &["time"]).await {
        Err(error) if error.is(Cause::NoSamples) => Ok(Vec::new()),
        samples => samples,
    }
}

/// `subject` with the summary and with `most` samples, or as many as fit. A caller that bounds them wants a short
/// answer, so they are shortened too.
pub(super) fn reply(pve: &Reader, subject: Value, mut samples: Vec<Value>, most: Option<usize>) -> Value {
    let summary: BTreeMap<_, _> = (series(&samples).into_iter())
        .map(|(key, Series { mean, peak, latest })| {
            (key, json!({ "mean": rounded(mean), "peak": rounded(peak), "latest": rounded(latest) }))
        })
        .collect();
    let mut head = merged(subject, json!({ "summary": summary, "total": samples.len(), "samples": [] }));
    if summary.is_empty() {
        head["note"] = "No samples yet. The first comes within two minutes of a guest's creation.".into();
    }
    if most == Some(0) {
        return head;
    }
    if most.is_some() {
        samples.iter_mut().for_each(shorten);
    }
    pve.fit(|cap| {
        let stride = samples.len().div_ceil(cap.min(most.unwrap_or(cap)).max(1)).max(1);
        let mut reply = head.clone();
        // From the end, so that the newest sample is always among them.
        reply["samples"] = samples.iter().rev().step_by(stride).rev().cloned().collect();
        if stride > 1 {
            reply["thinned"] = format!("One sample in {stride} is shown; the summary is of all.").into();
        }
        reply
    })
}

/// Rounds the figures, and leaves the limits and the second kind of pressure to the summary.
fn shorten(sample: &mut Value) {
    let Some(figures) = sample.as_object_mut() else { return };
    figures.retain(|key, _| !key.starts_with("max") && !key.ends_with("total") && !key.ends_with("full"));
    for figure in figures.values_mut().filter(|figure| figure.is_f64()) {
        *figure = rounded(figure.as_f64().unwrap_or_default());
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Series {
    pub mean: f64,
    pub peak: f64,
    pub latest: f64,
}

/// A row omits the keys that have no sample, so each measure has its own series.
pub(super) fn series(samples: &[Value]) -> BTreeMap<&str, Series> {
    let mut figures: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for sample in samples {
        for key in sample.as_object().into_iter().flat_map(|row| row.keys()).filter(|key| *key != "time") {
            figures.entry(key).or_default().extend(sample.number(key));
        }
    }
    let measures = figures.into_iter().filter_map(|(key, values)| {
        let latest = *values.last()?;
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        Some((key, Series { mean, peak: values.into_iter().fold(latest, f64::max), latest }))
    });
    measures.collect()
}

pub(crate) fn rounded(number: f64) -> Value {
    if number.abs() < 1000.0 { json!((number * 1e4).round() / 1e4) } else { json!(number as i64) }
}
