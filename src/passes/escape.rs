//! Which allocations escape, where, and why. It changes nothing.
//!
//! ```text
//! p = new Point                  never: `length` only reads it
//! q = new Point                  on some paths: stored in `box`, which `publish` may keep
//! length p; store box, Box.item, q
//! branch rare, cold, done
//! cold: publish box
//! ```
//!
//! An object escapes where outside code can reach it, or where the analysis loses sight of it. One
//! that never does may live on the stack, provided that exits move it to the heap and that each
//! instance alive at once, as around a loop, has a place of its own.
//!
//! The analysis is the sweep of `scalar_replace`, and costs as much. It leaves out the rewrite and
//! the cost model.

use super::objects::{self, Cause, EscapeReason, Goal, Policy};
use super::{Cached, Context, Outcome, Pass, Remark};
use crate::ir::{Editor, Inst};

/// On which paths from its allocation an object escapes. Side exits do not count as paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Escaping {
    /// On none.
    Never,
    /// On some, and not on others.
    OnSomePaths,
    /// On all.
    Always,
}

/// One place at which an object escapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EscapePath(Cause);

impl EscapePath {
    /// Why it escapes there.
    pub fn reason(&self) -> EscapeReason {
        self.0.reason
    }

    /// The stores that link it to the object that is used, and last that use. A long chain keeps
    /// its start and its end.
    pub fn uses(&self) -> &[Inst] {
        &self.0.path
    }
}

/// What the analysis found of one `new`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    site: Inst,
    escaping: Escaping,
    paths: Vec<EscapePath>,
}

impl Allocation {
    /// The `new`.
    pub fn site(&self) -> Inst {
        self.site
    }

    /// On which paths it escapes.
    pub fn escaping(&self) -> Escaping {
        self.escaping
    }

    /// Where it escapes: each place, or the first eight.
    pub fn paths(&self) -> &[EscapePath] {
        &self.paths
    }
}

/// The escape analysis of one function. A pass gets it from [`Context::analysis`], and a host from
/// [`Optimizer::analyze`](super::Optimizer::analyze).
#[derive(Clone, Debug, Default)]
pub struct Escapes {
    /// Sorted by site.
    allocations: Vec<Allocation>,
}

impl Escapes {
    /// Every `new` that can run; none if the budget ran out.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    /// What is known of one `new`. Without an answer, take it to escape.
    pub fn of(&self, site: Inst) -> Option<&Allocation> {
        let position = self.allocations.binary_search_by_key(&site, Allocation::site).ok()?;
        Some(&self.allocations[position])
    }
}

impl Cached for Escapes {
    fn refresh(&mut self, editor: &Editor<'_>, context: &mut Context) {
        self.allocations.clear();
        self.allocations.extend(
            objects::analyze(editor, context, Policy::new(Goal::Analyze)).into_iter().map(|fate| {
                let escaping = match (fate.leaked.is_empty(), fate.is_sometimes_unleaked()) {
                    (true, _) => Escaping::Never,
                    (false, true) => Escaping::OnSomePaths,
                    (false, false) => Escaping::Always,
                };
                Allocation {
                    site: fate.site,
                    escaping,
                    paths: fate.leaked.into_iter().map(EscapePath).collect(),
                }
            }),
        );
    }
}

/// The pass `escape`: reports [`Escapes`] as remarks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Escape {}

impl Escape {
    /// The pass.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Pass for Escape {
    fn name(&self) -> &'static str {
        "escape"
    }

    fn description(&self) -> &'static str {
        "reports which allocations escape, where and why; changes nothing"
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        for allocation in context.analysis::<Escapes>(editor).allocations() {
            let site = allocation.site;
            if allocation.escaping == Escaping::Never {
                context.remark(|| {
                    Remark::new(Outcome::Found, "never_escapes", site, "it never escapes")
                });
            }
            let when = if allocation.escaping == Escaping::Always {
                "always escapes"
            } else {
                "escapes on some paths"
            };
            for path in &allocation.paths {
                let reason = path.reason();
                context.remark(|| {
                    Remark::new(Outcome::Found, reason.code(), site, format!("it {when}: {reason}"))
                        .blaming(path.uses().iter().copied())
                });
            }
        }
    }
}
