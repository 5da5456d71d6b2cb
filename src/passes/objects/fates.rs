//! What became of each allocation, and why.

use smallvec::SmallVec;

use super::heap::Object;
use super::plan::{Event, Plan, Realized, Survival};
use super::policy::Goal;
use super::reason::EscapeReason;
use super::roster::{Birth, Kept, Roster};
use crate::ir::{Editor, Function, Inst, Op, SideTable};
use crate::passes::manager::counted;
use crate::passes::{Outcome, Remark};

/// The longest chain of uses that a remark lists. A longer one keeps its start and its end.
const MAX_PATH: usize = 16;
/// The most leaks that are listed for one allocation.
const MAX_LEAKS: usize = 8;

/// The code and the message for each [`Note`](super::plan::Note), in the order of its variants.
const NOTES: [(&str, &str); 3] = [
    ("two_names", "past a join the object may have two names, and stays virtual under both"),
    ("sparse", "the array is long or of unknown length, and only the elements in use are followed"),
    ("lock_removed", "the object is locked and unlocked while it is virtual, which takes no code"),
];

/// A reason, with the stores that lead to the use to blame, and that use last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::passes) struct Cause {
    pub(in crate::passes) reason: EscapeReason,
    pub(in crate::passes) path: Vec<Inst>,
}

/// What became of one allocation.
#[derive(Clone, Debug)]
pub(in crate::passes) struct Fate {
    pub(in crate::passes) site: Inst,
    /// Why it is allocated on some path.
    allocated: Option<Cause>,
    pub(in crate::passes) leaked: Vec<Cause>,
    survival: Survival,
    /// Whether each of the [`NOTES`] applies.
    notes: [bool; NOTES.len()],
    /// Set if the `new` stays as it is written.
    kept: Option<Kept>,
}

/// On which paths an allocation is still made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::passes) enum Remains {
    Never,
    Sometimes,
    /// It is a closure that is only called, so `inline` may yet remove it.
    UnlessInlined,
    Always,
}

impl Fate {
    pub(super) fn remains(&self, editor: &Editor<'_>) -> Remains {
        let is_closure = matches!(editor.op(self.site), Op::New(layout) if editor.module().code_field(layout).is_some());
        match (&self.allocated, self.survival) {
            (None, _) => Remains::Never,
            (_, Survival::Virtual) => Remains::Sometimes,
            _ if is_closure && self.leaked.is_empty() => Remains::UnlessInlined,
            _ => Remains::Always,
        }
    }

    /// Whether it is allocated on no path.
    pub(super) fn is_removed(&self) -> bool {
        self.allocated.is_none()
    }

    /// Whether there is a path on which it never leaks.
    pub(in crate::passes) fn is_sometimes_unleaked(&self) -> bool {
        self.survival != Survival::Leaked
    }

    pub(super) fn remarks(self, goal: Goal) -> impl Iterator<Item = Remark> {
        let (site, notes) = (self.site, NOTES.into_iter().zip(self.notes));
        let noted = notes
            .filter(|note| note.1)
            .map(move |((code, message), _)| Remark::new(Outcome::Done, code, site, message));
        noted.chain([self.verdict(goal)])
    }

    fn verdict(self, goal: Goal) -> Remark {
        let Some(Cause { reason, path }) = self.allocated else {
            return Remark::new(Outcome::Done, "removed", self.site, "the allocation is removed");
        };
        let (outcome, code, verdict) = match (self.survival, goal) {
            (Survival::Virtual, _) => (Outcome::Done, "sunk", "is sunk to the paths that need it"),
            (_, Goal::Sink) if self.leaked.is_empty() => {
                (Outcome::Done, "private", "is sunk to its first reader, and never leaks")
            }
            _ => (Outcome::Missed, reason.code(), "stays"),
        };
        let mut message = format!("the allocation {verdict}: {reason}");
        if let Some(size) = self.kept.and_then(|kept| kept.component) {
            message += &format!(
                "; its component has {}, and starts at the one blamed",
                counted(size as usize, "allocation")
            );
        }
        Remark::new(outcome, code, self.site, message).blaming(path)
    }
}

/// What happened to one object, with each event given by its position in the plan.
#[derive(Clone, Default, PartialEq)]
struct History {
    allocated: Option<usize>,
    leaked: SmallVec<[usize; 2]>,
    survival: Survival,
    /// Whether each of the [`NOTES`] applies.
    notes: [bool; NOTES.len()],
}

impl History {
    /// Adds the history of another object, and says whether that changed anything.
    fn include(&mut self, other: &History) -> bool {
        let summary = |history: &Self| {
            (history.allocated, history.leaked.len(), history.survival, history.notes)
        };
        let before = summary(self);
        self.allocated = self.allocated.or(other.allocated);
        for event in &other.leaked {
            if self.leaked.len() < MAX_LEAKS && !self.leaked.contains(event) {
                self.leaked.push(*event);
            }
        }
        self.survival = self.survival.max(other.survival);
        self.notes.iter_mut().zip(other.notes).for_each(|(own, other)| *own |= other);
        summary(self) != before
    }
}

/// The fate of each allocation that can run, in the order of the instructions.
pub(super) fn fates(function: &Function, plan: &Plan<'_>, roster: &Roster) -> Vec<Fate> {
    let histories = histories(plan);
    let fate = |object: Object| {
        let (entry, history) = (roster.objects[object], &histories[object]);
        let Birth::Site(site) = entry.birth else { return None };
        if let Some(Kept { reason, blame, .. }) = entry.kept {
            let cause = Cause { reason, path: blame.into_iter().collect() };
            let (allocated, leaked) = (Some(cause.clone()), vec![cause]);
            return Some(Fate {
                site,
                allocated,
                leaked,
                survival: Survival::Leaked,
                notes: Default::default(),
                kept: entry.kept,
            });
        }
        plan.symbols[function.result(site)?].object().map(|_| Fate {
            site,
            allocated: history.allocated.map(|event| cause(plan, event)),
            leaked: distinct_causes(plan, &history.leaked),
            survival: history.survival,
            notes: history.notes,
            kept: None,
        })
    };
    roster.objects.keys().filter_map(fate).collect()
}

fn histories(plan: &Plan<'_>) -> SideTable<Object, History> {
    let mut histories = SideTable::<Object, History>::new();
    plan.survivals.iter().for_each(|(object, &survival)| histories[object].survival = survival);
    let mut merges = Vec::new();
    for (position, event) in plan.events.iter().enumerate() {
        match *event {
            Event::Realized(Realized { object, allocates, leaks, .. }) => {
                let (allocated, leaked) = (
                    allocates.then_some(position),
                    leaks.then_some(position).into_iter().collect(),
                );
                histories[object].include(&History { allocated, leaked, ..History::default() });
            }
            Event::Noted(object, note) => histories[object].notes[note as usize] = true,
            Event::Merged(source, target) => merges.push((target, source)),
        }
    }
    // What happens to a merged object happens to all that it was made from. A history changes only a
    // bounded number of times, so this is linear.
    merges.sort_unstable();
    merges.dedup();
    let mut queue: Vec<Object> = merges.iter().map(|merge| merge.0).collect();
    queue.dedup();
    while let Some(target) = queue.pop() {
        let (first, later) =
            (merges.partition_point(|merge| merge.0 < target), histories[target].clone());
        let sources =
            merges[first..].iter().take_while(|merge| merge.0 == target).map(|merge| merge.1);
        queue.extend(sources.filter(|&source| histories[source].include(&later)));
    }
    histories
}

/// One use can leak an allocation under several names, or on several edges of one branch.
fn distinct_causes(plan: &Plan<'_>, events: &[usize]) -> Vec<Cause> {
    let mut causes = Vec::<Cause>::new();
    for new in events.iter().map(|&event| cause(plan, event)) {
        if !causes.iter().any(|old| old.reason == new.reason && old.path.last() == new.path.last())
        {
            causes.push(new);
        }
    }
    causes
}

fn cause(plan: &Plan<'_>, event: usize) -> Cause {
    let realized = |event: usize| match plan.events[event] {
        Event::Realized(realized) => realized,
        _ => unreachable!("no other event is a cause"),
    };
    let first = realized(event);
    let chain = std::iter::successors(first.through, |through| realized(through.0).through);
    let stores = chain.take(MAX_PATH - 1).filter_map(|through| through.1);
    Cause { reason: first.reason, path: stores.chain([first.blame]).collect() }
}
