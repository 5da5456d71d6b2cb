//! Runs the pipeline again, if later passes have removed something that made an earlier one keep an
//! allocation or a call.
//!
//! ```text
//! a = new Ints width        ; `scalar_replace` keeps it, and notes the unknown length
//! a = new Ints 4            ; `propagate` finds the length
//!                           ; `another_round` sees that, and `scalar_replace` runs again
//! ```
//!
//! A pass notes each [`Obstacle`] as it meets it, so this pass looks only at those and at the indirect
//! calls. A later round runs only the passes that handle an outstanding chore; see [`Backlog`](super::role::Backlog).

use super::{Chores, Configurable, Context, Outcome, Pass, Remark, Role, Setting};
use crate::ir::{Editor, Func, Inst, Op, Topic};

/// Each round may inline as much as the first. To bound that, no round inlines into a function that
/// has grown by this factor.
const MAX_GROWTH: usize = 2;
/// A function smaller than this may grow as much as one this size.
const SMALLEST_BUDGETED: usize = 500;

/// Something that made a pass keep an allocation, and that later passes may remove.
#[derive(Clone, Copy, Debug)]
pub(in crate::passes) enum Obstacle {
    /// The argument at this position, which is an index or a count, was not constant.
    Index(Inst, u8),
    /// The length of this `new` was not a constant of at most this size.
    Length(Inst, u32),
    /// The instruction needed the real object that is its argument at this position.
    Use(Inst, u32),
    /// The `select` that stands for an access chooses among a few values, which had to be real for that.
    Select(Inst),
    /// The call was indirect when `inline` saw it.
    Callee(Inst),
    /// A loop, which has been unrolled since.
    Loop,
    /// A store of a new object, which has been delayed since.
    Store(Inst),
}

/// A reason for another round.
struct Opening {
    chores: Chores,
    subject: Option<Inst>,
    what: &'static str,
}

impl Obstacle {
    /// What another round would gain, or `None` if the obstacle is still there.
    fn opening(self, editor: &Editor<'_>) -> Option<Opening> {
        let is_placed = |inst| editor.block_of(inst).is_some();
        let constant = |value| editor.as_int(value);
        let (chores, subject, what) = match self {
            Obstacle::Index(inst, position) => {
                constant(*editor.args(inst).get(usize::from(position))?)
                    .filter(|_| is_placed(inst))?;
                (Chores::OBJECTS, Some(inst), "an index is constant now")
            }
            Obstacle::Length(site, limit) => {
                constant(editor.array_length(site, editor.module())?)
                    .filter(|&length| is_placed(site) && length <= limit.into())?;
                (Chores::OBJECTS, Some(site), "a length is constant now")
            }
            Obstacle::Use(inst, _) if is_placed(inst) => return None,
            Obstacle::Use(inst, position) => {
                let object = *editor.args(inst).get(position as usize)?;
                let object = editor.underlying(object, editor.module());
                let may_be_new = editor.as_const(object).is_none()
                    && editor.module().may_be_object(editor.type_of(object));
                editor.defining_block(object).filter(|_| may_be_new)?;
                (Chores::OBJECTS, Some(inst), "a use that needed an object is gone")
            }
            Obstacle::Select(select) => {
                let is_new = |&side| {
                    let site = editor.defining_inst(editor.underlying(side, editor.module()));
                    site.is_some_and(|site| matches!(editor.op(site), Op::New(_)))
                };
                (is_placed(select) && editor.args(select).iter().any(is_new)).then_some(())?;
                (Chores::OBJECTS, Some(select), "an access is a choice between new objects now")
            }
            Obstacle::Callee(call) => {
                editor.known_callee(call, editor.module()).filter(|_| is_placed(call))?;
                (Chores::CALLS, Some(call), "a callee is known now")
            }
            Obstacle::Store(store) => {
                (Chores::OBJECTS, Some(store), "a new object is stored later now")
            }
            Obstacle::Loop => (Chores::OBJECTS, None, "a loop has been unrolled"),
        };
        Some(Opening { chores, subject, what })
    }
}

/// What the manager and `another_round` know of the rounds of one run.
#[derive(Debug, Default)]
pub(super) struct Rounds {
    /// How many rounds have ended.
    pub(super) finished: usize,
    /// The function's number of instructions before the first round.
    pub(super) first_size: usize,
    /// The obstacles that the current round has noted.
    pub(super) obstacles: Vec<Obstacle>,
    /// Whether `unroll` has reached its limit on growth, which a later round must not renew.
    pub(super) has_unrolled_enough: bool,
    /// The callees that `inline` has inlined up to a limit. A later round must not renew that limit
    /// either.
    pub(super) inlined_enough: Vec<Func>,
    /// What the next round is for, if there is to be one.
    pub(super) next: Chores,
}

/// The pass `another_round`: repeats the passes before it, where they have made a length, an index
/// or a callee constant. It changes nothing itself.
#[derive(Clone, Debug)]
pub struct AnotherRound {
    max_rounds: usize,
}

impl Default for AnotherRound {
    fn default() -> Self {
        Self { max_rounds: 4 }
    }
}

impl AnotherRound {
    /// The pass with its default limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most rounds, the first included. The default is 4.
    pub fn with_max_rounds(self, max_rounds: usize) -> Self {
        Self { max_rounds }
    }

    /// Asks for a round for this opening, or says why there is none.
    fn pursue(&self, editor: &Editor<'_>, context: &mut Context, opening: &Opening) {
        let Rounds { finished, first_size, .. } = context.rounds;
        let has_grown = editor.inst_count() > MAX_GROWTH * first_size.max(SMALLEST_BUDGETED);
        let (outcome, code, verdict) = if finished + 1 >= self.max_rounds {
            (Outcome::Missed, "too_many_rounds", "but this was the last round")
        } else if opening.chores == Chores::CALLS && has_grown {
            (Outcome::Missed, "no_room", "but the function has grown too much to inline again")
        } else if context.decide() {
            context.rounds.next |= opening.chores;
            (Outcome::Done, "repeated", "so there is another round")
        } else {
            return;
        };
        let Opening { subject, what, .. } = *opening;
        context.remark(|| Remark::new(outcome, code, subject, format!("{what}, {verdict}")));
    }
}

impl Configurable for AnotherRound {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![("max_rounds", Setting::Count(&mut self.max_rounds))]
    }
}

impl Pass for AnotherRound {
    fn name(&self) -> &'static str {
        "another_round"
    }

    fn description(&self) -> &'static str {
        "repeats the passes before it, if they have made a length, an index or a callee constant"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn role(&self) -> Role {
        Role::ending_round()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        let obstacles = &mut context.rounds.obstacles;
        obstacles.extend(editor.insts_about(Topic::IndirectCall).map(Obstacle::Callee));
        let count = obstacles.len();
        if !context.work(count) {
            return;
        }
        let (mut for_calls, mut for_objects) = (None, None);
        for opening in context.rounds.obstacles.iter().filter_map(|it| it.opening(editor)) {
            let first =
                if opening.chores == Chores::CALLS { &mut for_calls } else { &mut for_objects };
            first.get_or_insert(opening);
        }
        let for_objects = for_objects.filter(|_| editor.has_any(Topic::New));
        for opening in for_calls.iter().chain(&for_objects) {
            self.pursue(editor, context, opening);
        }
        if context.wants_remarks() && for_calls.is_none() && for_objects.is_none() {
            let variable = context.rounds.obstacles.iter().find_map(|obstacle| match *obstacle {
                Obstacle::Index(inst, _) | Obstacle::Length(inst, _) => {
                    editor.block_of(inst).map(|_| inst)
                }
                _ => None,
            });
            if let Some(inst) = variable {
                let message = "this index or length is still not known, so there is no other round";
                context.remark(|| Remark::new(Outcome::Missed, "still_unknown", inst, message));
            }
        }
    }
}
