//! A line that tells a terminal how a long run is going.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use crate::output::note;

/// The line first appears after this long, so a short run shows nothing.
const FIRST_DELAY: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);
/// The line is cut to this width, because one that wrapped could not be erased.
const WIDTH: usize = 78;
const CLEAR_LINE: &str = "\r\x1b[K";

/// Clears its line when it is dropped.
pub(crate) struct Progress {
    /// When to draw next; never, unless standard error is a terminal.
    due: Option<Instant>,
    is_drawn: bool,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let due = std::io::stderr().is_terminal().then(|| Instant::now() + FIRST_DELAY);
        Self { due, is_drawn: false }
    }

    pub(crate) fn show(&mut self, line: impl FnOnce() -> String) {
        if self.due.is_some_and(|due| Instant::now() >= due) {
            let line: String =
                line().chars().filter(|letter| !letter.is_control()).take(WIDTH).collect();
            note(&format!("{CLEAR_LINE}{line}"));
            (self.due, self.is_drawn) = (Some(Instant::now() + INTERVAL), true);
        }
    }

    pub(crate) fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            note(CLEAR_LINE);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
