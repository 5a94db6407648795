//! Receiving the body of a successful reply, within bounds on memory.

use std::{borrow::Cow, sync::Arc, time::SystemTime};

use reqwest::{RequestBuilder, header};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Answer, failure::Failure};
use crate::{
    product::Product,
    pve::secrets::{HIDDEN, OwnKeys, hide_everywhere, masked_json},
};

/// After decompression. The inventory of 10,000 guests has about 4 MiB.
const LARGEST_REPLY: usize = 48 << 20;
/// Only one reply at a time grows past this, so that several large ones cannot exhaust memory together.
const LARGE_REPLY: usize = 4 << 20;
/// A longer reply is masked on another thread, since that can take seconds and all calls share this one.
const MASKED_IN_PLACE: usize = 256 << 10;

pub(super) struct Body<'a> {
    bytes: Vec<u8>,
    date: Option<SystemTime>,
    /// A large one keeps its turn until it is decoded.
    _turn: Option<SemaphorePermit<'a>>,
}

impl<'a> Body<'a> {
    pub(super) async fn fetch(
        request: RequestBuilder,
        product: Product,
        large_reply: &'a Semaphore,
    ) -> Result<Self, Failure> {
        let mut response = request.send().await.map_err(Failure::from_transport)?;
        let (mut bytes, mut turn) = (Vec::new(), None);
        let complete = loop {
            if turn.is_none() && bytes.len() > LARGE_REPLY {
                turn = large_reply.acquire().await.ok();
            }
            match response.chunk().await {
                Ok(Some(chunk)) if bytes.len() + chunk.len() > LARGEST_REPLY => {
                    break Err(Failure::TooLarge(LARGEST_REPLY));
                }
                Ok(Some(chunk)) => {
                    // Left to itself the vector would double, and so take twice the memory that the limits allow.
                    if bytes.capacity() - bytes.len() < chunk.len() {
                        bytes.reserve_exact(chunk.len() + bytes.len() / 4);
                    }
                    bytes.extend_from_slice(&chunk);
                }
                Ok(None) => break Ok(()),
                Err(cause) => break Err(Failure::from_transport(cause)),
            }
        };
        // The status alone settles a refusal, and some have no proper end to their body.
        if !response.status().is_success() {
            return Err(Failure::from_status(&response, &bytes, product));
        }
        complete?;
        let date = response.headers().get(header::DATE);
        let date = date.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        Ok(Self { bytes, date, _turn: turn })
    }

    pub(super) fn decode<T>(self, parse: impl FnOnce(&str) -> serde_json::Result<T>) -> Result<T, Failure> {
        // Proxmox passes on whatever bytes a config file holds.
        parse(&String::from_utf8_lossy(&self.bytes)).map_err(|cause| Failure::unreadable(&cause, &self.bytes))
    }

    /// Without `secrets` the body is left whole, as the reply to a write is, since that may be a new token or a ticket.
    pub(super) async fn masked(mut self, secrets: Option<Secrets<'_>>) -> Result<Self, Failure> {
        match secrets {
            Some(Secrets { own_keys, token_secrets }) if self.bytes.len() > MASKED_IN_PLACE => {
                let (bytes, token_secrets) = (self.bytes, token_secrets.clone());
                let masking = move || Secrets { own_keys, token_secrets: &token_secrets }.masked(bytes);
                let masked = tokio::task::spawn_blocking(masking).await;
                self.bytes =
                    masked.map_err(|_| Failure::Unreadable("text that could not be masked".to_owned()))??;
            }
            Some(secrets) => self.bytes = secrets.masked(self.bytes)?,
            None => {}
        }
        Ok(self)
    }

    pub(super) fn into_answer<T: DeserializeOwned>(self) -> Result<Answer<T>, Failure> {
        let date = self.date;
        Ok(Answer { date, ..self.decode(|json| serde_json::from_str(json))? })
    }
}

/// What is masked in the reply to one read, beside all that looks secret.
#[derive(Clone, Copy)]
pub(super) struct Secrets<'a> {
    pub own_keys: OwnKeys<'static>,
    pub token_secrets: &'a Arc<[SecretString]>,
}

impl Secrets<'_> {
    /// Takes the reply, so that two copies of a large one do not stay in memory while it is parsed.
    fn masked(self, reply: Vec<u8>) -> Result<Vec<u8>, Failure> {
        let masked = match self.removed_from(&String::from_utf8_lossy(&reply)) {
            Ok(Cow::Owned(masked)) => Some(masked),
            Ok(Cow::Borrowed(_)) => None,
            Err(cause) => return Err(Failure::unreadable(&cause, &reply)),
        };
        Ok(masked.map_or(reply, String::into_bytes))
    }

    fn removed_from(self, json: &str) -> serde_json::Result<Cow<'_, str>> {
        let masked = masked_json(json, self.own_keys)?;
        let secrets = self.token_secrets.iter().map(ExposeSecret::expose_secret);
        if secrets.clone().any(|secret: &str| secret.len() > HIDDEN.len() && masked.contains(secret)) {
            // As a value, so that a secret such as `data` cannot break the JSON around it.
            let mut reply = serde_json::from_str(&masked)?;
            secrets.for_each(|secret| hide_everywhere(&mut reply, secret));
            return Ok(reply.to_string().into());
        }
        Ok(masked)
    }
}
