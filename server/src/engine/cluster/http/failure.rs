//! Why a request failed: whether it may be sent again, and what to tell the caller.

use std::{io, time::Duration};

use hyper::ext::ReasonPhrase;
use serde_json::Value;
use url::Url;

use super::{
    Method,
    tls::{self, Rejected},
};
use crate::{
    config::Connection,
    engine::cluster::Redactor,
    error::{Cause, Error, Kind, quoted},
    pbs,
    product::Product,
    pve::{Endpoint, Row, advice_on, cause_of, grant_advice},
};

/// In characters, of a refusal in plain text.
const LONGEST_REFUSAL: usize = 2000;

pub(super) enum Failure {
    Queued(Duration),
    NoConnection {
        address: String,
        cause: String,
    },
    /// The address answers, but no TLS connection could be agreed.
    Handshake {
        address: String,
        cause: Box<rustls::Error>,
    },
    Certificate {
        address: String,
        rejected: Rejected,
    },
    /// The connection broke after the request was handed to it.
    Broken {
        address: String,
        cause: String,
    },
    TimedOut(Duration),
    TooLarge(usize),
    Unreadable(String),
    Status {
        code: u16,
        text: String,
        cause: Option<Cause>,
    },
}

impl Failure {
    pub(super) fn from_transport(error: reqwest::Error) -> Self {
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let root = chain.last().unwrap_or(&error);
        let cause = match root.downcast_ref::<io::Error>().map(io::Error::kind) {
            // rustls words this for programmers, with a link to its manual.
            Some(io::ErrorKind::UnexpectedEof) => "the other side closed the connection".to_owned(),
            _ => root.to_string(),
        };
        // `at` fills this in.
        let address = String::new();
        if let Some(tls_error) = tls::error_in(&error).filter(|_| error.is_connect()) {
            return match Rejected::of(tls_error) {
                Some(rejected) => Self::Certificate { address, rejected },
                None => Self::Handshake { address, cause: Box::new(tls_error.clone()) },
            };
        }
        if error.is_connect() || error.is_builder() {
            Self::NoConnection { address, cause }
        } else {
            Self::Broken { address, cause }
        }
    }

    /// Notes which of the cluster's addresses failed.
    pub(super) fn at(mut self, url: &Url) -> Self {
        if let Self::NoConnection { address, .. }
        | Self::Handshake { address, .. }
        | Self::Certificate { address, .. }
        | Self::Broken { address, .. } = &mut self
        {
            *address = url.to_string();
        }
        self
    }

    /// The one failure to report when every address has failed: the first that got furthest.
    pub(super) fn most_telling(failures: Vec<Self>) -> Self {
        let mut unconnected = Vec::new();
        let mut untrusted = None;
        for failure in failures {
            match failure {
                Self::NoConnection { address, cause } => unconnected.push((address, cause)),
                failure if failure.made_no_connection() => untrusted = untrusted.or(Some(failure)),
                failure => return failure,
            }
        }
        untrusted.unwrap_or_else(|| {
            let mut unconnected = unconnected.into_iter();
            let (address, mut cause) = unconnected.next().unwrap_or_default();
            cause.extend(unconnected.map(|(address, cause)| format!("; nor to {address}: {cause}")));
            Self::NoConnection { address, cause }
        })
    }

    pub(super) fn made_no_connection(&self) -> bool {
        matches!(self, Self::NoConnection { .. } | Self::Handshake { .. } | Self::Certificate { .. })
    }

    /// Whether the way to the node that has to answer failed, so that another address may do better.
    pub(super) fn brought_no_answer(&self) -> bool {
        match self {
            Self::Broken { .. } | Self::TimedOut(_) => true,
            Self::Status { code, .. } => *code == 595 || is_gateway_failure(*code),
            _ => false,
        }
    }

    /// The text may be in the body's `message`, only in the status line, or for a 400 only in `errors`. A backup
    /// server sends it as the whole body.
    pub(super) fn from_status(response: &reqwest::Response, body: &[u8], product: Product) -> Self {
        let status = response.status();
        let phrase = match response.extensions().get::<ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()),
            None => status.canonical_reason().unwrap_or_default().into(),
        };
        let mut cause = cause_of(&phrase, &Value::Null);
        let mut text = match serde_json::from_str::<Value>(&String::from_utf8_lossy(body)) {
            Ok(json) => {
                let message =
                    Some(json.text("message").trim()).filter(|text| !text.is_empty()).unwrap_or(&phrase);
                cause = cause_of(message, &json["errors"]);
                let errors = json["errors"].as_object().into_iter().flatten();
                let details =
                    errors.map(|(name, _)| format!(" {name}: {};", json["errors"].text(name).trim()));
                format!("{message}{}", details.collect::<String>().trim_end_matches(';'))
            }
            Err(_) if body.trim_ascii().is_empty() || body.trim_ascii() == phrase.as_bytes() => {
                phrase.to_string()
            }
            Err(_) if product == Product::Pbs && !body.trim_ascii().starts_with(b"<") => {
                let words = String::from_utf8_lossy(body).split_whitespace().collect::<Vec<_>>().join(" ");
                cause = product.cause_of(&words);
                words.chars().take(LONGEST_REFUSAL).collect()
            }
            Err(_) => format!("{phrase}, with {}", describe_body(body)),
        };
        if let Some(location) = response.headers().get(reqwest::header::LOCATION) {
            text += &format!(" (to {})", String::from_utf8_lossy(location.as_bytes()));
        }
        // Proxmox never sends this header.
        if response.headers().contains_key(reqwest::header::WWW_AUTHENTICATE) {
            cause = Some(Cause::ProxyLogin);
        }
        Self::Status { code: status.as_u16(), text, cause }
    }

    pub(super) fn unreadable(cause: &serde_json::Error, body: &[u8]) -> Self {
        Self::Unreadable(if cause.is_data() {
            format!("JSON of another shape ({cause})")
        } else {
            describe_body(body)
        })
    }

    pub(super) fn without(mut self, redactor: &Redactor) -> Self {
        if let Self::Status { text, .. } | Self::Unreadable(text) = &mut self {
            *text = redactor.removed_from(text);
        }
        self
    }

    /// Whether trying again at once could help.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::NoConnection { .. } | Self::Broken { .. } | Self::Unreadable(_) => true,
            Self::Status { code, .. } => is_gateway_failure(*code),
            Self::Queued(_) | Self::TimedOut(_) | Self::TooLarge(_) => false,
            Self::Handshake { .. } | Self::Certificate { .. } => false,
        }
    }

    /// Whether Proxmox may have acted on the request.
    pub(super) fn may_have_arrived(&self) -> bool {
        match self {
            Self::Broken { .. } | Self::TimedOut(_) | Self::TooLarge(_) | Self::Unreadable(_) => true,
            Self::Status { code, .. } => is_gateway_failure(*code),
            Self::Queued(_)
            | Self::NoConnection { .. }
            | Self::Handshake { .. }
            | Self::Certificate { .. } => false,
        }
    }

    pub(super) fn explain(
        self,
        method: &Method,
        endpoint: &Endpoint,
        connection: &Connection,
        is_write: bool,
    ) -> Error {
        let in_doubt = is_write && self.may_have_arrived();
        let place =
            endpoint.backup_server().map(|name| format!(" on backup server {name}")).unwrap_or_default();
        let mut error = self.describe(&format!("{method} {endpoint}{place}"), endpoint, connection);
        if in_doubt {
            error.kind = Kind::OutcomeUnknown;
            let task_list = match connection.product {
                Product::Pve => "proxmox_recent_tasks",
                Product::Pbs => "GET /nodes/localhost/tasks",
            };
            error = error.adding(format!(
                "It was sent once and may have been carried out. Before you repeat it, look for its task with \
                 {task_list} and read the state that it would change."
            ));
        }
        error
    }

    fn describe(self, request: &str, endpoint: &Endpoint, connection: &Connection) -> Error {
        let product = connection.product;
        let [url, ca_file, pin, insecure] =
            ["URL", "CA_FILE", "TLS_FINGERPRINT", "TLS_INSECURE"].map(|setting| product.variable(setting));
        let (port, certificate) = (product.usual_port(), product.certificate_file());
        let unreachable = |message| Error::new(Kind::Unreachable, message);
        match self {
            Self::Queued(limit) => unreachable(format!(
                "{request} was not sent: for {limit:?}, earlier requests to {} were still waiting for their replies.",
                endpoint.host().unwrap_or("the cluster".into())
            )),
            Self::NoConnection { address, cause } => unreachable(format!(
                "Cannot connect to {address}: {cause}. Check {url} (Proxmox listens on port {port}, with https) and \
                 that the node is up."
            )),
            Self::Handshake { address, cause } => {
                let cause = tls::handshake_failure_in_words(&cause, product);
                unreachable(format!("The TLS handshake with {address} failed, so nothing was sent. {cause}"))
            }
            Self::Certificate { address, rejected: Rejected { cause, fingerprint } } => unreachable(format!(
                "The certificate of {address} is not trusted ({cause}), so nothing was sent. Set {ca_file} to a \
                 copy of its {certificate}; or compare this fingerprint with the Certificates page of its web \
                 interface and set {pin}={fingerprint}; or turn verification off \
                 with {insecure}=1 in place of both."
            ))
            .with("fingerprint", fingerprint.to_string()),
            Self::Broken { address, cause } => {
                unreachable(format!("The connection to {address} broke during {request}: {cause}."))
            }
            Self::TimedOut(limit) => unreachable(format!("{request} got no reply within {limit:?} (PROXMOX_TIMEOUT).")),
            Self::TooLarge(limit) => {
                Error::new(Kind::BadReply, format!("The reply to {request} is over the limit of {} MiB.", limit >> 20))
            }
            Self::Unreadable(body) => {
                Error::new(Kind::BadReply, format!("The reply to {request} is not the API's: it is {body}."))
            }
            Self::Status { code, text, cause } => {
                let error = Error::new(Kind::Http(code), format!("{request} failed with {code}: {text}")).caused_by(cause);
                match advice(code, cause, &text, endpoint, connection) {
                    Some(advice) => error.adding(advice),
                    None => error,
                }
            }
        }
    }
}

/// A proxy or a hop between nodes gave up, perhaps after passing the request on. A 595 never got that far.
fn is_gateway_failure(status: u16) -> bool {
    matches!(status, 502..=504 | 520..=530 | 596..=599)
}

fn describe_body(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    if text.trim_start().starts_with('<') {
        let title = text.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
        let title = title.map(|(title, _)| format!(" titled {}", quoted(title.trim()))).unwrap_or_default();
        format!("an HTML page{title}, probably from a proxy in front of Proxmox")
    } else {
        format!("the text {}", quoted(text.trim()))
    }
}

fn advice(
    status: u16,
    cause: Option<Cause>,
    text: &str,
    endpoint: &Endpoint,
    connection: &Connection,
) -> Option<String> {
    let (product, token) = (connection.product, connection.token_id.as_str());
    let [url, id, secret] = ["URL", "TOKEN_ID", "TOKEN_SECRET"].map(|setting| product.variable(setting));
    let node = endpoint.node().unwrap_or("the target");
    let lower = text.to_ascii_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    Some(match status {
        300..=399 => format!("Redirects are not followed: set {url} to the final address, with https."),
        401 if cause == Some(Cause::ProxyLogin) => format!(
            "A proxy in front of Proxmox wants its own login, such as basic auth. The API token needs the same \
             Authorization header, so exempt /api2/ from that login, or set {url} to the node itself."
        ),
        401 => format!(
            "Proxmox did not accept the token {token}: check {id} and {secret}, and that \
             the token and its user are enabled and have not expired."
        ),
        ..=501 if product == Product::Pbs && cause != Some(Cause::StaleDigest) => pbs::advice(status, cause, text, token)?,
        _ if cause == Some(Cause::RootOnly) => {
            "This is open only to root@pam logged in with a password: no API token can use it, not even root's. \
             Leave it out, or do it in the web interface or on the node."
                .to_owned()
        }
        403 => match missing_privilege(text).or_else(|| unnamed_privilege(text, endpoint)) {
            Some((path, privilege)) => {
                format!("The token {token} lacks {privilege} on {path}. {}", grant_advice(token, &path, privilege))
            }
            None => format!(
                "Proxmox does not say which privilege {token} lacks. proxmox_audit_permissions shows what it holds, \
                 and `proxmoxctl token-recipe` prints the pveum commands for each level."
            ),
        },
        502..=504 => "A proxy in front of Proxmox could not get its answer.".to_owned(),
        595 => format!("The node that was asked cannot connect to node {node}, which is probably offline."),
        596 if says(&["certificate", "tls", "ssl"]) => format!(
            "This is the hop between nodes, not this server's connection: the node that was asked does not trust \
             the certificate of node {node}. `pvecm updatecerts` on that node usually mends it."
        ),
        596 if cause == Some(Cause::ReplyDropped) && endpoint.segments().contains(&"agent") => {
            "Most likely the guest agent reported an error with non-ASCII text, which Proxmox cannot pass on. It does \
             so for a missing program: check that the guest has /bin/sh."
                .to_owned()
        }
        596..=599 => format!("The hop from the node that was asked to node {node} failed or timed out."),
        _ if cause == Some(Cause::UnknownNode) => format!("There is no node {node}; proxmox_status lists the nodes."),
        _ if cause == Some(Cause::Locked) => {
            "Another operation holds that lock. Wait for it to end. If none runs, proxmox_health says what to do.".to_owned()
        }
        _ => advice_on(cause?)?.to_owned(),
    })
}

/// From `Permission check failed (<path>, <Priv>|<Priv>)`, where any one of the privileges is enough.
fn missing_privilege(text: &str) -> Option<(String, &str)> {
    let (path, privileges) = text.split_once('(')?.1.split_once(')')?.0.split_once(", ")?;
    let privilege = privileges.split(['|', ',']).next()?.trim();
    let is_privilege =
        privilege.contains('.') && privilege.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
    (path.starts_with('/') && is_privilege).then(|| (path.to_owned(), privilege))
}

/// Where either of two checks would do, Proxmox names neither. This is the narrower one.
fn unnamed_privilege(text: &str, endpoint: &Endpoint) -> Option<(String, &'static str)> {
    // A proxy's refusal, or one with another reason, says nothing about the token.
    if text != "Permission check failed" {
        return None;
    }
    Some(match endpoint.segments().as_slice() {
        ["access", "users", _, "token", ..] => ("/access/groups".to_owned(), "User.Modify"),
        ["nodes", node, "disks", "list"] => (format!("/nodes/{node}"), "Sys.Audit"),
        ["nodes", node, "storage", _, "download-url"] => (format!("/nodes/{node}"), "Sys.AccessNetwork"),
        ["nodes", _, "qemu" | "lxc"] | ["nodes", _, "qemu" | "lxc", _, "clone"] => {
            let (_, vmid) = endpoint.params().iter().find(|(name, _)| name == "newid" || name == "vmid")?;
            (format!("/vms/{vmid}"), "VM.Allocate")
        }
        _ => return None,
    })
}
