//! The client's key and the hosts' keys. They are made once a process, so that starting an emulator stays cheap.

use std::io::{self, Write as _};
use std::path::Path;
use std::sync::LazyLock;

use ring::{hmac, rand::SystemRandom};
use russh::keys::ssh_key::{LineEnding, private::Ed25519Keypair};
use russh::keys::{PrivateKey, PublicKey};

use super::Host;

static CLIENT: LazyLock<PrivateKey> = LazyLock::new(|| derive("the client"));

pub(super) fn write_client_key(path: &Path) -> io::Result<()> {
    let text = CLIENT.to_openssh(LineEnding::LF).map_err(io::Error::other)?;
    // A temporary file is private to its owner, as ssh demands of a key.
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(io::Error::from)
}

pub(super) fn is_client_key(key: &PublicKey) -> bool {
    key.key_data() == CLIENT.public_key().key_data()
}

pub(super) fn host_key(host: &Host, number: u32) -> PrivateKey {
    derive(&format!("{host}/{number}"))
}

fn derive(purpose: &str) -> PrivateKey {
    static SECRET: LazyLock<hmac::Key> = LazyLock::new(|| {
        hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("the system gives random bytes")
    });
    let mut seed = [0; 32];
    seed.copy_from_slice(hmac::sign(&SECRET, purpose.as_bytes()).as_ref());
    Ed25519Keypair::from_seed(&seed).into()
}
