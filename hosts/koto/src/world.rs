//! What the JIT knows of the program: its functions, their profiles, and the maps that code relies on.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::{Rc, Weak};

use koto_bytecode::{Chunk, Instruction::*};
use koto_geometry::{Vec2, Vec3};
use koto_runtime::hook::{self, ControlFlow, Hook};
use koto_runtime::{Ptr, prelude::*};
use rustc_hash::FxHashMap;
use unheap::ir::Tag;
use unheap_cranelift::Code;
use unheap_jit::registers::{Compiled, Engine, Native, Operands};
use unheap_jit::{CountedLoop, Entry, Jit, Language, Running, Watch};

use crate::bytecode::{Prototype, decode};
use crate::objects::{Kind, Layouts, Stage};
use crate::values::*;
use crate::{consumers, run};

/// How much of the native stack compiled calls may take. Deeper ones are interpreted.
const STACK_BYTES: usize = 1 << 20;
/// Names are looked up at run time in a map that has been changed this often under compiled code.
const MAX_CHANGES: u32 = 8;
/// The most iterators and functions in a chain that is compiled.
const MAX_SHAPE: usize = 16;
/// Only the loops of so many outer frames tell the kit how long the run will be.
const MAX_FORESEEN_FRAMES: usize = 16;
/// Among the tags of an `Access`'s second operand: the map did not have the key itself.
pub const MISSING: Tag = Tag::OBJECT;

pub type Function = unheap_jit::Function<World>;

/// The kind of a function or a vector, or those of a chain of iterators and their functions, in preorder.
pub type Shape = Rc<[Kind]>;

/// The functions of a chunk, and for the offset of each instruction its function and pc.
struct Script(Vec<Rc<Function>>, Vec<(u32, u32)>);

/// What has the VM report a change to a map, and how often it has.
type Mark = (Weak<KCell<ValueMap>>, u32);

pub struct World {
    pub engine: Engine<Self>,
    /// Measured only once the kit wakes, so that a short run does not pay for it.
    layouts: OnceCell<Option<Layouts>>,
    /// The VM that runs the script. Others run the functions of iterators, and generators.
    main_vm: *const KotoVm,
    scripts: RefCell<FxHashMap<*const Chunk, Script>>,
    pub prelude: KMap,
    /// The core library's modules, and the methods of vectors.
    pub modules: KMap,
    /// By address, the module and the name of each of their functions as they came.
    pub natives: FxHashMap<usize, (&'static str, ValueKey, KValue)>,
    /// It ends when a map that names were looked up in changes, and `epoch` counts those times.
    pub names: Watch,
    pub epoch: Cell<u64>,
    /// By the address of such a map's entries.
    marked: RefCell<FxHashMap<usize, Mark>>,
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
        matches!(instruction, Call { .. } | CallInstance { .. }).then(|| function.note_slow(100));
        function.observe(pc, |site| {
            site.note(seen);
            site.iter().filter_map(|it| it.shape.single()).for_each(|shape| self.warm(shape));
        });
    }

    fn note_write(&self, address: usize) {
        self.marked.borrow_mut().entry(address).and_modify(|it| *it = (Weak::new(), it.1 + 1));
        self.epoch.update(|epoch| epoch + 1);
        self.names.invalidate();
    }
}

impl World {
    /// The VM must stay where it is.
    pub fn new(jit: &Jit<Self>, vm: &KotoVm, itself: &Weak<Self>) -> Self {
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
        let (layouts, scripts, names, epoch, marked, steps, allocations) = Default::default();
        Self {
            engine: Engine::new(jit.clone(), STACK_BYTES),
            layouts,
            main_vm: vm,
            scripts,
            prelude: vm.prelude().clone(),
            modules,
            natives,
            names,
            epoch,
            marked,
            steps,
            allocations,
        }
    }

    /// Counts the VM's work in arrivals, and says whether the run is too young for the JIT, or can have none.
    pub fn is_dormant(&self, vm: &KotoVm, work: usize) -> bool {
        let jit = self.engine.jit();
        // The kit answers for the time before the work, which may itself wake it.
        jit.is_dormant(work.min(10_000) as u32) && jit.is_dormant(0)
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
            let prototype = function.source();
            let heads = prototype.is_compilable().then(|| prototype.flow().loops_around(pc));
            for head in heads.into_iter().flatten().map(|head| &prototype.instructions[head].0) {
                if let IterNext { iterator, .. } = *head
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
        if let Some(Script(functions, places)) = self.scripts.borrow().get(&&raw const **chunk) {
            let (function, pc) = places[ip as usize];
            return (functions[function as usize].clone(), pc as usize);
        }
        let mut script = Script(Vec::new(), vec![(0, 0); chunk.bytes.len() + 1]);
        for prototype in decode(chunk) {
            for (pc, instruction) in prototype.instructions.iter().enumerate() {
                script.1[instruction.1 as usize] = (script.0.len() as u32, pc as u32);
            }
            let size = prototype.instructions.len();
            script.0.push(self.engine.jit().function(Rc::new(prototype), size));
        }
        let mut scripts = self.scripts.borrow_mut();
        if scripts.len() == scripts.capacity() {
            // Forget the chunks that only their prototypes hold, as those of `koto.run` come to be.
            scripts.retain(|_, it| Ptr::ref_count(&it.0[0].source().chunk) > it.0.len());
        }
        scripts.insert(&raw const **chunk, script);
        drop(scripts);
        self.locate(chunk, ip)
    }

    pub fn function(&self, prototype: &Prototype) -> Rc<Function> {
        self.locate(&prototype.chunk, prototype.ip(0)).0
    }

    /// A range or a tuple counts as an iterator over it.
    pub fn shape(&self, value: &KValue) -> Option<Shape> {
        let (mut shape, mut work) = (Vec::new(), vec![value.clone()]);
        while let Some(value) = work.pop() {
            let kind = match self.layouts().variants.tag_of(&value) {
                RANGE => Kind::Iterator(Stage::Range),
                TUPLE => Kind::Iterator(Stage::Tuple),
                ITERATOR | OBJECT => {
                    let (kind, parts) = self.layouts().open(&value)?;
                    work.extend(parts.into_iter().rev());
                    kind
                }
                _ => self.kind_of(&value)?,
            };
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
}
