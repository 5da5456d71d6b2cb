//! What the JIT keeps for each warm Lua function.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::ffi::c_int;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap::ir::TagSet;

use crate::allocator;
use crate::bytecode::{self, Flow, Instruction, Op, Pc};
use crate::entry::{Entry, FunctionId};
use crate::policy::Policy;
use crate::profile::Record;
use crate::vm::{Proto, Table, raw};

/// What has happened at an [`Entry`].
#[derive(Clone, Default)]
pub(crate) struct EntryHistory {
    pub(crate) compilations: u32,
    /// Whether the entry has already served the delay of `Policy::extra_arrivals`.
    pub(crate) has_waited: bool,
    /// The tags that each register has had on arrival.
    pub(crate) tags: Vec<TagSet>,
}

pub(crate) struct Function {
    id: FunctionId,
    proto: Proto,
    code: Vec<Instruction>,
    flow: OnceCell<Flow>,
    profile: RefCell<Vec<Record>>,
    points: Box<[raw::Point]>,
    entries: RefCell<FxHashMap<Entry, EntryHistory>>,
    /// The entries whose code has, or had, this function in it.
    pub(crate) dependents: RefCell<Vec<(FunctionId, Entry)>>,
}

impl Function {
    pub(crate) fn id(&self) -> FunctionId {
        self.id
    }

    pub(crate) fn proto(&self) -> Proto {
        self.proto
    }

    pub(crate) fn code(&self) -> &[Instruction] {
        &self.code
    }

    pub(crate) fn flow(&self) -> &Flow {
        self.flow.get_or_init(|| Flow::new(self.proto, &self.code))
    }

    pub(crate) fn record(&self, pc: Pc) -> Record {
        self.profile.borrow()[pc]
    }

    pub(crate) fn profile_mut(&self) -> RefMut<'_, Vec<Record>> {
        self.profile.borrow_mut()
    }

    /// How often an instruction ran while it was recorded.
    pub(crate) fn count(&self, pc: Pc) -> u32 {
        // The interpreter never dispatches these: they run as part of the instruction before.
        let is_folded = matches!(self.code[pc].op, Op::IterateLoop { .. })
            || pc > 0 && matches!(self.code[pc - 1].op, Op::TailCall { .. });
        self.profile.borrow()[pc - usize::from(is_folded)].count
    }

    /// How many of its instructions the profile has seen run. Only those are compiled.
    pub(crate) fn seen_size(&self) -> usize {
        self.profile.borrow().iter().filter(|record| record.count > 0).count()
    }

    pub(crate) fn point(&self, entry: Entry) -> &raw::Point {
        match entry {
            Entry::Call => &self.points[0],
            Entry::Loop(head) => &self.points[1 + head],
        }
    }

    pub(crate) fn history(&self, entry: Entry) -> RefMut<'_, EntryHistory> {
        RefMut::map(self.entries.borrow_mut(), |entries| entries.entry(entry).or_default())
    }

    /// The entry of the innermost loop, or else the function, that contains the loop at `head`.
    pub(crate) fn entry_around(&self, head: Pc) -> Entry {
        let inner = self.flow().loop_at(&self.code, head);
        let mut later = self.code.iter().enumerate().skip(inner.end() + 1);
        let outer = later.find_map(|(pc, instruction)| {
            let target = instruction.successors().find(|target| target < inner.start())?;
            Some(match instruction.op {
                Op::ForLoop { .. } => pc,
                Op::IterateLoop { .. } => pc - 1,
                _ => target,
            })
        });
        outer.map_or(Entry::Call, Entry::Loop)
    }

    /// Has the interpreter profile at least this many more of its instructions.
    pub(crate) fn keep_recording(&self, instructions: c_int) {
        let recording = &self.proto.hook().recording;
        recording.set(recording.get().max(instructions));
    }
}

/// Every warm function that the VM has not freed.
pub(crate) struct Functions {
    policy: Policy,
    by_id: FxHashMap<FunctionId, Rc<Function>>,
    last_id: u64,
    /// By the address of a metatable, the sites that have named it.
    watchers: FxHashMap<usize, Vec<(FunctionId, Pc)>>,
}

impl Functions {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, by_id: FxHashMap::default(), last_id: 0, watchers: FxHashMap::default() }
    }

    pub(crate) fn get(&self, id: FunctionId) -> Option<&Rc<Function>> {
        self.by_id.get(&id)
    }

    /// The function of `proto`, if it is warm.
    pub(crate) fn find(&self, proto: Proto) -> Option<&Rc<Function>> {
        self.get(FunctionId(proto.hook().function.get()))
    }

    /// The function of `proto`, which becomes warm if it is not yet and there is memory for that.
    pub(crate) fn of(&mut self, proto: Proto) -> Option<&Rc<Function>> {
        if proto.hook().function.get() == 0
            && let Some(_room) = allocator::room_to_profile(proto.code().len())
        {
            self.warm(proto);
        }
        self.find(proto)
    }

    fn warm(&mut self, proto: Proto) {
        self.last_id += 1;
        let code = bytecode::decode(proto);
        let point = |index| raw::Point {
            code: Cell::new(std::ptr::null()),
            countdown: Cell::new(
                self.policy.arrivals_before_compiling(Entry::from_point(index), 0),
            ),
        };
        let function = Function {
            id: FunctionId(self.last_id),
            proto,
            flow: OnceCell::new(),
            profile: RefCell::new(vec![Record::BLANK; code.len()]),
            points: (0..=code.len()).map(point).collect(),
            entries: RefCell::default(),
            dependents: RefCell::default(),
            code,
        };
        let hook = proto.hook();
        hook.countdown.set(0);
        hook.points.set(function.points.as_ptr());
        hook.function.set(self.last_id);
        function.keep_recording(self.policy.first_recording());
        self.by_id.insert(function.id, Rc::new(function));
    }

    /// Notes that a site's profile has come to name a metatable.
    pub(crate) fn watch(&mut self, metatable: Table, site: (FunctionId, Pc)) {
        metatable.watch();
        self.watchers.entry(metatable.address()).or_default().push(site);
    }

    /// The sites that have named a table that the VM is freeing.
    pub(crate) fn take_watchers(&mut self, address: usize) -> Vec<(FunctionId, Pc)> {
        self.watchers.remove(&address).unwrap_or_default()
    }

    /// Forgets a function that the VM is freeing.
    pub(crate) fn remove(&mut self, proto: Proto) -> Option<Rc<Function>> {
        self.by_id.remove(&FunctionId(proto.hook().function.get()))
    }
}
