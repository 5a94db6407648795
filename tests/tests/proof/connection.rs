//! Reaching the API: trust, settings as people paste them, redirects, deadlines, and a bug in a tool.

use std::io::Write;

use anyhow::{Context, Result};
use proxmox_mcp::{
    Config, Engine,
    engine::{Change, Gate, Plan, Query, Reader, Step, Tool, Toolset},
};
use proxmox_mcp_tests::{Call, Outcome, Rig};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket},
};

use crate::{
    client::{Client, Generation, server},
    fault, start, status,
};

const NO_CA: (&str, &str) = ("PROXMOX_CA_FILE", "");

async fn status_with(rig: &mut Rig, vars: &[(&str, &str)]) -> Result<Outcome> {
    rig.restart_server(vars).with_context(|| format!("{vars:?}"))?;
    rig.call(&status()).await
}

fn file_of(bytes: &[u8]) -> Result<(NamedTempFile, String)> {
    let mut file = NamedTempFile::new()?;
    file.write_all(bytes)?;
    let path = file.path().display().to_string();
    Ok((file, path))
}

#[tokio::test]
async fn an_untrusted_certificate_gets_no_token_and_the_error_names_the_ways_out() -> Result<()> {
    let (mut rig, other) = (Rig::homelab(&[]).await?, Rig::homelab(&[]).await?);
    let (other_ca, other_pin) = (&other.pve.env()["PROXMOX_CA_FILE"], other.pve.fingerprint());
    let distrusting: [&[_]; 4] = [
        &[NO_CA],
        &[("PROXMOX_CA_FILE", other_ca)],
        &[("PROXMOX_TLS_FINGERPRINT", other_pin)],
        &[NO_CA, ("PROXMOX_TLS_FINGERPRINT", other_pin), ("PROXMOX_TLS_INSECURE", "1")],
    ];
    for vars in distrusting {
        let outcome = status_with(&mut rig, vars).await?;
        outcome.expect_error("PROXMOX_UNREACHABLE")?;
        assert_eq!(outcome.journal.requests, []);
        for text in
            ["PROXMOX_CA_FILE", "PROXMOX_TLS_FINGERPRINT", "PROXMOX_TLS_INSECURE", rig.pve.fingerprint()]
        {
            assert!(outcome.says(text), "{outcome}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_ca_file_a_fingerprint_or_the_insecure_switch_each_give_trust() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let pem = std::fs::read_to_string(&rig.pve.env()["PROXMOX_CA_FILE"])?;
    let (_file, from_windows) = file_of(format!("\u{feff}{}", pem.replace('\n', "\r\n")).as_bytes())?;
    let pin = rig.pve.fingerprint().to_owned();
    let ways = [
        ("PROXMOX_CA_FILE", from_windows),
        ("PROXMOX_TLS_FINGERPRINT", pin.to_lowercase()),
        ("PROXMOX_TLS_FINGERPRINT", pin.replace(':', "")),
        ("PROXMOX_TLS_FINGERPRINT", format!("sha256 Fingerprint={pin}\n")),
        ("PROXMOX_TLS_FINGERPRINT", pin),
        ("PROXMOX_TLS_INSECURE", "1".into()),
        ("PROXMOX_TLS_INSECURE", "Yes".into()),
    ];
    for (variable, value) in &ways {
        status_with(&mut rig, &[NO_CA, (variable, value)]).await?.expect_success().context(value.clone())?;
    }
    Ok(())
}

#[tokio::test]
async fn the_extra_roots_of_node_js_give_trust() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let ca_file = rig.pve.env()["PROXMOX_CA_FILE"].clone();
    status_with(&mut rig, &[NO_CA, ("NODE_EXTRA_CA_CERTS", &ca_file)]).await?.expect_success()?;
    let absent = format!("{ca_file}.absent");
    status_with(&mut rig, &[NO_CA, ("NODE_EXTRA_CA_CERTS", &absent)])
        .await?
        .expect_error("PROXMOX_UNREACHABLE")
}

/// Serves an empty list over TLS, under a self-signed certificate. Gives its URL and the certificate as PEM.
#[expect(deprecated, reason = "the provider that the server uses")]
fn self_signed_node(is_ca: rcgen::IsCa) -> Result<(String, String)> {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])?;
    params.is_ca = is_ca;
    let key = rcgen::KeyPair::generate()?;
    let certificate = params.self_signed(&key)?;
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into())?;
    let config = std::sync::Arc::new(config);
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("https://{}", listener.local_addr()?);
    let answer = move |socket| {
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone())?, socket);
        anyhow::ensure!(std::io::Read::read(&mut stream, &mut [0; 8192])? > 0, "no request");
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\nConnection: close\r\n\r\n{\"data\":[]}")?;
        anyhow::Ok(stream.flush()?)
    };
    // A handshake that the server breaks off is part of the test.
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket: std::net::TcpStream| drop(answer(socket)))
    });
    Ok((url, certificate.pem()))
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca_file() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let roles = Call::new("proxmox_list_roles", json!({}));
    // `openssl req -x509` marks its certificate as a CA.
    for is_ca in [rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained), rcgen::IsCa::NoCa] {
        let (url, pem) = self_signed_node(is_ca)?;
        let (_file, path) = file_of(&[&b"# Z\xfcrich\n"[..], pem.as_bytes()].concat())?;
        rig.restart_server(&[("PROXMOX_URL", &url), ("PROXMOX_CA_FILE", &path)])?;
        rig.call(&roles).await?.expect_success()?;

        rig.restart_server(&[("PROXMOX_URL", &url)])?;
        let outcome = rig.call(&roles).await?;
        assert!(outcome.says("(it is self-signed") || outcome.says("(its issuer is unknown)"), "{outcome}");
        outcome.expect_error("PROXMOX_UNREACHABLE")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_handshake_that_fails_names_its_cause_and_does_not_doubt_that_the_node_is_up() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    // The first is the alert with which OpenSSL refuses a client that cannot verify its P-521 key.
    let replies: [(&[u8], _); 3] = [
        (&[21, 3, 3, 0, 2, 2, 40], "P-521"),
        (&[21, 3, 3, 0, 2, 2, 70], "TLS 1.2"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak TLS"),
    ];
    for (reply, cause) in replies {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                if stream.read(&mut [0; 8192]).await.is_ok() {
                    let _ = stream.write_all(reply).await;
                }
            }
        });
        let outcome = status_with(&mut rig, &[("PROXMOX_URL", &url)]).await?;
        assert!(outcome.says(cause) && outcome.says(&url) && !outcome.says("node is up"), "{outcome}");
        outcome.expect_error("PROXMOX_UNREACHABLE")?;
    }
    Ok(())
}

#[tokio::test]
async fn pasted_values_work_like_clean_ones() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let (url, secret) = (rig.pve.url(), rig.secret());
    let urls = ["/", "/api2/json", "/api2/json/", "/#v1:0:18:4:::::::", "/?console=kvm", "\r\n"]
        .map(|end| format!("{url}{end}"));
    let urls = urls.into_iter().chain([rig.pve.address().to_string(), format!("  \"{url}\" ")]);
    let others = [
        ("PROXMOX_TOKEN_ID", " root@pam!mcp\n".to_owned()),
        ("PROXMOX_TOKEN_ID", "'root@pam!mcp'".to_owned()),
        ("PROXMOX_TOKEN_SECRET", format!("\t{secret}\r\n")),
    ];
    for (variable, value) in urls.map(|url| ("PROXMOX_URL", url)).chain(others) {
        status_with(&mut rig, &[(variable, &value)]).await?.expect_success().context(value)?;
    }
    Ok(())
}

#[tokio::test]
async fn the_secret_may_come_from_a_file_however_it_was_saved() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let with_mark = format!("\u{feff}{}\r\n", rig.secret());
    let utf16 = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [rig.secret().into_bytes(), with_mark.into_bytes(), utf16] {
        let (_file, path) = file_of(&bytes)?;
        let vars = [("PROXMOX_TOKEN_SECRET", ""), ("PROXMOX_TOKEN_SECRET_FILE", &path)];
        status_with(&mut rig, &vars).await?.expect_success()?;
    }
    Ok(())
}

#[tokio::test]
async fn a_redirect_is_not_followed() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let redirector = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", redirector.local_addr()?);
    let reply = format!(
        "HTTP/1.1 308 Moved\r\nLocation: {}/api2/json/version\r\nConnection: close\r\n\r\n",
        rig.pve.url()
    );
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = redirector.accept().await {
            if stream.read(&mut [0; 8192]).await.is_ok() {
                let _ = stream.write_all(reply.as_bytes()).await;
            }
        }
    });
    let outcome = status_with(&mut rig, &[("PROXMOX_URL", &url)]).await?;
    outcome.expect_refusal("PROXMOX_HTTP_308")?;
    assert!(outcome.says(&rig.pve.url()), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn proxy_variables_do_not_divert_the_token() -> Result<()> {
    let (rig, proxy) = (Rig::homelab(&[]).await?, Rig::homelab(&[]).await?);
    let mut command = server(&rig.pve.env());
    command.envs(["HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, format!("http://{}", proxy.pve.address()))));
    assert!(
        Client::connect(&mut command, Generation::Handshake)
            .await?
            .call(&status())
            .await?
            .get("code")
            .is_none()
    );
    assert!(proxy.pve.take_journal().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_closed_port_is_unreachable() -> Result<()> {
    // Bound, so that nobody else can have it, but not listening.
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let address = socket.local_addr()?.to_string();
    let outcome =
        status_with(&mut Rig::homelab(&[]).await?, &[("PROXMOX_URL", &address), ("PROXMOX_TIMEOUT", "2")])
            .await?;
    assert!(outcome.says(&address), "{outcome}");
    outcome.expect_error("PROXMOX_UNREACHABLE")
}

#[tokio::test]
async fn silence_ends_a_read_as_unreachable_and_a_write_as_unknown() -> Result<()> {
    let timed_out = async |method: &str, code: &str, writes: usize| {
        let rig = Rig::homelab(&[("PROXMOX_TIMEOUT", "3")]).await?;
        rig.pve.inject(fault(json!({ "on": format!("{method} /**"), "do": "hang", "times": 0 })));
        let outcome = rig.call(&start(102)).await?;
        assert!(outcome.says("PROXMOX_TIMEOUT") && outcome.writes().len() == writes, "{outcome}");
        outcome.expect_error(code)
    };
    tokio::try_join!(timed_out("GET", "PROXMOX_UNREACHABLE", 0), timed_out("POST", "OUTCOME_UNKNOWN", 1))
        .map(drop)
}

/// A tool with a bug.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Buggy {}

impl Query for Buggy {
    const NAME: &str = "buggy_read";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, _: &Reader) -> proxmox_mcp::error::Result<Value> {
        panic!("a bug in a read")
    }
}

impl Change for Buggy {
    const NAME: &str = "buggy_write";
    const TOOLSET: Toolset = Toolset::Power;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = "{}";

    async fn plan(self, _: &Reader) -> proxmox_mcp::error::Result<Plan> {
        let endpoint = "nodes/pve1/qemu/102/status/start"
            .split('/')
            .fold(Default::default(), proxmox_mcp::engine::Endpoint::join);
        Ok(Plan::replying([Step::post(endpoint, "Start VM 102")], |_| panic!("a bug after a write")))
    }
}

#[tokio::test]
async fn a_panic_is_an_error_reply_that_says_whether_a_write_may_have_gone() -> Result<()> {
    static TOOLS: [Tool; 2] = [Tool::query::<Buggy>(), Tool::change::<Buggy>()];
    let mut rig = Rig::homelab(&[]).await?;
    rig.engine = Engine::with_tools(Config::from_vars(&rig.pve.env())?, &TOOLS)?;
    rig.call(&Call::new("buggy_read", json!({}))).await?.expect_refusal("TOOL_ERROR")?;
    let outcome = rig.call(&Call::new("buggy_write", json!({ "confirm": true }))).await?;
    assert_eq!(outcome.writes().len(), 1);
    outcome.expect_error("OUTCOME_UNKNOWN")
}
