//! What a run of the model is given, and what comes of it.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::script::Script;
use crate::interp::{Completion, Counters, Datum, Fault, Host, HostCall, Limits, Stop};
use crate::ir::{Func, HostOp, Outside, Slot};

/// How much of the freedom in its declaration a host operation without a hook uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Conduct {
    /// It makes up its results, writes the slots that it surely writes, and calls the closures that
    /// it is declared to call. It changes nothing else.
    #[default]
    Calm,
    /// It also writes to the heap and to slots, and calls closures that it has captured.
    Active,
    /// It also throws, ends assumptions and invalidates its caller.
    Hostile,
}

type Hook = dyn Fn(&mut HostCall<'_>, &mut dyn Host) -> Result<Completion, Fault> + Send + Sync;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Given {
    Value(Datum),
    Outside(Outside),
}

/// The inputs of a run, and how its host behaves. Whatever it leaves open comes from the seed.
#[derive(Clone, Default)]
pub struct Scenario {
    pub(in crate::interp) seed: u64,
    pub(in crate::interp) conduct: Conduct,
    /// `None` leaves them to whoever runs it.
    pub(in crate::interp) limits: Option<Limits>,
    pub(super) failure_period: u64,
    pub(super) args: Vec<(usize, Given)>,
    pub(super) slots: Vec<(Slot, Datum)>,
    pub(super) hooks: FxHashMap<HostOp, Arc<Hook>>,
}

impl Scenario {
    /// Seed zero, a calm host and the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the seed.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets what host operations do.
    pub fn with_conduct(self, conduct: Conduct) -> Self {
        Self { conduct, ..self }
    }

    /// Sets the limits. Without any, [`run`](crate::interp::run) has those of [`Limits::new`], and the
    /// [`Checker`](crate::interp::Checker) its own.
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    pub(in crate::interp) fn limits(&self) -> Limits {
        self.limits.unwrap_or_default()
    }

    /// Makes every so many guards exit, though they would pass. The checker ignores this.
    pub fn with_guard_failure_every(self, failure_period: u64) -> Self {
        Self { failure_period, ..self }
    }

    /// Sets the argument at a position to a value that is not an object.
    pub fn with_arg(mut self, position: usize, value: impl Into<Datum>) -> Self {
        self.args.push((position, Given::Value(value.into())));
        self
    }

    /// Sets the argument at a position to an outside object, boxed if the parameter is `any`.
    pub fn with_outside_arg(mut self, position: usize, outside: Outside) -> Self {
        self.args.push((position, Given::Outside(outside)));
        self
    }

    /// Sets what a slot holds on entry to a value that is not an object.
    pub fn with_slot(mut self, slot: Slot, value: impl Into<Datum>) -> Self {
        self.slots.push((slot, value.into()));
        self
    }

    /// Gives an operation its real meaning. The [`Host`] that the hook gets faults on whatever the
    /// operation has not declared. The hook must do the same whenever it sees the same.
    pub fn with_hook(
        mut self,
        op: HostOp,
        hook: impl Fn(&mut HostCall<'_>, &mut dyn Host) -> Result<Completion, Fault>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.hooks.insert(op, Arc::new(hook));
        self
    }
}

impl fmt::Debug for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Scenario");
        fields.field("seed", &self.seed).field("conduct", &self.conduct).finish_non_exhaustive()
    }
}

/// A finished run. It displays as its effects, its [`outcome`](Self::outcome) and its
/// [`world`](Self::world), in a form that does not depend on addresses or on the order of
/// allocation: an outside object is `@name`, another that existed before the run `&1`, and the
/// rest `#1`, numbered as they are met. That text is for reading and for comparing two runs; a later
/// release may word it otherwise.
#[derive(Clone, Debug)]
pub struct Run {
    pub(super) stop: Stop,
    pub(super) results: Vec<Datum>,
    pub(super) effects: Vec<String>,
    pub(super) text: String,
    pub(super) outcome_length: usize,
    pub(super) exit_token: Option<u64>,
    pub(super) outsides: Vec<Datum>,
    pub(super) counters: Counters,
    pub(super) func: Func,
    pub(super) scenario: Scenario,
    pub(super) script: Script,
}

impl Run {
    /// How it ended.
    pub fn stop(&self) -> Stop {
        self.stop
    }

    /// The token of the innermost frame, if it ended in an exit.
    pub fn exit_token(&self) -> Option<u64> {
        self.exit_token
    }

    /// The object that stood for an outside object.
    pub(crate) fn outside(&self, outside: Outside) -> Option<Datum> {
        self.outsides.get(outside.index()).copied()
    }

    /// What it returned.
    pub fn results(&self) -> &[Datum] {
        &self.results
    }

    /// A line for each host operation with an effect, such as `print(3, #1) where #1 = Point {…}`.
    pub fn effects(&self) -> impl ExactSizeIterator<Item = &str> {
        self.effects.iter().map(String::as_str)
    }

    /// A line such as `return 3, #1`, `throw int(1)`, `exit` or `trap`, and then one for each frame
    /// of an exit, each live slot, and each object that those reach.
    pub fn outcome(&self) -> &str {
        &self.text[..self.outcome_length]
    }

    /// A line for each global, and for each other object that outside code can reach.
    pub fn world(&self) -> &str {
        &self.text[self.outcome_length..]
    }

    /// What it executed.
    pub fn counters(&self) -> Counters {
        self.counters
    }
}

impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.effects().try_for_each(|effect| writeln!(formatter, "{effect}"))?;
        formatter.write_str(&self.text)
    }
}
