//! What the JIT knows of the program: its functions, their profiles, and the maps that code relies on.

use std::cell::{Cell, OnceCell};
use std::rc::{Rc, Weak};

use koto_bytecode::{Chunk, Instruction::*};
use koto_geometry::{Vec2, Vec3};
use koto_runtime::hook::{self, ControlFlow, Hook};
use koto_runtime::{Ptr, prelude::*};
use rustc_hash::FxHashMap;
use unheap::ir::Tag;
use unheap_cranelift::Code;
use unheap_jit::registers::{Compiled, Engine, Native, Operands, shape_of};
use unheap_jit::{Chunks, CountedLoop, Entry, Jit, Language, Namespaces, Running};

use crate::bytecode::{Prototype, decode};
use crate::objects::{Kind, Layouts, Stage};
use crate::values::*;
use crate::{consumers, run};

/// How much of the native stack compiled calls may take. Deeper ones are interpreted.
const STACK_BYTES: usize = 1 << 20;
/// The most iterators and functions in a chain that is compiled.
const MAX_SHAPE: usize = 16;
/// The forecast looks for loops in this many outermost frames.
const MAX_FORESEEN_FRAMES: usize = 16;
/// Among the tags of an `Access`'s second operand: the map did not have the key itself.
pub const MISSING: Tag = Tag::OBJECT;

pub type Function = unheap_jit::Function<World>;

/// The kind of a function or a vector, or those of a chain of iterators and their functions, in preorder.
pub type Shape = Rc<[Kind]>;

pub struct World {
    pub engine: Engine<Self>,
    /// Measured only once the kit wakes, so that a short run does not pay for it.
    layouts: OnceCell<Option<Layouts>>,
    /// The VM that runs the script. Others run the functions of iterators, and generators.
    main_vm: *const KotoVm,
    chunks: Chunks<Self>,
    pub prelude: KMap,
    /// The core library's modules, and the methods of vectors.
    pub modules: KMap,
    /// By address, the module and the name of each of their functions as they came.
    pub natives: FxHashMap<usize, (&'static str, ValueKey, KValue)>,
    /// The maps that names were looked up in. A weak reference has the VM report a change to one.
    pub names: Namespaces<Weak<KCell<ValueMap>>>,
    /// For `--stats`: the steps, and the objects that compiled code and its exits have made.
    pub steps: Cell<u64>,
    pub allocations: Cell<u64>,
}

impl Language for World {
    type Source = Rc<Prototype>;
    type Site = Operands<Shape>;
    type Draft = Rc<Compiled<Self>>;
    type Code = Rc<Compiled<Self>>;

    const INSTRUCTION_NANOS: u32 = 30;
    const IR_PER_INSTRUCTION: usize = 4;
    const OBSERVATION_NANOS: u32 = 400;

    /// Calls, iterators and native objects are slow, and only their operands have shapes.
    fn extra_nanos(_: &Self::Source, _: usize, site: &Self::Site) -> u32 {
        if site.iter().any(|it| it.shape.iter().next().is_some()) { 100 } else { 0 }
    }

    fn first_pc(_: &Self::Source) -> usize {
        1
    }

    fn linkable(compiled: &Self::Code) -> Option<&Code> {
        compiled.code()
    }
}

impl Hook for World {
    fn arrive(&self, vm: &mut KotoVm, is_loop: bool) -> koto_runtime::Result<ControlFlow> {
        let unit = self.unit(vm, is_loop);
        hook::pass_over(self.engine.jit().pass_over());
        unit.map_or(Ok(ControlFlow::Continue), |unit| run::enter(self, vm, &unit))
    }

    fn observe(&self, vm: &mut KotoVm) {
        let (function, pc) = self.locate(vm.position().0, vm.position().2);
        // A callee is watched as its caller is, until an arrival of its own is reported.
        if pc == 0 || !function.is_recording() || !function.is_compilable() {
            return;
        }
        let (prototype, registers) = (function.source(), &*vm.frame_registers());
        let (instruction, variants) = (&prototype.instructions[pc].0, &self.layouts().variants);
        let has_shapes = matches!(instruction, Call { .. } | CallInstance { .. } | IterNext { .. });
        let operands = prototype.flow().usage(pc).reads.iter().filter_map(|&at| registers.get(at));
        let shape =
            |it| (has_shapes || matches!(it, &KValue::Object(_))).then(|| self.shape(it))?;
        let mut seen = Vec::from_iter(operands.map(|it| (variants.tag_of(it), shape(it))));
        if let Access { value, key, .. } = *instruction
            && let KValue::Map(map) = &registers[usize::from(value)]
        {
            let found = map.get(prototype.chunk.constants.get_str(key));
            seen.push((found.map_or(MISSING, |found| variants.tag_of(&found)), None));
        }
        function.observe(pc, |site| {
            site.note(seen);
            site.iter().filter_map(|it| it.shape.single()).for_each(|shape| self.warm(shape));
        });
    }

    fn note_write(&self, address: usize) {
        self.names.note_change(address);
    }
}

impl World {
    /// The VM must stay where it is.
    pub fn new(jit: &Jit<Self>, vm: &KotoVm, itself: &Weak<Self>) -> Self {
        hook::install(itself.clone());
        consumers::install(vm, itself);
        let modules = KMap::with_data(vm.prelude().data().clone());
        modules.insert("Vec2", Vec2::new(0.0, 0.0).entries());
        modules.insert("Vec3", Vec3::from(0.0).entries());
        let mut natives = FxHashMap::default();
        for module in ["number", "list", "iterator", "koto", "Vec2", "Vec3"] {
            let Some(KValue::Map(entries)) = modules.get(module) else { continue };
            for (name, value) in entries.data().iter() {
                address(value).map(|at| natives.insert(at, (module, name.clone(), value.clone())));
            }
        }
        let (layouts, chunks, names, steps, allocations) = Default::default();
        Self {
            engine: Engine::new(jit.clone(), STACK_BYTES),
            layouts,
            main_vm: vm,
            chunks,
            prelude: vm.prelude().clone(),
            modules,
            natives,
            names,
            steps,
            allocations,
        }
    }

    /// Counts `work` as arrivals. Gives whether the run is too young for the JIT, or Koto's layouts are unexpected.
    pub fn is_dormant(&self, vm: &KotoVm, work: usize) -> bool {
        self.engine.jit().is_dormant(work.try_into().unwrap_or(u32::MAX))
            || self.layouts.get_or_init(|| Layouts::measure(vm)).is_none()
    }

    pub fn layouts(&self) -> &Layouts {
        self.layouts.get().and_then(Option::as_ref).expect("the JIT is not dormant")
    }

    /// The `for` loops in progress that know their length, outermost first.
    fn counted_loops(&self, vm: &KotoVm) -> Vec<CountedLoop> {
        let mut loops = Vec::new();
        for (chunk, ip, registers) in vm.frames().take(MAX_FORESEEN_FRAMES) {
            let (function, pc) = self.locate(chunk, ip);
            for (head, _, next) in function.instructions.iter().take(pc + 1) {
                if let IterNext { iterator, jump_offset, .. } = *head
                    && ip < next + u32::from(jump_offset)
                    && let Some(iterable) = registers.get(usize::from(iterator))
                    && let Some(trips) = self.shape(iterable).and_then(|_| length(iterable))
                {
                    loops.push(CountedLoop {
                        id: &raw const *head as u64,
                        trips_left: trips as u64,
                    });
                }
            }
        }
        loops
    }

    /// Counts an arrival, and gives the code to run. With none, it tells the VM whether to watch the frame.
    fn unit(&self, vm: &mut KotoVm, is_loop: bool) -> Option<Running<Self>> {
        let arrivals = self.engine.jit().arrivals();
        if self.is_dormant(vm, arrivals as usize) {
            return None;
        } else if std::ptr::eq(vm, self.main_vm) {
            self.engine.jit().look_ahead(|| self.counted_loops(vm));
        }
        let (function, pc) = self.locate(vm.position().0, vm.position().2);
        let prototype = function.source();
        vm.watch(false);
        if function.count_cold(arrivals).is_some() {
            return None;
        }
        if !prototype.is_compilable() || is_loop && !prototype.facts(pc).can_enter {
            is_loop.then(|| vm.ignore_loop());
            return None;
        }
        let captures_late = |(chunk, ip, _)| self.locate(chunk, ip).0.source().captures_late;
        let may_run = (is_loop || !prototype.signature.flags.is_generator())
            && !vm.frames().nth_back(1).is_some_and(captures_late)
            && prototype.is_in_scope(vm.scope());
        let entry = if is_loop { Entry::Loop(pc) } else { Entry::Call };
        let Some(unit) = may_run.then(|| self.engine.arrive(self, &function, entry)).flatten()
        else {
            vm.watch(function.is_recording());
            return None;
        };
        // The interpreter steps through a range or a tuple in its register, and compiled code wants an iterator.
        if let (&IterNext { iterator, .. }, true) = (&prototype.instructions[pc].0, is_loop)
            && let iterable @ (KValue::Range(_) | KValue::Tuple(_)) =
                vm.frame_registers()[usize::from(iterator)].clone()
        {
            vm.frame_registers()[usize::from(iterator)] = vm.make_iterator(iterable).ok()?.into();
        }
        Some(unit)
    }

    /// The function and the pc of the instruction at an offset.
    pub fn locate(&self, chunk: &Ptr<Chunk>, ip: u32) -> (Rc<Function>, usize) {
        let address = (&raw const **chunk).addr();
        self.chunks.locate(address, ip).unwrap_or_else(|| {
            let functions = decode(chunk).into_iter().map(|prototype| {
                let offsets = Vec::from_iter(prototype.instructions.iter().map(|it| it.1));
                (self.engine.jit().function(Rc::new(prototype), offsets.len()), offsets)
            });
            // A chunk of `koto.run` is no longer in use once only its own prototypes hold it.
            self.chunks.add(address, functions, |all| Ptr::ref_count(&all[0].chunk) > all.len());
            self.locate(chunk, ip)
        })
    }

    pub fn function(&self, prototype: &Prototype) -> Rc<Function> {
        self.locate(&prototype.chunk, prototype.ip(0)).0
    }

    /// The shape of a value. A range or a tuple counts as an iterator over it.
    pub fn shape(&self, value: &KValue) -> Option<Shape> {
        shape_of(value.clone(), MAX_SHAPE, |value| match self.layouts().variants.tag_of(value) {
            RANGE => Some((Kind::Iterator(Stage::Range), Vec::new())),
            TUPLE => Some((Kind::Iterator(Stage::Tuple), Vec::new())),
            ITERATOR | OBJECT => self.layouts().open(value),
            _ => Some((self.kind_of(value)?, Vec::new())),
        })
    }

    /// Has the functions of a shape profiled, so that they can be inlined.
    pub fn warm(&self, shape: &[Kind]) {
        for kind in shape {
            if let Kind::Function(callee) = kind {
                self.function(callee).warm();
            }
        }
    }
}
