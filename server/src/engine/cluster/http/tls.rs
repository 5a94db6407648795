//! Whether to trust the node's certificate.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::config::{Fingerprint, Trust};

pub(super) fn client_config(trust: &Trust) -> Result<ClientConfig, rustls::Error> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but one crypto library serves TLS and SSH"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // The first group is the one that a handshake opens with, and P-384 costs many times as much.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let rule = match trust {
        Trust::SystemRoots => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Rule::IssuedBy(roots)
        }
        Trust::OwnCa(roots) => Rule::IssuedBy(roots.clone()),
        Trust::Pinned(pins) => Rule::OneOf(pins.clone()),
        Trust::Anything => Rule::Any,
    };
    let verifier = Verifier { rule, algorithms: provider.signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// A certificate that was not trusted, with the fingerprint that its owner can compare and pin.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct Rejected {
    pub cause: String,
    pub fingerprint: Fingerprint,
}

impl Rejected {
    pub(super) fn find_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) = error.downcast_ref()
        {
            return other.0.downcast_ref().cloned();
        }
        // `source` skips the error that an `io::Error` wraps.
        match error.downcast_ref::<std::io::Error>() {
            Some(wrapper) => Self::find_in(wrapper.get_ref()?),
            None => Self::find_in(error.source()?),
        }
    }
}

#[derive(Debug)]
enum Rule {
    IssuedBy(RootCertStore),
    OneOf(Vec<Fingerprint>),
    Any,
}

#[derive(Debug)]
struct Verifier {
    rule: Rule,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let mut fingerprint = Fingerprint([0; 32]);
        fingerprint.0.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, leaf).as_ref());
        let verdict = match &self.rule {
            Rule::IssuedBy(roots) => ParsedCertificate::try_from(leaf)
                .and_then(|leaf| {
                    verify_server_cert_signed_by_trust_anchor(
                        &leaf,
                        roots,
                        intermediates,
                        now,
                        self.algorithms.all,
                    )?;
                    verify_server_name(&leaf, name)
                })
                .map_err(|cause| cause.to_string()),
            Rule::OneOf(pins) if !pins.contains(&fingerprint) => {
                Err("it is not the pinned one; was it renewed?".to_owned())
            }
            Rule::OneOf(_) | Rule::Any => Ok(()),
        };
        verdict.map(|()| ServerCertVerified::assertion()).map_err(|cause| {
            CertificateError::Other(OtherError(Arc::new(Rejected { cause, fingerprint }))).into()
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
