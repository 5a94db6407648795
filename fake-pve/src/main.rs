//! The `fake-pve` command.

use std::io::Write as _;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser};
use fake_pve::api::{catalogue, pbs};
use fake_pve::{ApiSchema, Cluster, FakePve, Fault, Options, PbsSchema, Version};

/// A stateful emulator of the Proxmox VE API.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Serve a cluster over HTTPS, and print the variables that a client needs as one line of JSON.
    Serve(Serve),
    /// Print the routes that it serves, as Markdown.
    Routes,
    /// Check that each route that it serves is in Proxmox's schema, with the same parameters, values and formats.
    CheckRoutes {
        /// A node's apidoc.js, or the JSON in it.
        api_schema: PathBuf,
        /// The version that the schema is of: 8.4 or 9.2.
        #[arg(long, value_name = "VERSION")]
        pve_version: Version,
    },
    /// Check the backup server's routes and their parameters against Proxmox Backup Server's schema.
    CheckPbsRoutes {
        /// A backup server's apidoc.js, or the JSON in it.
        pbs_schema: PathBuf,
    },
}

#[derive(Args)]
struct Serve {
    /// A cluster file, or homelab, single, degraded or generated:GUESTS[:NODES].
    #[arg(long, value_name = "NAME|FILE", default_value = "homelab")]
    cluster: String,
    /// The address to bind; port 0 takes a free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// 8.4 or 9.2, in place of the cluster's own.
    #[arg(long, value_name = "VERSION")]
    pve_version: Option<Version>,
    /// Also check each request against Proxmox's schema: a node's apidoc.js, or the JSON in it.
    #[arg(long, value_name = "FILE")]
    api_schema: Option<PathBuf>,
    /// Also check each request to the backup server against its schema: its apidoc.js, or the JSON in it.
    #[arg(long, value_name = "FILE")]
    pbs_schema: Option<PathBuf>,
    /// Make requests go wrong, such as '{ on = "GET /version", do = "drop" }'. May be repeated.
    #[arg(long = "fault", value_name = "TABLE")]
    faults: Vec<Fault>,
    /// Delay every reply.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    latency_ms: u32,
    /// Make every task take this long.
    #[arg(long, value_name = "MS", default_value_t = 0)]
    task_ms: u32,
    /// Write each request and its status to standard error, as one line of JSON.
    #[arg(long)]
    log_requests: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(arguments) => serve(arguments).await,
        Command::Routes => print_routes(),
        Command::CheckRoutes { api_schema, pve_version } => check_routes(&api_schema, pve_version),
        Command::CheckPbsRoutes { pbs_schema } => check_pbs_routes(&pbs_schema),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fake-pve: {error}");
            ExitCode::from(2)
        }
    }
}

async fn serve(arguments: Serve) -> Result<(), Box<dyn std::error::Error>> {
    // Listen for signals first, so that none can leave the temporary files behind.
    let stop = stop_signal()?;
    let options = Options {
        listen: arguments.listen,
        version: arguments.pve_version,
        api_schema: arguments.api_schema.as_deref().map(ApiSchema::load).transpose()?,
        pbs: true,
        pbs_schema: arguments.pbs_schema.as_deref().map(PbsSchema::load).transpose()?,
        latency: Duration::from_millis(arguments.latency_ms.into()),
        task_time: Duration::from_millis(arguments.task_ms.into()),
        journal: false,
        log_requests: arguments.log_requests,
    };
    let pve = FakePve::start(Cluster::load(&arguments.cluster)?, options).await?;
    arguments.faults.into_iter().for_each(|fault| pve.inject(fault));
    println!("{}", serde_json::json!({ "env": pve.env() }));
    stop.await;
    Ok(())
}

fn print_routes() -> Result<(), Box<dyn std::error::Error>> {
    match std::io::stdout().write_all(catalogue::page().as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn check_routes(schema: &Path, version: Version) -> Result<(), Box<dyn std::error::Error>> {
    let departures = catalogue::departures(&ApiSchema::load(schema)?, version);
    if !departures.is_empty() {
        return Err(format!("the routes depart from {}:\n{}", schema.display(), departures.join("\n")).into());
    }
    println!(
        "every route and parameter served on {version} is in {}, and no route lacks one",
        schema.display()
    );
    Ok(())
}

fn check_pbs_routes(schema: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let departures = pbs::catalogue::departures(&PbsSchema::load(schema)?);
    if !departures.is_empty() {
        return Err(format!("the routes depart from {}:\n{}", schema.display(), departures.join("\n")).into());
    }
    println!("every route of the backup server is in {}, with the same parameters", schema.display());
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
