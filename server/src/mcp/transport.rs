//! Stdio with limits. rmcp's own reader drops a request that it cannot read, and its client then waits for ever.

use std::{io, sync::Arc, time::Duration};

use rmcp::{
    ErrorData, RoleServer,
    model::{
        ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, JsonRpcRequest, RequestId, ServerJsonRpcMessage,
    },
    transport::{
        Transport,
        async_rw::AsyncRwTransport,
        io::{StdioReader, StdioWriter, stdio_pipes},
    },
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Empty},
    sync::Semaphore,
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::outline::{MOST_VALUES, Outline};

const LARGEST_MESSAGE: usize = 16 << 20;
/// Ours nest five deep.
const DEEPEST_NESTING: usize = 64;
const BYTES_PER_VALUE: usize = 64;
/// All unanswered requests together.
const MOST_BYTES_IN_FLIGHT: usize = 24 << 20;
/// Reading pauses while the client leaves this many replies unread.
const MOST_UNSENT: usize = 1024;

/// As much of a request as it takes to refuse it.
#[derive(Deserialize)]
struct Request {
    id: RequestId,
    #[serde(rename = "method")]
    _method: IgnoredAny,
}

pub struct Stdio {
    input: BufReader<StdioReader>,
    /// `receive` can be dropped at any await, so the line so far lives here.
    line: Vec<u8>,
    outline: Outline,
    room: Arc<Semaphore>,
    output: AsyncRwTransport<RoleServer, Empty, StdioWriter>,
    /// Each message that is not yet written holds a clone.
    unsent: Arc<()>,
    refusal: Option<JoinHandle<io::Result<()>>>,
    input_ended: CancellationToken,
}

impl Stdio {
    pub fn new(input_ended: CancellationToken) -> Self {
        let (input, output) = stdio_pipes();
        Self {
            input: BufReader::with_capacity(64 << 10, input),
            line: Vec::new(),
            outline: Outline::default(),
            room: Arc::new(Semaphore::new(MOST_BYTES_IN_FLIGHT)),
            output: AsyncRwTransport::new(tokio::io::empty(), output),
            unsent: Arc::default(),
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

    fn admit(&self, line: &[u8], outline: &Outline) -> Result<ClientJsonRpcMessage, String> {
        let Outline { bytes, values, deepest, .. } = *outline;
        if bytes > LARGEST_MESSAGE {
            return Err(format!("has {bytes} bytes; the limit is {} MiB", LARGEST_MESSAGE >> 20));
        }
        if deepest > DEEPEST_NESTING {
            return Err(format!("nests {deepest} levels deep; the limit is {DEEPEST_NESTING}"));
        }
        if values > MOST_VALUES {
            return Err(format!("holds {values} values; the limit is {MOST_VALUES}"));
        }
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        // A data error would quote the message, which may hold a password.
        let mut message = serde_json::from_slice(json).map_err(|cause| match cause.is_data() {
            true => "is not an MCP message".to_owned(),
            false => format!("is not valid JSON: {cause}"),
        })?;
        if let ClientJsonRpcMessage::Request(JsonRpcRequest { request, .. }) = &mut message {
            let weight = (bytes + values * BYTES_PER_VALUE) as u32;
            let share = self.room.clone().try_acquire_many_owned(weight).map_err(|_| {
                format!("would put over {} MiB of calls in flight; try again", MOST_BYTES_IN_FLIGHT >> 20)
            })?;
            // The handler's context takes it, and so frees it however the call ends.
            request.extensions_mut().insert(Arc::new(share));
        }
        Ok(message)
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, item: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (sending, unsent) = (self.output.send(item), self.unsent.clone());
        async move {
            let _unsent = unsent;
            sending.await
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = &mut self.refusal {
                // A client that has gone away is noticed at the end of its input.
                let _ = refusal.await;
                self.refusal = None;
            }
            while Arc::strong_count(&self.unsent) > MOST_UNSENT {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            let Some((line, outline)) = self.next_line().await else {
                self.input_ended.cancel();
                return None;
            };
            match self.admit(&line, &outline) {
                Ok(message) => return Some(message),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(why) => match outline.top_level() {
                    Some(Request { id, .. }) => {
                        let error = ErrorData::invalid_request(format!("Not run: this request {why}."), None);
                        self.refusal = Some(tokio::spawn(self.send(JsonRpcMessage::error(error, Some(id)))));
                    }
                    None => tracing::warn!("ignored a line of input that {why}"),
                },
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}
