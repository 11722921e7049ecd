//! Reading the caller's files, where `-` is stdin.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};
use encoding_rs::UTF_8;
use plimsoll_protocol::{JobId, Size};

/// A list is checked whole before anything is submitted, so it must fit in memory.
const MAX_LIST: u64 = 1 << 30;

/// How `.xlsx` and `.ods` files begin, and `.xls` files.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

/// How a message refers to the file.
pub(super) fn name(path: &Path) -> String {
    match path == "-" {
        true => "stdin".into(),
        false => path.display().to_string(),
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path == "-" {
        true => io::stdin().take(MAX_LIST + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(MAX_LIST + 1).read_to_end(&mut bytes)),
    };
    let name = name(path);
    let length = read.with_context(|| format!("cannot read {name}"))? as u64;
    ensure!(
        length <= MAX_LIST,
        "{name} is over {}: split it",
        Size(MAX_LIST)
    );
    Ok(bytes)
}

/// A text file as any editor saves it, with `\n` for every line ending.
pub(super) fn text(path: &Path) -> anyhow::Result<String> {
    decode(read(path)?).with_context(|| name(path))
}

pub(super) fn decode(bytes: impl Into<Vec<u8>>) -> anyhow::Result<String> {
    let bytes = bytes.into();
    ensure!(
        !WORKBOOKS.iter().any(|start| bytes.starts_with(start)),
        "this is a workbook or an archive, and not text: save the sheet as CSV, in UTF-8"
    );
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    let text = with_plain_lines(match text {
        Cow::Owned(text) => text,
        // These are the same bytes, and a list can be too large to copy.
        Cow::Borrowed(_) => String::from_utf8(bytes)?,
    });
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = before.unwrap_or_default().split('\n').count();
        let encoding = encoding.name();
        bail!("line {line} is not {encoding}: convert the file, with iconv for example");
    }
    Ok(text)
}

fn with_plain_lines(mut text: String) -> String {
    if text.contains('\r') {
        let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
        text = text.replace(line_end, "\n");
    }
    // Files that were joined with `cat` have a byte-order mark at the start of each.
    if text.contains('\u{feff}') {
        text = text
            .trim_start_matches('\u{feff}')
            .replace("\n\u{feff}", "\n");
    }
    text
}

/// The lines that are not blank, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty())
}

/// What ends each item of a list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Line,
    Nul,
}

impl Ending {
    /// What messages call an item.
    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::Nul => "item",
        }
    }

    pub(super) fn read(self, path: &Path) -> anyhow::Result<String> {
        let name = name(path);
        if self == Self::Line {
            let text = text(path)?;
            if let Some((line, _)) = lines(&text).find(|(_, line)| line.contains('\0')) {
                bail!(
                    "{name}: line {line} has a NUL character: give --null if that ends each item"
                );
            }
            return Ok(text);
        }
        // An item is a name, in which every byte counts.
        let text = String::from_utf8(read(path)?).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let item = before.split(|byte| *byte == 0).count();
            anyhow!("{name}: item {item} is not UTF-8")
        })?;
        ensure!(
            text.contains('\0') || !text.contains('\n'),
            "{name} has lines and no NUL character: leave out --null"
        );
        Ok(text)
    }

    /// The items that are not empty, with their numbers.
    pub(super) fn items(self, text: &str) -> Box<dyn Iterator<Item = (usize, &str)> + '_> {
        match self {
            Self::Line => Box::new(lines(text)),
            Self::Nul => Box::new(
                (1..)
                    .zip(text.split('\0'))
                    .filter(|(_, item)| !item.is_empty()),
            ),
        }
    }
}

/// Job ids, where `-` stands for those on stdin.
pub(super) fn ids(arguments: Vec<JobId>) -> anyhow::Result<Vec<JobId>> {
    let mut ids = Vec::new();
    for argument in arguments {
        if argument.as_str() != "-" {
            ids.push(argument);
            continue;
        }
        for (number, line) in lines(&text(Path::new("-"))?) {
            for id in line.split_whitespace().map(str::parse) {
                ids.push(id.with_context(|| format!("stdin: line {number}"))?);
            }
        }
    }
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_a_file_is_saved_it_has_the_same_lines() {
        let utf16 = "\u{feff}a b\r\né\r\n".encode_utf16();
        for saved in [
            "a b\né".into(),
            "\u{feff}a b\r\n\r\n  \r\n\u{feff}é\r\n".into(),
            "a b\ré\r".into(),
            utf16.clone().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            utf16.flat_map(u16::to_be_bytes).collect(),
        ] {
            let text = decode(&saved[..]).unwrap();
            let lines: Vec<_> = lines(&text).map(|(_, line)| line).collect();
            assert_eq!(lines, ["a b", "é"], "{saved:?}");
        }
        let error = decode(b"a\ncaf\xe9\n").unwrap_err();
        assert!(error.to_string().starts_with("line 2 "), "{error}");
    }
}
