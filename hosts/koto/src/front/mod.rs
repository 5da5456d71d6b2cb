//! From bytecode and its profile to IR.
//!
//! Registers are SSA values, each boxed, and every use has its own guard: the passes do the rest. An
//! instruction that has never run is an exit, and one that has no code of its own here is a step.

mod calls;
mod instructions;
mod iterators;
mod numbers;

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::rc::Rc;

use koto_bytecode::Instruction::IterNext;
use koto_runtime::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use unheap::ir::{self, *};
use unheap_jit::{Compilation, Entry, Reason, Record, Translation};

use crate::bytecode::{Facts, Prototype};
use crate::declarations::{Declarations, Routine};
use crate::objects::{Kind, Point};
use crate::values::*;
use crate::world::{self, Compiled, Function, Koto, World};

/// A block that has yet to jump, and the registers at its end.
type Edge = (Block, Vec<Value>);

/// A function that is being translated, as the unit's own or inlined.
struct Activation {
    function: Rc<Function>,
    prototype: Rc<Prototype>,
    pc: usize,
    last_pc: usize,
    record: Record<Vec<world::Operand>>,
    registers: Vec<Value>,
    /// The state of the current instruction's guards.
    state: Option<State>,
    /// By the pc that they lead to.
    edges: BTreeMap<usize, Vec<Edge>>,
    /// By pc: the header of each loop, and the registers that it has parameters for.
    headers: FxHashMap<usize, (Block, Vec<usize>)>,
    /// Each has the result for its one register.
    returns: Vec<Edge>,
}

/// The functions of a chain of iterators are inlined only while they have no effects. A guard in one
/// then exits to before the `IterNext`, so the iterators' own frames never need rebuilding.
struct Restart {
    prototype: Rc<Prototype>,
    pc: usize,
    registers: Vec<Value>,
    /// The objects made since, which may be changed freely.
    fresh: FxHashSet<Value>,
}

struct Front<'a> {
    ir: Builder<'a>,
    world: &'a World,
    compilation: &'a mut Compilation<Koto>,
    unit: Compiled,
    frame: Activation,
    /// The callers of the function that is being inlined.
    callers: Vec<Rc<Prototype>>,
    /// How many more instructions may be inlined.
    budget: usize,
    /// Whether the current block may run. It is left unfinished if not.
    is_reached: bool,
    /// The values that are strings or temporary tuples, and known.
    known: FxHashMap<Value, KValue>,
    restart: Option<Restart>,
    /// Each `IterNext` whose functions have turned out to have effects.
    refused: &'a mut FxHashSet<(*const Prototype, usize)>,
}

pub fn translate(
    world: &World,
    base: &(Module, Declarations),
    compilation: &mut Compilation<Koto>,
) -> Result<Translation<Rc<Compiled>>, ir::Error> {
    let (function, mut refused) = (compilation.function().clone(), FxHashSet::default());
    let prototype = &function.source().prototype;
    let (first, last) = match compilation.entry() {
        Entry::Call => (1, None),
        Entry::Loop(head) => (head, prototype.facts(head).loop_end),
    };
    let is_around = |&pc: &usize| prototype.facts(pc).loop_end.is_some_and(|end| end > first);
    compilation.set_enclosing((0..first).rfind(is_around).map_or(Entry::Call, Entry::Loop));
    let line = prototype
        .chunk
        .debug_info
        .get_source_span(prototype.ip(first))
        .map_or(0, |it| it.start.line + 1);
    let name = format!("{}_line_{line}", if last.is_some() { "loop" } else { "function" });
    let live = &prototype.facts(first).live;
    loop {
        let (mut module, refusals) = (base.0.clone(), refused.len());
        let func = declare(&mut module, &name, live.count_ones(..));
        let mut ir = Builder::for_func(&mut module, func);
        let mut frame = Activation::new(&mut ir, function.clone());
        live.ones().zip(ir.params()).for_each(|(at, &param)| frame.registers[at] = param);
        frame.last_pc = last.unwrap_or(frame.last_pc);
        let (points, callees, code, callers, known) = Default::default();
        let unit = Compiled {
            declarations: base.1.clone(),
            points,
            callees,
            start: (prototype.clone(), compilation.entry()),
            code,
            handle: compilation.handle(),
        };
        let (budget, refused) = (calls::INLINING_BUDGET, &mut refused);
        let mut front = Front {
            ir,
            world,
            compilation,
            unit,
            frame,
            callers,
            budget,
            is_reached: true,
            known,
            restart: None,
            refused,
        };
        front.walk(first);
        for (block, result) in take(&mut front.frame.returns) {
            front.ir.switch_to(block);
            front.ir.ret(&result);
        }
        if front.refused.len() == refusals {
            let (function, draft) = (front.ir.finish()?, Rc::new(front.unit));
            return Ok(Translation { module, function, draft });
        }
    }
}

/// A unit takes its live registers over, so that it can drop one when the interpreter would.
fn declare(module: &mut Module, name: &str, registers: usize) -> Func {
    let convention = (0..registers).fold(Convention::standard(), Convention::with_owned_param);
    let decl = FuncDecl::new(name, &vec![Type::ANY; registers], &[Type::ANY]);
    module.add_func(decl.with_convention(convention)).expect("the name is new")
}

impl Activation {
    fn new(ir: &mut Builder, function: Rc<Function>) -> Self {
        let prototype = function.source().prototype.clone();
        let count = prototype
            .flow()
            .into_iter()
            .flatten()
            .fold(prototype.first_part(), |most, it| it.live.len().max(most));
        let (registers, last_pc) =
            (vec![ir.constant(Const::Tag(NULL)); count], prototype.instructions.len() - 1);
        let (record, state, edges, headers, returns) = Default::default();
        Self {
            function,
            prototype,
            pc: 0,
            last_pc,
            record,
            registers,
            state,
            edges,
            headers,
            returns,
        }
    }
}

/// Control flow and exits.
impl Front<'_> {
    fn facts(&self) -> &Facts {
        self.frame.prototype.facts(self.frame.pc)
    }

    fn walk(&mut self, first: usize) {
        let prototype = self.frame.prototype.clone();
        for pc in first..=self.frame.last_pc {
            (self.frame.pc, self.frame.state) = (pc, None);
            if let Some(mut edges) = self.frame.edges.remove(&pc) {
                edges.extend(self.leave_block(self.frame.registers.clone()));
                self.frame.registers = self.merge(edges, prototype.facts(pc).live.ones());
            }
            if !self.is_reached {
                continue;
            }
            self.frame.record = self.frame.function.record(pc);
            if self.frame.record.count() == 0 {
                self.exit(Reason::UnseenPath);
                continue;
            }
            if let Some(end) = prototype.facts(pc).loop_end {
                self.open_loop(end);
            }
            if self.compilation.forces_exits() {
                let state = self.guard_state();
                self.compilation.force_exits(&mut self.ir, state);
            }
            if self.instruction(&prototype.instructions[pc].0).is_none() {
                self.step();
            }
        }
    }

    /// Goes on in a block that nothing reaches, and gives the one that was open, if it is reached.
    fn leave_block<T>(&mut self, with: T) -> Option<(Block, T)> {
        let (left, next) = (self.ir.current_block(), self.ir.block());
        self.ir.switch_to(next);
        take(&mut self.is_reached).then_some((left, with))
    }

    fn resume_at(&mut self, block: Block, is_reached: bool) {
        self.ir.switch_to(block);
        self.is_reached = is_reached;
    }

    /// Joins the edges in a new block, which has a parameter for each live register that they differ in.
    fn merge(&mut self, edges: Vec<Edge>, live: impl Iterator<Item = usize>) -> Vec<Value> {
        let (block, mut merged) = (self.ir.block(), edges[0].1.clone());
        let differing: Vec<_> =
            live.filter(|&at| edges.iter().any(|it| it.1[at] != merged[at])).collect();
        for (from, registers) in &edges {
            self.ir.switch_to(*from);
            self.ir.jump(block, &Vec::from_iter(differing.iter().map(|&at| registers[at])));
        }
        for at in differing {
            let types = edges.iter().map(|edge| self.ir.function().type_of(edge.1[at]));
            let ty = types.reduce(|one, other| self.ir.module().join(one, other));
            merged[at] = self.ir.param(block, ty.expect("there is an edge"));
        }
        self.resume_at(block, true);
        merged
    }

    fn open_loop(&mut self, end: usize) {
        let (prototype, pc) = (self.frame.prototype.clone(), self.frame.pc);
        // An iterator changes in place, so its register keeps its value.
        let mut kept = None;
        if let IterNext { iterator, .. } = prototype.instructions[pc].0
            && self.tags(0).is_subset(tags([ITERATOR, RANGE, TUPLE]))
            && !self.frame.record.is_generic()
        {
            (self.frame.registers[usize::from(iterator)], kept) =
                (self.typed(0, ITERATOR), Some(iterator.into()));
        }
        let is_written = |at: &usize| (pc..=end).any(|pc| prototype.facts(pc).writes.contains(at));
        let carried: Vec<_> = prototype
            .facts(pc)
            .live
            .ones()
            .filter(|at| Some(*at) != kept && is_written(at))
            .collect();
        let header = self.ir.block();
        self.frame.headers.insert(pc, (header, carried.clone()));
        self.go_to(pc);
        carried
            .into_iter()
            .for_each(|at| self.frame.registers[at] = self.ir.param(header, Type::ANY));
        self.resume_at(header, true);
        self.frame.state = None;
    }

    fn go_to(&mut self, target: usize) {
        if let Some((header, carried)) = self.frame.headers.get(&target) {
            self.ir
                .jump(*header, &Vec::from_iter(carried.iter().map(|&at| self.frame.registers[at])));
            self.leave_block(());
        } else if target > self.frame.last_pc || target < self.frame.pc {
            let pc = replace(&mut self.frame.pc, target);
            self.exit(Reason::LoopEnd);
            self.frame.pc = pc;
        } else if let Some(edge) = self.leave_block(self.frame.registers.clone()) {
            self.frame.edges.entry(target).or_default().push(edge);
        }
    }

    /// Runs `taken`, which must leave its block, where the condition is `truth`, and goes on elsewhere.
    fn when(&mut self, condition: Value, truth: bool, taken: impl FnOnce(&mut Self)) {
        let ([side, next], was_reached) = ([(); 2].map(|()| self.ir.block()), self.is_reached);
        let [if_true, if_false] = if truth { [side, next] } else { [next, side] };
        self.ir.branch(condition, if_true, if_false);
        self.resume_at(side, was_reached);
        taken(self);
        self.resume_at(next, was_reached);
    }

    /// The values that `compute` gives for the side that the condition takes.
    fn choose<const N: usize>(
        &mut self,
        condition: Value,
        compute: impl Fn(&mut Self, bool) -> [Value; N],
    ) -> [Value; N] {
        let (mut edges, was_reached) = (Vec::new(), self.is_reached);
        let mut side = |this: &mut Self, truth| {
            let values = compute(this, truth).to_vec();
            edges.push((this.ir.current_block(), values));
        };
        self.when(condition, true, |this| side(this, true));
        side(self, false);
        let merged = self.merge(edges, 0..N);
        self.is_reached = was_reached;
        std::array::from_fn(|at| merged[at])
    }

    /// A frame for the current instruction: that of an exit with this token, or else of a call.
    fn with_frame<R>(
        &mut self,
        exit: Option<u64>,
        use_frame: impl FnOnce(&mut Builder, FrameData) -> R,
    ) -> R {
        let (prototype, pc, registers) = match &self.restart {
            Some(restart) => (&restart.prototype, restart.pc, &restart.registers),
            None => (&self.frame.prototype, self.frame.pc, &self.frame.registers),
        };
        let facts = prototype.facts(pc);
        let live: Vec<_> =
            if exit.is_some() { &facts.live } else { &facts.live_across }.ones().collect();
        let values: Vec<Operand> = live.iter().map(|&at| registers[at].into()).collect();
        let resume = if exit.is_some() { Resume::Before } else { Resume::after(None, None) };
        let frame =
            FrameData::new(self.unit.points.len() as u64).with_values(&values).with_resume(resume);
        self.unit.points.push(Rc::new(Point {
            prototype: prototype.clone(),
            pc,
            registers: live,
            exit,
        }));
        use_frame(&mut self.ir, frame)
    }

    fn exit_state(&mut self, reason: Reason) -> State {
        let token = self.compilation.add_exit(reason, &self.frame.function, self.frame.pc);
        self.with_frame(Some(token), |ir, frame| ir.state(frame))
    }

    fn guard_state(&mut self) -> State {
        let state = self.frame.state.unwrap_or_else(|| self.exit_state(Reason::Speculation));
        *self.frame.state.insert(state)
    }

    fn exit(&mut self, reason: Reason) {
        let state = self.exit_state(reason);
        self.ir.exit(state);
        self.leave_block(());
    }

    /// Notes a change to an object, or with none any other effect.
    fn note_effect(&mut self, object: Option<Value>) {
        if let Some(restart) = self
            .restart
            .as_ref()
            .filter(|it| object.is_none_or(|object| !it.fresh.contains(&object)))
        {
            self.refused.insert((Rc::as_ptr(&restart.prototype), restart.pc));
        }
    }

    /// The state of a call or a step, and the address of its point.
    fn call_state(&mut self) -> (State, Value) {
        self.note_effect(None);
        let state = self.with_frame(None, |ir, frame| ir.state(frame));
        (state, self.last_point())
    }

    fn last_point(&mut self) -> Value {
        self.ir.constant(Const::Ptr(self.unit.points.last().map_or(0, |it| Rc::as_ptr(it) as u64)))
    }

    /// Has the VM execute the current instruction.
    fn step(&mut self) {
        let ((state, point), facts) = (self.call_state(), self.facts().clone());
        let arguments = Vec::from_iter(
            [point].into_iter().chain(facts.reads.iter().map(|&at| self.frame.registers[at])),
        );
        let step = self.unit.declarations.operations.step[facts.writes.len()];
        let results: Vec<_> = self.ir.host(step, &arguments, Some(state)).collect();
        facts
            .writes
            .iter()
            .zip(&results[1..])
            .for_each(|(&at, &value)| self.frame.registers[at] = value);
        match facts.successors[..] {
            [target, _] => self.when(results[0], true, |this| this.go_to(target)),
            [] => _ = (self.ir.terminate(Op::Unreachable, &[], &[]), self.leave_block(())),
            _ => {}
        }
    }
}

/// Operands and objects.
impl Front<'_> {
    fn operand(&self, position: usize) -> Value {
        self.frame.registers[self.facts().reads[position]]
    }

    fn define(&mut self, value: Value) -> Option<()> {
        let register = self.facts().writes[0];
        self.frame.registers[register] = value;
        Some(())
    }

    fn certain_tags(&self, value: Value) -> TagSet {
        self.ir.module().possible_tags(self.ir.function().type_of(value))
    }

    /// The tags to expect of an operand: all, once speculation has failed at this instruction.
    fn tags(&self, position: usize) -> TagSet {
        let certain = self.certain_tags(self.operand(position));
        let seen = self.frame.record.get(position).map_or(certain, |it| it.tags & certain);
        match self.frame.record.is_generic() {
            true => TagSet::ALL,
            false => {
                if seen.is_empty() {
                    certain
                } else {
                    seen
                }
            }
        }
    }

    fn expects(&self, position: usize, tags: impl Into<TagSet>) -> bool {
        self.tags(position).is_subset(tags.into())
    }

    fn require(&mut self, value: Value, ty: Type) -> Value {
        if self.ir.module().is_subtype(self.ir.function().type_of(value), ty) {
            return value;
        }
        let state = self.guard_state();
        let guarded = self.ir.guard_type(value, ty, state);
        // The type has often chosen the code that follows, though no instruction there needs it.
        self.ir.emit(NewInst::new(Op::Rely(ty), &[guarded]));
        guarded
    }

    fn typed(&mut self, position: usize, tags: impl Into<TagSet>) -> Value {
        self.require(self.operand(position), Type::any(tags))
    }

    fn payload(&mut self, position: usize, tag: Tag) -> Value {
        let value = self.typed(position, tag);
        self.ir.unbox(tag, value)
    }

    fn guard(&mut self, cond: Cond, left: Value, right: impl Into<Const>) {
        let (right, state) = (self.ir.constant(right), self.guard_state());
        let holds = self.ir.compare(cond, left, right);
        self.ir.guard(holds, state);
    }

    fn boxed(&mut self, tag: Tag, payload: impl Into<Const>) -> Value {
        let payload = self.ir.constant(payload);
        self.ir.boxed(tag, payload)
    }

    /// None for a kind of value that code cannot hold as a constant.
    fn constant(&mut self, value: KValue) -> Option<Value> {
        let boxed = match (&value, tag_of(&value)) {
            (KValue::Null, _) => self.ir.constant(Const::Tag(NULL)),
            (&KValue::Bool(truth), _) => self.boxed(BOOL, truth),
            (&KValue::Number(KNumber::I64(number)), _) => self.boxed(INT, number),
            (&KValue::Number(KNumber::F64(number)), _) => self.boxed(FLOAT, number),
            (KValue::TemporaryTuple(it), _) => {
                self.boxed(TEMPORARY, i32::from_le_bytes([it.start, it.count, 0, 0]))
            }
            (KValue::Range(_), _) => return None,
            (_, tag) => {
                let (kind, module) = (self.world.callee(&value), self.ir.module_mut());
                let outside = self.unit.declarations.constant(module, value.clone(), kind);
                self.boxed(tag, Const::Outside(outside))
            }
        };
        self.known.insert(boxed, value);
        Some(boxed)
    }

    fn layout(&mut self, kind: &Kind) -> Layout {
        self.unit.declarations.layout(self.ir.module_mut(), kind)
    }

    /// Guards a value to be of this kind, and gives its `ref` and its fields.
    fn object(&mut self, value: Value, kind: &Kind) -> (Value, Vec<Field>) {
        let layout = self.layout(kind);
        let value = self.require(value, self.ir.module().layout_type(layout).with_repr(Repr::Any));
        let fields = self.ir.module().own_fields(layout).iter().copied();
        let fields =
            fields.filter(|&it| self.ir.module().field(it).role() == FieldRole::Plain).collect();
        (self.ir.unbox(kind.tag(), value), fields)
    }

    fn new_object(&mut self, kind: &Kind, required: &[Value]) -> Value {
        let layout = self.layout(kind);
        let object = self.ir.new_object(layout, required);
        let boxed = self.ir.boxed(kind.tag(), object);
        self.restart.iter_mut().for_each(|restart| _ = restart.fresh.insert(boxed));
        boxed
    }

    /// Calls Rust: for a result that has one of these tags, or with none to allocate or change a list.
    fn routine(&mut self, routine: Routine, arguments: &[Value], result: Option<TagSet>) -> Value {
        let operations = &self.unit.declarations.operations;
        let op = if result.is_some() { operations.compute } else { operations.change };
        let arguments =
            [&[self.ir.constant(Const::Ptr(routine as usize as u64))], arguments].concat();
        let given = self.ir.host(op, &arguments, None).next().expect("it has a result");
        result.map_or(given, |tags| self.ir.assume(given, Type::any(tags)))
    }
}
