//! The engine as an MCP server, under both protocol generations.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam, ContentBlock,
        ElicitRequest, ElicitRequestParams, ElicitationSchema, GetPromptRequestParams, GetPromptResponse,
        Implementation, InputRequest, InputRequiredResult, ListPromptsResult, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, ServerRequest,
    },
    service::{PeerRequestOptions, RequestContext},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{http::SessionEnd, listing, progress, prompts, short_list};
use crate::engine::{ANSWER_WITHIN, Approval, Caller, Engines, Question, Reply, Response, Toolset};

const INSTRUCTIONS: &str = "\
Manages a Proxmox VE cluster. Start with proxmox_health (is anything wrong?) or proxmox_query (any \
question across guests). Tools find a guest by `vmid` alone, or by its name as `guest`. For many guests use proxmox_bulk_action.
Reads are open. A write needs `confirm: true`. A destructive call also needs `destructive: true`, and the operator \
must have enabled such calls. Set these flags only for what the user asked for. proxmox_preview shows what any \
gated call would send and erase.
A write's reply has `undo`, the calls that put things back; add the flags to make them.
Without `wait: true` a task is only submitted. After OUTCOME_UNKNOWN, check the state before repeating a call. \
A reply with `finished: false` means that the call goes on: never repeat it, but give its `job` to \
proxmox_wait_task. Long lists come in pages: follow `next_offset`.";

/// Where to turn for a job that no dedicated tool does.
fn beyond_the_tools(engines: &Engines) -> &'static str {
    let offers = |toolset| engines.listed_tools().any(|tool| tool.toolset == toolset);
    match (offers(Toolset::Api), offers(Toolset::ApiWrite)) {
        (true, true) => "For a job that no other tool does, use proxmox_api_search.",
        (true, false) => {
            "For a read that no other tool makes, use proxmox_api_search. Other changes need the toolset \
             `api_write`, which only the operator can add to PROXMOX_TOOLSETS."
        }
        (false, true) => {
            "Other reads need the toolset `api`, which only the operator can add to PROXMOX_TOOLSETS."
        }
        (false, false) => {
            "The rest of the Proxmox API needs the toolsets `api` (reads) and `api_write` (changes), which only the \
             operator can add, as in PROXMOX_TOOLSETS=default,api,api_write."
        }
    }
}

/// The key of our one question in a round trip.
const APPROVAL: &str = "approval";
/// The one field of its form.
const APPROVE: &str = "approve";

pub(super) struct Handler(pub Engines);

type Context = RequestContext<RoleServer>;

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let basics = if self.0.has_short_list() { short_list::INSTRUCTIONS } else { INSTRUCTIONS };
        let mut instructions = format!("{basics}\n{}", beyond_the_tools(&self.0));
        if let names @ [_, ..] = &self.0.names()[..] {
            instructions += &format!(
                "\nName the `cluster` in each call: {}. Each has VMIDs of its own.",
                names.join(" or ")
            );
        }
        ServerConfig::new(ServerCapabilities::builder().enable_prompts().enable_tools().build())
            .with_server_info(Implementation::new("proxmox-mcp", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(prompts::list()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Result<GetPromptResponse, ErrorData> {
        let is_offered = |name: &str| self.0.listed_tools().any(|tool| tool.name == name);
        let note = if self.0.has_short_list() { short_list::PROMPT_NOTE } else { "" };
        prompts::get(&request.name, is_offered, note)
            .map(Into::into)
            .ok_or_else(|| ErrorData::invalid_params("There is no prompt of that name.", None))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.and_then(|page| page.cursor).is_some_and(|cursor| !cursor.is_empty()) {
            return Err(ErrorData::invalid_params(
                "The tool list has one page, so no cursor is valid.",
                None,
            ));
        }
        if self.0.has_short_list() {
            return Ok(ListToolsResult::with_all_items(short_list::tools(&self.0)));
        }
        Ok(ListToolsResult::with_all_items(
            self.0.listed_tools().map(|tool| listing::of(&self.0, tool)).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let caller = Caller {
            cancel: context.ct.child_token(),
            approval: opening_approval(&request, &context),
            began: Some(Instant::now()),
            reservation: Some(Arc::new(context.extensions.clone())),
            ..Caller::default()
        };
        let (cancel, activity) = (caller.cancel.clone(), caller.activity.clone());
        // Boxed before it is passed on, or each call in flight would hold room for it several times.
        let call = Box::pin(self.call(request, caller, &context));
        let mut call = Box::pin(progress::reported(&context, &activity, call));
        // The library would let the calls of a closed session go on for five seconds before it cancels them.
        if let Some(SessionEnd(ended)) = SessionEnd::of(&context) {
            if let Some(response) = ended.run_until_cancelled(&mut call).await {
                return Ok(response);
            }
            cancel.cancel();
        }
        Ok(call.await)
    }
}

impl Handler {
    /// Calls the engine. Before revision 2026-07-28 it also asks the engine's question, and calls again with the answer.
    async fn call(
        &self,
        request: CallToolRequestParams,
        mut caller: Caller,
        context: &Context,
    ) -> CallToolResponse {
        let arguments = request.arguments.unwrap_or_default();
        let asks_by_round_trip =
            context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        loop {
            let response = if short_list::answers(&self.0, &request.name) {
                Box::pin(short_list::call(&self.0, &request.name, arguments.clone(), caller.clone())).await
            } else {
                self.0.call(&request.name, arguments.clone(), caller.clone()).await
            };
            caller.approval = match response {
                Response::Reply(reply) => return result_of(reply).into(),
                Response::Question(question) if asks_by_round_trip => {
                    let ask = InputRequest::Elicitation(ElicitRequest::new(form(&question)));
                    let asks = [(APPROVAL.into(), ask)];
                    return InputRequiredResult::new(Some(asks.into()), Some(question.ticket)).into();
                }
                Response::Question(question) => Box::pin(ask(question, &caller, context)).await,
            };
        }
    }
}

fn result_of(reply: Reply) -> CallToolResult {
    let mut content = vec![ContentBlock::text(reply.body.to_string())];
    content.extend(reply.image.map(|png| ContentBlock::image(BASE64_STANDARD.encode(png), "image/png")));
    if reply.is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

/// Puts the question to the client as a request of our own, and takes it back if the call is cancelled.
async fn ask(question: Question, caller: &Caller, context: &Context) -> Approval {
    let request = ServerRequest::ElicitRequest(ElicitRequest::new(form(&question)));
    let ticket = question.ticket;
    let options = PeerRequestOptions::with_timeout(ANSWER_WITHIN);
    let Ok(asked) = context.peer.send_cancellable_request(request, options).await else {
        return Approval::Answered { ticket, accepted: false };
    };
    let id = asked.id.clone();
    let answer = caller.cancel.run_until_cancelled(asked.await_response()).await;
    if caller.cancel.is_cancelled() {
        let reason = "The call was cancelled.".to_owned();
        // A client that has gone away shows no question any more.
        let _ = context.peer.notify_cancelled(CancelledNotificationParam::new(Some(id), Some(reason))).await;
        return Approval::Withdrawn { ticket };
    }
    Approval::Answered { ticket, accepted: matches!(answer, Some(Ok(answer)) if says_yes(&json!(answer))) }
}

/// A response counts only with a ticket, which the engine checks against its own open questions. A retry that lacks
/// its response is asked again.
fn opening_approval(request: &CallToolRequestParams, context: &Context) -> Approval {
    let answer = request.input_responses.as_ref().and_then(|responses| responses.get(APPROVAL));
    if let Some((ticket, answer)) = request.request_state.as_ref().zip(answer) {
        return Approval::Answered { ticket: ticket.clone(), accepted: says_yes(answer) };
    }
    let elicitation = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    if elicitation.is_some_and(|modes| modes.supports_form()) {
        Approval::CanAsk
    } else {
        Approval::CannotAsk
    }
}

/// Some clients accept a form without fields by themselves, so this one has a field that a person must fill in.
fn form(question: &Question) -> ElicitRequestParams {
    let schema =
        ElicitationSchema::builder().required_bool_with(APPROVE, |field| field.title("Carry this out"));
    ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: question.text.clone(),
        requested_schema: schema.build_unchecked(),
    }
}

fn says_yes(answer: &Value) -> bool {
    answer["action"] == "accept" && answer["content"][APPROVE] == true
}
