//! A certificate from a CA of the emulator's own, as each Proxmox cluster has one.

use std::net::IpAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::error::Error;
use crate::state::node::{Certificate, ServedCertificates};

/// Like a real node's RSA signatures, these are quick to verify. The default, P-384, adds milliseconds to each handshake.
static SIGNATURES: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

pub(crate) struct Identity {
    pub acceptor: TlsAcceptor,
    pub served: ServedCertificates,
}

impl Identity {
    /// For the node's name, `localhost`, the loopback addresses and `ip`.
    pub(crate) fn generate(node: &str, ip: IpAddr) -> Result<Self, Error> {
        generate(node, ip).map_err(Error::while_trying("make a certificate"))
    }
}

fn generate(node: &str, ip: IpAddr) -> Result<Identity, Box<dyn std::error::Error>> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "fake-pve cluster CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let ca_key = KeyPair::generate_for(SIGNATURES)?;
    let ca_certificate = ca.self_signed(&ca_key)?;

    let mut leaf =
        CertificateParams::new([node, "localhost", "127.0.0.1", "::1", &ip.to_string()].map(String::from))?;
    leaf.distinguished_name.push(DnType::CommonName, node);
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python's strict verification asks for it.
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate_for(SIGNATURES)?;
    let certificate = leaf.signed_by(&key, &Issuer::new(ca, ca_key))?;

    #[allow(deprecated, reason = "a test server on loopback has no use for post-quantum key exchange")]
    let mut provider = rustls::crypto::ring::default_provider();
    // rustls would ask every client to start again with this group, which costs many times as much.
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    let served = ServedCertificates { authority: described(&ca_certificate), node: described(&certificate) };
    Ok(Identity { acceptor: Arc::new(config).into(), served })
}

fn described(certificate: &rcgen::Certificate) -> Certificate {
    let digest = ring::digest::digest(&ring::digest::SHA256, certificate.der());
    let octets: Vec<_> = digest.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    Certificate { pem: certificate.pem(), fingerprint: octets.join(":") }
}
