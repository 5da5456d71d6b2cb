//! From register bytecode and its profile to IR, and from an exit back to the interpreter's frames.
//!
//! A host says what each instruction reads and writes, in a [`Flow`], and implements [`Bytecode`] to give
//! the code of one instruction. The [`Translator`] does the rest: registers become SSA values, jump
//! targets become blocks, and guards get frame states with just the live registers, through inlined calls
//! too. A [`Map`] then tells where each frame of an exit resumes.
//!
//! That works with any lowering. For a runtime that a [catalog](unheap_cranelift::catalog) describes,
//! [`Native`] and [`Engine`] also lower, link and run the code. `docs/registers.md` is the manual.

#[cfg(feature = "catalog")]
mod calls;
mod control;
#[cfg(feature = "catalog")]
mod engine;
mod flow;
mod inlining;
mod map;
mod numbers;
#[cfg(feature = "catalog")]
mod objects;
mod restart;
mod sites;
mod speculation;

use std::collections::BTreeMap;
use std::fmt;
use std::mem::take;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unheap::ir::{
    BinaryOp, Block, Builder, Cond, Const, Convention, Func, FuncDecl, Module, State, Tag, Type,
    Value,
};

#[cfg(feature = "catalog")]
pub use self::engine::{Compiled, Engine, Frame, Native};
pub use self::flow::{Flow, Usage};
pub use self::map::{Map, Position};
pub use self::numbers::Numbers;
#[cfg(feature = "catalog")]
pub use self::objects::Object;
use self::restart::{Progress, Restart};
pub use self::sites::{Operand, Operands, SeenTags, shape_of};
use crate::{Compilation, Entry, Error, Function, Language, Record, Translation};

/// A language whose instructions work on registers that each hold an `any`.
///
/// Implement it for the JIT's own state, which the translator then lends to each instruction.
pub trait Bytecode: Language<Source = Rc<<Self as Bytecode>::Prototype>, Site: SeenTags> {
    /// A function's bytecode. Units keep it alive, so it must not hold its own [`Function`].
    type Prototype;
    /// What the host adds to a unit's module as it translates, if anything.
    type Declarations;

    /// How many instructions a unit may inline in all, counting those that have been seen to run.
    const INLINING_BUDGET: usize = 600;
    /// The most of them that one callee may have.
    const MAX_INLINED: usize = 150;
    /// How many inlined calls may be in progress. Only a restartable instruction inlines a recursive one.
    const MAX_INLINING_DEPTH: usize = 8;

    /// The flow of a function. It is asked only of one that is compiled, inlined or called directly.
    fn flow(prototype: &Self::Prototype) -> &Flow;

    /// The module with which a unit starts.
    fn declarations(&self) -> (Module, Self::Declarations);

    /// Appends the code of the translator's current instruction, which has been seen to run. Unless it
    /// jumps, returns or exits, the next instruction follows.
    fn instruction(translator: &mut Translator<'_, Self>);

    /// Appends code to run once before a loop, whose head is the current instruction. It may give a register
    /// that keeps its value throughout the loop, although the [`Usage`] of an instruction there writes it.
    fn before_loop(_translator: &mut Translator<'_, Self>) -> Option<usize> {
        None
    }

    /// How dumps and `perf` name the code that starts at an instruction.
    fn place(_prototype: &Self::Prototype, pc: usize) -> String {
        format!("pc_{pc}")
    }
}

/// A value, or a constant that is to become one.
pub trait Input {
    /// The value.
    fn into_value(self, builder: &mut Builder<'_>) -> Value;
}

impl Input for Value {
    fn into_value(self, _: &mut Builder<'_>) -> Value {
        self
    }
}

macro_rules! constant_inputs {
    ($($constant:ty),*) => {$(
        impl Input for $constant {
            fn into_value(self, builder: &mut Builder<'_>) -> Value {
                builder.constant(self)
            }
        }
    )*};
}

constant_inputs!(bool, i32, i64, f32, f64, Const);

/// A block that has yet to jump, and the registers at its end.
type Edge = (Block, Vec<Value>);

/// A function that is being translated, as the unit's own or inlined.
struct Activation<L: Bytecode> {
    function: Rc<Function<L>>,
    pc: usize,
    last_pc: usize,
    record: Record<L::Site>,
    registers: Vec<Value>,
    /// The state of the current instruction's guards.
    state: Option<State>,
    /// By the pc that they lead to.
    edges: BTreeMap<usize, Vec<Edge>>,
    /// By pc: the header of each loop, and the registers that it has parameters for.
    headers: FxHashMap<usize, (Block, Vec<usize>)>,
    /// The edges from its returns. In place of the registers, each has only the result.
    returns: Vec<Edge>,
    /// The stores that wait for the end of the current instruction, if that is restartable.
    progress: Vec<Progress>,
    /// Those that wait in the instructions into which it is being inlined.
    callers_progress: Vec<Progress>,
}

impl<L: Bytecode> Activation<L> {
    /// The registers after those that are given are null.
    fn new(builder: &mut Builder<'_>, function: &Rc<Function<L>>, given: &[Value]) -> Self {
        let (flow, mut registers) = (L::flow(function.source()), given.to_vec());
        registers.resize(flow.register_count(), builder.constant(Tag::NULL));
        let (record, state, edges, headers, returns, progress, callers_progress) =
            Default::default();
        let (function, last_pc) = (Rc::clone(function), flow.size() - 1);
        Self {
            function,
            pc: 0,
            last_pc,
            record,
            registers,
            state,
            edges,
            headers,
            returns,
            progress,
            callers_progress,
        }
    }
}

/// Translates one unit, an instruction at a time.
///
/// Every register holds an `any`, and every use has its own guard: the passes remove the boxes and the
/// repeated guards. An instruction that has never run is an exit. Guards resume before their instruction,
/// so they must come before its effects.
pub struct Translator<'a, L: Bytecode> {
    /// The builder, for the code of the current instruction. Branch with [`when`](Self::when) and
    /// [`choose`](Self::choose). Code that makes blocks itself must end in one that has no terminator.
    pub ir: Builder<'a>,
    /// The JIT's own state.
    pub host: &'a L,
    /// For what the unit depends on.
    pub compilation: &'a mut Compilation<L>,
    /// What the host has added to the module.
    pub declarations: L::Declarations,
    map: Map<L>,
    frame: Activation<L>,
    /// The callers of the function that is being inlined.
    callers: Vec<Rc<L::Prototype>>,
    /// How many more instructions may be inlined.
    budget: usize,
    /// Whether anything jumps to the current block. If not, the block is left without a terminator.
    is_reached: bool,
    restart: Option<Restart<L>>,
    /// The instructions that have turned out not to be restartable.
    refused: &'a mut FxHashSet<(*const L::Prototype, usize)>,
}

impl<L: Bytecode> fmt::Debug for Translator<'_, L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Translator").field("pc", &self.pc()).finish_non_exhaustive()
    }
}

/// What [`translate`] gives beside the IR.
pub type Draft<L> = (Map<L>, <L as Bytecode>::Declarations);

/// Translates the code at a compilation's entry: a whole function, or a loop that exits where it ends.
///
/// The unit owns its arguments, which are the registers that [`Map::parameters`] names, and gives one result.
pub fn translate<L: Bytecode>(
    host: &L,
    compilation: &mut Compilation<L>,
) -> Result<Translation<Draft<L>>, Error> {
    let (function, mut refused) = (Rc::clone(compilation.function()), FxHashSet::default());
    let flow = L::flow(function.source());
    let (sort, first, last) = match compilation.entry() {
        Entry::Call => ("function", L::first_pc(function.source()), flow.size() - 1),
        Entry::Loop(head) => {
            ("loop", head, flow.loop_end(head).ok_or("no loop starts at the entry")?)
        }
    };
    let enclosing = flow.loops_around(first).rfind(|&head| head < first);
    compilation.set_enclosing(enclosing.map_or(Entry::Call, Entry::Loop));
    let name = format!("{sort}_{}", L::place(function.source(), first));
    // If a restartable instruction turns out to have an effect, it joins `refused` and the translation starts
    // again. That set only grows, so this ends.
    loop {
        let ((mut module, declarations), refusals) = (host.declarations(), refused.len());
        let map = Map::new(flow.live(first).collect());
        let func = declare(&mut module, &name, map.parameters().len())?;
        let mut ir = Builder::for_func(&mut module, func);
        let mut frame = Activation::new(&mut ir, &function, &[]);
        flow.live(first).zip(ir.params()).for_each(|(at, &param)| frame.registers[at] = param);
        frame.last_pc = last;
        let mut translator = Translator {
            ir,
            host,
            compilation,
            declarations,
            map,
            frame,
            callers: Vec::new(),
            budget: L::INLINING_BUDGET,
            is_reached: true,
            restart: None,
            refused: &mut refused,
        };
        translator.walk(first);
        for (block, result) in take(&mut translator.frame.returns) {
            translator.ir.switch_to(block);
            translator.ir.ret(&result);
        }
        if translator.refused.len() == refusals {
            let (function, draft) =
                (translator.ir.finish()?, (translator.map, translator.declarations));
            return Ok(Translation { module, function, draft });
        }
    }
}

/// Declares a unit. It owns its arguments, so that it can drop one as early as the interpreter would.
fn declare(module: &mut Module, name: &str, registers: usize) -> Result<Func, Error> {
    let convention = (0..registers).fold(Convention::standard(), Convention::with_owned_param);
    let decl = FuncDecl::new(name, &vec![Type::ANY; registers], &[Type::ANY]);
    Ok(module.add_func(decl.with_convention(convention))?)
}

/// The current instruction, and the registers.
impl<L: Bytecode> Translator<'_, L> {
    /// The function that is being translated, which may be an inlined one.
    pub fn prototype(&self) -> &Rc<L::Prototype> {
        self.frame.function.source()
    }

    /// The current instruction of that function.
    pub fn pc(&self) -> usize {
        self.frame.pc
    }

    /// Its profile.
    pub fn record(&self) -> &Record<L::Site> {
        &self.frame.record
    }

    /// What it reads and writes.
    pub fn usage(&self) -> &Usage {
        L::flow(self.prototype()).usage(self.pc())
    }

    /// What it reads at a position.
    pub fn operand(&self, position: usize) -> Value {
        self.frame.registers[self.usage().reads[position]]
    }

    /// All that it reads.
    pub fn operands(&self) -> Vec<Value> {
        self.usage().reads.iter().map(|&at| self.frame.registers[at]).collect()
    }

    /// Sets the registers that it writes, from the first on, to as many `any` values as there are.
    pub fn define(&mut self, values: &[Value]) {
        let Activation { function, pc, registers, .. } = &mut self.frame;
        let writes = &L::flow(function.source()).usage(*pc).writes;
        writes.iter().zip(values).for_each(|(&at, &value)| registers[at] = value);
    }

    /// All the registers of the function. One that is dead may hold a value that is not available.
    pub fn registers(&self) -> &[Value] {
        &self.frame.registers
    }

    /// Replaces an operand's register with the same value in another form, such as a constant that it has
    /// been guarded to be.
    pub fn refine(&mut self, position: usize, value: Value) {
        let register = self.usage().reads[position];
        self.frame.registers[register] = value;
    }
}

/// The builder's commonest operations, with constants for operands.
impl<L: Bytecode> Translator<'_, L> {
    /// The `any` of the tag `null`.
    pub fn null(&mut self) -> Value {
        self.ir.constant(Tag::NULL)
    }

    /// `box`.
    pub fn boxed(&mut self, tag: Tag, payload: impl Input) -> Value {
        let payload = payload.into_value(&mut self.ir);
        self.ir.boxed(tag, payload)
    }

    /// A binary operation.
    pub fn binary(&mut self, operator: BinaryOp, left: Value, right: impl Input) -> Value {
        let right = right.into_value(&mut self.ir);
        self.ir.binary(operator, left, right)
    }

    /// A comparison.
    pub fn compare(&mut self, cond: Cond, left: Value, right: impl Input) -> Value {
        let right = right.into_value(&mut self.ir);
        self.ir.compare(cond, left, right)
    }
}
