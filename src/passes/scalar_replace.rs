//! Removes allocations, or sinks them to the paths that need them.
//!
//! ```text
//! p = new Point                     branch rare, cold, hot
//! store p, Point.x, a             cold:
//! branch rare, cold, hot            p = new Point; store p, Point.x, a; publish p
//! cold: publish p                 hot:
//! hot:  return load p, Point.x      return a
//! ```
//!
//! An object that nothing outside can see is *virtual*: its fields are SSA values, tests of it fold,
//! and a frame state holds a recipe for it. It is materialized just before the first use that needs
//! it, on that path only. No run allocates more than before, because an object is materialized at
//! most once, and only after its `new` would have run.
//!
//! The cost is one sweep, a few more where loops carry objects, and one SSA repair. A group of
//! objects that would take more than linear time or space stays allocated. The engine is in `objects`.

use super::objects::{self, Goal, Policy};
use super::{Chores, Context, Pass, Role};
use crate::ir::{Editor, Topic};
use crate::passes::manager::{Configurable, Setting};

/// The pass `scalar_replace`: removes allocations, or sinks them to the paths that need them.
#[derive(Clone, Debug)]
pub struct ScalarReplace {
    policy: Policy,
    checks_assertions: bool,
}

impl Default for ScalarReplace {
    fn default() -> Self {
        Self { policy: Policy::new(Goal::Replace), checks_assertions: true }
    }
}

impl ScalarReplace {
    /// The pass with its defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the longest array whose elements become values. The default is 64.
    pub fn with_max_array_length(mut self, length: usize) -> Self {
        self.policy.max_array_length = length;
        self
    }

    /// Sets at how many constant indexes the longer arrays of one layout, and those of unknown
    /// length, may be used and stay virtual. The default is 16. With zero, no recipe is a [sparse
    /// array](crate::ir::RecipeData::SparseArray).
    pub fn with_max_sparse_elements(mut self, count: usize) -> Self {
        self.policy.max_sparse_elements = count;
        self
    }

    /// Sets whether an object may be virtual on only some paths into a join, which adds branches and
    /// needs a host that recovers a choice. It may by default.
    pub fn with_conditional_objects(mut self, allowed: bool) -> Self {
        self.policy.conditional = allowed;
        self
    }

    /// Sets whether an `assert_virtual` that does not hold is an error, as it is by default. Turn it
    /// off in a run that a later one follows.
    pub fn with_assertions(self, checks_assertions: bool) -> Self {
        Self { checks_assertions, ..self }
    }
}

impl Configurable for ScalarReplace {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![
            ("max_array_length", Setting::Count(&mut self.policy.max_array_length)),
            ("max_sparse_elements", Setting::Count(&mut self.policy.max_sparse_elements)),
            ("conditional_objects", Setting::Flag(&mut self.policy.conditional)),
            ("assertions", Setting::Flag(&mut self.checks_assertions)),
        ]
    }
}

impl Pass for ScalarReplace {
    fn name(&self) -> &'static str {
        "scalar_replace"
    }

    fn description(&self) -> &'static str {
        "removes allocations, or sinks them to the paths that need them"
    }

    fn role(&self) -> Role {
        Role::new().handling(Chores::OBJECTS)
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let editor = &mut *editor.batch();
        let is_complete = objects::transform(editor, context, self.policy);
        if is_complete
            && self.checks_assertions
            && let Some(assertion) = editor.insts_about(Topic::Assertion).next()
        {
            context.fail(assertion, "`assert_virtual` does not hold: the object exists here");
        }
    }
}
