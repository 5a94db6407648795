//! Where the API is, how its certificate is trusted, and the token.

use std::fmt;

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::SecretString;
use url::Url;

use super::{ConfigError, Vars};

#[derive(Debug)]
pub(crate) struct Connection {
    /// What comes before `/api2/json`, with no query or fragment.
    pub url: Url,
    /// Other addresses of the same cluster, for when `url` fails.
    pub fallbacks: Vec<Url>,
    /// Empty for requests that are to carry no token.
    pub token_id: String,
    pub token_secret: SecretString,
    pub trust: Trust,
}

#[derive(Clone, Debug)]
pub(crate) enum Trust {
    /// With those of `NODE_EXTRA_CA_CERTS`.
    SystemRoots(Authorities),
    OwnCa(Authorities),
    /// Any one of these certificates, since each node has its own.
    Pinned(Vec<Fingerprint>),
    Anything,
}

/// The certificates of a PEM file.
#[derive(Clone, Debug)]
pub(crate) struct Authorities {
    pub roots: RootCertStore,
    /// Of the same certificates, since a node may present one of them as its own.
    pub fingerprints: Vec<Fingerprint>,
}

impl Authorities {
    fn in_pem(pem: &str) -> Self {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
        let fingerprints = certificates.iter().map(|certificate| Fingerprint::of(certificate)).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        Self { roots, fingerprints }
    }
}

/// Node.js adds this file to its roots, so people who come from a server written for it have it set.
pub(crate) const EXTRA_ROOTS: &str = "NODE_EXTRA_CA_CERTS";

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub(crate) fn of(certificate: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref());
        Self(bytes)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

impl Connection {
    pub(super) fn read(vars: Vars) -> Result<Self, ConfigError> {
        let (url, fallbacks) = urls(vars)?;
        Ok(Self {
            url,
            fallbacks,
            token_id: token_id(vars)?,
            token_secret: secret(vars)?,
            trust: trust(vars)?,
        })
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> {
        std::iter::once(&self.url).chain(&self.fallbacks)
    }
}

// None of these messages repeats the value: a secret pasted into the wrong variable must not reach a log.

const URL: &str = "PROXMOX_URL";
const EXPECTED_URL: &str = "the address of a node, such as https://pve.example:8006";

/// The first of the list.
pub(crate) fn url(vars: Vars) -> Result<Url, ConfigError> {
    Ok(urls(vars)?.0)
}

/// The first, and the others.
pub(crate) fn urls(vars: Vars) -> Result<(Url, Vec<Url>), ConfigError> {
    let items =
        vars.required(URL, EXPECTED_URL)?.split([',', ' ', '\n']).filter(|item| !item.trim().is_empty());
    let mut urls = items.map(|item| parse_url(item.trim()));
    Ok((urls.next().unwrap_or_else(|| parse_url(""))?, urls.collect::<Result<_, _>>()?))
}

fn parse_url(value: &str) -> Result<Url, ConfigError> {
    let invalid =
        |cause: &dyn fmt::Display| ConfigError::new(URL, format!("{cause}; expected {EXPECTED_URL}"));
    let mut url = if value.contains("://") {
        Url::parse(value)
    } else {
        // Under a scheme with no default port, `port` tells whether one was typed.
        Url::parse(&format!("bare://{value}")).and_then(|bare| {
            let (host, port) = (bare.host_str().unwrap_or_default(), bare.port().unwrap_or(8006));
            Url::parse(&format!("https://{host}:{port}{}", bare.path()))
        })
    }
    .map_err(|cause| invalid(&cause))?;
    if !matches!(url.scheme(), "https" | "http") {
        return Err(invalid(&"the scheme is neither https nor http"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid(&"it holds a login, which belongs in PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET"));
    }
    // A reverse proxy may add a prefix, so only the API's own part of the path goes.
    let prefix = url.path().split("/api2").next().unwrap_or_default().trim_end_matches('/').to_owned();
    url.set_path(&prefix);
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

pub(crate) fn token_id(vars: Vars) -> Result<String, ConfigError> {
    const NAME: &str = "PROXMOX_TOKEN_ID";
    const EXPECTED: &str = "user@realm!name, such as root@pam!mcp";
    let value = vars.required(NAME, EXPECTED)?;
    let value = value.strip_prefix("PVEAPIToken=").unwrap_or(value);
    if !is_token_id(value) {
        return Err(ConfigError::new(NAME, format!("expected {EXPECTED}, without the secret")));
    }
    Ok(value.to_owned())
}

pub(crate) fn is_token_id(text: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    text.rsplit_once('!').is_some_and(|(user, token)| {
        let is_user = |(name, realm): (&str, &str)| {
            !name.is_empty()
                && !name.contains(|c: char| c.is_whitespace() || c.is_control())
                && is_word(realm)
        };
        user.rsplit_once('@').is_some_and(is_user) && is_word(token)
    })
}

pub(crate) fn secret(vars: Vars) -> Result<SecretString, ConfigError> {
    const NAME: &str = "PROXMOX_TOKEN_SECRET";
    const FILE: &str = "PROXMOX_TOKEN_SECRET_FILE";
    const EXPECTED: &str = "the token's secret, a UUID that Proxmox shows once";
    let file_text = vars.file_text(FILE)?;
    let (name, secret) = match &file_text {
        Some(_) if vars.get(NAME).is_some() => {
            return Err(ConfigError::new(FILE, format!("{NAME} is set too; set only one of them")));
        }
        Some(text) => (FILE, text.trim()),
        None => (NAME, vars.required(NAME, &format!("{EXPECTED} (or set {FILE})"))?),
    };
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ConfigError::new(name, format!("expected only {EXPECTED}")));
    }
    Ok(secret.into())
}

/// The strictest setting wins, so that a leftover `PROXMOX_TLS_INSECURE` cannot undo a pin.
pub(crate) fn trust(vars: Vars) -> Result<Trust, ConfigError> {
    let insecure = vars.permission("PROXMOX_TLS_INSECURE");
    Ok(match (&fingerprints(vars)?[..], own_ca(vars)?) {
        (pins @ [_, ..], _) => Trust::Pinned(pins.to_vec()),
        ([], Some(own)) => Trust::OwnCa(own),
        ([], None) if insecure => Trust::Anything,
        ([], None) => Trust::SystemRoots(extra_roots(vars)),
    })
}

fn fingerprints(vars: Vars) -> Result<Vec<Fingerprint>, ConfigError> {
    const NAME: &str = "PROXMOX_TLS_FINGERPRINT";
    const EXPECTED: &str = "expected a SHA-256 fingerprint as Proxmox shows it: 32 pairs such as AB:CD:...; or several, with commas";
    let Some(value) = vars.get(NAME) else { return Ok(Vec::new()) };
    let fingerprint = |item: &str| {
        // openssl prints `sha256 Fingerprint=AB:CD:...`.
        let digits = item.rsplit('=').next().unwrap_or(item).trim().replace([':', ' '], "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| ConfigError::new(NAME, EXPECTED))?;
        Ok(Fingerprint(bytes))
    };
    value.trim_end_matches(',').split([',', '\n']).map(fingerprint).collect()
}

fn own_ca(vars: Vars) -> Result<Option<Authorities>, ConfigError> {
    const NAME: &str = "PROXMOX_CA_FILE";
    let Some(pem) = vars.file_text(NAME)? else { return Ok(None) };
    let own = Authorities::in_pem(&pem);
    if own.roots.is_empty() {
        return Err(ConfigError::new(
            NAME,
            "no certificate in it; expected PEM, as in /etc/pve/pve-root-ca.pem",
        ));
    }
    Ok(Some(own))
}

/// The variable may be meant for another program, so as in Node.js a file that cannot be read costs only a warning.
fn extra_roots(vars: Vars) -> Authorities {
    let pem = vars.file_text(EXTRA_ROOTS).inspect_err(|mistake| tracing::warn!("{mistake}; it is not used"));
    Authorities::in_pem(&pem.ok().flatten().unwrap_or_default())
}
