//! The built-in passes: their names, and their orders.

use std::fmt;
use std::str::FromStr;

use super::manager::Configurable;
use super::{
    AnotherRound, Dce, Escape, ExitSink, FrameAllocate, GuardRelax, Gvn, Inline, InsertCounts,
    LoadForward, Materialize, MergeLoops, Pass, Peel, Pipeline, Propagate, PruneCalls,
    PutstackSink, ScalarReplace, Simplify, SplitCalls, StoreSink, Summarize, ThreadJumps, Unbox,
    Unroll,
};

/// Every built-in pass, once, with its default settings.
pub fn builtin_passes() -> Pipeline {
    Pipeline::empty()
        .then(Escape::new())
        .then(ScalarReplace::new())
        .then(Materialize::new())
        .then(Summarize::new())
        .then(Inline::new())
        .then(SplitCalls::new())
        .then(PruneCalls::new())
        .then(MergeLoops::new())
        .then(PutstackSink::new())
        .then(GuardRelax::new())
        .then(Simplify::new())
        .then(Dce::new())
        .then(Propagate::new())
        .then(Gvn::new())
        .then(LoadForward::new())
        .then(ThreadJumps::new())
        .then(Peel::new())
        .then(Unroll::new())
        .then(AnotherRound::new())
        .then(StoreSink::new())
        .then(Unbox::new())
        .then(ExitSink::new())
        .then(FrameAllocate::new())
        .then(InsertCounts::new())
}

impl Default for Pipeline {
    /// The default pipeline, for hot code. `docs/pipelines.md` gives the reasons for its order.
    fn default() -> Self {
        Self::empty()
            // Calls hide what happens to objects.
            .then(Inline::new())
            // Until slots are values, no other pass can follow one.
            .then(PutstackSink::new())
            // A fold on a type leaves a `rely` that keeps its guard, so guards relax before
            // anything folds.
            .then(GuardRelax::new())
            // Most of a naive front end's output repeats itself; all that follows sees less.
            .then(LoadForward::new())
            .then(ThreadJumps::new())
            // Peeling should neither count nor copy dead code.
            .then(Dce::new())
            // An inlined filter leaves two nested loops that are really one, and should be peeled
            // as one.
            .then(MergeLoops::new())
            // The calls that are left can take fields. Peeling would only give it more calls to look at.
            .then(SplitCalls::new())
            .then(Peel::new())
            // After peeling, a loop that carries a new object is also entered with one.
            .then(ScalarReplace::new())
            // The first trip and the fields of removed objects tell the types of parameters.
            .then(Propagate::new())
            // A conditional object leaves tests of its selector just after the merge that sets it.
            .then(ThreadJumps::new())
            // The first trip dominates the loop's invariant loads and guards.
            .then(LoadForward::new())
            // A store can be delayed now that its loop no longer loads it back, and has lost its
            // invariant guards.
            .then(StoreSink::new())
            // Unrolling is only for the objects that are still left, and trip counts that were in
            // fields are constants by now.
            .then(Unroll::new())
            // The fields of removed objects may have made a length, an index or a callee constant.
            .then(AnotherRound::new())
            .then(PruneCalls::new())
            // A dead use of a box would keep it.
            .then(Dce::new())
            // Boxes sink last, since each pass would have to look into their recipes.
            .then(Unbox::new())
            .then(Dce::new())
            // No other pass knows of reference counts.
            .then(InsertCounts::new())
    }
}

impl Pipeline {
    /// A pipeline for a lower tier. It copies no code, and sweeps the function only a few times.
    pub fn quick() -> Self {
        Self::empty()
            .then(PutstackSink::new())
            .then(LoadForward::new())
            .then(Dce::new())
            .then(InsertCounts::new())
    }

    /// Leaves out every pass with this name. If that is neither a built-in pass nor one of the
    /// pipeline's, running the pipeline fails and says so.
    pub fn without(mut self, name: &str) -> Self {
        if builtin_passes().passes().all(|pass| pass.name() != name) {
            self.require(name);
        }
        self.retaining(|_, pass| pass.name() != name)
    }
}

impl FromStr for Pipeline {
    type Err = UnknownPass;

    /// Names of [built-in passes](builtin_passes) between commas, each with any settings, as in
    /// `peel:max_growth=100`. `default` and `quick` stand for [those](Self::default)
    /// [pipelines](Self::quick), and `none` for no pass.
    fn from_str(list: &str) -> Result<Self, UnknownPass> {
        let mut entries = list.split(',').map(str::trim);
        entries.try_fold(Self::empty(), |all, entry| {
            Ok(all.then_all(&parse_entry(entry).map_err(UnknownPass)?))
        })
    }
}

fn parse_entry(entry: &str) -> Result<Pipeline, String> {
    fn configured<P: Configurable + 'static>(settings: &[&str]) -> Result<Pipeline, String> {
        Ok(Pipeline::empty().then(P::configured(settings)?))
    }
    let words: Vec<&str> = entry.split(':').map(str::trim).collect();
    let (name, settings) = (words[0], &words[1..]);
    let pipeline = match name {
        "another_round" => return configured::<AnotherRound>(settings),
        "frame_allocate" => return configured::<FrameAllocate>(settings),
        "guard_relax" => return configured::<GuardRelax>(settings),
        "inline" => return configured::<Inline>(settings),
        "insert_counts" => return configured::<InsertCounts>(settings),
        "peel" => return configured::<Peel>(settings),
        "scalar_replace" => return configured::<ScalarReplace>(settings),
        "split_calls" => return configured::<SplitCalls>(settings),
        "unroll" => return configured::<Unroll>(settings),
        "" | "none" => Pipeline::empty(),
        "default" => Pipeline::default(),
        "quick" => Pipeline::quick(),
        _ => {
            let found = builtin_passes().retaining(|_, pass| pass.name() == name);
            if found.passes().len() == 0 {
                let known = builtin_passes().to_string().replace(',', ", ");
                return Err(format!("there is no pass named `{name}`; the passes are {known}"));
            }
            found
        }
    };
    if settings.is_empty() { Ok(pipeline) } else { Err(format!("`{name}` has no settings")) }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |pipeline: &Self| {
            pipeline.passes().map(<dyn Pass>::to_string).collect::<Vec<_>>().join(",")
        };
        formatter.write_str(match &*list(self) {
            "" => "none",
            own if own == list(&Self::default()) => "default",
            own => own,
        })
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pipeline({self})")
    }
}

/// An entry in a list of passes that names no built-in pass, or no setting of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPass(String);

impl fmt::Display for UnknownPass {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UnknownPass {}
