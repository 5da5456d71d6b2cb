//! What the JIT knows of the program: its functions, their profiles, and the maps that code relies on.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use koto_bytecode::{Chunk, Instruction::*};
use koto_runtime::hook::{self, ControlFlow, Hook};
use koto_runtime::{Ptr, prelude::*};
use rustc_hash::FxHashMap;
use unheap::ir::{HeapClass, Tag};
use unheap_cranelift::Code;
use unheap_cranelift::catalog::{Class, Variants};
use unheap_jit::registers::{Compiled, Engine, Operands};
use unheap_jit::{Entry, Jit, Language, Watch};

use crate::bytecode::{Prototype, decode};
use crate::objects::{Kind, Stage};
use crate::values::*;
use crate::{consumers, run};

/// How much of the native stack compiled calls may take. Deeper ones are interpreted.
const STACK_BYTES: usize = 1 << 20;
/// Names are looked up at run time in a map that has been changed this often under compiled code.
const MAX_CHANGES: u32 = 8;
/// The most iterators and functions in a chain that is compiled.
const MAX_SHAPE: usize = 16;
/// Among the tags of an `Access`'s second operand: the map did not have the key itself.
pub const MISSING: Tag = Tag::OBJECT;

pub type Function = unheap_jit::Function<World>;

/// The kind of a function, or those of a chain of iterators and their functions, in preorder.
pub type Shape = Rc<[Kind]>;

/// The functions of a chunk, and for the offset of each instruction its function and pc.
struct Script(Vec<Rc<Function>>, Vec<(u32, u32)>);

/// What has the VM report a change to a map, and how often it has.
type Mark = (Weak<KCell<ValueMap>>, u32);

pub struct World {
    pub engine: Engine<Self>,
    pub variants: Rc<Variants<KValue>>,
    /// The heap class of the elements of lists.
    pub lists: HeapClass,
    pub stages: [(Stage, Class); 9],
    scripts: RefCell<FxHashMap<*const Chunk, Script>>,
    pub prelude: KMap,
    /// The core library's modules, and by address the module and name of its functions as they came.
    pub modules: KMap,
    pub natives: FxHashMap<usize, (&'static str, ValueKey, KValue)>,
    /// It ends when a map that names were looked up in changes, and `epoch` counts those times.
    pub names: Watch,
    pub epoch: Cell<u64>,
    /// By the address of such a map's entries.
    marked: RefCell<FxHashMap<usize, Mark>>,
    /// For `--stats`: the steps, and the objects that compiled code and its exits have made.
    pub steps: Cell<u64>,
    pub allocations: Cell<u64>,
    /// The calls and trips that are left before any function is even decoded.
    dormant: Cell<u32>,
}

impl Language for World {
    type Source = Rc<Prototype>;
    type Site = Operands<Shape>;
    type Draft = Rc<Compiled<Self>>;
    type Code = Rc<Compiled<Self>>;

    const INSTRUCTION_NANOS: u32 = 20;

    fn first_pc(_: &Self::Source) -> usize {
        1
    }

    fn linkable(compiled: &Self::Code) -> Option<&Code> {
        compiled.code()
    }
}

impl Hook for World {
    fn arrive(&self, vm: &mut KotoVm, is_loop: bool) -> koto_runtime::Result<ControlFlow> {
        let Some(unit) = self.unit(vm, is_loop) else { return Ok(ControlFlow::Continue) };
        run::enter(self, vm, &unit)
    }

    fn observe(&self, vm: &mut KotoVm) {
        let (function, pc) = self.locate(vm.position().0, vm.position().2);
        // The first instruction of a callee runs before the VM has asked whether to watch it.
        if pc == 0 || !function.is_recording() {
            return;
        }
        let (prototype, registers) = (function.source(), &*vm.frame_registers());
        let instruction = &prototype.instructions[pc].0;
        let has_shapes = matches!(instruction, Call { .. } | CallInstance { .. } | IterNext { .. });
        let operands = prototype.flow().usage(pc).reads.iter().filter_map(|&at| registers.get(at));
        let profile = |it| (self.variants.tag_of(it), has_shapes.then(|| self.shape(it)).flatten());
        let mut seen = Vec::from_iter(operands.map(profile));
        if let Access { value, key, .. } = *instruction
            && let KValue::Map(map) = &registers[usize::from(value)]
        {
            let found = map.get(prototype.chunk.constants.get_str(key));
            seen.push((found.map_or(MISSING, |found| self.variants.tag_of(&found)), None));
        }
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

fn address(function: &KValue) -> Option<usize> {
    let KValue::NativeFunction(native) = function else { return None };
    Some((&raw const *native.function).addr())
}

impl World {
    /// None if this build of Koto lays its values out in another way.
    pub fn new(jit: &Jit<Self>, vm: &KotoVm) -> Option<Rc<Self>> {
        // SAFETY: the layout has been checked.
        let mut variants = is_as_expected().then(|| unsafe { measure() })?.ok()?;
        let lists = variants.module_mut().add_class("lists", HeapClass::ALL).ok()?;
        Some(Rc::new_cyclic(|world| {
            consumers::install(vm, world);
            let (prelude, mut natives) = (vm.prelude().clone(), FxHashMap::default());
            for module in ["number", "list", "iterator", "koto"] {
                let Some(KValue::Map(entries)) = prelude.get(module) else { continue };
                for (name, value) in entries.data().iter() {
                    natives.extend(
                        address(value).map(|at| (at, (module, name.clone(), value.clone()))),
                    );
                }
            }
            let (scripts, names, epoch, marked, steps, allocations) = Default::default();
            Self {
                engine: Engine::new(jit.clone(), STACK_BYTES),
                variants: Rc::new(variants),
                lists,
                stages: Stage::classes(vm),
                scripts,
                modules: KMap::with_data(vm.prelude().data().clone()),
                prelude,
                natives,
                names,
                epoch,
                marked,
                steps,
                allocations,
                dormant: Cell::new(if jit.options().hot.is_some() { 0 } else { 10_000 }),
            }
        }))
    }

    /// Counts work that the VM has done, and says whether the run is still too young for the JIT.
    pub fn is_dormant(&self, work: u32) -> bool {
        self.dormant.update(|left| left.saturating_sub(work));
        self.dormant.get() > 0
    }

    /// Counts an arrival, and gives the code to run. With none, it tells the VM whether to watch the frame.
    fn unit(&self, vm: &mut KotoVm, is_loop: bool) -> Option<unheap_jit::Running<Self>> {
        if self.is_dormant(1) {
            return None;
        }
        let (function, pc) = self.locate(vm.position().0, vm.position().2);
        let prototype = function.source();
        vm.watch(false);
        if function.count_cold(1).is_some() {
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

    /// The kind of a function, if compiled code can call it.
    pub fn callee(&self, value: &KValue) -> Option<Kind> {
        let KValue::Function(it) = value else {
            return address(value).filter(|it| self.natives.contains_key(it)).map(Kind::Native);
        };
        let prototype = self.locate(&it.chunk, it.ip).0.source().clone();
        let scope = it.context.as_ref().map_or(&None, |context| &context.non_locals);
        prototype.is_in_scope(scope).then_some(Kind::Function(prototype))
    }

    /// Which of Koto's own iterators a value is.
    pub fn stage(&self, value: &KValue) -> Option<&(Stage, Class)> {
        // SAFETY: these are the classes that the world describes.
        self.stages.iter().find(|it| unsafe { it.1.contains(&self.variants, value) })
    }

    /// A range or a tuple counts as an iterator over it.
    pub fn shape(&self, value: &KValue) -> Option<Shape> {
        let (mut shape, mut work) = (Vec::new(), vec![value.clone()]);
        while let Some(value) = work.pop() {
            let kind = match self.variants.tag_of(&value) {
                RANGE => Kind::Iterator(Stage::Range),
                TUPLE => Kind::Iterator(Stage::Tuple),
                ITERATOR => {
                    let (stage, class) = self.stage(&value)?;
                    // SAFETY: the class contains the value.
                    let parts = unsafe { class.values(&self.variants, &value) }.into_iter().rev();
                    work.extend(parts.filter(|_| !matches!(stage, Stage::List | Stage::Tuple)));
                    Kind::Iterator(*stage)
                }
                _ => self.callee(&value)?,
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
