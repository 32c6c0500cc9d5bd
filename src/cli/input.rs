//! The file that `-f` names, where `-` is standard input.

use std::{fs::File, io::Read, path::Path};

use anyhow::{anyhow, ensure};

/// What an error calls it.
pub fn name(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".into(),
        _ => path.display().to_string(),
    }
}

/// `wanted` is what a file that is too large should be cut down to.
pub fn read(path: &Path, max_mib: u64, wanted: &str) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= max_mib << 20,
        "it is larger than {max_mib} MiB: pass a file with {wanted}"
    );
    String::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8 text: save it as UTF-8"))
}

/// Adds to a parser's error what the user cannot see in the text.
pub fn with_likely_cause(error: anyhow::Error, text: &str) -> anyhow::Error {
    match odd_space(text) {
        Some(odd) => error.context(odd),
        None => error,
    }
}

/// Text that is pasted from a web page has characters that look like a space, and are none to YAML.
fn odd_space(text: &str) -> Option<String> {
    let is_odd = |c: &char| !c.is_ascii() && (c.is_whitespace() || *c == '\u{200b}');
    let (number, odd) = (1..)
        .zip(text.lines())
        .find_map(|(number, line)| Some((number, line.split('#').next()?.chars().find(is_odd)?)))?;
    let name = if odd == '\u{a0}' {
        "a no-break space"
    } else {
        "an unusual space"
    };
    Some(format!(
        "line {number} has {name} (U+{:04X}), so replace it with a plain space",
        u32::from(odd)
    ))
}
