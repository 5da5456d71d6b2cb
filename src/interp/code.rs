//! A function laid out flat, for the machine to run.

use super::Datum;
use crate::ir::{
    Block, Const, Demand, EntitySet, Function, Inst, Module, Op, Outside, Repr, SideTable, Span,
    State, Type, Value,
};
use crate::recover::Tables;

/// An index into a call's values.
pub(super) type Register = u32;

/// In a `rely` step's second argument: the type is claimed of a value, not needed by a use.
pub(super) const CLAIM: Register = 1;

/// One instruction, with its values as registers.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) op: Op,
    /// The first three arguments, repeated here to spare most steps a look-up.
    pub(super) first_args: [Register; 3],
    /// The results are consecutive from here.
    pub(super) result: Register,
    pub(super) args: Span,
    /// Into [`Code::edges`]: those of a terminator, or a normal and an exception edge.
    pub(super) edges: Span,
    pub(super) state: Option<State>,
    pub(super) inst: Inst,
    pub(super) is_frame_local: bool,
    /// The representations of the results of a call.
    pub(super) result_reprs: Span,
    pub(super) is_tail_call: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub(super) target: Block,
    /// Each as destination and source.
    pub(super) moves: Span,
    /// Whether a move reads what an earlier one wrote.
    pub(super) overlaps: bool,
}

/// A valid function, ready to run. It borrows nothing, so the module may grow meanwhile.
#[derive(Clone, Debug)]
pub struct Code {
    pub(super) name: String,
    pub(super) steps: Vec<Step>,
    /// The first step of each block.
    pub(super) starts: SideTable<Block, u32>,
    pub(super) edges: Vec<Transfer>,
    pub(super) moves: Vec<(Register, Register)>,
    pub(super) args: Vec<Register>,
    pub(super) reprs: Vec<Repr>,
    /// The first registers. The parameters follow.
    pub(super) constants: Vec<Datum>,
    pub(super) outsides: Vec<(Register, Outside)>,
    pub(super) params: Vec<Repr>,
    pub(super) registers: SideTable<Value, Register>,
    pub(super) register_count: usize,
    tables: Tables,
}

impl Code {
    /// Code that trusts the function's types.
    pub fn new(module: &Module, function: &Function) -> Self {
        Decoder::decode(function, module, false)
    }

    /// Slower code that tests each type that is claimed of a value or relied on by an operation.
    pub fn checking_types(module: &Module, function: &Function) -> Self {
        Decoder::decode(function, module, true)
    }

    /// The recovery tables of its exits.
    pub fn tables(&self) -> &Tables {
        &self.tables
    }
}

struct Decoder<'a> {
    function: &'a Function,
    module: &'a Module,
    checks_types: bool,
    /// In a counted function, the values with a use. Any other parameter may have been freed already.
    used: Option<EntitySet<Value>>,
    code: Code,
}

impl<'a> Decoder<'a> {
    fn decode(function: &'a Function, module: &'a Module, checks_types: bool) -> Code {
        let params = function.params(function.entry());
        let code = Code {
            name: function.name().to_owned(),
            steps: Vec::with_capacity(function.inst_count()),
            starts: SideTable::new(),
            edges: Vec::new(),
            moves: Vec::new(),
            args: Vec::new(),
            reprs: Vec::new(),
            constants: Vec::new(),
            outsides: Vec::new(),
            params: params.iter().map(|&param| function.repr(param)).collect(),
            registers: SideTable::new(),
            register_count: 0,
            tables: Tables::new(module, function),
        };
        let used = (checks_types && function.is_counted()).then(|| {
            let mut used = EntitySet::new();
            function
                .all_insts()
                .for_each(|inst| function.for_each_use(inst, |it| _ = used.insert(it)));
            used
        });
        let mut decoder = Self { function, module, checks_types, used, code };
        decoder.assign_registers();
        // The results of an instruction with an exception edge are tested where they exist.
        let mut produced_before = SideTable::new();
        for inst in function.blocks().filter_map(|block| function.last_inst(block)) {
            if let Some((normal, _)) = function.handler(inst) {
                produced_before[normal] = Some(inst);
            }
        }
        function.blocks().for_each(|block| decoder.block(block, produced_before[block]));
        decoder.code
    }

    fn assign_registers(&mut self) {
        let (function, code) = (self.function, &mut self.code);
        for value in (0..function.value_bound()).map(Value::from_index) {
            let Some(constant) = function.as_const(value) else { continue };
            let register = code.constants.len() as Register;
            if let Const::Outside(outside) = constant {
                code.outsides.push((register, outside));
            }
            code.registers[value] = register;
            code.constants.push(Datum::constant(constant).unwrap_or(Datum::NULL));
        }
        code.register_count = code.constants.len();
        for block in function.blocks() {
            for value in function.values_of(block) {
                code.registers[value] = code.register_count as Register;
                code.register_count += 1;
            }
        }
        // A step with no argument or result still reads register 0, so there must be one.
        code.register_count = code.register_count.max(1);
    }

    fn register(&self, value: Value) -> Register {
        self.code.registers[value]
    }

    fn block(&mut self, block: Block, produced_before: Option<Inst>) {
        let function = self.function;
        self.code.starts[block] = self.code.steps.len() as u32;
        if let Some(first) = function.first_inst(block) {
            let params = function.params(block).iter().copied();
            let params: smallvec::SmallVec<[Value; 8]> = params
                .filter(|&it| self.used.as_ref().is_none_or(|used| used.contains(it)))
                .collect();
            self.claims(params.into_iter(), first);
        }
        if let Some(inst) = produced_before {
            self.claims(function.results(inst), inst);
        }
        for inst in function.insts(block) {
            if self.checks_types {
                self.demands(inst);
            }
            let is_hint = function.op(inst) == Op::Profile && function.state_of(inst).is_none();
            if !is_hint && !matches!(function.op(inst), Op::Rely(_) | Op::AssertVirtual) {
                self.inst(inst, block);
            }
            if function.handler(inst).is_none() {
                self.claims(function.results(inst), inst);
            }
        }
    }

    fn inst(&mut self, inst: Inst, block: Block) {
        let function = self.function;
        let args: smallvec::SmallVec<[Register; 4]> =
            function.args(inst).iter().map(|&arg| self.register(arg)).collect();
        let reprs: smallvec::SmallVec<[Repr; 4]> =
            function.results(inst).map(|result| function.repr(result)).collect();
        let is_last = function.next_inst(inst).is_none();
        let step = Step {
            op: function.op(inst),
            first_args: std::array::from_fn(|at| args.get(at).copied().unwrap_or(0)),
            result: function.result(inst).map_or(0, |result| self.register(result)),
            args: Span::new(&mut self.code.args, &args),
            edges: if is_last { self.edges(block) } else { Span::default() },
            state: function.state_of(inst),
            inst,
            is_frame_local: function.is_frame_local(inst),
            result_reprs: Span::new(&mut self.code.reprs, &reprs),
            is_tail_call: function.is_tail_call(inst),
        };
        self.code.steps.push(step);
    }

    fn edges(&mut self, block: Block) -> Span {
        let function = self.function;
        let mut transfers = smallvec::SmallVec::<[Transfer; 2]>::new();
        for &edge in function.edges(block) {
            let target = function.target(edge);
            let pairs = function.params(target).iter().zip(function.edge_args(edge));
            let moves: smallvec::SmallVec<[_; 8]> = pairs
                .map(|(&param, &arg)| (self.register(param), self.register(arg)))
                .filter(|(to, from)| to != from)
                .collect();
            // Parameters have consecutive registers, which the moves write in rising order.
            let overlaps = moves.iter().any(|&(to, from)| (moves[0].0..to).contains(&from));
            let moves = Span::new(&mut self.code.moves, &moves);
            transfers.push(Transfer { target, moves, overlaps });
        }
        Span::new(&mut self.code.edges, &transfers)
    }

    fn claims(&mut self, values: impl Iterator<Item = Value>, inst: Inst) {
        if self.checks_types {
            values.for_each(|value| self.test(value, self.function.type_of(value), CLAIM, inst));
        }
    }

    /// Tests the types that an instruction relies on. The host tests the layouts of objects.
    fn demands(&mut self, inst: Inst) {
        let (function, module) = (self.function, self.module);
        let args = function.args(inst);
        let mut rely = |position: usize, ty: Type| self.test(args[position], ty, 0, inst);
        match function.op(inst) {
            Op::Rely(ty) => rely(0, ty),
            Op::Box(tag) | Op::BoxPair(tag) if function.repr(args[0]) == Repr::Ref => {
                rely(0, Type::REF.with_tags(tag))
            }
            Op::Store(field)
            | Op::AddField(field)
            | Op::StoreElement(field)
            | Op::Fill(field)
            | Op::StoreWeak(field) => rely(args.len() - 1, module.field(field).ty()),
            Op::StoreGlobal(global) => rely(0, module.global(global).ty()),
            Op::New(layout) => {
                for (position, field) in module.given_fields(layout).take(args.len()).enumerate() {
                    rely(position, module.field(field).ty());
                }
            }
            Op::Return => {
                function.result_types().iter().zip(0..).for_each(|(&ty, at)| rely(at, ty))
            }
            Op::Call(callee, _) => {
                module.func(callee).params().iter().zip(0..).for_each(|(&ty, at)| rely(at, ty))
            }
            Op::Host(op, _) => {
                for (position, &arg) in args.iter().enumerate() {
                    let Some(param) = module.host_op(op).param(position) else { continue };
                    let known = function.type_of(arg);
                    rely(position, param.ty());
                    match param.demand() {
                        Demand::Declared => {}
                        Demand::Everything => rely(position, known),
                        Demand::Category(category) => {
                            let category = module.category(category);
                            let layout = known.layout().filter(|_| category.has_layouts());
                            let tags = category.widen(module.possible_tags(known));
                            rely(position, known.with_tags(tags).with_layout(layout));
                        }
                    }
                }
            }
            _ => {}
        }
    }

    fn test(&mut self, value: Value, ty: Type, kind: Register, inst: Inst) {
        if ty != Type::of(ty.repr()) {
            self.code.steps.push(Step {
                op: Op::Rely(ty),
                first_args: [self.register(value), kind, 0],
                result: 0,
                args: Span::default(),
                edges: Span::default(),
                state: None,
                inst,
                is_frame_local: false,
                result_reprs: Span::default(),
                is_tail_call: false,
            });
        }
    }
}
