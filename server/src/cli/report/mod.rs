//! `proxmoxctl report`: the state of every cluster as one HTML page that needs no network and no script.

mod file;
mod page;
mod plot;
mod read;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{
    advice::Program,
    output::{self, Failure, one_line},
    progress,
    session::Session,
};
use crate::{launch::Options, pve::Row};

/// Write one HTML page with findings, nodes, backups and capacity
#[derive(clap::Args)]
pub(super) struct Report {
    /// The file to write or replace, or - for stdout
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// How long the health check, and each table, may take to read
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=600))]
    timeout: u64,
}

impl Report {
    pub(super) async fn write(self, options: &Options, as_json: bool) -> Result<(), Failure> {
        let is_stdout = self.output == Path::new("-");
        if is_stdout && as_json {
            return Err(Failure::usage(&"--json and --output - cannot both use stdout"));
        }
        let clusters = self.read_clusters(options).await?;
        let gaps: usize = clusters.iter().filter_map(|one| one["gaps"].as_array()).map(Vec::len).sum();
        let page = page::render(clusters)
            .map_err(|cause| Failure::other("OUTPUT_FAILED", format!("cannot make the page: {cause}")))?;
        if is_stdout {
            return output::print(&page);
        }
        let path = self.output.display().to_string();
        file::replace(&self.output, &page)
            .map_err(|cause| Failure::other("OUTPUT_FAILED", format!("cannot write {path}: {cause}")))?;
        if as_json {
            return output::print_json(&json!({ "output": path, "not_read": gaps }));
        }
        if gaps > 0 {
            output::note("warning: not everything could be read; the page says what is missing");
        }
        output::print(&format!("Wrote {}", one_line(&path)))
    }

    /// A cluster that cannot be read is named on the page. If none can be read, there is no page.
    async fn read_clusters(&self, options: &Options) -> Result<Vec<Value>, Failure> {
        let session = Session::open_all(options).await?;
        let names = session.cluster_names();
        if names.is_empty() {
            return Ok(vec![self.read_cluster(&session, options).await.map_err(Failure::Reply)?]);
        }
        let mut clusters = Vec::new();
        let mut failures = Vec::new();
        for name in names {
            let mut options = options.clone();
            options.cluster = Some(name.to_owned());
            match self.read_cluster(&Session::open(&options).await?, &options).await {
                Ok(cluster) => clusters.push(cluster),
                Err(mut error) => {
                    let reason = Program::new(&options, None).in_own_words(error.text("error"));
                    let gap = json!({ "part": "Everything", "subject": "", "reason": reason });
                    clusters.push(json!({ "name": name, "is_unread": true, "gaps": [gap] }));
                    error["error"] = format!("No cluster could be read. {name}: {reason}").into();
                    failures.push(error);
                }
            }
        }
        if failures.len() == clusters.len() {
            return Err(Failure::Reply(failures.swap_remove(0)));
        }
        Ok(clusters)
    }

    async fn read_cluster(&self, session: &Session, options: &Options) -> Result<Value, Value> {
        let reading = Box::pin(read::cluster(session, options, self.timeout));
        progress::shown_during(session.activity(), reading).await
    }
}
