//! The limits of a text, which keep a short or mistaken one from asking for any amount of memory.

/// The size of the longest text that is parsed: 256 MiB, or some five million instructions. A later
/// release may raise it.
pub const MAX_TEXT_BYTES: usize = 256 << 20;

/// The most lines of a text, and so the most instructions. Short ones take far more memory than text.
pub(super) const MAX_LINES: usize = 1 << 23;

/// The most entries that all the states of a text may copy from other states.
const MAX_COPIED: usize = 1 << 27;

/// How many more entries a text's states may copy. The printer keeps to it as the parser does.
#[derive(Clone, Copy, Debug)]
pub(super) struct CopyAllowance(pub(super) usize);

impl Default for CopyAllowance {
    fn default() -> Self {
        Self(MAX_COPIED)
    }
}

impl CopyAllowance {
    /// Spends nothing if there is too little left.
    pub(super) fn spend(&mut self, entries: usize) -> Result<(), String> {
        let refusal = || format!("states inherit more entries than the limit of {MAX_COPIED}");
        self.0 = self.0.checked_sub(entries).ok_or_else(refusal)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::CopyAllowance;
    use crate::text::parse::parse_within;
    use crate::text::print::print_within;
    use crate::text::{parse, print};

    /// Functions in which each of ten states replaces the first of ten entries.
    fn replacing(functions: usize) -> String {
        let stores: Vec<_> = (0..10).map(|slot| format!("s{slot} = 0")).collect();
        let mut text = String::from("unheap 1\n");
        for function in 0..functions {
            writeln!(text, "func @f{function}(%c: bool) {{").unwrap();
            writeln!(text, "^all = state before 0 pending [{}]", stores.join(", ")).unwrap();
            for value in 1..=10 {
                writeln!(text, "guard %c before 1 from ^all pending [s0 = {value}]").unwrap();
            }
            text += "return\n}\n";
        }
        text
    }

    #[test]
    fn the_limit_on_copies_holds_for_a_whole_text() {
        parse_within(&replacing(2), CopyAllowance(250)).unwrap();
        let error = parse_within(&replacing(3), CopyAllowance(250)).unwrap_err();
        assert!(error.message().contains("inherit more entries"), "{error}");
        assert_eq!(error.location().line(), 37);
    }

    #[test]
    fn the_printer_keeps_within_the_limit_on_copies() {
        let module = parse(&replacing(5)).unwrap();
        assert!(parse_within(&print(&module), CopyAllowance(100)).is_err());
        let frugal = print_within(&module, CopyAllowance(100));
        assert_eq!(print(&parse_within(&frugal, CopyAllowance(100)).unwrap().0), print(&module));
    }
}
