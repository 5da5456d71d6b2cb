//! From a function of the IR to one of Cranelift, in one walk in reverse postorder.

mod arithmetic;
mod calls;
mod compiled_exits;
mod control;
mod counts;
mod division;
mod exits;
mod guards;
mod instructions;
mod ranges;
mod references;
mod roots;
mod values;

use std::fmt::Debug;
use std::sync::Arc;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use unheap::analysis::{Cfg, Dominators, Frequencies, Loops};
use unheap::ir::{Block, Function, Inst, Op};
use unheap::recover::Tables;

use self::exits::Exits;
use self::references::LiveReferences;
use self::roots::Roots;
use crate::exit::{ExitTable, Location};
use crate::roots::StackMap;
use crate::stubs::BareExits;
use crate::{Emitter, Error, Held, Host, Status, Word};

/// The analyses of one function, kept so that their memory is reused.
#[derive(Default)]
pub(crate) struct Analyses {
    cfg: Cfg,
    dominators: Dominators<Block>,
    loops: Loops<Block>,
    frequencies: Frequencies,
}

impl Analyses {
    pub(crate) fn compute(&mut self, function: &Function) {
        self.cfg.compute(function);
        self.dominators.compute(&self.cfg);
        self.loops.compute(&self.cfg, self.dominators.order());
        self.frequencies.compute(function, &self.cfg, &self.dominators, &self.loops);
    }

    fn reverse_postorder(&self) -> &[Block] {
        self.dominators.order().reverse_postorder()
    }
}

/// What the walk knows of a block of the IR.
#[derive(Clone, Default)]
struct BlockState {
    /// Its Cranelift block, made when the first edge needs it. A block whose only predecessor jumps
    /// to it has none, and is lowered into that predecessor's.
    start: Option<clif::Block>,
    /// What `catch` yields in it.
    exception: Option<Held>,
    is_lowered: bool,
}

struct Lowering<'a, 'b> {
    emit: Emitter<'a>,
    host: &'b mut dyn Host,
    function: &'a Function,
    analyses: &'b Analyses,
    tables: &'b Tables,
    blocks: Vec<BlockState>,
    values: Vec<Option<Held>>,
    payload_types: Vec<clif::Type>,
    references: LiveReferences,
    roots: Roots,
    exits: Exits,
    /// The stack slot of the cells, in which collectors and exits find values.
    cells: Option<clif::StackSlot>,
    /// How many cells have been given out. The first holds the id of the exit that is taken.
    cell_count: usize,
    /// The stack slot through which all calls of an `Entry` pass their arguments and results.
    transfer: Option<clif::StackSlot>,
    /// The block that returns [`Status::Trapped`].
    trapped: Option<clif::Block>,
    purpose: Purpose<'b>,
}

/// What a function of the IR is lowered as.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Function {
        /// What to return from an undefined division or `unreachable`, if they are not to raise a signal.
        undefined_status: Option<u32>,
    },
    /// The recovery of another function's exit. Its parameters are in that function's cells.
    Exit { id: u32, inputs: &'a [Location] },
}

impl Purpose<'_> {
    fn undefined_status(self) -> Option<u32> {
        if let Purpose::Function { undefined_status } = self { undefined_status } else { None }
    }
}

/// A function as Cranelift's instructions, with the tables that its code needs at run time.
pub(crate) struct Lowered<'a> {
    pub(crate) emit: Emitter<'a>,
    pub(crate) exits: ExitTable,
    pub(crate) bare_exits: Option<BareExits>,
    pub(crate) maps: Vec<Arc<StackMap>>,
}

pub(crate) fn lower<'a>(
    mut emit: Emitter<'a>,
    host: &mut dyn Host,
    analyses: &'a Analyses,
    purpose: Purpose<'_>,
) -> Result<Lowered<'a>, Error> {
    let (module, function) = (emit.module, emit.function);
    if !(1..=crate::held::MAX_WORDS).contains(&host.any_words()) {
        return Err(Error::new("an `any` must take one to three words"));
    }
    if module.counts_references() && !function.is_counted() {
        return Err(Error::new("the module counts references, so run `insert_counts` first"));
    }
    emit.frequencies = Some(&analyses.frequencies);
    let tables = Tables::new(module, function);
    let mut lowering = Lowering {
        references: LiveReferences::default(),
        emit,
        host,
        function,
        analyses,
        tables: &tables,
        blocks: vec![BlockState::default(); function.block_bound()],
        values: vec![None; function.value_bound()],
        payload_types: values::payload_types(module, function),
        roots: Roots::default(),
        exits: Exits::default(),
        cells: None,
        cell_count: 1,
        transfer: None,
        trapped: None,
        purpose,
    };
    lowering.enter()?;
    lowering.emit.check()?;
    for &block in analyses.reverse_postorder() {
        lowering.lower_from(block)?;
    }
    lowering.emit.inst = None;
    if let Some(trapped) = lowering.trapped {
        lowering.emit.switch_to(trapped);
        lowering.emit.return_status(Status::Trapped);
    }
    let (table, bare_exits) = lowering.finish_exits()?;
    lowering.unlink_roots();
    let Lowering { emit, roots, cells, cell_count, .. } = lowering;
    if let Some(cells) = cells {
        emit.builder.func.sized_stack_slots[cells].size = 8 * cell_count as u32;
    }
    emit.check()?;
    Ok(Lowered { emit, exits: table.with_recipes(tables), bare_exits, maps: roots.maps })
}

impl Lowering<'_, '_> {
    fn enter(&mut self) -> Result<(), Error> {
        if let Purpose::Function { .. } = self.purpose {
            self.check_depth()?;
        }
        self.host.prologue(&mut self.emit);
        self.find_references()?;
        let params = self.function.params(self.function.entry());
        let arguments = match self.purpose {
            Purpose::Function { .. } => {
                let types: Vec<_> = params.iter().map(|&it| self.function.type_of(it)).collect();
                self.assemble_all(&types, Emitter::argument_word)
            }
            Purpose::Exit { inputs, .. } => inputs.iter().map(|it| self.read_input(it)).collect(),
        };
        params.iter().zip(arguments).for_each(|(&param, held)| self.define(param, held));
        Ok(())
    }

    fn check_depth(&mut self) -> Result<(), Error> {
        let emit = &mut self.emit;
        let Some(limit) = self.host.stack_limit(emit) else { return Ok(()) };
        let (limit, stack) = (emit.value(limit), emit.ins().get_stack_pointer(types::I64));
        let is_too_deep = emit.ins().icmp(IntCC::UnsignedLessThan, stack, limit);
        let next = emit.enter_cold_if(is_too_deep);
        emit.save_arguments();
        let status = self.host.too_deep(emit)?;
        emit.return_status(status);
        emit.switch_to(next);
        Ok(())
    }

    /// Lowers a block, and the chain of blocks that can be entered only by falling through from it.
    fn lower_from(&mut self, first: Block) -> Result<(), Error> {
        let state = &self.blocks[first.index()];
        if state.is_lowered {
            return Ok(());
        }
        if let Some(start) = state.start {
            self.emit.switch_to(start);
        }
        let mut next = Some(first);
        while let Some(block) = next.take() {
            self.blocks[block.index()].is_lowered = true;
            self.enter_block(block)?;
            for inst in self.function.insts(block) {
                self.emit.inst = Some(inst);
                let lowered = self.lower_with_roots(block, inst);
                next = self.emit.check().and(lowered).map_err(|error| error.at(inst))?;
                if self.function.is_tail_call(inst) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Stores the roots among a block's parameters. A handler's exception is stored here too, and
    /// not at its `catch`, because a `new` before the `catch` may collect.
    fn enter_block(&mut self, block: Block) -> Result<(), Error> {
        let function = self.function;
        self.roots.forget_loaded_words();
        self.store_roots(function.params(block).iter().copied())?;
        let Some(exception) = self.blocks[block.index()].exception else { return Ok(()) };
        for inst in function.insts(block).filter(|&inst| function.op(inst) == Op::Catch) {
            function.results(inst).for_each(|caught| self.define(caught, exception));
            self.store_roots(function.results(inst))?;
        }
        Ok(())
    }

    fn lower_with_roots(&mut self, block: Block, inst: Inst) -> Result<Option<Block>, Error> {
        self.host.instrument(&mut self.emit);
        if self.function.op(inst) == Op::Catch && self.blocks[block.index()].exception.is_some() {
            return Ok(None);
        }
        self.load_roots(inst);
        if self.function.is_tail_call(inst) {
            self.publish_references(inst)?;
            return self.lower_tail_call(inst).map(|()| None);
        }
        let may_collect = self.publish_references(inst)?;
        let next = self.lower_inst(block, inst)?;
        if may_collect {
            self.roots.forget_loaded_words();
        }
        self.store_roots(self.function.results(inst)).map(|()| next)
    }

    fn cells(&mut self) -> clif::StackSlot {
        *self.cells.get_or_insert_with(|| self.emit.stack_slot(0))
    }

    fn cells_address(&mut self) -> clif::Value {
        let cells = self.cells();
        self.emit.ins().stack_addr(types::I64, cells, 0)
    }

    fn trapped(&mut self) -> clif::Block {
        *self.trapped.get_or_insert_with(|| self.emit.cold_block())
    }

    fn jump(&mut self, target: clif::Block) {
        self.emit.ins().jump(target, &[]);
    }

    fn negate(&mut self, truth: Word) -> Word {
        match truth.known() {
            Some(known) => Word::truth(known == 0),
            None => {
                let truth = self.emit.value_as(truth, types::I8);
                self.emit.ins().bxor_imm_u(truth, 1).into()
            }
        }
    }
}

/// The error for an operation that a later version of the library has added.
fn unknown(what: impl Debug) -> Error {
    Error::new(format_args!("this back end does not know {what:?}"))
}
