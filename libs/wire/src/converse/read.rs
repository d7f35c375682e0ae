//! What a Converse request says.

use cachecar_core::json::Node;

use crate::{Content, Format, Prompt, Reliance, Role, Settings, Tool};

pub fn settings(fields: Node<'_>) -> Settings<'_> {
    let inference = |name| fields.at(&["inferenceConfig", name]);
    Settings {
        limits: [inference("maxTokens"), None],
        temperature: inference("temperature"),
        top_p: inference("topP"),
        format: (fields.at(&["outputConfig", "textFormat"])).map_or(Format::Text, Format::AnyJson),
        reports_usage: true,
        ..Settings::default()
    }
}

pub fn tools(fields: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    fields
        .get("toolConfig")
        .into_iter()
        .flat_map(|it| it.list("tools"))
}

pub fn reliance(fields: Node<'_>) -> Option<Reliance> {
    fn names_a_file(node: Node<'_>) -> bool {
        let in_member = |(name, value): (Node<'_>, _)| name.is("s3Location") || names_a_file(value);
        node.items().any(names_a_file) || node.members().any(in_member)
    }
    // A managed prompt and Bedrock's own guardrails can both change behind their ids.
    if fields
        .get("promptVariables")
        .or(fields.get("guardrailConfig"))
        .is_some()
    {
        return Some(Reliance::ProviderState);
    }
    let file = fields
        .list("messages")
        .any(names_a_file)
        .then_some(Reliance::ProviderFile);
    file.or(tools(fields)
        .any(|it| it.get("systemTool").is_some())
        .then_some(Reliance::ServerTool))
}

pub fn prompt(fields: Node<'_>) -> Prompt<'_> {
    let mut prompt = Prompt::new(settings(fields));
    let tool = |tool| Tool::new(tool, Node::get(tool, "toolSpec"), &["inputSchema", "json"]);
    prompt.tools.extend(tools(fields).map(tool));
    if let Some(system) = fields.get("system") {
        let blocks = prompt.blocks(fields, "system", block);
        prompt.push(Role::System, system, blocks);
    }
    for message in prompt.items(fields, "messages") {
        let role = if message.has("role", "assistant") {
            Role::Assistant
        } else {
            Role::User
        };
        let blocks = prompt.blocks(message, "content", block);
        prompt.push(role, message, blocks);
    }
    prompt
}

fn block<'a>(prompt: &mut Prompt<'a>, node: Node<'a>) -> Option<Content<'a>> {
    let (kind, inner) = node.members().next()?;
    Some(match &*kind.as_str()? {
        "text" => Content::Text(prompt.string(node, "text")?),
        "reasoningContent" => Content::Thinking,
        "toolUse" => Content::Call {
            id: prompt.string(inner, "toolUseId")?,
            name: prompt.string(inner, "name")?,
            arguments: inner.get("input")?,
            namespace: None,
            is_free: false,
            signature: None,
        },
        "toolResult" => Content::Result {
            id: prompt.string(inner, "toolUseId")?,
            blocks: prompt.blocks(inner, "content", block),
        },
        _ => return None,
    })
}
