//! Helps remarks to read naturally.

/// A number with its noun: "1 store", "2 stores".
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
