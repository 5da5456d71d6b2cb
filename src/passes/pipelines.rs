//! The built-in orders of passes.

use super::{
    Dce, GuardRelax, Inline, LoadForward, MergeLoops, Peel, Pipeline, Propagate, PruneCalls,
    PutstackSink, ScalarReplace, ThreadJumps, Unbox,
};

impl Default for Pipeline {
    /// The default pipeline, for hot code. `docs/pipelines.md` gives the reasons for its order.
    fn default() -> Self {
        Self::empty()
            // Calls hide what happens to objects.
            .then(Inline::new())
            // Until slots are values, no other pass can follow one.
            .then(PutstackSink::new())
            // A fold on a type pins its guard, so guards relax before anything folds.
            .then(GuardRelax::new())
            // Most of a naive front end's output repeats itself; all that follows sees less.
            .then(LoadForward::before_scalar_replace())
            .then(ThreadJumps::new())
            // Peeling should neither count nor copy dead code.
            .then(Dce::new())
            // An inlined filter is no loop of its own, and should not be peeled as one.
            .then(MergeLoops::new())
            .then(Peel::new())
            // After peeling, a loop that carries a new object is also entered with one.
            .then(ScalarReplace::new())
            // The first trip and the fields of removed objects tell the types of parameters.
            .then(Propagate::lazy())
            // A conditional object leaves tests of its selector just after the merge that sets it.
            .then_again(ThreadJumps::new(), &["scalar_replace"])
            // The first trip dominates the loop's invariant loads and guards.
            .then_again(
                LoadForward::new(),
                &["thread_jumps", "peel", "scalar_replace", "propagate"],
            )
            .then(PruneCalls::new())
            // A dead use of a box would keep it.
            .then_again(Dce::new(), &["scalar_replace", "propagate", "load_forward", "prune_calls"])
            // Boxes sink last, since each pass would have to look into their recipes.
            .then(Unbox::new())
            .then_again(Dce::new(), &["unbox"])
    }
}

impl Pipeline {
    /// A pipeline for a lower tier. It copies no code, and sweeps the function only a few times.
    pub fn quick() -> Self {
        Self::empty().then(PutstackSink::new()).then(LoadForward::new()).then(Dce::new())
    }
}
