//! Requests to the API: each with a deadline, reads retried briefly, and writes sent at most once.

mod addresses;
mod body;
mod download;
mod failure;
mod slots;
mod tls;
mod websocket;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use reqwest::header::{self, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::{Instant, sleep, timeout},
};

use super::{Cancellation, Redactor};
use crate::{
    config::Connection,
    engine::gate::{ReadPermit, WritePermit},
    error::{Error, Kind, Result},
    pve::{Endpoint, LARGEST_PARAMS, api_docs::ApiDocs},
};
use addresses::{Addresses, Resend};
use body::Body;
pub(in crate::engine) use download::Download;
use failure::Failure;
pub(crate) use reqwest::Method;
pub(in crate::engine) use slots::Slots;

/// Proxmox closes a connection after 5 idle seconds, and a write must not race that.
const IDLE_LIMIT: Duration = Duration::from_secs(3);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Where another address may answer, a silent one is given up sooner.
const CONNECT_LIMIT_WITH_FALLBACKS: Duration = Duration::from_secs(3);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(250)];

pub(in crate::engine) struct Api {
    connection: Connection,
    /// Those of the cluster and of all its backup servers. A reply may show none of them.
    token_secrets: Arc<[SecretString]>,
    addresses: Addresses,
    timeout: Duration,
    /// Built on first use: loading the system's roots would slow start-up.
    client: OnceCell<reqwest::Client>,
    slots: Slots,
    large_reply: Semaphore,
    /// An error here is the node's own word that it has none.
    docs: OnceCell<Result<ApiDocs>>,
}

/// What a request brings of the call that makes it.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Sender<'a> {
    /// What an error must not repeat.
    pub redactor: &'a Redactor,
    /// Those of the call's client.
    pub slots: &'a Slots,
}

/// A successful reply.
#[derive(Deserialize)]
pub(crate) struct Answer<T> {
    /// Required even where `T` can be null, so that a stranger's JSON is not taken for Proxmox's.
    #[serde(deserialize_with = "T::deserialize", bound = "T: Deserialize<'de>")]
    pub data: T,
    /// The length of the whole list, when `data` is a page of one.
    #[serde(default)]
    pub total: Value,
    /// Present beside a node's network interfaces while a change to them waits to be applied.
    #[serde(default)]
    pub changes: Option<serde::de::IgnoredAny>,
    /// A backup server gives the digest of a config here, and not in `data`.
    #[serde(default)]
    pub digest: Option<Box<Value>>,
    /// The node's clock.
    #[serde(skip)]
    pub date: Option<SystemTime>,
}

impl Api {
    pub(crate) fn new(connection: Connection, timeout: Duration, token_secrets: Arc<[SecretString]>) -> Self {
        Self {
            addresses: Addresses::new(&connection),
            connection,
            token_secrets,
            timeout,
            client: OnceCell::new(),
            slots: Slots::of_cluster(),
            large_reply: Semaphore::new(1),
            docs: OnceCell::new(),
        }
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(super) fn token_secrets(&self) -> &[SecretString] {
        &self.token_secrets
    }

    /// The address that the next request goes to.
    pub(crate) fn url(&self) -> &url::Url {
        self.addresses.current()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) async fn read<T: DeserializeOwned>(
        &self,
        _: &ReadPermit,
        endpoint: &Endpoint,
        sender: Sender<'_>,
    ) -> Result<Answer<T>> {
        self.send(Method::GET, endpoint, sender, None).await
    }

    /// Also for a GET that may not be repeated.
    pub(crate) async fn write(
        &self,
        _: &WritePermit,
        method: Method,
        endpoint: &Endpoint,
        sender: Sender<'_>,
        cancellation: &Cancellation,
    ) -> Result<Value> {
        Ok(self.send(method, endpoint, sender, Some(cancellation)).await?.data)
    }

    /// The node's description of its API, fetched on first use. A failure that may pass is not remembered.
    pub(crate) async fn docs(&self, _: &ReadPermit) -> Result<&ApiDocs> {
        let fetch = || async {
            let client = self.client().await?;
            let product = self.connection.product;
            let file = product.docs_path().split('/').skip(1).fold(Endpoint::default(), Endpoint::join);
            let fetch = |base: &str| {
                Body::fetch(client.get(format!("{base}{}", product.docs_path())), product, &self.large_reply)
            };
            match self
                .at_any_address(self.resend_of_read(), fetch)
                .await
                .and_then(|body| body.decode(ApiDocs::parse))
            {
                Ok(docs) => Ok(Ok(docs)),
                Err(failure) => {
                    let will_last =
                        matches!(failure, Failure::Status { code: ..=501, .. } | Failure::Unreadable(_));
                    let error = self.explain(failure, &Method::GET, &file, false);
                    if will_last { Ok(Err(error)) } else { Err(error) }
                }
            }
        };
        self.docs.get_or_try_init(fetch).await?.as_ref().map_err(Error::clone)
    }

    /// What would keep a request from being sent, so that a plan can be refused before its first step.
    pub(crate) fn check(endpoint: &Endpoint) -> Result<(String, String)> {
        let params = endpoint.encoded_params();
        if params.len() > LARGEST_PARAMS {
            let size = params.len();
            return Err(Error::input(format!(
                "The request has {size} bytes; Proxmox takes {LARGEST_PARAMS} at most."
            )));
        }
        Ok((endpoint.encoded_path()?, params))
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        endpoint: &Endpoint,
        sender: Sender<'_>,
        write: Option<&Cancellation>,
    ) -> Result<Answer<T>> {
        let once = write.is_some();
        let secrets = write.is_none().then(|| body::Secrets {
            own_keys: crate::pve::methods::secret_keys_of_read(endpoint),
            token_secrets: &self.token_secrets,
        });
        let retry_until = Instant::now() + self.timeout / 2;
        let mut pauses = RETRY_PAUSES.iter();
        loop {
            // Boxed, so that the futures of the many callers stay small, and quick to compile.
            let attempt: BoxFuture<_> = Box::pin(self.attempt(&method, endpoint, sender.slots, write));
            let body = match attempt.await? {
                Ok(body) => body.masked(secrets).await,
                Err(failure) => Err(failure),
            };
            let failure = match body.and_then(Body::into_answer) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let may_resend = failure.is_transient() && !(once && failure.may_have_arrived());
            match pauses.next() {
                Some(pause) if may_resend && Instant::now() < retry_until => sleep(*pause).await,
                _ => return Err(self.explain(failure.without(sender.redactor), &method, endpoint, once)),
            }
        }
    }

    /// The outer error is one that no further attempt could mend.
    async fn attempt(
        &self,
        method: &Method,
        endpoint: &Endpoint,
        slots_of_client: &Slots,
        write: Option<&Cancellation>,
    ) -> Result<Result<Body<'_>, Failure>> {
        let (path, params) = Self::check(endpoint)?;
        let client = self.client().await?;
        // Never JSON: a backup server would then ignore the query, and so take a dry run for a real one.
        let request = |base: &str| {
            let url = format!("{base}/api2/json{path}");
            match *method {
                Method::POST | Method::PUT => client
                    .request(method.clone(), url)
                    .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .header(header::CONTENT_LENGTH, params.len())
                    .body(params.clone()),
                _ if params.is_empty() => client.request(method.clone(), url),
                _ => client.request(method.clone(), format!("{url}?{params}")),
            }
        };
        // Time in the queue is bounded apart, so that a write never starts with its deadline nearly spent.
        let host = endpoint.host();
        let slot = Slots::take([slots_of_client, &self.slots], host.as_deref(), self.timeout);
        let slot = match write {
            Some(cancellation) => cancellation.queue(slot).await?,
            None => slot.await,
        };
        let Some(slot) = slot else { return Ok(Err(Failure::Queued(self.timeout))) };
        let resend = if write.is_some() { Resend::Never } else { self.resend_of_read() };
        let result = self
            .at_any_address(resend, |base| {
                Body::fetch(request(base), self.connection.product, &self.large_reply)
            })
            .await;
        match result {
            Ok(_) => slot.note_reply(),
            Err(_) => tracing::debug!("{method} {endpoint} failed"),
        }
        Ok(result)
    }

    /// After a slow failure the caller has waited long enough, and only later requests go to another address.
    fn resend_of_read(&self) -> Resend {
        Resend::Until(Instant::now() + self.timeout / 2)
    }

    /// Each address gets the whole deadline, so that a dead one leaves no write in doubt.
    async fn at_any_address<T, F>(&self, resend: Resend, attempt: impl Fn(&str) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let in_time = |base: &str| {
            // Boxed, or every request in the queue would hold room for it.
            let timed = Box::pin(timeout(self.timeout, attempt(base)));
            async { timed.await.unwrap_or(Err(Failure::TimedOut(self.timeout))) }
        };
        self.addresses.try_in_turn(resend, in_time).await
    }

    fn explain(&self, failure: Failure, method: &Method, endpoint: &Endpoint, is_write: bool) -> Error {
        failure.explain(method, endpoint, &self.connection, is_write)
    }

    async fn client(&self) -> Result<&reqwest::Client> {
        self.client.get_or_try_init(|| async { self.build_client() }).await
    }

    #[expect(clippy::disallowed_methods, reason = "the one owner of HTTP connections")]
    fn build_client(&self) -> Result<reqwest::Client> {
        let internal =
            |cause: &dyn std::fmt::Display| Error::new(Kind::Internal, format!("No HTTP client: {cause}"));
        let Connection { product, token_id, token_secret, .. } = &self.connection;
        let mut login = HeaderValue::from_str(&product.login(token_id, token_secret.expose_secret()))
            .map_err(|cause| internal(&cause))?;
        login.set_sensitive(true);
        let login = (!self.connection.token_id.is_empty()).then_some((header::AUTHORIZATION, login));
        let connect_limit =
            if self.connection.fallbacks.is_empty() { CONNECT_LIMIT } else { CONNECT_LIMIT_WITH_FALLBACKS };
        reqwest::Client::builder()
            .tls_backend_preconfigured(
                tls::client_config(&self.connection.trust).map_err(|cause| internal(&cause))?,
            )
            .default_headers(HeaderMap::from_iter(login))
            .user_agent(concat!("proxmox-mcp/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy()
            .pool_idle_timeout(IDLE_LIMIT)
            // Ahead of the deadline, so that a write that never got a connection is known not to have arrived.
            .connect_timeout(self.timeout.mul_f64(0.8).min(connect_limit))
            .build()
            .map_err(|cause| internal(&cause))
    }
}
