//! What a function does with each web of values: where its objects come from, and where they leak.

use std::sync::Arc;

use super::{Candidate, value_at};
use crate::analysis::{FirstUses, Frequencies};
use crate::ir::{ArgUse, Const, Editor, Inst, Op, Operand, SideTable, Value};
use crate::passes::Context;
use crate::passes::calls::split::key::Shape;
use crate::passes::calls::split::sources::Source;
use crate::passes::calls::split::why::Place;
use crate::passes::calls::webs::{Flow, Webs, is_local_use, renamed};

/// A web is not worth a variant if this share of its objects leaks anyway.
const MAX_LEAKS: f32 = 0.75;

#[derive(Clone, Copy, Default)]
pub(super) struct Web {
    /// Whether it may hold an object that is not new, or whose shape cannot be split.
    pub(super) has_unknown: bool,
    has_constant: bool,
    pub(super) has_barrier: bool,
    /// The shape of its first new object, and whether another differs.
    shape: Option<Shape>,
    is_mixed: bool,
    /// How often its objects are made, and how often one is leaked.
    births: f32,
    leaks: f32,
    /// The position of the first instruction that leaks one, and of the first that can run after a leak.
    pub(super) first_leak: Option<(u32, u32)>,
}

impl Web {
    /// Whether splitting its calls would save allocations.
    pub(super) fn may_go(&self) -> bool {
        self.first_leak.is_none() || self.leaks < MAX_LEAKS * self.births
    }

    fn add_shape(&mut self, shape: Shape) {
        self.is_mixed |= *self.shape.get_or_insert(shape) != shape;
    }

    fn add_constant(&mut self, constant: Const) {
        self.has_constant = true;
        self.has_unknown |= matches!(constant, Const::Outside(_));
    }
}

pub(super) struct Facts {
    webs: Webs,
    of_web: SideTable<Value, Web>,
    /// For a box or a refinement, the value that first names its object.
    roots: SideTable<Value, Option<Value>>,
    /// The position of each instruction in reverse postorder.
    positions: SideTable<Inst, u32>,
    frequencies: Arc<Frequencies>,
}

impl Facts {
    /// The facts if every open place of the candidates is split.
    pub(super) fn new(
        editor: &Editor<'_>,
        context: &mut Context,
        candidates: &[Candidate],
    ) -> Self {
        let (order, frequencies) = (context.order(editor), context.frequencies(editor));
        let mut webs = Webs::new(editor, &order);
        for Candidate { call, results, .. } in candidates {
            for (to, sources) in editor.results(*call).zip(results) {
                for source in sources.iter().flatten() {
                    if let &Source::Param(position) = source {
                        let from = editor.args(*call)[position];
                        webs.add(editor, Flow { from, to, is_retreating: false });
                    }
                }
            }
        }
        let (of_web, roots, positions) = Default::default();
        let mut facts = Self { webs, of_web, roots, positions, frequencies };
        for flow in &facts.webs.flows {
            if let Some(constant) = editor.as_const(flow.from) {
                facts.of_web[facts.webs.of(flow.to)].add_constant(constant);
            }
        }
        for &param in editor.params(editor.entry()) {
            facts.web(param).has_unknown = true;
        }
        let (mut first_uses, mut candidates) = (FirstUses::default(), candidates.iter().peekable());
        first_uses.clear(editor);
        let insts = order.reverse_postorder().iter().flat_map(|&block| editor.insts(block));
        for (inst, position) in insts.zip(0..) {
            facts.positions[inst] = position;
            match candidates.next_if(|candidate| candidate.call == inst) {
                Some(candidate) => facts.note_candidate(editor, candidate),
                None => facts.note(editor, inst),
            }
            if let Some(state) = editor.state_of(inst) {
                first_uses.for_each_frame_operand(editor, state, |operand| {
                    if let Operand::Pinned(value) = operand {
                        facts.leak(editor, value, inst);
                    }
                });
            }
        }
        facts
    }

    fn note_candidate(&mut self, editor: &Editor<'_>, candidate: &Candidate) {
        let frequency = self.frequency(editor, candidate.call);
        for (result, sources) in editor.results(candidate.call).zip(&candidate.results) {
            let web = self.web(result);
            web.has_unknown |= sources.is_none();
            web.births += frequency;
            for &source in sources.iter().flatten() {
                match source {
                    Source::Constant(constant) => web.add_constant(constant),
                    Source::Fresh(shape) => web.add_shape(shape),
                    Source::Param(_) => {}
                }
            }
        }
    }

    fn note(&mut self, editor: &Editor<'_>, inst: Inst) {
        let (module, op) = (editor.module(), editor.op(inst));
        match (renamed(editor, inst), editor.result(inst)) {
            (&[arg], Some(result)) => return self.roots[result] = Some(self.root(arg)),
            ([], _) => {}
            _ => return,
        }
        for result in editor.results(inst).filter(|&result| editor.repr(result).is_managed()) {
            let shape = Shape::of(editor, inst, module);
            let frequency = self.frequency(editor, inst);
            let web = self.web(result);
            web.has_unknown |= shape.is_none();
            web.births += if matches!(op, Op::New(_)) { frequency } else { 0.0 };
            shape.into_iter().for_each(|shape| web.add_shape(shape));
        }
        for (position, &arg) in editor.args(inst).iter().enumerate() {
            if !editor.repr(arg).is_managed() || is_local_use(op, position) {
                continue;
            }
            let param =
                if let Op::Host(op, _) = op { module.host_op(op).param(position) } else { None };
            match param.is_some_and(|param| param.usage() == ArgUse::IGNORED_WHEN_VIRTUAL) {
                true => self.web(arg).has_barrier = true,
                false => self.leak(editor, arg, inst),
            }
        }
    }

    fn leak(&mut self, editor: &Editor<'_>, value: Value, inst: Inst) {
        let cycle = editor.block_of(inst).and_then(|block| self.webs.cycle_start(block));
        let reached = cycle.and_then(|start| editor.first_inst(start)).unwrap_or(inst);
        let (own, reached) = (self.positions[inst], self.positions[reached]);
        let frequency = self.frequency(editor, inst);
        let web = self.web(value);
        let known = web.first_leak.unwrap_or((own, reached));
        web.first_leak = Some((known.0.min(own), known.1.min(reached)));
        web.leaks += frequency;
    }

    /// Takes back the guess that a place is split.
    pub(super) fn refuse(&mut self, editor: &Editor<'_>, call: Inst, place: Place) {
        let value = value_at(editor, call, place);
        match place {
            Place::Arg(_) => self.leak(editor, value, call),
            Place::Result(_) => self.web(value).has_unknown = true,
        }
    }

    fn web(&mut self, value: Value) -> &mut Web {
        &mut self.of_web[self.webs.of(value)]
    }

    pub(super) fn web_of(&self, value: Value) -> Value {
        self.webs.of(value)
    }

    pub(super) fn of(&self, value: Value) -> &Web {
        &self.of_web[self.webs.of(value)]
    }

    pub(super) fn has_births(&self, value: Value) -> bool {
        self.of(value).births > 0.0
    }

    pub(super) fn frequency(&self, editor: &Editor<'_>, inst: Inst) -> f32 {
        self.frequencies.inst(editor, inst)
    }

    fn root(&self, value: Value) -> Value {
        self.roots[value].unwrap_or(value)
    }

    /// The `new` that defines a value, looking through boxes and refinements.
    fn site(&self, editor: &Editor<'_>, value: Value) -> Option<Inst> {
        editor.defining_inst(self.root(value)).filter(|&inst| matches!(editor.op(inst), Op::New(_)))
    }

    /// The shape of a value in a web of new objects, if it surely has one.
    pub(super) fn shape(&self, editor: &Editor<'_>, value: Value) -> Option<Shape> {
        let (module, web) = (editor.module(), self.of(value));
        if let Some(site) = self.site(editor, value) {
            return Shape::of(editor, site, module);
        }
        let is_object = module.possible_tags(editor.type_of(value)).is_subset(module.object_tags());
        web.shape.filter(|_| !web.is_mixed && (is_object || !web.has_constant))
    }

    /// Whether `other` is the same object as `object`, which has not leaked. `None` if that is not
    /// known.
    pub(super) fn are_same(
        &self,
        editor: &Editor<'_>,
        object: Value,
        other: Value,
    ) -> Option<bool> {
        if self.root(object) == self.root(other) {
            return Some(true);
        }
        let are_new = self.site(editor, object).and(self.site(editor, other)).is_some();
        (are_new || self.webs.of(object) != self.webs.of(other)).then_some(false)
    }

    /// Whether something other than the function's own values may refer to an object at a call.
    pub(super) fn may_have_leaked(&self, editor: &Editor<'_>, value: Value, call: Inst) -> bool {
        let Some((first, reached)) = self.of(value).first_leak else { return false };
        // What leaked on an earlier trip is another object, if this one is made in the call's own block.
        let is_local =
            self.site(editor, value).is_some_and(|it| editor.block_of(it) == editor.block_of(call));
        self.positions[call] >= if is_local { first } else { reached }
    }
}
