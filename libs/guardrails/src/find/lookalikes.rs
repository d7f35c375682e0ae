//! What has an entity's form, and by the text around it is something else.
//!
//! Each test wants a clear sign. With none, or with signs both ways, the value is hidden.

use std::net::Ipv4Addr;
use std::ops::Range;

/// The most bytes on either side of a value that bear on it.
pub const REACH: usize = 96;

const UUID: &[u8] = b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

/// Lower case, with a space between two. None of the file types is a top-level domain.
const FILE_TYPES: &str = "apk avif bmp css deb dll dmg egg exe gem gif gz heic html ico jar jpeg \
    jpg js json min mjs msi nupkg pdf png rpm service socket svg tar tgz tiff timer war webp whl";
const PRERELEASES: &str = "alpha beta final preview rc release snapshot";
const NUMBERED: &str = "§ appendix article build chapter clause driver figure firmware paragraph \
    release requirement rev revision section table";
const ADDRESSED: &str = "addr address client dest destination dns dst endpoint from gateway host \
    hostname hosts ip ipaddr ipaddress ips ipv localhost nameserver node origin peer proxy remote \
    resolver server source src target tcp udp";

/// A value, the end of the line before it, and the rest of the word that it is in.
pub struct Setting<'a> {
    before: &'a str,
    value: &'a str,
    after: &'a str,
}

impl<'a> Setting<'a> {
    pub fn of(text: &'a str, mut value: Range<usize>) -> Self {
        // Read as it stands, an escaped line break lends its letter to the next word.
        if text[..value.start].ends_with('\\') && text[value.start..].starts_with(['n', 't']) {
            value.start += 1;
        }
        let near = &text[text.ceil_char_boundary(value.start.saturating_sub(REACH))..value.start];
        let lines = ["\n", r"\n", r"\t"].map(|end| near.rsplit(end).next().unwrap_or(near));
        Self {
            before: lines.into_iter().min_by_key(|it| it.len()).unwrap_or(near),
            after: rest_of_word(&text[value.end..]),
            value: &text[value],
        }
    }

    /// Whether text that is yet to come after `rest` could bear on the value before it.
    pub fn is_open(rest: &str) -> bool {
        rest.len() < REACH && rest_of_word(rest) == rest
    }

    /// Some groups of a UUID, an order number or a licence key.
    pub fn is_in_identifier(&self) -> bool {
        let is_grouped = self.value.contains('-') && !self.value.contains([' ', '+', '(']);
        let group_before = self.before.strip_suffix('-').map(|it| suffix(it, is_alnum));
        let group_after = self.after.strip_prefix('-').map(|it| prefix(it, is_alnum));
        // `0049-` may go before a number, and an extension or a date of expiry after it. But any
        // digits that begin with a zero pass for a phone number.
        let is_dialled = |group: &str| group.starts_with("00") && group.len() == 4;
        let is_loose = self.value.starts_with('0') && self.value.len() != "078-05-1120".len();
        let is_extra = |group: &str| !is_loose && group.len() == 4 && is_number(group);
        let goes_on = group_before.is_some_and(|it| is_code(it) && !is_dialled(it))
            || group_after.is_some_and(|it| is_code(it) && !is_extra(it));
        (is_grouped && goes_on) || self.is_in_uuid()
    }

    fn is_in_uuid(&self) -> bool {
        let before = &self.before.as_bytes()[self.before.len().saturating_sub(UUID.len() - 1)..];
        let near = [before, self.value.as_bytes(), self.after.as_bytes()].concat();
        let fits = |(byte, wanted): (&u8, &u8)| match wanted {
            b'x' => byte.is_ascii_hexdigit(),
            _ => byte == wanted,
        };
        let mut overlapping = near.windows(UUID.len()).take(before.len() + 1);
        overlapping.any(|window| window.iter().zip(UUID).all(fits))
    }

    /// Four numbers that stand for a version or a section.
    pub fn is_version(&self) -> bool {
        let Ok(address) = self.value.parse::<Ipv4Addr>() else {
            return false;
        };
        let lead = self.before.strip_suffix(" is ").unwrap_or(self.before);
        let lead = lead.trim_end_matches(|it| " \t\"'`*\\(:=<>~^!".contains(it));
        let (sign, name) = (&self.before[lead.len()..], suffix(lead, is_in_name));
        let word = words(name).last().unwrap_or_default();
        let has_port = prefix(self.after, |it| it == ':' || it.is_ascii_digit()).len() > 1;
        if has_port || is_among(ADDRESSED, word) {
            return false;
        }
        let ends_sentence = name.ends_with('.') && !is_among("ver.", name);
        if is_among("version versions ver", word) && !ends_sentence {
            return true;
        }

        // The other signs need numbers that a version is likely to have.
        let is_pinned = sign.len() > 1 && sign.ends_with('=') && !sign.contains(' ');
        let is_package = is_pinned && name.contains('-');
        let is_plausible = address.octets()[1] < 32
            && (is_package || !address.is_private())
            && !(address.is_loopback() || address.is_documentation());
        let product = self.before.strip_suffix('/').is_some_and(is_product);
        let ending = self.after.strip_prefix(['-', '.', '+']).unwrap_or_default();
        let is_release = is_among(PRERELEASES, prefix(ending, char::is_alphabetic))
            || (self.before.ends_with(['-', '_']) && is_package_file(self.after));
        let is_numbered = is_among(NUMBERED, word) && !ends_sentence;
        is_plausible && (is_pinned || product || is_release || is_numbered)
    }

    /// A file such as `logo@2x.png`, a package's version, or a login for SSH.
    pub fn is_no_mailbox(&self) -> bool {
        let Some((user, host)) = self.value.split_once('@') else {
            return false;
        };
        // `ann@example.org.pdf` is a file too, but one that is named after somebody.
        let is_file_type = |label: &&str| is_among(FILE_TYPES, label);
        let mut labels = host.rsplit('.').skip_while(is_file_type);
        let top = labels.next().unwrap_or_default();
        let is_domain = labels.next().is_some() && !top.contains(|it: char| it.is_ascii_digit());
        let version = host.split('-').next().unwrap_or_default().split('.');
        let is_version = version.clone().count() == 3 && version.into_iter().all(is_number);

        // A search that has turned down `git@…` comes to `it@…` next.
        let start = suffix(self.before, |it| is_in_name(it) || it == '%');
        let lead = &self.before[..self.before.len() - start.len()];
        let is_in_url = ["ssh://", "sftp://", "git://", "rsync://"].map(|it| lead.ends_with(it));
        let path = self.after.strip_prefix(':').unwrap_or_default();
        let has_path = path.starts_with(['/', '~']) || path.trim_end_matches('.').ends_with(".git");
        let is_git = "git".strip_prefix(start) == Some(user)
            && (!path.is_empty() || is_among("bitbucket.org github.com gitlab.com", host));
        !is_domain || is_version || is_in_url.contains(&true) || has_path || is_git
    }
}

/// As in `Chrome/120.0.0.0`, and unlike a URL's path or Java's `db.local/192.0.2.1`.
fn is_product(before: &str) -> bool {
    let name = suffix(before, |it| !it.is_whitespace() && !"\"'`(;".contains(it));
    let is_word = name.chars().all(|it| is_alnum(it) || "-_".contains(it));
    is_word
        && name.starts_with(char::is_alphabetic)
        && !words(name).any(|it| is_among(ADDRESSED, it))
}

fn is_package_file(name: &str) -> bool {
    let kind = name.trim_end_matches('.').rsplit('.').next();
    kind.is_some_and(|it| is_among("apk deb dll dmg egg exe gem jar msi nupkg rpm whl", it))
        || name.starts_with(".tar.")
}

/// A group such as `9b2f`, `2024` or `X7K9`, and not a label such as `user42`.
fn is_code(group: &str) -> bool {
    let is_label = is_number(group.trim_start_matches(char::is_alphabetic));
    let is_hex = group.bytes().all(|it| it.is_ascii_hexdigit());
    group.len() >= 4 && group.bytes().any(|it| it.is_ascii_digit()) && (is_hex || !is_label)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

fn is_alnum(letter: char) -> bool {
    letter.is_ascii_alphanumeric()
}

fn is_in_name(letter: char) -> bool {
    is_alnum(letter) || "-_.§".contains(letter)
}

/// The words of `client_ip` or `AssemblyVersion`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let runs = name.split(|it: char| !it.is_alphabetic() && it != '§');
    runs.flat_map(|run| {
        let pairs = run
            .as_bytes()
            .chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()));
        pairs.filter_map(|word| str::from_utf8(word).ok())
    })
}

fn rest_of_word(text: &str) -> &str {
    let near = &text[..text.floor_char_boundary(REACH)];
    prefix(near, |it| is_alnum(it) || "-_.:/~+".contains(it))
}

fn prefix(text: &str, fits: impl Fn(char) -> bool) -> &str {
    &text[..text.len() - text.trim_start_matches(fits).len()]
}

fn suffix(text: &str, fits: impl Fn(char) -> bool) -> &str {
    &text[text.trim_end_matches(fits).len()..]
}
