//! From bytecode and its profile to IR.
//!
//! The translation is naive on purpose. Every register access is a `get_stack` or a `put_stack`,
//! every value is boxed, every load is guarded to the types that it has had, and every use guards
//! again for what it needs. The library removes what is redundant.
//!
//! An instruction's translation may fork. Each path that gets through records an [`End`], and
//! `walk.rs` connects the ends to what follows. A path writes registers only after its last guard,
//! because an exit resumes before the instruction.

mod activation;
mod allocation;
mod arguments;
mod arithmetic;
mod builtins;
mod calls;
mod closing;
mod comparison;
mod constants;
mod emit;
mod handlers;
mod hints;
mod inlining;
mod iteration;
mod leaves;
mod light;
mod lists;
mod lookups;
mod loops;
mod protected;
mod records;
mod recursion;
mod registers;
mod select;
mod spans;
mod steps;
mod stores;
mod strings;
mod tables;
mod tail_calls;
mod trips;
mod varargs;
mod versions;
mod walk;

use std::rc::Rc;

use activation::{Activation, Top};
use arguments::Received;
use hints::Hints;
use iteration::Histories;
use light::{Sealing, StepCounts};
use rustc_hash::FxHashMap;
use stores::TableUse;
use unheap::ir::{Block, Builder, Error, Inst, Module, Repr, SlotInfo, State, Type};
use unheap_jit::{Compilation, Entry, Reason, Translation};
use versions::Findings;

use crate::access::Accesses;
use crate::bytecode::{Op, Pc};
use crate::declarations::Declarations;
use crate::function::Functions;
use crate::language::{Function, Lua};
use crate::library::Library;
use crate::profile::Site;
use crate::record::{Record, Signature};
use crate::source::FunctionId;
use crate::unit::{Exit, Step, Unit};
use crate::versions::Expectation;
use crate::vm::{Proto, Thread, tag};

/// What every translation reads.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) thread: Thread,
    pub(crate) library: &'a Library,
    pub(crate) functions: &'a Functions,
    pub(crate) common: &'a (Module, Declarations),
    pub(crate) compilation: &'a Compilation<Lua>,
    pub(crate) is_paced: bool,
    /// Whether the unit is to be machine code.
    pub(crate) is_native: bool,
    pub(crate) counts_bytecodes: bool,
}

/// A path that has got through an instruction.
#[derive(Clone, Copy)]
struct End {
    block: Block,
    pc: Pc,
    top: Top,
}

struct Translator<'a> {
    context: Context<'a>,
    builder: Builder<'a>,
    declarations: Declarations,
    accesses: Accesses,
    frame: Activation,
    hints: Hints,
    /// The functions being inlined, outermost first, with those that a tail call replaced.
    inlining: Vec<FunctionId>,
    /// The bytecodes of the last inlined copy of each function, with all that it inlines.
    copy_sizes: FxHashMap<FunctionId, usize>,
    /// The functions that are not inlined under `pcall`, since they have been found to need the VM.
    with_steps: Vec<FunctionId>,
    functions: Vec<FunctionId>,
    steps: Vec<Step>,
    exits: Vec<Exit>,
    extent: usize,
    /// Every bytecode translated so far.
    origins: Vec<(FunctionId, Pc)>,
    allocates: bool,
    budgeted_bytes: usize,
    table_use: TableUse,
    histories: Histories,
    has_loop: bool,
    /// The function whose direct calls enter the unit.
    entry_function: Option<FunctionId>,
    /// Whether that function calls itself.
    is_recursive: bool,
    sealing: Option<Sealing>,
    step_counts: StepCounts,
    /// The light calls of the unit itself.
    recursive_calls: Vec<Inst>,
    records: Vec<Rc<Record>>,
    /// Whether the unit has an entry for arguments that come as parts.
    takes_parts: bool,
    /// While that is translated, the tables that it has built from them.
    received: Vec<Received>,
    receivers: Vec<FunctionId>,
    /// The first of the `origins` that belongs to the body being translated.
    body_start: usize,
    /// Whether that body is for whole arguments, and the other passes parts in all its calls of the unit.
    is_side_entry: bool,
    expectations: Vec<Expectation>,
    findings: Findings,
}

/// What comes of a translation.
pub(crate) enum Outcome {
    Ready(Box<Translation<Unit>>),
    /// The entry is to be translated again when these callees have been profiled.
    NeedsProfiles(Vec<Proto>),
}

/// Translates the code that starts at `entry`. It takes no argument, and returns a status of the VM.
pub(crate) fn translate(
    context: Context<'_>,
    function: &Rc<Function>,
    entry: Entry,
) -> Result<Outcome, Error> {
    let is_version = function.versions.are_for(entry)
        && !function.versions.is_last(context.compilation.function());
    let kind = if is_version { Kind::Version } else { Kind::General };
    let (mut translation, mut findings) = translate_as(context, function, kind)?;
    // A long loop in which calls remain may do better with versions.
    if let Entry::Loop(head) = entry
        && !translation.draft.steps.is_empty()
        && function.versions.may_start()
        && versions::is_long(function, head)
    {
        let version;
        (version, findings) = translate_as(context, function, Kind::Version)?;
        if findings.needs_versions {
            crate::versions::start(function, head);
            translation = version;
        }
    }
    Ok(match findings.cold_callees.is_empty() {
        true => Outcome::Ready(translation.into()),
        false => Outcome::NeedsProfiles(findings.cold_callees),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    General,
    /// For the callees of the run that is in progress; see `versions.rs`.
    Version,
}

fn translate_as(
    context: Context<'_>,
    function: &Rc<Function>,
    kind: Kind,
) -> Result<(Translation<Unit>, Findings), Error> {
    let mut lessons = Lessons::default();
    loop {
        if let Some(translated) = translate_knowing(context, function, kind, &mut lessons)? {
            return Ok(translated);
        }
    }
}

/// What earlier translations of a unit have found.
#[derive(Default)]
struct Lessons {
    table_use: TableUse,
    /// `None` until it is settled.
    sealing: Option<Option<Sealing>>,
    with_steps: Vec<FunctionId>,
    /// The function's own, once its code has been found to be sealed.
    signature: Option<Rc<Signature>>,
}

/// Gives `None` if there is a lesson for another try: a loop may carry a table to a store that was
/// translated without knowing of it, `sealing` or `signature` is found or proves wrong, or a protected call
/// has a step.
fn translate_knowing(
    context: Context<'_>,
    function: &Rc<Function>,
    kind: Kind,
    Lessons { table_use, sealing, with_steps, signature }: &mut Lessons,
) -> Result<Option<(Translation<Unit>, Findings)>, Error> {
    let entry = context.compilation.entry();
    let (mut module, declarations) = context.common.clone();
    let pc = function.start(entry);
    let builder = Builder::new(&mut module, function.proto().place(pc), &[], &[Type::I32]);
    let (frame, proto) = (Activation::outermost(function, entry), function.proto());
    let parameters = (entry == Entry::Call && !proto.is_vararg()).then(|| proto.parameter_count());
    let mut translator = Translator {
        context,
        builder,
        declarations,
        accesses: Accesses::default(),
        extent: frame.end(),
        frame,
        hints: Hints::default(),
        inlining: vec![function.id()],
        copy_sizes: FxHashMap::default(),
        with_steps: with_steps.clone(),
        functions: vec![function.id()],
        steps: Vec::new(),
        exits: Vec::new(),
        origins: Vec::new(),
        allocates: false,
        budgeted_bytes: 0,
        histories: Histories::new(table_use.walks_tables),
        table_use: std::mem::take(table_use),
        has_loop: false,
        entry_function: parameters.map(|_| function.id()),
        is_recursive: parameters.is_some() && recursion::is_recursive(function),
        sealing: sealing.flatten(),
        step_counts: StepCounts::default(),
        recursive_calls: Vec::new(),
        records: Vec::new(),
        takes_parts: signature.is_some(),
        received: Vec::new(),
        receivers: Vec::new(),
        body_start: 0,
        is_side_entry: false,
        expectations: Vec::new(),
        findings: Findings::default(),
    };
    translator.describe_slots(signature.as_ref().map_or(0, |it| it.part_count()));
    if let Some(signature) = signature.as_ref().and_then(|_| translator.usable_signature(function))
    {
        translator.translate_for_parts(&signature);
    }
    let live_top = translator.enter(entry);
    if kind == Kind::Version {
        translator.start_paths();
    }
    translator.walk(pc);
    if translator.with_steps.len() > with_steps.len() {
        *with_steps = translator.with_steps;
        return Ok(None);
    }
    let is_sealed = parameters.is_some() && translator.step_counts.light == translator.steps.len();
    if let Some(refused) = signature.take_if(|_| !is_sealed) {
        refused.is_refused.set(true);
        return Ok(None);
    }
    let next_sealing = match *sealing {
        None => translator.find_sealing(function).map(Some),
        Some(Some(_)) if !is_sealed => Some(None),
        Some(_) => None,
    };
    let may_take_parts = signature.is_none() && next_sealing.map_or(is_sealed, |it| it.is_some());
    let found = may_take_parts.then(|| translator.usable_signature(function)).flatten();
    let was_late = translator.has_loop && translator.table_use.was_learned_late;
    if next_sealing.is_some() || found.is_some() || was_late {
        *signature = found.or(signature.take());
        *sealing = next_sealing.or(*sealing);
        *table_use = translator.table_use.foreseen();
        return Ok(None);
    }

    let Translator {
        builder,
        declarations,
        accesses,
        steps,
        exits,
        origins,
        functions,
        extent,
        allocates,
        recursive_calls,
        records,
        takes_parts,
        receivers,
        expectations,
        findings,
        ..
    } = translator;
    let (mut function, handle) = (builder.finish()?, Box::new(context.compilation.handle()));
    light::narrow_effects(&mut module, &mut function, &recursive_calls)?;
    let (steps, exits) = (steps.into(), exits.into());
    let unit = Unit {
        declarations,
        accesses,
        steps,
        exits,
        origins,
        functions,
        extent,
        live_top,
        parameters,
        is_sealed,
        takes_parts,
        receivers,
        records,
        expectations,
        handle,
        allocates,
    };
    Ok(Some((Translation { module, function, draft: unit }, findings)))
}

impl Translator<'_> {
    /// Says which slots have values on entry. Up to `parts` parts of tables may follow the parameters.
    fn describe_slots(&mut self, parts: usize) {
        let mut initialized = self.frame.live_slots(self.frame.pc);
        let first = self.frame.index(self.frame.function.proto().parameter_count());
        initialized.insert_range(first..first + parts);
        let slots = SlotInfo::new(0).with_initialized(initialized);
        self.builder.set_slots(slots.with_format(Repr::Any));
        self.builder.set_frequency(self.builder.current_block(), 1.0);
    }

    /// Takes over the interpreter's frame, and returns the first dead slot.
    fn enter(&mut self, entry: Entry) -> usize {
        let (function, pc) = (Rc::clone(&self.frame.function), self.frame.pc);
        let (live, captured) = (function.flow().live(pc), function.flow().captured(pc));
        let closure = self.get_slot(0);
        let closure = self.builder.assume(closure, Type::any(tag::LUA_FUNCTION));
        self.frame.closure = Some(self.builder.unbox(tag::LUA_FUNCTION, closure));
        captured.iter().for_each(|register| self.adopt_cell(register));

        let seen = self.context.compilation.function().entry_tags(entry);
        let state = self.exit_state(Reason::EntryType, pc, pc);
        for register in live.without(captured).iter() {
            if let Some(&tags) = seen.get(register).filter(|tags| !tags.is_empty()) {
                self.builder.guard_stack(self.frame.slot(register), Type::any(tags), state);
            }
        }
        1 + function.flow().occupied(pc)
    }

    /// The profile of the instruction being translated.
    fn site(&self) -> Site {
        self.frame.function.record(self.frame.pc)
    }

    /// The state for the instruction's own guards.
    fn state(&mut self) -> State {
        let pc = self.frame.pc;
        let state =
            self.frame.state.unwrap_or_else(|| self.exit_state(Reason::Speculation, pc, pc));
        *self.frame.state.insert(state)
    }

    /// Has the unit discarded when this function is freed.
    fn include(&mut self, function: FunctionId) {
        if !self.functions.contains(&function) {
            self.functions.push(function);
        }
    }

    fn instruction(&mut self, op: Op) {
        match op {
            Op::Move { target, source } => {
                let value = self.operand(source);
                self.finish_load(target, value);
            }
            Op::Clear { first, count } => {
                let nil = self.builder.constant(tag::NIL);
                (first..first + count).for_each(|register| self.set(register, nil));
                self.fall_through();
            }
            Op::SetUpvalue { index, source } => self.set_upvalue(index, source),
            Op::Get { target, object, key } => self.get_entry(target, object, key, false),
            Op::GetMethod { target, object, key } => self.get_entry(target, object, key, true),
            Op::Set { object, key, value } => self.set_entry(object, key, value),
            Op::NewTable { target, array_size, hash_size } => {
                self.new_table(target, array_size, hash_size);
            }
            Op::SetList { table, count, offset } => self.set_list(table, count, offset),
            Op::Length { target, source } => self.length(target, source),
            Op::Arithmetic { target, on_numbers, written } => {
                self.arithmetic(target, on_numbers, written);
            }
            Op::Not { target, source } => {
                let value = self.get(source);
                let is_falsy = self.is(value, tag::falsy());
                let negation = self.boolean(is_falsy);
                self.finish_with(target, negation);
            }
            Op::Concat { first, count } => self.concatenate(first, count),
            Op::Jump { target } => self.go_to(target),
            Op::Compare { relation, left, right, targets } => {
                self.comparison(relation, left, right, targets);
            }
            Op::Test { source, targets } => self.test(source, targets),
            Op::TestSet { target, source, when, jump } => self.test_set(target, source, when, jump),
            Op::Call { function, arguments, results } => self.call(function, arguments, results),
            Op::TailCall { function, arguments } => self.tail_call(function, arguments),
            Op::Return { first, count } => self.return_values(first, count),
            Op::Vararg { first, count } => self.varargs(first, count),
            Op::ForPrepare { base, after } => self.for_prepare(base, after),
            Op::ForLoop { base, body } => self.for_loop(base, body),
            Op::IteratePrepare { base, call } => self.iterate_prepare(base, call),
            Op::IterateCall { base, results } => self.iterate_call(base, results),
            Op::IterateLoop { base, body } => self.iterate_loop(base, body),
            Op::Closure { target, child } => self.closure(target, child),
            Op::Close { first } => {
                self.close_from(first);
                self.fall_through();
            }
            Op::MarkToBeClosed { register } => {
                self.mark_to_close(register);
                self.fall_through();
            }
            Op::Skip => self.exit(Reason::Unsupported),
        }
    }
}
