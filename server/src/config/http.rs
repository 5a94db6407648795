//! The settings of `--http`: who may connect, under which names, and the certificate.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::{ConfigError, Section, Vars};
use crate::error::quoted;

pub(crate) struct HttpClient {
    pub section: Section,
    pub key_sha256: [u8; 32],
    /// `None` is all of them.
    pub clusters: Option<Vec<String>>,
    pub most_calls_in_flight: usize,
    pub most_writes_per_minute: usize,
}

impl HttpClient {
    /// `clusters` are the names that a client may list.
    pub(crate) fn read_all(sections: &[Section], clusters: &[&str]) -> Result<Vec<Self>, ConfigError> {
        let mut clients: Vec<Self> = Vec::new();
        for section in sections {
            clients.push(Self::read(section, clusters, &clients).map_err(|mistake| section.blame(mistake))?);
        }
        Ok(clients)
    }

    fn read(section: &Section, clusters: &[&str], others: &[Self]) -> Result<Self, ConfigError> {
        const KEY: &str = "PROXMOX_KEY_SHA256";
        const CLUSTERS: &str = "PROXMOX_CLUSTERS";
        const EXPECTED: &str =
            "the 64 hex digits that `proxmoxctl client-key NAME` prints, and not the key itself";
        let (vars, mut key_sha256) = (Vars(&section.vars), [0; 32]);
        hex::decode_to_slice(vars.required(KEY, EXPECTED)?, &mut key_sha256)
            .map_err(|_| ConfigError::new(KEY, format!("expected {EXPECTED}")))?;
        if let Some(other) = others.iter().find(|other| other.key_sha256 == key_sha256) {
            return Err(ConfigError::new(KEY, format!("client {} has the same key", other.section.name)));
        }
        let known = |name: &str| match clusters.contains(&name) {
            true => Ok(name.to_owned()),
            false => Err(ConfigError::new(CLUSTERS, format!("there is no cluster {}", quoted(name)))),
        };
        Ok(Self {
            section: section.clone(),
            key_sha256,
            clusters: vars.list(CLUSTERS, known)?,
            most_calls_in_flight: vars.number("PROXMOX_MAX_CALLS_IN_FLIGHT", "calls", 1..=2048, 64)?,
            most_writes_per_minute: vars.number(
                "PROXMOX_MAX_WRITES_PER_MINUTE",
                "writes",
                1..=100_000,
                120,
            )?,
        })
    }
}

/// The names under which clients reach the server, besides its own address.
pub(crate) fn hosts(vars: Vars) -> Result<Vec<String>, ConfigError> {
    const NAME: &str = "PROXMOX_HTTP_HOSTS";
    let host = |item: &str| {
        let url =
            url::Url::parse(&if item.contains("://") { item.to_owned() } else { format!("http://{item}") });
        let host =
            url.ok().and_then(|url| url.host_str().map(str::to_owned)).filter(|host| !host.contains('*'));
        host.ok_or_else(|| {
            ConfigError::new(NAME, format!("{} is not a host's name or address", quoted(item)))
        })
    };
    Ok(vars.list(NAME, host)?.unwrap_or_default())
}

pub(crate) fn tls(vars: Vars) -> Result<Option<ServerConfig>, ConfigError> {
    const CERT: &str = "PROXMOX_HTTP_CERT_FILE";
    const KEY: &str = "PROXMOX_HTTP_KEY_FILE";
    let (chain, key) = match (vars.file_text(CERT)?, vars.file_text(KEY)?) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        (Some(_), None) => return Err(ConfigError::new(CERT, "it needs http_key_file too")),
        (None, Some(_)) => return Err(ConfigError::new(KEY, "it needs http_cert_file too")),
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain.as_bytes()).flatten().collect();
    if chain.is_empty() {
        return Err(ConfigError::new(CERT, "no certificate in it; expected PEM"));
    }
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| ConfigError::new(KEY, "no private key in it; expected PEM, without a passphrase"))?;
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but one crypto library serves TLS and SSH"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config
        .map(Some)
        .map_err(|cause| ConfigError::new(KEY, format!("it cannot be used with that certificate: {cause}")))
}
