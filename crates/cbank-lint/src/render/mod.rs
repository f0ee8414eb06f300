//! One file for each output format.

mod json;
mod sarif;
mod text;

/// Indented JSON that is safe to show on a terminal.
pub(crate) fn pretty(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("every key is a string");
    // serde_json escapes the controls below 0x20, and leaves DEL and the C1 range.
    let mut escaped = String::with_capacity(json.len() + 1);
    for c in json.chars() {
        match c.is_control() && c != '\n' {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped + "\n"
}
