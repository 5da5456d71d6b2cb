//! What the JIT knows of the program: its functions, their profiles, and the maps that code relies on.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};

use koto_bytecode::{Chunk, Instruction::*};
use koto_runtime::{Ptr, hook, hook::NonLocals, prelude::*};
use rustc_hash::FxHashMap;
use unheap::ir::{Tag, TagSet};
use unheap_cranelift::Code;
use unheap_jit::{Entry, Few, Handle, Jit, Language, Watch};

use crate::bytecode::{Prototype, decode};
use crate::declarations::Declarations;
use crate::objects::{Kind, Point, Stage};
use crate::values::*;

/// Names are looked up at run time in a map that has been changed this often under compiled code.
const MAX_CHANGES: u32 = 8;
/// The calls and trips, some 3 ms of them, before any function is even decoded. A first compilation
/// takes as long, so a shorter script can only lose.
const DORMANT: usize = 10_000;
/// The most iterators and functions in a chain that is compiled.
const MAX_SHAPE: usize = 16;
/// Among the tags of an `Access`'s second operand: the map did not have the key itself.
pub const MISSING: Tag = Tag::OBJECT;

pub enum Koto {}
pub type Function = unheap_jit::Function<Koto>;

pub struct Source {
    pub prototype: Rc<Prototype>,
    /// By the offset of a call and the name of the consumer that it called.
    pub consumers: RefCell<FxHashMap<(u32, &'static str), Consumer>>,
}

/// How many values a call has been given, and its stand-in.
type Consumer = (usize, Option<KValue>);

/// What one operand of an instruction has been.
#[derive(Clone, Default, PartialEq)]
pub struct Operand {
    pub tags: TagSet,
    /// The kind of a function, or those of a chain of iterators and their functions, in preorder.
    pub shape: Few<Rc<[Kind]>, 1>,
}

/// A unit's code, and all that it points to.
pub struct Compiled {
    pub declarations: Declarations,
    /// By the token of a frame.
    pub points: Vec<Rc<Point>>,
    /// The functions of the module after the first, which is the unit itself.
    pub callees: Vec<Rc<Prototype>>,
    /// Where it starts.
    pub start: (Rc<Prototype>, Entry),
    pub code: OnceCell<Code>,
    pub handle: Handle<Koto>,
}

impl Language for Koto {
    type Source = Source;
    type Site = Vec<Operand>;
    type Draft = Rc<Compiled>;
    type Code = Rc<Compiled>;

    const INSTRUCTION_NANOS: u32 = 20;

    fn first_pc(_: &Source) -> usize {
        1
    }

    fn linkable(compiled: &Rc<Compiled>) -> Option<&Code> {
        compiled.code.get()
    }
}

/// The functions of a chunk, and for the offset of each instruction its function and pc.
struct Script(Vec<Rc<Function>>, Vec<(u32, u32)>);

/// What has the VM report a change to a map, and how often it has.
type Mark = (Weak<KCell<ValueMap>>, u32);

pub struct World {
    pub jit: Jit<Koto>,
    scripts: RefCell<FxHashMap<*const Chunk, Script>>,
    pub prelude: KMap,
    /// The core library's modules, and by address the module and name of its functions as they came.
    pub modules: KMap,
    pub natives: FxHashMap<u64, (&'static str, ValueKey, KValue)>,
    pub vtables: [u64; Stage::ALL.len()],
    /// It ends when a map that names were looked up in changes, and `epoch` counts those times.
    pub names: Watch,
    pub epoch: Cell<u64>,
    /// By the address of such a map's entries.
    marked: RefCell<FxHashMap<usize, Mark>>,
    /// Compiled code does not start below this address of the native stack.
    pub stack_limit: usize,
    /// What is left of [`DORMANT`].
    dormant: Cell<usize>,
    /// For `--stats`: the steps, and the objects that compiled code and its exits have made.
    pub steps: Cell<u64>,
    pub allocations: Cell<u64>,
}

impl World {
    pub fn new(jit: Jit<Koto>, vm: &mut KotoVm, stack_limit: usize) -> Self {
        let (modules, mut natives) =
            (KMap::with_data(vm.prelude().data().clone()), FxHashMap::default());
        for module in ["number", "list", "iterator", "koto"] {
            let Some(KValue::Map(entries)) = modules.get(module) else { continue };
            for (name, value) in entries.data().iter().filter(|it| it.1.is_callable()) {
                natives.insert(words(value)[0], (module, name.clone(), value.clone()));
            }
        }
        let vtables = Stage::ALL.map(|stage| stage.identify(vm));
        let (scripts, names, epoch, marked, steps, allocations) = Default::default();
        let dormant = Cell::new(if jit.options().hot.is_some() { 0 } else { DORMANT });
        let prelude = vm.prelude().clone();
        Self {
            jit,
            scripts,
            prelude,
            modules,
            natives,
            vtables,
            names,
            epoch,
            marked,
            stack_limit,
            dormant,
            steps,
            allocations,
        }
    }

    /// Counts work that the VM has done, and says whether the run is still too young for the JIT.
    pub fn is_dormant(&self, work: usize) -> bool {
        self.dormant.update(|left| left.saturating_sub(work));
        self.dormant.get() > 0
    }

    /// The function and the pc of the instruction at an offset.
    pub fn locate(&self, chunk: &Ptr<Chunk>, ip: u32) -> (Rc<Function>, usize) {
        if let Some(Script(functions, places)) = self.scripts.borrow().get(&&raw const **chunk) {
            let (function, pc) = places[ip as usize];
            return (functions[function as usize].clone(), pc as usize);
        }
        let mut script = Script(Vec::new(), vec![(0, 0); chunk.bytes.len() + 1]);
        for prototype in decode(chunk) {
            for (pc, instruction) in prototype.instructions.iter().enumerate() {
                script.1[instruction.1 as usize] = (script.0.len() as u32, pc as u32);
            }
            let (size, consumers) = (prototype.instructions.len(), Default::default());
            script.0.push(self.jit.function(Source { prototype, consumers }, size));
        }
        let mut scripts = self.scripts.borrow_mut();
        if scripts.len() == scripts.capacity() {
            // Forget the chunks that only their prototypes hold, as those of `koto.run` come to be.
            scripts.retain(|_, it| Ptr::ref_count(&it.0[0].source().prototype.chunk) > it.0.len());
        }
        scripts.insert(&raw const **chunk, script);
        drop(scripts);
        self.locate(chunk, ip)
    }

    pub fn function(&self, prototype: &Prototype) -> Rc<Function> {
        self.locate(&prototype.chunk, prototype.ip(0)).0
    }

    /// The kind of a function, if compiled code can call it.
    pub fn callee(&self, value: &KValue) -> Option<Kind> {
        match value {
            KValue::NativeFunction(_) => {
                Some(words(value)[0]).filter(|it| self.natives.contains_key(it)).map(Kind::Native)
            }
            KValue::Function(it) => {
                let prototype = self.locate(&it.chunk, it.ip).0.source().prototype.clone();
                let scope = it.context.as_ref().map_or(&None, |context| &context.non_locals);
                is_in_scope(&prototype, scope).then_some(Kind::Function(prototype))
            }
            _ => None,
        }
    }

    /// An [`Operand::shape`]. A range or a tuple counts as an iterator over it.
    pub fn shape(&self, value: &KValue) -> Option<Rc<[Kind]>> {
        let (mut shape, mut work) = (Vec::new(), vec![value.clone()]);
        while let Some(value) = work.pop() {
            let is_its = |&stage: &Stage| self.vtables[stage as usize] == words(&value)[1];
            let kind = match tag_of(&value) {
                RANGE => Kind::Iterator(Stage::Range),
                TUPLE => Kind::Iterator(Stage::Tuple),
                ITERATOR => Kind::Iterator(Stage::ALL.into_iter().find(is_its)?),
                _ => self.callee(&value)?,
            };
            if let Kind::Iterator(stage) = kind {
                work.extend(stage.parts(&value).into_iter().rev());
            }
            (shape.len() < MAX_SHAPE).then(|| shape.push(kind))?;
        }
        Some(shape.into())
    }

    /// Has the functions of a shape profiled, so that they can be inlined.
    pub fn warm(&self, shape: &[Kind]) {
        for kind in shape {
            if let Kind::Function(callee) = kind {
                self.function(callee).warm();
            }
        }
    }

    /// Profiles the instruction that the VM is about to execute.
    pub fn observe(&self, vm: &mut KotoVm) {
        let (function, pc) = self.locate(vm.position().0, vm.position().1);
        let prototype = &function.source().prototype;
        // The first instruction of a callee runs before the VM has asked whether to watch it.
        if pc == 0 || !function.is_recording() {
            return;
        }
        let (instruction, registers) = (&prototype.instructions[pc].0, &*vm.frame_registers());
        let uses_shapes =
            matches!(instruction, Call { .. } | CallInstance { .. } | IterNext { .. });
        let mut seen = Vec::new();
        for operand in prototype.facts(pc).reads.iter().filter_map(|&at| registers.get(at)) {
            seen.push((tag_of(operand), uses_shapes.then(|| self.shape(operand)).flatten()));
        }
        if let Access { value, key, .. } = *instruction
            && let KValue::Map(map) = &registers[usize::from(value)]
        {
            let found = map.get(prototype.chunk.constants.get_str(key));
            seen.push((found.as_ref().map_or(MISSING, tag_of), None));
        }
        function.observe(pc, |site| {
            site.resize_with(site.len().max(seen.len()), Operand::default);
            for (operand, (tag, shape)) in site.iter_mut().zip(seen) {
                operand.tags = operand.tags | tag;
                operand.shape.add(shape);
                operand.shape.single().inspect(|shape| self.warm(shape));
            }
        });
    }

    /// Looks a name up in each map in turn, and marks those so that a change ends [`names`](Self::names).
    pub fn look_up(&self, name: &str, maps: impl IntoIterator<Item = KValue>) -> Option<KValue> {
        for map in maps {
            let KValue::Map(map) = map else { return None };
            let (mut marked, weak) = (self.marked.borrow_mut(), hook::weak(&map));
            let (mark, changes) = marked.entry(weak.as_ptr().addr()).or_default();
            (*changes < MAX_CHANGES).then(|| *mark = weak)?;
            if let Some(value) = map.get(name) {
                return Some(value);
            }
        }
        None
    }

    pub fn note_write(&self, address: usize) {
        self.marked.borrow_mut().entry(address).and_modify(|it| *it = (Weak::new(), it.1 + 1));
        self.epoch.update(|epoch| epoch + 1);
        self.names.invalidate();
    }
}

/// Whether code for the function is good for a closure or a frame with this scope.
pub fn is_in_scope(prototype: &Prototype, scope: &Option<NonLocals>) -> bool {
    scope_words(prototype.scope.get_or_init(|| scope.clone())) == scope_words(scope)
}
