//! `v2ray.txt`: one link a line, in Base64. Lines that are not understood are kept as they are.

use base64::alphabet;
use base64::engine::general_purpose::{PAD_INDIFFERENT, STANDARD, URL_SAFE_NO_PAD};
use base64::engine::{Engine, GeneralPurpose};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{BadBody, Filter, Prepared, is_notice, to_text};

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    PAD_INDIFFERENT.with_decode_allow_trailing_bits(true),
);

pub fn prepare(body: &str, filter: &Filter) -> Result<Prepared, BadBody> {
    let list = links(body)?;
    let (mut text, mut kept, mut removed) = (String::new(), 0, 0);
    for line in list.split_inclusive('\n') {
        let link = line.trim();
        if let Some(servers) = link.strip_prefix("ssd://") {
            let servers = filter_ssd(servers, filter).ok_or(BadBody::NotBase64)?;
            (kept, removed) = (kept + servers.kept, removed + servers.removed);
            text.push_str(&line.replace(link, &servers.text));
            continue;
        }
        match name(link) {
            Some(name) if filter.removes(&name) => removed += 1,
            name => {
                kept += usize::from(name.is_some_and(|name| !is_notice(&name)));
                text.push_str(line);
            }
        }
    }
    if kept == 0 {
        return Err(BadBody::nothing_left(removed));
    }
    Ok(Prepared {
        // mihomo refuses the URL-safe alphabet for a whole body.
        text: STANDARD.encode(text),
        kept,
        removed,
    })
}

/// The lines of a list that is in Base64 or in plain text.
pub fn links(body: &str) -> Result<String, BadBody> {
    if body.contains("://") {
        return Ok(body.to_owned());
    }
    to_text(&decode(body).ok_or(BadBody::NotBase64)?)
}

/// Either alphabet, padded or not, wrapped or not.
fn decode(text: &str) -> Option<Vec<u8>> {
    let symbols = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let standard = symbols.map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    LENIENT.decode(standard.collect::<Vec<_>>()).ok()
}

pub fn decode_text(text: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&decode(text)?).into_owned())
}

/// The name of the node that a line describes, which may be empty. `None` for any other line.
pub fn name(link: &str) -> Option<String> {
    let (scheme, rest) = link.split_once("://")?;
    let is_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '-';
    if scheme.is_empty() || rest.is_empty() || !scheme.chars().all(is_scheme) {
        return None;
    }
    let (address, fragment) = rest.split_once('#').unwrap_or((rest, ""));
    let in_link = || {
        let in_query = || parameter(address, "remarks").or_else(|| parameter(address, "remark"));
        let name = Some(fragment).filter(|it| !it.is_empty()).or_else(in_query);
        name.map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned())
    };
    match scheme.to_ascii_lowercase().as_str() {
        "vmess" => vmess_name(address)
            .or_else(in_link)
            .or_else(|| address.contains(['@', '?']).then(String::new)),
        "ssr" => {
            let settings = decode_text(address)?;
            let remarks = parameter(&settings, "remarks").and_then(decode_text);
            Some(remarks.unwrap_or_default())
        }
        // With no name it is more likely the address of a login page than a proxy.
        "http" | "https" => in_link().filter(|name| !name.starts_with('/')),
        _ => Some(in_link().unwrap_or_default()),
    }
}

fn vmess_name(payload: &str) -> Option<String> {
    let settings: Value = serde_json::from_str(&decode_text(payload)?).ok()?;
    let name = settings.as_object()?.get("ps").and_then(Value::as_str);
    Some(name.unwrap_or_default().to_owned())
}

fn parameter<'a>(address: &'a str, key: &str) -> Option<&'a str> {
    let (_, query) = address.split_once('?')?;
    query
        .split('&')
        .find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// An `ssd://` link holds a whole list, as JSON.
fn filter_ssd(payload: &str, filter: &Filter) -> Option<Prepared> {
    let mut list: Value = serde_json::from_str(&decode_text(payload)?).ok()?;
    let servers = list.get_mut("servers")?.as_array_mut()?;
    let before = servers.len();
    servers.retain(|server| !filter.removes(server["remarks"].as_str().unwrap_or_default()));
    let (kept, removed) = (servers.len(), before - servers.len());
    let text = match removed {
        0 => format!("ssd://{payload}"),
        _ => format!("ssd://{}", URL_SAFE_NO_PAD.encode(list.to_string())),
    };
    Some(Prepared {
        text,
        kept,
        removed,
    })
}
