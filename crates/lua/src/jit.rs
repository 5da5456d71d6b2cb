//! The life of compiled code: made when an entry is hot, discarded when its exits are, then freed.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_int;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unheap::dataflow::Flat;
use unheap::ir::TagSet;

use crate::allocator;
use crate::bytecode::{Op, Pc};
use crate::compile::{Compiler, Executable};
use crate::entry::{Entry, FunctionId};
use crate::exit::TakenExit;
use crate::function::{Function, Functions};
use crate::library::Library;
use crate::options::{Settings, Tier};
use crate::policy::{COMPILATION_LIMIT, Policy};
use crate::profile::Cases;
use crate::recorder::Recorder;
use crate::stats::{self, Stats};
use crate::unit::{Reason, Unit};
use crate::vm::{Proto, Thread, raw};

/// A unit that can run.
#[repr(C)]
pub(crate) struct Compiled {
    /// The first field, so that a pointer to the `uh_Code` is also a pointer to this struct.
    raw: raw::Code,
    pub(crate) unit: Unit,
    pub(crate) executable: Executable,
    home: (FunctionId, Entry),
    /// The entry of the enclosing loop or function, which gets hotter each time that this loop ends.
    around: Entry,
    /// The JIT's clock when the profile was read.
    profiled_at: u64,
    /// How often its entry has been compiled, this time included.
    compilations: u32,
    /// How often each exit has been taken.
    failures: Box<[Cell<u32>]>,
    is_discarded: Cell<bool>,
}

pub(crate) struct Jit {
    pub(crate) settings: Settings,
    pub(crate) library: Library,
    pub(crate) functions: Functions,
    pub(crate) stats: Stats,
    policy: Policy,
    compiler: Compiler,
    installed: FxHashMap<(FunctionId, Entry), Rc<Compiled>>,
    /// Discarded, but perhaps still running.
    retired: Vec<Rc<Compiled>>,
    /// How many compilations have started.
    clock: u64,
}

struct Shared(OnceCell<RefCell<Jit>>);

// SAFETY: only the callbacks of one Lua state use the JIT. A C module may run that state on any
// thread, but Lua requires that it be on one at a time.
unsafe impl Sync for Shared {}

static JIT: Shared = Shared(OnceCell::new());

/// The VM never calls back while Rust is running, so the borrow cannot fail.
pub(crate) fn with<R>(action: impl FnOnce(&mut Jit) -> R) -> R {
    action(&mut JIT.0.get().expect("the JIT starts before the VM").borrow_mut())
}

/// Like [`with`], but does nothing if the JIT is in use: it may itself be ending the process.
pub(crate) fn if_idle(action: impl FnOnce(&Jit)) {
    if let Some(Ok(jit)) = JIT.0.get().map(RefCell::try_borrow) {
        action(&jit);
    }
}

impl Jit {
    pub(crate) fn start(settings: Settings) {
        let policy = Policy::new(settings.hot);
        stats::set_failure_period(settings.fail_guard_every.unwrap_or(u64::MAX));
        // SAFETY: the VM has not started.
        unsafe {
            raw::uh_counting = settings.stats.is_some().into();
            // Counting needs the hook at every call.
            raw::uh_warm_after = match settings.tier {
                _ if settings.stats.is_some() => 0,
                Tier::Off => c_int::MAX,
                _ => policy.arrivals_before_warm(),
            };
            if settings.tier != Tier::Off {
                raw::uh_open_pool();
            }
            raw::uh_hash_seed =
                settings.seed.unwrap_or_else(|| RandomState::new().hash_one(()) as u32);
        }
        let jit = Jit {
            compiler: Compiler::new(&settings),
            settings,
            library: Library::default(),
            functions: Functions::new(policy),
            stats: Stats::default(),
            policy,
            installed: FxHashMap::default(),
            retired: Vec::new(),
            clock: 0,
        };
        JIT.0.get_or_init(|| RefCell::new(jit));
    }

    /// The interpreter is about to run an instruction that is profiled, counted, or both.
    pub(crate) fn note_instruction(&mut self, thread: Thread, proto: Proto, pc: Pc) {
        let Some(function) = self.functions.of(proto).cloned() else { return };
        self.stats.interpreted_bytecodes += u64::from(!matches!(function.code()[pc].op, Op::Skip));
        let recording = &proto.hook().recording;
        if recording.get() > 0 && self.settings.tier != Tier::Off {
            recording.update(|left| left - 1);
            let (library, functions) = (&self.library, &mut self.functions);
            Recorder { thread, library, functions, clock: self.clock }.record(&function, pc);
        }
    }

    /// The running frame is at an entry that has become hot.
    pub(crate) fn note_hot(&mut self, thread: Thread, entry: Entry) {
        let Some(function) = self.functions.of(thread.frame().proto()).cloned() else { return };
        let point = function.point(entry);
        point.countdown.set(c_int::MAX);
        if self.settings.tier == Tier::Off {
            return;
        }
        if function.count(entry.pc(function.proto())) == 0 {
            // The recording ran out before it got here.
            function.keep_recording(self.policy.first_recording());
            return point.countdown.set(self.policy.arrivals_before_compiling(entry, 1));
        }
        let extra = self.policy.extra_arrivals(entry, self.stats.instructions_after);
        if !std::mem::replace(&mut function.history(entry).has_waited, true) && extra > 0 {
            return point.countdown.set(extra);
        }
        self.free_retired();
        let Some(_room) = allocator::room_to_compile(function.code().len()) else {
            return point.countdown.set(self.policy.arrivals_while_short_of_memory());
        };
        note_entry_types(thread, &function, entry);
        let Some((unit, executable)) = self.compile(thread, &function, entry) else { return };

        let home = (function.id(), entry);
        for inlined in unit.functions.iter().filter_map(|&id| self.functions.get(id)) {
            let mut dependents = inlined.dependents.borrow_mut();
            dependents.retain(|other| *other != home && self.functions.get(other.0).is_some());
            dependents.push(home);
        }
        let compiled = Rc::new(Compiled {
            raw: raw::Code {
                run: executable.entry_point(),
                outermost: Cell::new(0),
                extent: unit.extent as c_int,
                live_top: unit.live_top as c_int,
            },
            home,
            around: if let Entry::Loop(head) = entry { function.entry_around(head) } else { entry },
            profiled_at: self.clock,
            compilations: function.history(entry).compilations,
            failures: vec![Cell::new(0); unit.exits.len()].into(),
            is_discarded: Cell::new(false),
            unit,
            executable,
        });
        point.code.set(Rc::as_ptr(&compiled).cast());
        self.installed.insert(home, compiled);
        // The collector discards code, and may do so when there is no memory at all.
        self.retired.reserve(self.installed.len());
    }

    pub(crate) fn compile(
        &mut self,
        thread: Thread,
        function: &Rc<Function>,
        entry: Entry,
    ) -> Option<(Unit, Executable)> {
        self.clock += 1;
        self.stats.compilations += 1;
        self.stats.recompilations += u64::from(function.history(entry).compilations > 0);
        function.history(entry).compilations += 1;
        let environment = (thread, &self.library, &self.functions);
        let outcome =
            self.compiler.compile(environment, &self.settings, &mut self.stats, function, entry);
        outcome
            .inspect_err(|error| {
                self.stats.failed_compilations += 1;
                if self.settings.verify {
                    let place = function.proto().place(entry.pc(function.proto()));
                    eprintln!("unheap-lua: cannot compile {place}: {error}");
                    std::process::exit(crate::INTERNAL_ERROR);
                }
            })
            .ok()
    }

    /// Compiled code has left through this exit, and the VM's frames are complete again.
    pub(crate) fn note_exit(
        &mut self,
        thread: Thread,
        compiled: &Compiled,
        TakenExit { index, rebuilt }: TakenExit,
    ) {
        let exit = &compiled.unit.exits[index];
        self.stats.exits[exit.reason as usize] += 1;
        self.stats.rebuilt_objects += rebuilt as u64;
        stats::uh_count_compiled(-(exit.overcount as i64));
        if matches!(exit.reason, Reason::Collector | Reason::Forced) {
            return;
        }
        let Some(blamed) = self.functions.get(exit.blame.0) else { return };
        match exit.reason {
            Reason::LoopEnd => {
                let countdown = &blamed.point(compiled.around).countdown;
                return countdown.update(|left| (left - self.policy.credit_for_loop()).max(0));
            }
            Reason::EntryType => note_entry_types(thread, blamed, compiled.home.1),
            _ => {}
        }

        compiled.failures[index].update(|count| count.saturating_add(1));
        let failures = compiled.failures[index].get();
        let threshold =
            self.policy.failures_before_recompiling(compiled.compilations, compiled.unit.size);
        if self.policy.profiles_failure(failures, threshold) {
            // What follows the exit, in its caller too, may never have been seen.
            for id in [compiled.home.0, blamed.id()] {
                let function = self.functions.get(id);
                function.inspect(|function| {
                    function.keep_recording(self.policy.recording_after_exit())
                });
            }
        }
        // The failure that reaches the threshold has yet to be profiled, so wait for one more.
        if failures <= threshold || compiled.is_discarded.get() {
            return;
        }
        let mut profile = blamed.profile_mut();
        let record = &mut profile[exit.blame.1];
        let has_widened =
            exit.reason == Reason::EntryType || record.widened_at >= compiled.profiled_at;
        let can_improve = exit.reason != Reason::Unsupported
            && compiled.compilations < COMPILATION_LIMIT
            && (has_widened || !record.site.is_generic);
        if can_improve && !has_widened {
            (record.site.is_generic, record.widened_at) = (true, self.clock);
        }
        drop(profile);
        if can_improve {
            self.discard(compiled.home, true);
        } else if failures > self.policy.failures_before_giving_up() {
            self.stats.abandoned_entries += 1;
            self.discard(compiled.home, false);
        }
    }

    /// The program has come to depend on when the collector runs; see `vm/pacing.h`.
    pub(crate) fn start_pacing(&mut self) {
        self.compiler.is_paced = true;
        let allocating = self.installed.values().filter(|compiled| compiled.unit.allocates);
        for home in allocating.map(|compiled| compiled.home).collect::<Vec<_>>() {
            self.discard(home, true);
        }
    }

    fn discard(&mut self, home: (FunctionId, Entry), may_recompile: bool) {
        let Some(compiled) = self.installed.remove(&home) else { return };
        if let Some(function) = self.functions.get(home.0) {
            let wait = self.policy.arrivals_before_compiling(home.1, compiled.compilations);
            function.point(home.1).code.set(std::ptr::null());
            function.point(home.1).countdown.set(if may_recompile { wait } else { c_int::MAX });
        }
        compiled.is_discarded.set(true);
        self.retired.push(compiled);
    }

    fn free_retired(&mut self) {
        // The stack grows down, so only a run that was marked above here can be in progress.
        let (here, before) = (raw::uh_main_stack_address(), self.retired.len());
        self.retired.retain(|compiled| compiled.raw.outermost.get() > here);
        self.stats.freed_units += (before - self.retired.len()) as u64;
    }

    /// The VM is freeing a function. Another may get its address, which compiled code compares with.
    pub(crate) fn note_freed(&mut self, proto: Proto) {
        let Some(function) = self.functions.remove(proto) else { return };
        self.invalidate(&function, |unit| unit.functions.contains(&function.id()));
    }

    /// The VM is freeing a metatable that profiles have named. Compiled code may make a table at its
    /// address, while the library takes a new object to differ from every constant.
    pub(crate) fn note_table_freed(&mut self, address: usize) {
        for (id, pc) in self.functions.take_watchers(address) {
            let Some(function) = self.functions.get(id).cloned() else { continue };
            let record = &mut function.profile_mut()[pc];
            (record.site.metatable, record.widened_at) = (Flat::TOP, self.clock);
            if record.site.cases.has(Cases::SHARED_METATABLE) {
                self.invalidate(&function, |unit| unit.declarations.has_table(address));
            }
        }
    }

    /// Discards each unit that contains `function` and `is_stale`. All running code stops after its
    /// current step, because a unit that was discarded earlier may still be running, and stale too.
    fn invalidate(&mut self, function: &Function, is_stale: impl Fn(&Unit) -> bool) {
        for &home in function.dependents.borrow().iter() {
            // SAFETY: there is one thread.
            unsafe { raw::uh_epoch = raw::uh_epoch.wrapping_add(1) };
            if self.installed.get(&home).is_some_and(|code| is_stale(&code.unit)) {
                self.discard(home, true);
            }
        }
        self.free_retired();
    }
}

fn note_entry_types(thread: Thread, function: &Function, entry: Entry) {
    let tags = &mut function.history(entry).tags;
    tags.resize(function.proto().register_count(), TagSet::EMPTY);
    for register in function.flow().live(entry.pc(function.proto())).iter() {
        tags[register] = tags[register] | thread.frame().register(register).tag();
    }
}
