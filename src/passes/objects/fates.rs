//! What became of each allocation, and why.

use std::fmt;

use smallvec::SmallVec;

use super::assumptions::{ObjectData, Origin};
use super::form::Object;
use super::plan::{Goal, Plan, Symbol};
use crate::ir::{Function, Inst};
use crate::passes::{Outcome, Remark};

/// A longer chain of uses keeps its start and its end.
const MAX_PATH: usize = 16;
/// The most leaks that are listed for one allocation.
const MAX_LEAKS: usize = 8;

macro_rules! reasons {
    ($($variant:ident $code:literal $text:literal,)*) => {
        /// Why an object must exist, or why the optimizer lost sight of it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum EscapeReason { $(#[doc = concat!("`", $code, "`: ", $text, ".")] $variant,)* }

        impl EscapeReason {
            /// Its stable code in remarks.
            pub const fn code(self) -> &'static str {
                match self { $(Self::$variant => $code,)* }
            }
        }

        impl fmt::Display for EscapeReason {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

reasons! {
    Returned "returned" "it is returned",
    Thrown "thrown" "it is thrown",
    Stored "stored" "it is stored in a global, or in an object that is or may be real",
    Slot "stored_in_slot" "it is stored in a stack slot",
    Captured "captured" "a call may keep it",
    Read "read_by_call" "a call looks at it, without keeping it",
    Written "written_by_call" "a call may change its shape, or the field that holds it",
    Aliased "aliased" "a call may have returned it, and that result is put to a use that is not followed",
    Pinned "pinned" "a frame state pins it",
    Exit "held_by_exit" "a frame state holds it",
    Selected "selected" "a `select` chooses between it and another value",
    Index "variable_index" "an index that is not constant reaches it, or costs more than the array",
    Length "array_length" "its length is not constant, or is over the limit",
    MaybeReal "owner_may_be_real" "it is loaded from an object that may be real",
    Conflict "merge_conflict" "at a join it stands for two objects that are both in use",
    MergedReal "merged_with_real" "it exists already when it meets a different object at a join",
    Unprofitable "merge_too_costly" "keeping it virtual on only some paths into a join would cost more than it saves",
    Recursive "grows_in_loop" "a loop links it to its own earlier instances",
    TooManyShapes "too_many_shapes" "it has too many shapes at a join, or too many optional fields",
    Unsettled "unsettled" "the analysis of the joins and loops that it passes through did not settle",
    Growth "code_growth" "materializing it at each of its escapes would add too much code",
    NeverVirtual "never_virtual" "its layout is never virtual",
    OutOfFuel "out_of_fuel" "the fuel ran out",
    Other "other_use" "an instruction needs the real object",
}

/// Something that the sweep saw happen to an object.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Realized(Realized),
    /// A join made the first part of the second.
    Merged(Object, Object),
    /// On some path it is not leaked when it is last seen; and whether it is then virtual.
    Survives(Object, bool),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Realized {
    pub(super) object: Object,
    pub(super) reason: EscapeReason,
    pub(super) blame: Inst,
    pub(super) allocates: bool,
    pub(super) leaks: bool,
    /// The event of the object through which it was reached, and the store that linked them.
    pub(super) through: Option<(usize, Option<Inst>)>,
}

/// A reason, with the stores that lead to the use to blame, and that use last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::passes) struct Cause {
    pub(in crate::passes) reason: EscapeReason,
    pub(in crate::passes) path: Vec<Inst>,
}

#[derive(Clone, Debug)]
pub(in crate::passes) struct Fate {
    pub(in crate::passes) site: Inst,
    /// Why it is allocated on some path.
    allocated: Option<Cause>,
    pub(in crate::passes) leaked: Vec<Cause>,
    /// On some path it is never allocated.
    sometimes_virtual: bool,
    /// On some path it never leaks.
    pub(in crate::passes) sometimes_unleaked: bool,
    /// The `new` stays where it is.
    pinned: bool,
}

impl Fate {
    pub(super) fn remark(self, goal: Goal) -> Remark {
        let Some(Cause { reason, path }) = self.allocated else {
            return Remark::new(Outcome::Done, "removed", self.site, "the allocation is removed");
        };
        let (outcome, code, verdict) = match (self.sometimes_virtual, self.pinned, goal) {
            (true, ..) => (Outcome::Done, "sunk", "is sunk to the paths that need it"),
            (_, false, Goal::Sink) if self.leaked.is_empty() => {
                (Outcome::Done, "private", "is sunk to its first reader, and never leaks")
            }
            _ => (Outcome::Missed, reason.code(), "stays"),
        };
        Remark::new(outcome, code, self.site, format!("the allocation {verdict}: {reason}"))
            .blaming(path)
    }
}

/// The events that concern one object.
#[derive(Clone, Default, PartialEq)]
struct Summary {
    allocated: Option<usize>,
    leaked: SmallVec<[usize; 2]>,
    sometimes_virtual: bool,
    sometimes_unleaked: bool,
}

impl Summary {
    fn include(&mut self, other: &Summary) {
        self.allocated = self.allocated.or(other.allocated);
        for event in &other.leaked {
            if self.leaked.len() < MAX_LEAKS && !self.leaked.contains(event) {
                self.leaked.push(*event);
            }
        }
        self.sometimes_virtual |= other.sometimes_virtual;
        self.sometimes_unleaked |= other.sometimes_unleaked;
    }
}

/// The fate of each allocation that can run, in the order of the instructions.
pub(super) fn fates(function: &Function, plan: &Plan<'_>) -> Vec<Fate> {
    let fate = |(data, summary): (&ObjectData, Summary)| {
        let Origin::Site(site) = data.origin else { return None };
        if let Some(reason) = data.pinned {
            let cause = Cause {
                reason,
                path: data.last_escape.map(|escape| escape.1).into_iter().collect(),
            };
            let (allocated, leaked) = (Some(cause.clone()), vec![cause]);
            return Some(Fate {
                site,
                allocated,
                leaked,
                sometimes_virtual: false,
                sometimes_unleaked: false,
                pinned: true,
            });
        }
        matches!(plan.symbols[function.result(site)?.index()], Symbol::Object(_)).then(|| Fate {
            site,
            allocated: summary.allocated.map(|event| cause(plan, event)),
            leaked: summary.leaked.iter().map(|&event| cause(plan, event)).collect(),
            sometimes_virtual: summary.sometimes_virtual,
            sometimes_unleaked: summary.sometimes_unleaked,
            pinned: false,
        })
    };
    plan.assumed.objects.iter().zip(summarize(plan)).filter_map(fate).collect()
}

fn summarize(plan: &Plan<'_>) -> Vec<Summary> {
    let mut summaries = vec![Summary::default(); plan.assumed.objects.len()];
    let mut merges = Vec::new();
    for (position, event) in plan.events.iter().enumerate() {
        match *event {
            Event::Realized(Realized { object, allocates, leaks, .. }) => {
                let (allocated, leaked) = (
                    allocates.then_some(position),
                    leaks.then_some(position).into_iter().collect(),
                );
                summaries[object.index()].include(&Summary {
                    allocated,
                    leaked,
                    ..Summary::default()
                });
            }
            Event::Merged(source, target) => merges.push((target, source)),
            Event::Survives(object, sometimes_virtual) => {
                summaries[object.index()].include(&Summary {
                    sometimes_virtual,
                    sometimes_unleaked: true,
                    ..Summary::default()
                });
            }
        }
    }
    // What happens to a merged object happens to all that it was made from.
    merges.sort_unstable();
    merges.dedup();
    let mut queue: Vec<_> = merges.iter().map(|merge| merge.0).collect();
    queue.dedup();
    while let Some(target) = queue.pop() {
        let (first, later) =
            (merges.partition_point(|merge| merge.0 < target), summaries[target.index()].clone());
        for &(_, source) in merges[first..].iter().take_while(|merge| merge.0 == target) {
            let before = summaries[source.index()].clone();
            summaries[source.index()].include(&later);
            if summaries[source.index()] != before {
                queue.push(source);
            }
        }
    }
    summaries
}

fn cause(plan: &Plan<'_>, event: usize) -> Cause {
    let realized = |event: usize| match plan.events[event] {
        Event::Realized(realized) => realized,
        _ => unreachable!("only such an event is a cause"),
    };
    let first = realized(event);
    let chain = std::iter::successors(first.through, |through| realized(through.0).through);
    let stores = chain.take(MAX_PATH - 1).filter_map(|through| through.1);
    Cause { reason: first.reason, path: stores.chain([first.blame]).collect() }
}
