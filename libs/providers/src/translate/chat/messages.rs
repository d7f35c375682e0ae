//! The messages of a chat request, as turns made of blocks.

use std::borrow::Cow;

use cachecar_core::json::{Json, Kind, Node};

use super::{NO_EQUIVALENT, Reader, function_of, items, path, string};
use crate::translate::call_id::CallId;
use crate::translate::doc::{Doc, object};
use crate::translate::{Refusal, refuse};

pub struct Turn<'a> {
    pub role: Role,
    pub blocks: Vec<Block<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    User,
    Assistant,
    Tool,
}

pub struct Block<'a> {
    pub content: Content<'a>,
    /// The caller's `cache_control`.
    pub mark: Option<Node<'a>>,
}

pub enum Content<'a> {
    /// Never empty: providers refuse an empty block.
    Text(Node<'a>),
    Media(Media<'a>),
    /// An image that the provider must fetch. `at` is the field that holds it.
    Link {
        url: Node<'a>,
        at: String,
    },
    Call {
        id: CallId,
        name: Node<'a>,
        arguments: Doc<'a>,
    },
    Result {
        id: CallId,
        blocks: Vec<Block<'a>>,
        at: String,
    },
}

pub struct Media<'a> {
    pub mime: &'static str,
    pub base64: Cow<'a, str>,
}

impl Media<'_> {
    pub fn is_image(&self) -> bool {
        self.mime.starts_with("image/")
    }
}

/// Joins each turn to the one before it where `belong_together` says so of their roles.
pub fn join(turns: Vec<Turn<'_>>, belong_together: fn(Role, Role) -> bool) -> Vec<Turn<'_>> {
    let mut joined: Vec<Turn<'_>> = Vec::with_capacity(turns.len());
    for turn in turns {
        match joined.last_mut() {
            Some(last) if belong_together(last.role, turn.role) => last.blocks.extend(turn.blocks),
            _ => joined.push(turn),
        }
    }
    joined
}

impl Role {
    /// The name in an API where tool results are the user's.
    pub fn side(self) -> &'static str {
        match self {
            Self::Assistant => "assistant",
            Self::User | Self::Tool => "user",
        }
    }
}

impl Reader {
    pub(super) fn messages<'a>(
        &mut self,
        fields: Node<'a>,
    ) -> Result<(Vec<Block<'a>>, Vec<Turn<'a>>), Refusal> {
        let (mut system, mut turns) = (Vec::new(), Vec::new());
        for (at, message) in items(fields, "", "messages")? {
            let (role, known): (_, &[&str]) = match message.text("role").as_deref() {
                Some("system" | "developer") => (None, &[]),
                Some("user") => (Some(Role::User), &[]),
                Some("assistant") => (Some(Role::Assistant), &["tool_calls", "refusal", "parsed"]),
                Some("tool") => (Some(Role::Tool), &["tool_call_id", "name"]),
                _ => return refuse(path(&at, "role"), NO_EQUIVALENT),
            };
            let mark = self.check(message, &at, &[&["role", "content"], known].concat())?;
            let mut blocks = self.blocks(message, &at, role)?;
            if let Some(last) = blocks.last_mut() {
                last.mark = last.mark.or(mark);
            }
            match role {
                None => system.extend(blocks),
                Some(role) if !blocks.is_empty() => turns.push(Turn { role, blocks }),
                Some(_) => {}
            }
        }
        if turns.is_empty() {
            return refuse("messages", "it needs more than system messages there");
        }
        Ok((system, turns))
    }

    fn blocks<'a>(
        &mut self,
        message: Node<'a>,
        at: &str,
        role: Option<Role>,
    ) -> Result<Vec<Block<'a>>, Refusal> {
        let mut blocks = Vec::new();
        match message.get("content") {
            Some(content) if content.kind() == Kind::String => blocks.extend(text(content, None)),
            _ => {
                for (at, part) in items(message, at, "content")? {
                    blocks.extend(self.part(part, &at, role == Some(Role::User))?);
                }
            }
        }
        if role == Some(Role::Tool) {
            let id = CallId::read(string(message, at, "tool_call_id")?, None);
            let mark = blocks.iter_mut().filter_map(|it| it.mark.take()).last();
            let at = path(at, "tool_call_id");
            let content = Content::Result { id, blocks, at };
            return Ok(vec![Block { content, mark }]);
        }
        if role == Some(Role::Assistant) {
            // Models often write a bare newline before a tool call, and Claude refuses it back.
            let is_blank = |text: Node<'_>| text.as_str().is_some_and(|it| it.trim().is_empty());
            blocks.retain(|block| !matches!(block.content, Content::Text(text) if is_blank(text)));
        }
        blocks.extend(message.get("refusal").and_then(|words| text(words, None)));
        for (at, call) in items(message, at, "tool_calls")? {
            blocks.push(self.call(call, &at)?);
        }
        Ok(blocks)
    }

    fn part<'a>(
        &mut self,
        part: Node<'a>,
        at: &str,
        is_users: bool,
    ) -> Result<Option<Block<'a>>, Refusal> {
        let kind = part.text("type").unwrap_or_default();
        let content = match (&*kind, part.get(&kind)) {
            ("text" | "refusal", _) => {
                let mark = self.check(part, at, &["type", &kind])?;
                return Ok(text(string(part, at, &kind)?, mark));
            }
            ("image_url", Some(image)) if is_users => {
                let at = path(at, "image_url");
                self.check(image, &at, &["url"])?;
                let (url, at) = (string(image, &at, "url")?, path(&at, "url"));
                match url.raw().starts_with(b"\"http") {
                    true => Content::Link { url, at },
                    false => Content::Media(media(url, &at)?),
                }
            }
            ("file", Some(file)) if is_users => {
                let at = path(at, "file");
                self.check(file, &at, &["file_data", "filename"])?;
                Content::Media(media(
                    string(file, &at, "file_data")?,
                    &path(&at, "file_data"),
                )?)
            }
            _ => {
                return refuse(
                    path(at, "type"),
                    "this kind of part has no equivalent there",
                );
            }
        };
        let mark = self.check(part, at, &["type", &kind])?;
        Ok(Some(Block { content, mark }))
    }

    fn call<'a>(&mut self, call: Node<'a>, at: &str) -> Result<Block<'a>, Refusal> {
        let function = function_of(call, at)?;
        let mark = self.check(
            call,
            at,
            &["id", "type", "function", "index", "extra_content"],
        )?;
        let signature = call.at(&["extra_content", "google", "thought_signature"]);
        let id = CallId::read(string(call, at, "id")?, signature);
        let at = path(at, "function");
        self.check(function, &at, &["name", "arguments", "parsed_arguments"])?;
        let text = string(function, &at, "arguments")?
            .as_str()
            .unwrap_or_default();
        let arguments = match Json::parse(text.to_string()) {
            Ok(json) if json.root().kind() == Kind::Object => {
                Doc::Raw(text.into_owned().into_bytes().into())
            }
            _ if text.trim().is_empty() => object! {},
            _ => return refuse(path(&at, "arguments"), "it must hold a JSON object"),
        };
        let name = string(function, &at, "name")?;
        let content = Content::Call {
            id,
            name,
            arguments,
        };
        Ok(Block { content, mark })
    }
}

fn text<'a>(text: Node<'a>, mark: Option<Node<'a>>) -> Option<Block<'a>> {
    let content = Content::Text(text);
    (text.raw() != b"\"\"").then_some(Block { content, mark })
}

fn media<'a>(url: Node<'a>, at: &str) -> Result<Media<'a>, Refusal> {
    const TYPES: [(&str, &str); 6] = [
        ("data:image/png;base64,", "image/png"),
        ("data:image/jpeg;base64,", "image/jpeg"),
        ("data:image/jpg;base64,", "image/jpeg"),
        ("data:image/gif;base64,", "image/gif"),
        ("data:image/webp;base64,", "image/webp"),
        ("data:application/pdf;base64,", "application/pdf"),
    ];
    let url = url.as_str().unwrap_or_default();
    let Some((start, mime)) = TYPES.into_iter().find(|(start, _)| url.starts_with(start)) else {
        return refuse(
            at,
            "it must be a base64 data URL of a PNG, JPEG, GIF, WebP or PDF",
        );
    };
    let base64 = match url {
        Cow::Borrowed(url) => Cow::Borrowed(&url[start.len()..]),
        Cow::Owned(mut url) => {
            url.drain(..start.len());
            Cow::Owned(url)
        }
    };
    Ok(Media { mime, base64 })
}
