//! Whether to trust the node's certificate.

use std::sync::Arc;

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, OtherError, RootCertStore,
    SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::{
    config::{Fingerprint, Trust},
    product::Product,
};

pub(super) fn client_config(trust: &Trust) -> Result<ClientConfig, rustls::Error> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but one crypto library serves TLS and SSH"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // The first group is the one that a handshake opens with, and P-384 costs many times as much.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    let rule = match trust {
        Trust::SystemRoots(more) => {
            let mut roots = more.roots.clone();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Rule::IssuedBy { roots, or_one_of: more.fingerprints.clone() }
        }
        Trust::OwnCa(own) => Rule::IssuedBy { roots: own.roots.clone(), or_one_of: own.fingerprints.clone() },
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
    pub(super) fn of(error: &rustls::Error) -> Option<Self> {
        match error {
            rustls::Error::InvalidCertificate(CertificateError::Other(other)) => {
                other.0.downcast_ref().cloned()
            }
            _ => None,
        }
    }
}

/// The failure of TLS that caused `error`, if one did.
pub(super) fn error_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    if let Some(found) = error.downcast_ref::<rustls::Error>() {
        return Some(found);
    }
    // `source` skips the error that an `io::Error` wraps.
    match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => error_in(wrapper.get_ref()?),
        None => error_in(error.source()?),
    }
}

/// The cause and the way out. No setting of trust helps with any of these.
pub(super) fn handshake_failure_in_words(error: &rustls::Error, product: Product) -> String {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
    const USABLE_KEYS: &str = "an RSA key of 2048 to 8192 bits, or a P-256, P-384 or Ed25519 key";
    let (url, port) = (product.variable("URL"), product.usual_port());
    match error {
        InvalidMessage(_) => {
            format!("That port does not speak TLS. Check {url}: Proxmox listens on port {port}.")
        }
        AlertReceived(AlertDescription::ProtocolVersion) => {
            "It offers neither TLS 1.2 nor 1.3. Turn one on.".into()
        }
        AlertReceived(AlertDescription::UnrecognisedName) => {
            format!("It has no certificate for that name. Use the name that its proxy serves in {url}.")
        }
        AlertReceived(AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity)
        | PeerIncompatible(_) => format!(
            "It shares no kind of key or cipher with this server. Most often its certificate has a P-521 key, which \
             is not supported: give it a certificate with {USABLE_KEYS}. Otherwise allow it ECDHE with AES-GCM."
        ),
        InvalidCertificate(_) => format!(
            "Its certificate cannot be used, or its key did not sign the handshake. Give it an X.509 version 3 \
             certificate with {USABLE_KEYS}."
        ),
        other => format!("The cause is: {other}. Check the TLS settings of the node, or of its proxy."),
    }
}

/// Why a certificate is not trusted. rustls words most of these as dumps of its own types.
fn distrust_in_words(error: &rustls::Error, name: &ServerName<'_>) -> String {
    use CertificateError::*;
    let rustls::Error::InvalidCertificate(cause) = error else { return error.to_string() };
    match cause {
        UnknownIssuer => "its issuer is unknown".into(),
        Expired | ExpiredContext { .. } => "it has expired".into(),
        NotValidYet | NotValidYetContext { .. } => {
            "it is not valid yet; is this machine's clock right?".into()
        }
        NotValidForName | NotValidForNameContext { .. } => {
            format!("it is not for {}; use a name or address that it lists", name.to_str())
        }
        BadSignature => "another CA of the same name has signed it".into(),
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its CA signs with an algorithm that is not supported, such as P-521 or SHA-1; a pin still works"
                .into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => "it is not meant for a server".into(),
        Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            "it is self-signed or a CA's own; the CA file may hold a copy of this very certificate".into()
        }
        _ => "it is malformed, or has an extension that is not supported".into(),
    }
}

#[derive(Debug)]
enum Rule {
    /// A certificate that is itself among the operator's own roots needs no issuer, as when it is self-signed.
    IssuedBy {
        roots: RootCertStore,
        or_one_of: Vec<Fingerprint>,
    },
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
        let fingerprint = Fingerprint::of(leaf);
        let verdict = match &self.rule {
            Rule::IssuedBy { or_one_of, .. } if or_one_of.contains(&fingerprint) => Ok(()),
            Rule::IssuedBy { roots, .. } => ParsedCertificate::try_from(leaf)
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
                .map_err(|cause| distrust_in_words(&cause, name)),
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
