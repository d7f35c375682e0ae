//! What a Gemini request says.

use cachecar_core::json::Node;

use crate::{Content, Format, Prompt, Reliance, Role, Settings, Tool};

pub fn settings(fields: Node<'_>) -> Settings<'_> {
    let config = |name| fields.at(&["generationConfig", name]);
    let json = config("responseMimeType").filter(|it| it.is("application/json"));
    Settings {
        limits: [config("maxOutputTokens"), None],
        temperature: config("temperature"),
        top_p: config("topP"),
        seed: config("seed"),
        format: json.map_or(Format::Text, Format::AnyJson),
        continues: fields.get("cachedContent").is_some(),
        reports_usage: true,
        ..Settings::default()
    }
}

pub fn reliance(fields: Node<'_>) -> Option<Reliance> {
    let mut parts = fields.list("contents").flat_map(|turn| turn.list("parts"));
    let is_hosted = |tool: Node<'_>| {
        tool.members()
            .any(|(name, _)| !name.is("functionDeclarations"))
    };
    if fields.get("cachedContent").is_some() {
        Some(Reliance::ProviderState)
    } else if parts.any(|part| part.get("fileData").is_some()) {
        Some(Reliance::ProviderFile)
    } else {
        fields
            .list("tools")
            .any(is_hosted)
            .then_some(Reliance::ServerTool)
    }
}

pub fn prompt(fields: Node<'_>) -> Prompt<'_> {
    let mut prompt = Prompt::new(settings(fields));
    let functions = fields
        .list("tools")
        .flat_map(|it| it.list("functionDeclarations"));
    (prompt.tools).extend(functions.map(|it| Tool::new(it, Some(it), &["parametersJsonSchema"])));
    let system = fields.get("systemInstruction").map(|it| (Role::System, it));
    let role = |turn| {
        if Node::has(turn, "role", "model") {
            Role::Assistant
        } else {
            Role::User
        }
    };
    let turns = prompt
        .items(fields, "contents")
        .map(|turn| (role(turn), turn));
    for (role, turn) in system.into_iter().chain(turns) {
        let blocks = prompt.blocks(turn, "parts", part);
        prompt.push(role, turn, blocks);
    }
    prompt
}

/// A call and its result pair by their ids, or else by their function's name.
fn part<'a>(prompt: &mut Prompt<'a>, node: Node<'a>) -> Option<Content<'a>> {
    let id = |inner: Node<'a>| inner.get("id").or(inner.get("name"));
    Some(
        match (node.get("functionCall"), node.get("functionResponse")) {
            _ if node.flag("thought") => Content::Thinking,
            (Some(call), _) => Content::Call {
                id: id(call)?,
                name: prompt.string(call, "name")?,
                arguments: call.get("args")?,
                namespace: None,
                is_free: false,
                signature: node.get("thoughtSignature"),
            },
            (_, Some(result)) => Content::Result {
                id: id(result)?,
                blocks: vec![crate::Block::new(result, None)],
            },
            _ => Content::Text(node.get("text")?),
        },
    )
}
