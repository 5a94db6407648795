//! Where the API is, how its certificate is trusted, and the token.

use std::fmt;

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::SecretString;
use url::Url;

use super::{ConfigError, Vars};
use crate::product::Product;

#[derive(Debug)]
pub(crate) struct Connection {
    pub product: Product,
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
    pub(super) fn read(vars: Vars, product: Product) -> Result<Self, ConfigError> {
        let (url, fallbacks) = urls(vars, product)?;
        Ok(Self {
            product,
            url,
            fallbacks,
            token_id: token_id(vars, product)?,
            token_secret: secret(vars, product)?,
            trust: trust(vars, product)?,
        })
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> {
        std::iter::once(&self.url).chain(&self.fallbacks)
    }
}

// None of these messages repeats the value: a secret pasted into the wrong variable must not reach a log.

fn expected_url(product: Product) -> &'static str {
    match product {
        Product::Pve => "the address of a node, such as https://pve.example:8006",
        Product::Pbs => "the address of the backup server, such as https://pbs.example:8007",
    }
}

/// The first of the list.
pub(crate) fn url(vars: Vars, product: Product) -> Result<Url, ConfigError> {
    Ok(urls(vars, product)?.0)
}

/// The first, and the others.
pub(crate) fn urls(vars: Vars, product: Product) -> Result<(Url, Vec<Url>), ConfigError> {
    let list = vars.required(&product.variable("URL"), expected_url(product))?;
    let items = list.split([',', ' ', '\n']).filter(|item| !item.trim().is_empty());
    let mut urls = items.map(|item| parse_url(item.trim(), product));
    Ok((urls.next().unwrap_or_else(|| parse_url("", product))?, urls.collect::<Result<_, _>>()?))
}

fn parse_url(value: &str, product: Product) -> Result<Url, ConfigError> {
    let invalid = |cause: &dyn fmt::Display| {
        ConfigError::new(&product.variable("URL"), format!("{cause}; expected {}", expected_url(product)))
    };
    let mut url = if value.contains("://") {
        Url::parse(value)
    } else {
        // Under a scheme with no default port, `port` tells whether one was typed.
        Url::parse(&format!("bare://{value}")).and_then(|bare| {
            let (host, port) =
                (bare.host_str().unwrap_or_default(), bare.port().unwrap_or(product.usual_port()));
            Url::parse(&format!("https://{host}:{port}{}", bare.path()))
        })
    }
    .map_err(|cause| invalid(&cause))?;
    if !matches!(url.scheme(), "https" | "http") {
        return Err(invalid(&"the scheme is neither https nor http"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let [id, secret] = ["TOKEN_ID", "TOKEN_SECRET"].map(|setting| product.variable(setting));
        return Err(invalid(&format!("it holds a login, which belongs in {id} and {secret}")));
    }
    // A reverse proxy may add a prefix, so only the API's own part of the path goes.
    let prefix = url.path().split("/api2").next().unwrap_or_default().trim_end_matches('/').to_owned();
    url.set_path(&prefix);
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

pub(crate) fn token_id(vars: Vars, product: Product) -> Result<String, ConfigError> {
    const EXPECTED: &str = "user@realm!name, such as root@pam!mcp";
    let name = &product.variable("TOKEN_ID");
    let value = vars.required(name, EXPECTED)?;
    let value = value.strip_prefix(product.login_prefix()).unwrap_or(value);
    if !is_token_id(value) {
        return Err(ConfigError::new(name, format!("expected {EXPECTED}, without the secret")));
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

pub(crate) fn secret(vars: Vars, product: Product) -> Result<SecretString, ConfigError> {
    const EXPECTED: &str = "the token's secret, a UUID that Proxmox shows once";
    let name = &product.variable("TOKEN_SECRET");
    let file = &product.variable("TOKEN_SECRET_FILE");
    let file_text = vars.file_text(file)?;
    let (name, secret) = match &file_text {
        Some(_) if vars.get(name).is_some() => {
            return Err(ConfigError::new(file, format!("{name} is set too; set only one of them")));
        }
        Some(text) => (file, text.trim()),
        None => (name, vars.required(name, &format!("{EXPECTED} (or set {file})"))?),
    };
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ConfigError::new(name, format!("expected only {EXPECTED}")));
    }
    Ok(secret.into())
}

/// The strictest setting wins, so that a leftover `PROXMOX_TLS_INSECURE` cannot undo a pin.
pub(crate) fn trust(vars: Vars, product: Product) -> Result<Trust, ConfigError> {
    let insecure = vars.permission(&product.variable("TLS_INSECURE"));
    Ok(match (&fingerprints(vars, product)?[..], own_ca(vars, product)?) {
        (pins @ [_, ..], _) => Trust::Pinned(pins.to_vec()),
        ([], Some(own)) => Trust::OwnCa(own),
        ([], None) if insecure => Trust::Anything,
        ([], None) => Trust::SystemRoots(extra_roots(vars)),
    })
}

fn fingerprints(vars: Vars, product: Product) -> Result<Vec<Fingerprint>, ConfigError> {
    const EXPECTED: &str = "expected a SHA-256 fingerprint as Proxmox shows it: 32 pairs such as AB:CD:...; or several, with commas";
    let name = &product.variable("TLS_FINGERPRINT");
    let Some(value) = vars.get(name) else { return Ok(Vec::new()) };
    let fingerprint = |item: &str| {
        // openssl prints `sha256 Fingerprint=AB:CD:...`.
        let digits = item.rsplit('=').next().unwrap_or(item).trim().replace([':', ' '], "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| ConfigError::new(name, EXPECTED))?;
        Ok(Fingerprint(bytes))
    };
    value.trim_end_matches(',').split([',', '\n']).map(fingerprint).collect()
}

fn own_ca(vars: Vars, product: Product) -> Result<Option<Authorities>, ConfigError> {
    let name = &product.variable("CA_FILE");
    let Some(pem) = vars.file_text(name)? else { return Ok(None) };
    let own = Authorities::in_pem(&pem);
    if own.roots.is_empty() {
        return Err(ConfigError::new(
            name,
            format!("no certificate in it; expected PEM, as in {}", product.certificate_file()),
        ));
    }
    Ok(Some(own))
}

/// The variable may be meant for another program, so as in Node.js a file that cannot be read costs only a warning.
fn extra_roots(vars: Vars) -> Authorities {
    let pem = vars.file_text(EXTRA_ROOTS).inspect_err(|mistake| tracing::warn!("{mistake}; it is not used"));
    Authorities::in_pem(&pem.ok().flatten().unwrap_or_default())
}
