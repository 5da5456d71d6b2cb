//! Just enough JSON to hand a page its data.

use std::fmt::Write;

/// A string that is also safe inside a `<script>` element, which a `<` could end.
pub(super) fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted += "\\n",
            '<' | '\0'..' ' => {
                write!(quoted, "\\u{:04x}", character as u32).expect("a string takes any text")
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

pub(super) fn array(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(","))
}

/// The keys are written as they are, and a member without a value is left out.
pub(super) fn object<const N: usize>(members: [(&str, Option<String>); N]) -> String {
    let members =
        members.into_iter().filter_map(|(key, value)| Some(format!("\"{key}\":{}", value?)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}
