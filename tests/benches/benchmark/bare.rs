//! The baseline: a keep-alive HTTPS client that sends a request and reads the bytes of its reply.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::emulator::Emulator;

pub(crate) struct BareClient {
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    base: String,
    login: String,
}

#[expect(deprecated, reason = "the provider that the server uses")]
pub(crate) fn client(roots: rustls::RootCertStore) -> Result<reqwest::Client> {
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // The emulator closes a connection after 5 idle seconds.
    let idle = Duration::from_secs(3);
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .no_proxy()
        .pool_idle_timeout(idle)
        .build()?)
}

impl BareClient {
    pub(crate) fn of(emulator: &Emulator) -> Result<Self> {
        let var = |name: &str| &emulator.vars[name];
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(var("PROXMOX_CA_FILE"))?)?;
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            http: client(roots)?,
            base: format!("{}/api2/json", var("PROXMOX_URL")),
            login: format!("PVEAPIToken={}={}", var("PROXMOX_TOKEN_ID"), var("PROXMOX_TOKEN_SECRET")),
        })
    }

    pub(crate) fn get(&self, path: &str, params: &[(String, String)]) -> Result<reqwest::StatusCode> {
        let mut url = reqwest::Url::parse(&format!("{}{path}", self.base))?;
        if !params.is_empty() {
            url.query_pairs_mut().extend_pairs(params);
        }
        self.runtime.block_on(async {
            let response = self.http.get(url).header("Authorization", &self.login).send().await?;
            let status = response.status();
            response.bytes().await?;
            Ok(status)
        })
    }
}
