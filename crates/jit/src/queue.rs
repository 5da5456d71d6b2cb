//! Takes compilations through their steps: translate, optimize, lower, finish.
//!
//! The host's steps always run on its own thread. The other two are tasks, which the compiler thread
//! performs if there is one. A job waits here for the product of its task.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::time::Duration;

use unheap::ir::Function;
use unheap::{passes, text};
use unheap_cranelift::Code;

use crate::compile::{Compilation, Compile, Translation};
use crate::estimate::{self, Baseline, LoopNest, Quote, Work};
use crate::language::{Error, Language};
use crate::lower::{Optimized, Stage};
use crate::options::Options;
use crate::tools::{Passed, Product, Task, Tools, timed};
use crate::unit::Provenance;
use crate::worker::Worker;
use crate::{dump, meter};

/// How a compilation has ended.
pub(crate) enum Ending<Code> {
    Compiled(Code),
    /// Something that it depended on ended meanwhile.
    Stale,
    /// The ledger will not pay for a unit of its size yet.
    Postponed,
    Failed,
}

pub(crate) type Ended<L> = (Provenance<L>, Ending<<L as Language>::Code>);

struct Job<L: Language> {
    provenance: Provenance<L>,
    name: String,
    /// Its instructions before the passes.
    size: usize,
    /// What that IR does for an arrival. It is not computed if the ledger is off.
    work: Option<Work>,
    baseline: Baseline,
    /// Whether the host has asked for it, whatever it costs.
    is_ordered: bool,
}

/// What a job will do with the product of its task.
enum Next<L: Language> {
    Lower(L::Draft),
    Wrap(Box<dyn FnOnce(Code) -> L::Code>),
}

enum Step<L: Language> {
    Perform(Task, Next<L>),
    End(Ending<L::Code>),
}

pub(crate) struct Queue<L: Language> {
    pub(crate) tools: Tools,
    worker: Option<Worker>,
    /// In the order of their tasks.
    waiting: VecDeque<(Job<L>, Next<L>)>,
}

impl<L: Language> Queue<L> {
    pub(crate) fn new(options: &Options, optimizer: passes::Options) -> Result<Self, Error> {
        let spawn = || Worker::spawn(Tools::new(options, optimizer.clone()));
        let worker = options.compiler_thread.then(spawn).transpose();
        let worker =
            worker.map_err(|error| format!("cannot start the compiler thread: {error}"))?;
        Ok(Self { tools: Tools::new(options, optimizer), worker, waiting: VecDeque::new() })
    }

    /// Starts a compilation. Without a thread, that also ends it.
    pub(crate) fn start(
        &mut self,
        mut compilation: Compilation<L>,
        is_ordered: bool,
        host: &mut dyn Compile<L>,
    ) -> Option<Ended<L>> {
        let (translation, time) = timed(|| host.translate(&mut compilation));
        let (baseline, provenance) = (compilation.baseline(), compilation.provenance);
        let (name, size) = match &translation {
            Ok(Translation { function, .. }) => (function.name().to_owned(), function.inst_count()),
            Err(_) => (format!("unit {}", provenance.number), 0),
        };
        let mut stats = provenance.books.stats.borrow_mut();
        stats.front_end_time += time;
        stats.instructions_before += size as u64;
        drop(stats);
        provenance.books.charge(estimate::translation_nanos(size));
        let mut job = Job { provenance, name, size, work: None, baseline, is_ordered };
        let step = translation.map(|Translation { module, function, draft }| {
            if job.is_worth_optimizing(&function) {
                Step::Perform(Task::Optimize(Box::new((module, function))), Next::Lower(draft))
            } else {
                Step::End(Ending::Postponed)
            }
        });
        self.drive(job, step, host)
    }

    /// Whether [`poll`](Self::poll) has work.
    pub(crate) fn has_product(&mut self) -> bool {
        self.worker.as_mut().is_some_and(Worker::has_product)
    }

    /// Goes on with the jobs whose tasks are done, until one ends.
    pub(crate) fn poll(&mut self, waits: bool, host: &mut dyn Compile<L>) -> Option<Ended<L>> {
        while !self.waiting.is_empty() {
            let done = self.worker.as_mut()?.receive(waits)?;
            let (mut job, next) = self.waiting.pop_front()?;
            let done = done.unwrap_or_else(|panic| resume_unwind(panic));
            let step = self.advance(&mut job, next, done, host);
            if let Some(ended) = self.drive(job, step, host) {
                return Some(ended);
            }
        }
        None
    }

    /// Takes steps until the job ends, or has to wait for the thread.
    fn drive(
        &mut self,
        mut job: Job<L>,
        mut step: Result<Step<L>, Error>,
        host: &mut dyn Compile<L>,
    ) -> Option<Ended<L>> {
        loop {
            step = match (step, &self.worker) {
                (Ok(Step::Perform(task, next)), Some(worker)) => {
                    worker.send(task);
                    self.waiting.push_back((job, next));
                    return None;
                }
                (Ok(Step::Perform(task, next)), None) => {
                    let done = self.tools.perform(task);
                    self.advance(&mut job, next, done, host)
                }
                (Ok(Step::End(ending)), _) => return Some((job.provenance, ending)),
                (Err(_), _) if job.is_stale() => Ok(Step::End(Ending::Stale)),
                (Err(error), _) => {
                    let books = &job.provenance.books;
                    books.stats.borrow_mut().failed_compilations += 1;
                    if books.options.verify {
                        host.report_failure(
                            &format!("cannot compile {}: {error}", job.name).into(),
                        );
                    }
                    Ok(Step::End(Ending::Failed))
                }
            };
        }
    }

    fn advance(
        &mut self,
        job: &mut Job<L>,
        next: Next<L>,
        (product, time): (Product, Duration),
        host: &mut dyn Compile<L>,
    ) -> Result<Step<L>, Error> {
        match (next, product) {
            (Next::Lower(draft), Product::Passed(passed)) => {
                job.note_passes(passed.function.inst_count(), time);
                self.lower(job, *passed, draft, host)
            }
            (Next::Wrap(wrap), Product::Finished(code)) => {
                job.provenance.books.stats.borrow_mut().back_end_time += time;
                let code = code?;
                job.dump("code", host, |_| code.bytes().to_vec());
                Ok(Step::End(if job.is_stale() {
                    Ending::Stale
                } else {
                    Ending::Compiled(wrap(*code))
                }))
            }
            _ => unreachable!("products come in the order of their tasks"),
        }
    }

    fn lower(
        &mut self,
        job: &mut Job<L>,
        Passed { mut module, mut function, reproducer, report }: Passed,
        draft: L::Draft,
        host: &mut dyn Compile<L>,
    ) -> Result<Step<L>, Error> {
        job.dump("before.uir", host, |_| reproducer.unwrap_or_default().into());
        let report = report?;
        if job.is_stale() {
            return Ok(Step::End(Ending::Stale));
        }
        let nest = job.work.map(|_| LoopNest::new(&function));
        let Some(nanos) = job.saving_per_instruction(&function, nest.as_ref()) else {
            return Ok(Step::End(Ending::Postponed));
        };
        job.dump("after.uir", host, |_| text::print_function(&module, &function).into());
        job.dump("remarks.txt", host, |host| {
            dump::remarks(&report, &function, |origin| host.place(&draft, origin)).into()
        });

        let Provenance { books, account, validity, size, is_metered, .. } = &mut job.provenance;
        books.ledger.borrow_mut().charge_unit(account, estimate::back_end_nanos(*size));
        let (pending, time) = timed(|| {
            if let Some(nest) = &nest {
                let in_every_loop = books.ledger.borrow_mut().open(account);
                let meters = meter::Meters::plan(&function, nest, in_every_loop);
                *is_metered = meters.is_complete;
                meters.insert(&mut module, &mut function, &account.meter, nanos)?;
            }
            let back_end = &mut self.tools.back_end;
            host.lower(&mut Optimized { module, function, back_end, validity }, draft)
        });
        books.stats.borrow_mut().back_end_time += time;
        Ok(match pending?.0 {
            Stage::Ready(code) => Step::End(Ending::Compiled(code)),
            Stage::Emitted(emitted, wrap) => Step::Perform(Task::Finish(emitted), Next::Wrap(wrap)),
        })
    }
}

impl<L: Language> Job<L> {
    fn is_stale(&self) -> bool {
        self.provenance.validity.is_invalidated.get()
    }

    fn is_worth_optimizing(&mut self, function: &Function) -> bool {
        if !self.provenance.books.ledger.borrow().is_binding() {
            return true;
        }
        let work = Work::of(function, &LoopNest::new(function), self.provenance.entry);
        self.work = Some(work);
        let price = estimate::nanos_after_translation(self.size);
        let spent = estimate::translation_nanos(self.size);
        let Provenance { function, entry, enclosing, .. } = &self.provenance;
        let defers = function.upgrade().is_some_and(|it| it.defer(*entry, *enclosing));
        let is_accepted = self.is_accepted(work.quote::<L>(None, self.baseline, price), spent);
        is_accepted && (self.is_ordered || !defers)
    }

    /// What each instruction of the optimized function saves when it runs, unless that is too little
    /// to pay for the back end.
    fn saving_per_instruction(&self, function: &Function, nest: Option<&LoopNest>) -> Option<f32> {
        let Some((before, nest)) = self.work.zip(nest) else { return Some(0.0) };
        let after = Work::of(function, nest, self.provenance.entry);
        let price = estimate::back_end_nanos(self.provenance.size);
        let spent = estimate::translation_nanos(self.size) + estimate::passes_nanos(self.size);
        let quote = before.quote::<L>(Some(after), self.baseline, price);
        self.is_accepted(quote, spent).then(|| quote.saving / after.instructions)
    }

    /// Asks the ledger to pay for the rest of the compilation, and keeps the quote for the entry's next bid.
    /// That would start from the beginning, so its price includes what has been `spent`.
    fn is_accepted(&self, mut rest: Quote, spent: u64) -> bool {
        rest.price += self.provenance.recompilations_price;
        let Some(function) = self.provenance.function.upgrade() else { return true };
        let mut history = function.history(self.provenance.entry);
        history.quote = Some(Quote { price: rest.price + spent, ..rest });
        self.is_ordered || self.provenance.books.accepts(rest.bid(history.demand))
    }

    fn note_passes(&mut self, size: usize, time: Duration) {
        self.provenance.size = size;
        let Provenance { books, account, .. } = &self.provenance;
        books.ledger.borrow_mut().charge_unit(account, estimate::passes_nanos(self.size));
        let mut stats = books.stats.borrow_mut();
        stats.optimizer_time += time;
        stats.instructions_after += size as u64;
    }

    fn dump(
        &self,
        ending: &str,
        host: &mut dyn Compile<L>,
        contents: impl FnOnce(&dyn Compile<L>) -> Vec<u8>,
    ) {
        let Some(directory) = &self.provenance.books.options.dump else { return };
        let path = directory.join(dump::file_name(self.provenance.number, &self.name, ending));
        if let Err(error) = dump::write(&path, &contents(host)) {
            host.report_lost_dump(&error);
        }
    }
}
