//! Stdio with limits. rmcp's own reader drops a request that it cannot read, and its client then waits for ever.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use rmcp::{
    ErrorData, RoleServer,
    model::{
        ClientJsonRpcMessage, ClientNotification, GetExtensions, JsonRpcMessage, JsonRpcRequest,
        ProtocolVersion, ServerJsonRpcMessage, ServerResult,
    },
    transport::{
        Transport,
        io::{StdioReader, StdioWriter, stdio_pipes},
    },
};
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::{Mutex, Semaphore},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use super::{
    batch::Batches,
    limits::{BYTES_PER_VALUE, LARGEST_MESSAGE, MOST_BYTES_IN_FLIGHT, check_limits, invalid, no_room},
};
use crate::outline::Outline;

/// Reading pauses while the client leaves this many replies unread.
const MOST_UNSENT: usize = 1024;

pub(super) struct Stdio {
    input: BufReader<StdioReader>,
    /// `receive` can be dropped at any await, so the line so far lives here.
    line: Vec<u8>,
    outline: Outline,
    room: Arc<Semaphore>,
    /// Each message that is not yet written holds a clone.
    output: Arc<Mutex<StdioWriter>>,
    /// What the handshake agreed on. Revision 2026-07-28 has none.
    revision: Option<ProtocolVersion>,
    has_had_request: bool,
    /// Read, but not yet handed over: the rest of a batch.
    admitted: VecDeque<ClientJsonRpcMessage>,
    batches: Batches,
    refusal: Option<JoinHandle<io::Result<()>>>,
    input_ended: CancellationToken,
}

impl Stdio {
    pub(super) fn new(input_ended: CancellationToken) -> Self {
        let (input, output) = stdio_pipes();
        Self {
            input: BufReader::with_capacity(64 << 10, input),
            line: Vec::new(),
            outline: Outline::default(),
            room: Arc::new(Semaphore::new(MOST_BYTES_IN_FLIGHT)),
            output: Arc::new(Mutex::new(output)),
            revision: None,
            has_had_request: false,
            admitted: VecDeque::new(),
            batches: Batches::default(),
            refusal: None,
            input_ended,
        }
    }

    /// A line is kept only as far as the limit, and its outline covers it all.
    async fn next_line(&mut self) -> Option<(Vec<u8>, Outline)> {
        loop {
            let buffer = self.input.fill_buf().await.unwrap_or_default();
            if buffer.is_empty() && self.outline.bytes == 0 {
                return None;
            }
            let chunk = buffer.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            self.outline.feed(chunk);
            if self.outline.bytes <= LARGEST_MESSAGE {
                self.line.extend_from_slice(chunk);
            }
            let (length, is_last) = (chunk.len(), chunk.last().is_none_or(|byte| *byte == b'\n'));
            self.input.consume(length);
            if is_last {
                return Some((std::mem::take(&mut self.line), std::mem::take(&mut self.outline)));
            }
        }
    }

    /// Queues the messages of one line, and gives what must be answered at once.
    fn read(&mut self, line: &[u8], outline: &Outline) -> Option<Value> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() && outline.bytes <= LARGEST_MESSAGE {
            return None;
        }
        let items =
            check_limits(outline).ok().and_then(|()| serde_json::from_slice::<Vec<&RawValue>>(line).ok());
        let Some(items) = items else { return self.admit(line, outline).err().flatten() };
        if items.is_empty() || self.revision != Some(ProtocolVersion::V_2025_03_26) {
            return self
                .refusal_of(None, invalid("is a batch, which only MCP 2025-03-26 has, and never empty"));
        }
        let refusals = items.iter().filter_map(|item| {
            let mut outline = Outline::default();
            outline.feed(item.get().as_bytes());
            self.admit(item.get().as_bytes(), &outline).err().flatten()
        });
        let refusals = refusals.collect();
        let awaited = self.admitted.iter().filter_map(|message| match message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        });
        self.batches.open(awaited.collect(), refusals)
    }

    /// The error is the reply that refuses the message, if it is one that gets a reply.
    fn admit(&mut self, json: &[u8], outline: &Outline) -> Result<(), Option<Value>> {
        let message =
            self.parse(json, outline).map_err(|error| self.refusal_of(outline.top_level(), error))?;
        self.has_had_request = true;
        self.admitted.push_back(message);
        Ok(())
    }

    fn parse(&self, json: &[u8], outline: &Outline) -> Result<ClientJsonRpcMessage, ErrorData> {
        check_limits(outline)?;
        // A data error would quote the message, which may hold a password.
        let mut message = serde_json::from_slice(json).map_err(|cause| match cause.is_data() {
            true => invalid("is not an MCP message"),
            false => {
                ErrorData::parse_error(format!("Not run: this request is not valid JSON: {cause}."), None)
            }
        })?;
        if let ClientJsonRpcMessage::Request(JsonRpcRequest { request, .. }) = &mut message {
            let weight = (outline.bytes + outline.values * BYTES_PER_VALUE) as u32;
            let share = self.room.clone().try_acquire_many_owned(weight).map_err(|_| no_room())?;
            // The handler's context takes it, and so frees it however the call ends.
            request.extensions_mut().insert(Arc::new(share));
        }
        Ok(message)
    }

    /// Neither a notification nor a response is ever answered.
    fn refusal_of(&self, top_level: Option<Value>, error: ErrorData) -> Option<Value> {
        let message = top_level.unwrap_or_default();
        let has = |key| message.get(key).is_some();
        if has("result") || has("error") || (message["method"].is_string() && !has("id")) {
            tracing::warn!("ignored a message: {}", error.message);
            return None;
        }
        let mut refusal = json!({ "jsonrpc": "2.0", "error": error });
        // For an id that cannot be read, JSON-RPC has null. From 2025-11-25 on, MCP leaves the key out.
        let omits_id = self
            .revision
            .as_ref()
            .map_or(self.has_had_request, |agreed| *agreed >= ProtocolVersion::V_2025_11_25);
        match &message["id"] {
            id @ (Value::String(_) | Value::Number(_)) => refusal["id"] = id.clone(),
            _ if omits_id => {}
            _ => refusal["id"] = Value::Null,
        }
        Some(refusal)
    }

    fn write(&self, mut line: String) -> impl Future<Output = io::Result<()>> + Send + use<> {
        let output = self.output.clone();
        line.push('\n');
        async move {
            let mut writer = output.lock().await;
            writer.write_all(line.as_bytes()).await?;
            writer.flush().await
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, item: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let id = match &item {
            JsonRpcMessage::Response(response) => {
                if let ServerResult::InitializeResult(agreed) = &response.result {
                    self.revision = Some(agreed.protocol_version.clone());
                }
                Some(&response.id)
            }
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let line = match id.filter(|id| self.batches.awaits(id)) {
            Some(id) => self.batches.settle(id, Some(json!(item))).map(|replies| Ok(replies.to_string())),
            None => Some(serde_json::to_string(&item)),
        };
        let writing = line.map(|line| line.map(|line| self.write(line))).transpose();
        async move { OptionFuture::from(writing?).await.unwrap_or(Ok(())) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = &mut self.refusal {
                // A client that has gone away is noticed at the end of its input.
                let _ = refusal.await;
                self.refusal = None;
            }
            if let Some(message) = self.admitted.pop_front() {
                // A cancelled request gets no reply, so its batch must not wait for one.
                if let JsonRpcMessage::Notification(notice) = &message
                    && let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Ok(id) = serde_json::from_value(json!(cancelled.params.request_id))
                    && let Some(replies) = self.batches.settle(&id, None)
                {
                    self.refusal = Some(tokio::spawn(self.write(replies.to_string())));
                }
                return Some(message);
            }
            while Arc::strong_count(&self.output) > MOST_UNSENT {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let Some((line, outline)) = self.next_line().await else {
                self.input_ended.cancel();
                return None;
            };
            self.refusal =
                self.read(&line, &outline).map(|reply| tokio::spawn(self.write(reply.to_string())));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
