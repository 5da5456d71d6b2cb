//! Objects that are held but not used: by a frame state, or by `keep_alive`.

use smallvec::SmallVec;

use super::Sweep;
use crate::ir::{Inst, Operand, Repr, State, Value};
use crate::passes::objects::EscapeReason;
use crate::passes::objects::form::{Object, Status};
use crate::passes::objects::plan::{Goal, Held, Step, Symbol};

type Roots = SmallVec<[(Object, Repr); 32]>;
type Holding<'a> = SmallVec<[Held<'a>; 32]>;

impl<'a> Sweep<'a, '_> {
    /// Plans the frame state of an instruction that stays.
    #[inline]
    pub(super) fn describe(&mut self, inst: Inst) {
        if let Some(state) = self.function.state_of(inst) {
            let roots = self.roots(state);
            if !roots.is_empty() {
                if self.settings.goal == Goal::Sink {
                    let objects: SmallVec<[Object; 8]> = roots.iter().map(|root| root.0).collect();
                    self.materialize(&objects, EscapeReason::Exit, |_, _| true);
                }
                let held = self.hold(&roots, EscapeReason::Exit);
                self.log(Step::Describe(held));
            }
        }
    }

    pub(super) fn keep_alive(&mut self, inst: Inst, object: Object) {
        let repr = self.function.repr(self.function.args(inst)[0]);
        let held = self.hold(&[(object, repr)], EscapeReason::Other);
        self.log(Step::KeepAlive(held));
    }

    /// The objects that a state holds directly. Those that it pins are leaked.
    fn roots(&mut self, state: State) -> Roots {
        let function = self.function;
        let mut roots = Roots::new();
        // The frames from here out have held no object so far.
        let mut plain_from = None;
        for frame in function.frames(state) {
            if self.memory.plain_frames[frame.index()] {
                break;
            }
            let values = function.frame(frame).values();
            let concerns =
                values.iter().filter(|&&operand| self.add_root(&mut roots, operand)).count();
            plain_from = if concerns == 0 { plain_from.or(Some(frame)) } else { None };
            self.steps += 1 + values.len() / 4;
        }
        if let Some(frame) = plain_from {
            // Marking the parent too serves the other states of an inlined call.
            self.memory.plain_frames[frame.index()] = true;
            function
                .frame(frame)
                .parent()
                .iter()
                .for_each(|parent| self.memory.plain_frames[parent.index()] = true);
        }
        let data = function.state(state);
        let recipes =
            data.bindings().iter().flat_map(|binding| function.recipe(binding.1).operands());
        for operand in data.pending().iter().map(|store| store.1).chain(recipes) {
            self.add_root(&mut roots, operand);
        }
        self.steps += (data.pending().len() + data.bindings().len()) / 4;
        roots
    }

    /// Says whether the operand is of any concern.
    #[inline]
    fn add_root(&mut self, roots: &mut Roots, operand: Operand) -> bool {
        let concern =
            |value: Value| matches!(self.symbol(value), Symbol::Object(_) | Symbol::Alias(_));
        let Some(value) = operand.value().filter(|&value| concern(value)) else { return false };
        if let Operand::Pinned(_) = operand {
            self.leak_value(value, EscapeReason::Pinned);
        }
        roots.extend(self.object_of(value).map(|object| (object, self.function.repr(value))));
        true
    }

    /// The roots and all that they reach through virtual objects, once in each representation.
    fn hold(&mut self, roots: &[(Object, Repr)], reason: EscapeReason) -> &'a [Held<'a>] {
        loop {
            let held = self.reach_through_virtual(roots);
            // Whoever gets a real object must find all its stores made.
            let logged = self.plan.steps.len();
            if self.any_deferred {
                let private = held.iter().filter(|held| held.record.status == Status::Private);
                let private: SmallVec<[Object; 8]> = private.map(|held| held.object).collect();
                self.materialize(&private, reason, |_, _| true);
            }
            if self.plan.steps.len() == logged {
                held.iter().for_each(|held| self.charge(held.record, 0.25));
                return held;
            }
        }
    }

    fn reach_through_virtual(&mut self, roots: &[(Object, Repr)]) -> &'a [Held<'a>] {
        let mut held = Holding::new();
        // Three visits stand for: seen as a `ref`, as an `any`, and as both.
        let base = self.visit;
        self.visit += 3;
        let add = |sweep: &mut Self, held: &mut Holding<'a>, object, repr| {
            let visit = &mut sweep.plan.assumed.object(object).tally.visit;
            let (seen, bit) = (visit.saturating_sub(base), if repr == Repr::Ref { 1 } else { 2 });
            if seen & bit == 0 {
                *visit = base + (seen | bit);
                held.push(Held { object, repr, record: sweep.record(object) });
            }
        };
        roots.iter().for_each(|&(object, repr)| add(self, &mut held, object, repr));
        let mut next = 0;
        while let Some(&Held { record, .. }) = held.get(next) {
            for link in record.links.iter().filter(|_| record.is_virtual()) {
                add(self, &mut held, link.object, link.part.decl(self.module).ty().repr());
            }
            self.steps += 1 + record.links.len();
            next += 1;
        }
        self.arena.alloc_slice_copy(&held)
    }
}
