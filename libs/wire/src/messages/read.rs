//! What a Messages request says.

use cachecar_core::json::Node;

use crate::prompt::mark_of;
use crate::system::is_system;
use crate::{Content, Format, Prompt, Reliance, Role, Settings, Tool, reliance};

pub fn settings(fields: Node<'_>) -> Settings<'_> {
    let format = fields
        .at(&["output_config", "format"])
        .or(fields.get("output_format"));
    Settings {
        limits: [fields.get("max_tokens"), None],
        temperature: fields.get("temperature"),
        top_p: fields.get("top_p"),
        format: format.map_or(Format::Text, |it| Format::of_type(it, Some(it))),
        fallbacks: fields.get("models"),
        continues: fields.get("thread").is_some(),
        reports_usage: true,
        mark: mark_of(fields),
        ..Settings::default()
    }
}

pub fn reliance(fields: Node<'_>, model: &str) -> Option<Reliance> {
    // Anthropic keeps adding tools of its own, so a type that is not listed counts as one.
    let is_hosted = |tool: Node<'_>| {
        let mut run_by_the_app = ["custom", "bash_", "computer_", "memory_", "text_editor_"].iter();
        (tool.text("type")).is_some_and(|kind| !run_by_the_app.any(|it| kind.starts_with(it)))
    };
    let of_member = |name: &str, value: Node<'_>| match name {
        "messages" => reliance::of_content(value),
        "tools" => value.items().any(is_hosted).then_some(Reliance::ServerTool),
        "mcp_servers" => Some(Reliance::ServerTool),
        // With no output asked for, the call is made to warm the provider's cache.
        "max_tokens" if value.as_u64() == Some(0) => Some(Reliance::SideEffect),
        "diagnostics" | "compaction" | "fallbacks" => Some(Reliance::SideEffect),
        "container" | "thread" | "resumption" | "fallback_credit_token" => {
            Some(Reliance::ProviderState)
        }
        _ => reliance::of_extension(name, value),
    };
    reliance::of_members(fields, of_member).max(reliance::of_model(model))
}

pub fn prompt(fields: Node<'_>) -> Prompt<'_> {
    let mut prompt = Prompt::new(settings(fields));
    let tool = |tool| {
        Tool::new(
            tool,
            Node::get(tool, "input_schema").map(|_| tool),
            &["input_schema"],
        )
    };
    prompt.tools.extend(fields.list("tools").map(tool));
    if let Some(system) = fields.get("system") {
        let blocks = prompt.blocks(fields, "system", block);
        prompt.push(Role::System, system, blocks);
    }
    for message in prompt.items(fields, "messages") {
        let role = match message.has("role", "assistant") {
            true => Role::Assistant,
            false if is_system(message) => Role::System,
            false => Role::User,
        };
        let blocks = prompt.blocks(message, "content", block);
        prompt.push(role, message, blocks);
    }
    prompt
}

fn block<'a>(prompt: &mut Prompt<'a>, node: Node<'a>) -> Option<Content<'a>> {
    Some(match &*node.text("type")? {
        "text" => Content::Text(prompt.string(node, "text")?),
        "thinking" | "redacted_thinking" => Content::Thinking,
        "tool_use" => Content::Call {
            id: prompt.string(node, "id")?,
            name: prompt.string(node, "name")?,
            arguments: node.get("input")?,
            signature: None,
        },
        kind if kind.ends_with("tool_result") => Content::Result {
            id: prompt.string(node, "tool_use_id")?,
            blocks: prompt.blocks(node, "content", block),
        },
        _ => return None,
    })
}
