//! Infers a function's summary from those of its callees, by a flow-insensitive points-to analysis.
//!
//! This file has a fixpoint loop of its own, because neither solver fits. There is no state for each
//! program point, only one abstract heap for the whole function, and nearly every instruction that
//! matters reads it. So a worklist would queue them all at each change to the heap. Sweeps in reverse
//! postorder do that same work without lists of uses, and usually end after two or three.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Summaries;
use super::places::{Callee, Heap, Places};
use super::summary::{May, Summary};
use super::usage::{Usage, Uses};
use crate::analysis::FirstUses;
use crate::ir::{
    Block, Const, EntitySet, Field, FieldRole, Frame, Func, Function, HeapClass, HostOp, Inst,
    Module, Op, Operand, ResultType, SideTable, Slot, SlotAccess, SlotSet, State, Value, ValueDef,
};

/// Code whose values still change after this many sweeps gets the worst summary.
const MAX_SWEEPS: usize = 32;
/// A set of slots with more ranges becomes one range, so that each call costs a bounded time.
const MAX_SLOT_RANGES: usize = 64;
const EVERYTHING: &[HeapClass] = &[HeapClass::ALL];

/// The code to summarize.
pub(super) struct Scope {
    /// In reverse postorder.
    pub(super) blocks: Vec<Block>,
    pub(super) inside: EntitySet<Block>,
    pub(super) inputs: Vec<Value>,
    /// The values that other blocks use.
    pub(super) outputs: Vec<Value>,
    pub(super) has_cycle: bool,
}

/// A summary, with the callees whose summaries it was built from.
pub(super) struct Inferred {
    pub(super) summary: Summary,
    pub(super) callees: Vec<Func>,
}

pub(super) struct Inference<'a> {
    summaries: &'a Summaries,
    module: &'a Module,
    function: &'a Function,
    scope: &'a Scope,
    heap: Heap,
    /// What each value may refer to.
    places: SideTable<Value, Places>,
    sites: FxHashMap<Inst, Places>,
    host_ops: FxHashMap<HostOp, Rc<Summary>>,
    /// The sites that make new objects. The site of a call may only hand back old ones.
    created: Places,
    returned: Places,
    /// The temporal mark, once the path taken may depend on an effect.
    control: Places,
    slots_read: SlotSet,
    slots_written: SlotSet,
    summary: Summary,
    converged: bool,
    /// The functions that this sweep has seen called.
    callees: Vec<Func>,
    /// The parts of frame states that this sweep has visited.
    first_uses: FirstUses,
    /// The frames that pin a value, or have a parent that does.
    pinning: EntitySet<Frame>,
    /// Whether the call being followed may exit through its frame state.
    call_may_exit: bool,
}

impl<'a> Inference<'a> {
    pub(super) fn new(
        summaries: &'a Summaries,
        module: &'a Module,
        function: &'a Function,
        scope: &'a Scope,
    ) -> Self {
        Self {
            summaries,
            module,
            function,
            scope,
            heap: Heap::default(),
            places: SideTable::new(),
            sites: FxHashMap::default(),
            host_ops: FxHashMap::default(),
            created: Places::NONE,
            returned: Places::NONE,
            control: Places::NONE,
            slots_read: SlotSet::new(),
            slots_written: SlotSet::new(),
            summary: Summary::nothing(),
            converged: false,
            first_uses: FirstUses::default(),
            call_may_exit: false,
            callees: Vec::new(),
            pinning: pinning_frames(function),
        }
    }

    /// Sweeps to a fixpoint. Each block visited is charged to `may_work`; if that refuses, the
    /// summary is the worst.
    pub(super) fn run(&mut self, may_work: &mut dyn FnMut(usize) -> bool) -> Inferred {
        self.places.reset(self.function.value_bound());
        let inputs: Vec<_> = self.scope.inputs.iter().map(|&input| self.add_input(input)).collect();
        self.add_sites();
        self.converged =
            (0..MAX_SWEEPS).map_while(|_| self.sweep(may_work)).any(|changed| !changed);
        let callees = std::mem::take(&mut self.callees);
        if !self.converged {
            return Inferred { summary: Summary::worst().clone(), callees };
        }
        let returned = self.heap.reach(self.returned);
        self.heap.note(returned, Uses::RETURNED, &[], &[]);
        let mut summary = std::mem::replace(&mut self.summary, Summary::nothing());
        summary.params = inputs.into_iter().map(|input| self.heap.usage(input)).collect();
        summary.rest = Usage::captured();
        summary.slots = SlotAccess::none()
            .with_reads(self.slots_read.clone())
            .with_may_write(self.slots_written.clone());
        summary.may.diverge |= self.scope.has_cycle;
        summary.returns_created =
            !((self.returned & self.created) - self.heap.captured()).is_empty();
        summary.returns_temporal = !(returned & Places::TEMPORAL).is_empty();
        Inferred { summary: summary.finish(), callees }
    }

    pub(super) fn is_temporal(&self, value: Value) -> bool {
        !self.converged || !(self.heap.reach(self.of(value)) & Places::TEMPORAL).is_empty()
    }

    fn add_input(&mut self, input: Value) -> Places {
        let place = if self.is_object(input) { self.heap.add_input() } else { Places::NONE };
        self.places[input] = place;
        place
    }

    fn add_sites(&mut self) {
        let function = self.function;
        for inst in self.scope.blocks.iter().flat_map(|&block| function.insts(block)) {
            let code = match function.op(inst) {
                Op::New(_) => function.code_of_new(inst, self.module),
                op if op.is_call() && function.results(inst).any(|it| self.is_object(it)) => None,
                _ => continue,
            };
            self.sites.insert(inst, self.heap.add_site(code));
        }
    }

    /// Says whether anything changed, or `None` if `may_work` has said no.
    fn sweep(&mut self, may_work: &mut dyn FnMut(usize) -> bool) -> Option<bool> {
        let (function, scope) = (self.function, self.scope);
        let control = self.control;
        self.heap.changed = false;
        self.first_uses.clear(function);
        self.callees.clear();
        for &block in &scope.blocks {
            let steps = function.insts(block).map(|inst| self.inst(inst)).fold(0, |n, ()| n + 1);
            may_work(steps).then_some(())?;
            for &edge in function.edges(block) {
                let target = function.target(edge);
                if scope.inside.contains(target) {
                    for (&param, &arg) in
                        function.params(target).iter().zip(function.edge_args(edge))
                    {
                        let grew = self.define(param, self.of(arg) | self.control);
                        self.heap.changed |= grew && scope.has_cycle;
                    }
                }
            }
        }
        for &output in &scope.outputs {
            self.returned |= self.of(output);
            self.heap.expose(self.heap.reach(self.of(output)));
        }
        Some(self.heap.changed || self.control != control)
    }

    /// Whether a value may be an object. A type that a guard could have given does not count, since
    /// `guard_relax` may widen it after a caller has been optimized by this summary.
    fn is_object(&self, value: Value) -> bool {
        let (module, function) = (self.module, self.function);
        let may_widen = || match function.def(value) {
            ValueDef::Const(_) => false,
            ValueDef::Param(block, _) => block != function.entry(),
            ValueDef::Result(inst, position) => match function.op(inst) {
                Op::GuardType(_) | Op::GuardValue | Op::Assume(_) => true,
                Op::Select | Op::Box(_) | Op::Unbox(_) | Op::GetStack(..) => true,
                Op::Host(op, _) => {
                    matches!(module.host_op(op).results()[position], ResultType::Like(_))
                }
                _ => false,
            },
        };
        module.may_be_object(function.type_of(value))
            || (function.repr(value).is_managed() && may_widen())
    }

    fn of(&self, value: Value) -> Places {
        match self.function.as_const(value) {
            Some(Const::Outside(_)) => Places::OUTSIDE,
            _ => self.places[value],
        }
    }

    /// Says whether the value may now refer to more.
    fn define(&mut self, value: Value, places: Places) -> bool {
        let places = if self.is_object(value) { places } else { places & Places::TEMPORAL };
        let known = &mut self.places[value];
        let grew = !(places - *known).is_empty();
        *known |= places;
        grew
    }

    fn inst(&mut self, inst: Inst) {
        let (module, function) = (self.module, self.function);
        let (op, args) = (function.op(inst), function.args(inst));
        let all_args = args.iter().fold(Places::NONE, |all, &arg| all | self.of(arg));
        let mut result = all_args & Places::TEMPORAL;
        if op.is_call() {
            result |= self.call(inst);
        } else {
            if op.slot().is_some() {
                self.touch_slots(&function.slot_access(inst, module), Slot::from_index(0));
            }
            result |= self.operation(inst, all_args);
            if let Some(state) = function.state_of(inst) {
                self.exit(state);
            }
        }
        for value in function.results(inst) {
            self.define(value, result);
        }
    }

    /// Returns what the result may refer to.
    fn operation(&mut self, inst: Inst, all_args: Places) -> Places {
        let (module, function) = (self.module, self.function);
        let (op, args) = (function.op(inst), function.args(inst));
        let first = args.first().map_or(Places::NONE, |&arg| self.of(arg));
        let effects = function.effects(inst, module);
        let from_outside = Places::OUTSIDE | Places::TEMPORAL;
        match op {
            Op::Select | Op::Box(_) | Op::BoxPair(_) | Op::Unbox(_) => return all_args,
            Op::Assume(_) | Op::GuardType(_) | Op::GuardValue => return all_args,
            Op::New(layout) => {
                let site = self.sites[&inst];
                for (field, &arg) in module.given_fields(layout).zip(args) {
                    self.heap.store(site, Some(field), self.of(arg));
                }
                self.created |= site;
                self.summary.may.allocate = true;
                self.summary.may.act |= module.layout(layout).is_never_virtual();
                return site;
            }
            Op::Load(field) | Op::LoadElement(field) | Op::HasField(field) => {
                return self.load(first, field);
            }
            Op::HasLayout(_) | Op::IsFrozen if !effects.reads().is_empty() => {
                self.read(first, effects.reads());
                return Places::TEMPORAL;
            }
            Op::Store(_)
            | Op::StoreElement(_)
            | Op::Fill(_)
            | Op::AddField(_)
            | Op::RemoveField(_) => {
                self.write(first, effects.writes());
                let stored = args[1..].last().map_or(Places::NONE, |&value| self.of(value));
                let marks = all_args & Places::TEMPORAL | self.control;
                self.heap.store(first, op.field(), stored | marks);
            }
            Op::Copy(field, source) => {
                let copied = self.load(self.of(args[2]), source);
                self.write(first, effects.writes());
                let marks = all_args & Places::TEMPORAL | self.control;
                self.heap.store(first, Some(field), copied | marks);
            }
            Op::SetLayout(_) | Op::Freeze => {
                self.write(first, effects.writes());
                self.heap.store(first, None, self.control);
            }
            Op::KeepAlive => {
                self.read(self.heap.reach(first), EVERYTHING);
                self.summary.may.act = true;
            }
            Op::LoadGlobal(_) | Op::LoadRaw(..) | Op::GetStack(..) | Op::Catch => {
                self.summary.reads.extend(effects.reads());
                return from_outside;
            }
            Op::StoreGlobal(_) | Op::StoreRaw(..) | Op::PutStack(_) | Op::Throw => {
                self.summary.writes.extend(effects.writes());
                self.summary.may.throw |= op == Op::Throw;
                self.heap.capture(all_args);
            }
            Op::LoadWeak(_) | Op::StoreWeak(_) => {
                self.summary.reads.extend(effects.reads());
                self.summary.writes.extend(effects.writes());
                self.heap.capture(all_args);
                return from_outside;
            }
            Op::CheckBounds | Op::Checked(_) | Op::CheckedUnsigned(_) => {
                match function.handler(inst) {
                    Some(_) => self.throw(inst, all_args & Places::TEMPORAL),
                    None => self.summary.may.trap |= function.state_of(inst).is_none(),
                }
            }
            Op::Trap => self.summary.may.trap = true,
            Op::Branch | Op::Switch => self.control |= all_args & Places::TEMPORAL,
            Op::Return if !args.is_empty() => self.returned |= all_args | self.control,
            _ => {}
        }
        Places::NONE
    }

    fn load(&mut self, objects: Places, field: Field) -> Places {
        let decl = self.module.field(field);
        self.read(objects, &[decl.class()]);
        let loaded = self.heap.load(objects, field, self.module.may_be_object(decl.ty()));
        if decl.is_mutable() && objects.is_shared() { loaded | Places::TEMPORAL } else { loaded }
    }

    fn read(&mut self, objects: Places, classes: &[HeapClass]) {
        self.heap.note(objects, Uses::READ, classes, &[]);
        if objects.is_shared() {
            self.summary.reads.extend(classes);
        }
    }

    fn write(&mut self, objects: Places, classes: &[HeapClass]) {
        self.heap.note(objects, Uses::WRITTEN, &[], classes);
        if objects.is_shared() {
            self.summary.writes.extend(classes);
        }
    }

    fn touch_slots(&mut self, access: &SlotAccess, base: Slot) {
        if !access.is_none() {
            add_slots(&mut self.slots_read, &access.reads().shifted(base));
            add_slots(&mut self.slots_written, &access.may_write().shifted(base));
            add_slots(&mut self.slots_written, &access.writes().shifted(base));
        }
    }

    /// `cause` has the temporal mark if it takes an effect to decide whether the instruction throws.
    fn throw(&mut self, inst: Inst, cause: Places) {
        match self.function.handler(inst) {
            Some((_, handler)) if self.scope.inside.contains(handler) => self.control |= cause,
            _ => self.summary.may.throw = true,
        }
    }

    fn exit(&mut self, state: State) {
        let function = self.function;
        let mut first_uses = std::mem::take(&mut self.first_uses);
        for frame in first_uses.new_frames(function, state) {
            add_slots(&mut self.slots_read, function.frame(frame).live());
        }
        let (mut held, mut pinned) = (Places::NONE, Places::NONE);
        first_uses.for_each_operand(function, state, |operand| match operand {
            Operand::Value(value) => held |= self.of(value),
            Operand::Pinned(value) => pinned |= self.of(value),
            Operand::Virtual(_) => {}
        });
        self.first_uses = first_uses;
        self.heap.capture(pinned);
        self.hold(held);
        self.summary.reads.extend(EVERYTHING);
        self.summary.may.exit = true;
    }

    /// An exit hands these to the host's interpreter.
    fn hold(&mut self, held: Places) {
        self.heap.note(self.heap.reach(held), Uses::HELD, EVERYTHING, &[]);
    }
}

fn pinning_frames(function: &Function) -> EntitySet<Frame> {
    let mut pinning = EntitySet::new();
    // A frame is made after its parent.
    for frame in (0..function.frame_bound()).map(Frame::from_index) {
        let data = function.frame(frame);
        if data.parent().is_some_and(|parent| pinning.contains(parent))
            || data.values().iter().any(|operand| matches!(operand, Operand::Pinned(_)))
        {
            pinning.insert(frame);
        }
    }
    pinning
}

fn add_slots(slots: &mut SlotSet, more: &SlotSet) {
    slots.union_with(more);
    if !more.is_empty() && slots.ranges().nth(MAX_SLOT_RANGES).is_some() {
        let hull = slots.ranges().reduce(|first, last| first.start..last.end);
        *slots = SlotSet::range(hull.expect("it has ranges"));
    }
}

/// Calls. Each method returns what the call's results may be or reach.
impl Inference<'_> {
    fn call(&mut self, inst: Inst) -> Places {
        let (module, function) = (self.module, self.function);
        let args = function.args(inst);
        let aliases = match function.op(inst) {
            Op::Host(host_op, _) => {
                let declare = || Rc::new(Summary::declared(module.host_op(host_op)));
                let summary = self.host_ops.entry(host_op).or_insert_with(declare).clone();
                let slots = function.slot_access(inst, module);
                self.touch_slots(&slots, Slot::from_index(0));
                let mark = if slots.is_none() { Places::NONE } else { Places::TEMPORAL };
                self.enter(inst, &summary, args) | mark
            }
            Op::Call(callee, _) => self.call_known(inst, callee, args),
            Op::CallClosure(code, _) if module.field(code).role() == FieldRole::Code => {
                self.call_closure(inst, code)
            }
            op => match (op, function.as_const(args[0])) {
                (Op::CallIndirect(_), Some(Const::Func(callee))) => {
                    self.call_known(inst, callee, &args[1..])
                }
                _ => {
                    let load = function
                        .defining_inst(args[0])
                        .filter(|&it| function.op(it).field().is_some());
                    let holder = load.map_or(args[0], |load| function.args(load)[0]);
                    self.summary.calls_given_code |= self.of(holder).is_given();
                    self.enter(inst, Summary::worst(), args)
                }
            },
        };
        // The results may be new objects that hold the aliases, in any arrangement.
        let site = self.sites.get(&inst).copied().unwrap_or_default();
        let results = site | aliases | Places::OUTSIDE;
        self.heap.store(site, None, results);
        // The call's exit takes its results along, whether or not the code here uses them.
        if std::mem::take(&mut self.call_may_exit) {
            self.hold(results);
        }
        results
    }

    fn call_known(&mut self, inst: Inst, callee: Func, args: &[Value]) -> Places {
        self.callees.push(callee);
        self.enter(inst, self.summaries.of_call(callee, self.function.state_of(inst)), args)
    }

    fn call_closure(&mut self, inst: Inst, code: Field) -> Places {
        let args = self.function.args(inst);
        let closures = self.of(args[0]);
        self.load(closures, code);
        self.summary.calls_given_code |= closures.is_given();
        let mut aliases = Places::NONE;
        for closure in closures.each() {
            aliases |= match self.heap.callee(closure) {
                Callee::Known(callee) => self.call_known(inst, callee, args),
                Callee::Given | Callee::Unknown => {
                    self.enter(inst, Summary::worst(), &args[1..]) | self.call_back(closure)
                }
            };
        }
        aliases
    }

    /// Adds all that a callee does to the summary.
    fn enter(&mut self, inst: Inst, callee: &Summary, args: &[Value]) -> Places {
        let function = self.function;
        self.summary.reads.extend(callee.reads());
        self.summary.writes.extend(callee.writes());
        self.summary.may.add(May { throw: false, ..callee.may });
        if let Some(base) = function.op(inst).callee_base() {
            self.touch_slots(callee.slots(), base);
        }
        if callee.may.throw {
            self.throw(inst, Places::TEMPORAL);
        }
        if let Some(state) = function.state_of(inst) {
            // The host may look at a pinned value without an exit.
            let pins = self.pinning.contains(function.state(state).frame());
            if callee.may.exit || callee.may.act || pins {
                self.exit(state);
                self.call_may_exit = true;
            }
        }
        if callee.returns_created {
            self.created |= self.sites.get(&inst).copied().unwrap_or_default();
        }
        let mut aliases = if callee.returns_temporal { Places::TEMPORAL } else { Places::NONE };
        let mut called = Places::NONE;
        for (position, &arg) in args.iter().enumerate() {
            let reached = self.heap.reach(self.of(arg));
            self.summary.calls_given_code |= callee.calls_given_code && reached.is_given();
            aliases |= reached & Places::TEMPORAL;
            aliases |= self.pass(self.of(arg), callee.param(position), &mut called);
        }
        aliases | self.call_back(called)
    }

    /// Applies a callee's usage of a parameter to `objects`, and adds those that it calls to `called`.
    fn pass(&mut self, objects: Places, usage: &Usage, called: &mut Places) -> Places {
        let mut aliases = Places::NONE;
        for (objects, uses) in [(objects, usage.own), (self.heap.beyond(objects), usage.reached)] {
            if uses == Uses::CAPTURED {
                self.heap.capture(objects);
                continue;
            }
            let direct = uses.without(Uses::RETURNED | Uses::CALLED);
            let when = |wanted, classes| if uses.contains(wanted) { classes } else { &[][..] };
            let (reads, writes) =
                (when(Uses::READ, usage.reads()), when(Uses::WRITTEN, usage.writes()));
            self.heap.note(objects, direct, reads, writes);
            if uses.contains(Uses::WRITTEN) {
                self.heap.expose(objects);
            }
            if uses.contains(Uses::RETURNED) {
                aliases |= self.heap.reach(objects);
            }
            if uses.contains(Uses::CALLED) {
                *called |= objects;
            }
        }
        for (field, inner) in usage.bindings() {
            let loaded = self.heap.load(objects, field, true);
            aliases |= self.pass(loaded, inner, called);
        }
        aliases
    }

    /// Applies what calling these closures does to the closures themselves. The method that calls
    /// this has already accounted for the other arguments and the effects.
    fn call_back(&mut self, mut closures: Places) -> Places {
        let (mut aliases, mut done) = (Places::NONE, Places::NONE);
        while let Some(closure) = (closures - done).each().next() {
            done |= closure;
            match self.heap.callee(closure) {
                Callee::Known(code) => {
                    let usage = self.summaries.of_call(code, None).param(0);
                    aliases |= self.pass(closure, usage, &mut closures);
                }
                Callee::Given => {
                    self.heap.note(closure, Uses::CALLED, &[], &[]);
                    aliases |= self.heap.reach(closure);
                }
                Callee::Unknown => self.heap.capture(closure),
            }
        }
        aliases
    }
}
