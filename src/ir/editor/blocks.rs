//! Blocks, their parameters and their edges.

use super::uses::UseIndex;
use super::{Editor, NewInst, Position, check_room};
use crate::ir::error::ensure;
use crate::ir::function::{BlockData, EdgeData, StoredDef};
use crate::ir::list::List;
use crate::ir::{Block, Edge, Error, Inst, Op, Place, Type, Value};

/// Blocks and edges.
impl Editor<'_> {
    /// Adds an empty block.
    pub fn add_block(&mut self) -> Block {
        let index = self.function.blocks.add(BlockData::default()).index();
        self.function.cfg_version += 1;
        self.issue(index)
    }

    /// Removes a block with its instructions and edges. No edge that stays may enter it.
    pub fn remove_block(&mut self, block: Block) {
        if self.allows(self.check_inner_block(block)) {
            while let Some(inst) = self.last_inst(block) {
                self.remove(inst);
            }
            let data = &mut self.function.blocks[block];
            data.edges.clear();
            data.removed = true;
            self.function.cfg_version += 1;
        }
    }

    fn check_inner_block(&self, block: Block) -> Result<(), Error> {
        self.check_block(block)?;
        ensure!(
            block != self.entry(),
            "the entry block cannot be removed, entered by an edge or given a parameter"
        );
        Ok(())
    }

    /// Says how often a block runs for each run of the entry.
    pub fn set_frequency(&mut self, block: Block, frequency: Option<f32>) {
        if frequency.is_some_and(|frequency| !(0.0..=f32::MAX).contains(&frequency)) {
            self.fail(
                Error::new("a frequency must be finite and not negative").at(Place::Block(block)),
            );
        } else if self.allows(self.check_block(block)) {
            self.function.blocks[block].frequency = frequency;
            self.function.cfg_version += 1;
        }
    }

    /// Names a block for readers of the text. Names need not be unique.
    pub fn set_block_name(&mut self, block: Block, name: &str) {
        if self.allows(self.check_block(block)) {
            self.function.block_names.insert(block, name.into());
        }
    }

    /// Appends a parameter to a block. Each edge that enters it then needs one more argument.
    pub fn add_param(&mut self, block: Block, ty: Type) -> Value {
        if !self.allows(self.check_inner_block(block).and(self.module.check_type(ty))) {
            return self.constant(false);
        }
        self.allows(check_room::<Value>(self.value_bound()));
        self.function.version += 1;
        self.function.push_param(block, ty)
    }

    /// Removes the parameters, other than the entry's, for which `unwanted` holds, with their
    /// arguments on every edge. It takes time linear in all edges, so batch the removals.
    pub fn remove_params(&mut self, unwanted: impl Fn(Value) -> bool) {
        let function = &mut *self.function;
        for data in function.blocks.iter() {
            for edge in data.edges.of(&function.edge_pool) {
                let edge = &mut function.edges[*edge];
                let params = function.blocks[edge.target].params.of(&function.param_pool);
                let keep = |position, _| params.get(position).is_none_or(|&param| !unwanted(param));
                edge.args.retain(&mut function.use_pool, keep);
            }
        }
        for (index, data) in function.blocks.iter_mut().enumerate().skip(1) {
            let count = data.params.of(&function.param_pool).len();
            data.params.retain(&mut function.param_pool, |_, param| !unwanted(param));
            let kept = data.params.of(&function.param_pool);
            if kept.len() < count {
                for (position, param) in kept.iter().enumerate() {
                    function.values[*param].def =
                        StoredDef::Param(function.brand.issue(index), position as u32);
                }
                function.version += 1;
            }
        }
        // The arguments that stay have moved.
        if let Some(uses) = &mut self.uses {
            **uses = UseIndex::default();
            uses.update(function, 0..0);
        }
    }

    /// Appends an edge to those that leave `source`.
    pub fn add_edge(&mut self, source: Block, target: Block, args: &[Value]) -> Edge {
        let edge = self.issue(self.edge_bound());
        let valid = self.allows(self.check_block(source).and(self.check_jump(target, args)));
        let entry = self.entry();
        let (source, target, args) =
            if valid { (source, target, args) } else { (entry, entry, &[][..]) };
        let function = &mut *self.function;
        let (position, args) =
            (function.edges(source).len() as u32, List::new(&mut function.use_pool, args));
        function.edges.add(EdgeData { source, target, position, args });
        if valid {
            function.blocks[source].edges.push(&mut function.edge_pool, edge);
            function.cfg_version += 1;
        }
        self.note_uses(0..0);
        edge
    }

    fn check_jump(&self, target: Block, args: &[Value]) -> Result<(), Error> {
        self.check_inner_block(target).and(self.check_values(args))
    }

    /// Ends a block that has no terminator with a jump.
    pub fn add_jump(&mut self, source: Block, target: Block, args: &[Value]) -> Edge {
        self.insert(Position::End(source), NewInst::new(Op::Jump, &[]));
        self.add_edge(source, target, args)
    }

    /// Gives an edge another target and other arguments.
    pub fn retarget(&mut self, edge: Edge, target: Block, args: &[Value]) {
        if self.allows(self.check_edge(edge).and(self.check_jump(target, args))) {
            let data = &mut self.function.edges[edge];
            (data.target, data.args) = (target, List::new(&mut self.function.use_pool, args));
            self.note_uses(0..0);
            self.function.cfg_version += 1;
        }
    }

    /// Gives an edge another target that takes the same arguments.
    pub(crate) fn redirect(&mut self, edge: Edge, target: Block) {
        if self.allows(self.check_edge(edge).and(self.check_inner_block(target))) {
            self.function.edges[edge].target = target;
            self.function.cfg_version += 1;
        }
    }

    /// Appends an argument to an edge.
    #[inline]
    pub fn push_edge_arg(&mut self, edge: Edge, value: Value) {
        if self.allows(self.check_edge(edge).and(self.check_values(&[value]))) {
            let (position, args) =
                (self.edge_args(edge).len(), &mut self.function.edges[edge].args);
            args.push(&mut self.function.use_pool, value);
            let place = args.place_of(position);
            self.note_uses(place);
            self.function.version += 1;
        }
    }

    /// Changes one argument of an edge to another value of the same representation.
    pub fn set_edge_arg(&mut self, edge: Edge, position: usize, value: Value) {
        let checked = self
            .check_edge(edge)
            .and_then(|()| self.check_swap(self.edge_args(edge), position, value));
        if self.allows(checked.map_err(|error| error.at(Place::Edge(edge)))) {
            self.function.edges[edge].args.of_mut(&mut self.function.use_pool)[position] = value;
            self.note_uses(self.function.edges[edge].args.place_of(position));
            self.function.version += 1;
        }
    }

    /// Turns the branch or switch that an edge leaves into a jump along it, and drops its siblings.
    pub fn take_edge(&mut self, edge: Edge) {
        if !self.allows(self.check_edge(edge)) {
            return;
        }
        let source = self.source(edge);
        if let Some(last) = self.last_inst(source) {
            self.rewrite(last, Op::Jump, &[]);
            self.keep_only(source, edge);
        }
    }

    /// Makes a branch test the opposite of its condition, with its edges exchanged.
    pub(crate) fn invert_branch(&mut self, branch: Inst, opposite: Value) {
        self.set_arg(branch, 0, opposite);
        let function = &mut *self.function;
        if let Some(block) = function.block_of(branch) {
            let edges = function.blocks[block].edges.of_mut(&mut function.edge_pool);
            edges.reverse();
            (0..).zip(edges).for_each(|(position, edge)| function.edges[*edge].position = position);
            function.cfg_version += 1;
        }
    }

    fn keep_only(&mut self, block: Block, edge: Edge) {
        self.function.blocks[block]
            .edges
            .retain(&mut self.function.edge_pool, |_, other| other == edge);
        self.function.edges[edge].position = 0;
        self.function.cfg_version += 1;
    }

    /// Gives the last instruction of an unfinished block, a call, its two edges. Its exception is passed
    /// to `handler`, along the edge that is returned.
    pub(crate) fn add_exception_edge(&mut self, call: Inst, normal: Block, handler: Block) -> Edge {
        let (block, landing) = (self.block_of(call).expect("the call is placed"), self.add_block());
        self.add_edge(block, normal, &[]);
        self.add_edge(block, landing, &[]);
        let catch = NewInst::new(Op::Catch, &[]).made_from(self, call);
        let exception = self.insert_value(Position::End(landing), catch);
        self.add_jump(landing, handler, &[exception])
    }

    /// Drops an instruction's exception edge, if it has one; the block then jumps on.
    #[inline]
    pub fn remove_handler(&mut self, inst: Inst) {
        match self.check_inst(inst) {
            Ok(block) if self.handler(inst).is_some() => {
                self.keep_only(block, self.edges(block)[0]);
                self.insert(Position::End(block), NewInst::new(Op::Jump, &[]));
            }
            Ok(_) => {}
            Err(error) => self.fail(error),
        }
    }

    /// A position whose instructions run, in the order of insertion, exactly when an edge is taken.
    ///
    /// The edge of a branch or switch is split for it. The handle stays with the second half, which
    /// has the target and the arguments, so a list of a block's incoming edges remains true. An
    /// edge of a call or check has no arguments and a target of its own, so the position is there.
    pub fn position_on(&mut self, edge: Edge) -> Position {
        if !self.allows(self.check_edge(edge)) {
            return Position::Start(self.entry());
        }
        let (source, target) = (self.source(edge), self.target(edge));
        match self.last_inst(source) {
            Some(last) if self.op(last) == Op::Jump => Position::Before(last),
            Some(last) if self.op(last).accepts_handler() => {
                self.first_inst(target).map_or(Position::End(target), Position::Before)
            }
            _ => Position::Before(self.split_edge(edge)),
        }
    }

    /// Returns the jump of the new block.
    fn split_edge(&mut self, edge: Edge) -> Inst {
        let (source, target) = (self.source(edge), self.target(edge));
        let middle = self.add_block();
        let frequency = self.frequency(source).zip(self.frequency(target));
        self.set_frequency(middle, frequency.map(|(source, target)| source.min(target)));
        let first_half = self.issue(self.edge_bound());
        let function = &mut *self.function;
        let data = &mut function.edges[edge];
        let position = std::mem::take(&mut data.position);
        data.source = middle;
        function.edges.add(EdgeData { source, target: middle, position, args: List::default() });
        let siblings = function.blocks[source].edges.of_mut(&mut function.edge_pool);
        // An edge that has been dropped is not among them.
        if let Some(sibling) =
            siblings.get_mut(position as usize).filter(|sibling| **sibling == edge)
        {
            *sibling = first_half;
        }
        function.blocks[middle].edges.push(&mut function.edge_pool, edge);
        self.insert(Position::End(middle), NewInst::new(Op::Jump, &[]))
    }

    /// Moves an instruction, those after it and the block's edges to a new block, which it returns.
    /// The old block is left without a terminator. The cost is the number of instructions moved.
    pub fn split_block(&mut self, first: Inst) -> Block {
        let tail = self.add_block();
        match self.check_inst(first) {
            Ok(block) => {
                self.set_frequency(tail, self.frequency(block));
                self.move_tail(block, first, tail);
            }
            Err(error) => self.fail(error),
        }
        tail
    }

    /// Moves each `catch` to the start of its block, so that the block can be split or given a call anywhere after.
    pub(crate) fn hoist_catches(&mut self) {
        let landings =
            self.blocks().filter_map(|block| Some(self.handler(self.last_inst(block)?)?.1));
        let late = landings.flat_map(|block| {
            let insts = self.insts(block).skip_while(|&inst| self.op(inst) == Op::Catch);
            insts.filter(|&inst| self.op(inst) == Op::Catch).map(move |inst| (block, inst))
        });
        for (block, catch) in late.collect::<Vec<_>>() {
            self.move_to(catch, Position::Start(block));
        }
    }

    /// Merges the target of a jump, which no other edge may enter, into the block that jumps.
    pub(crate) fn merge_along(&mut self, edge: Edge) {
        if !self.allows(self.check_edge(edge)) {
            return;
        }
        let (source, target) = (self.source(edge), self.target(edge));
        let jump =
            self.last_inst(source).filter(|&last| self.op(last) == Op::Jump && source != target);
        let (Some(jump), Some(first)) = (jump, self.first_inst(target)) else {
            return self.fail(
                Error::new("only a jump to another, finished block can be merged")
                    .at(Place::Edge(edge)),
            );
        };
        for position in 0..self.params(target).len().min(self.edge_args(edge).len()) {
            self.replace(self.params(target)[position], self.edge_args(edge)[position]);
        }
        self.remove(jump);
        self.move_tail(target, first, source);
        self.remove_block(target);
    }

    /// Appends `first`, all after it and the edges of `from` to `to`, which has no edges.
    fn move_tail(&mut self, from: Block, first: Inst, to: Block) {
        let (stays, last) = (self.prev_inst(first), self.last_inst(from));
        self.connect(from, stays, None);
        self.connect(to, self.last_inst(to), Some(first));
        self.connect(to, last, None);
        let function = &mut *self.function;
        let mut next = Some(first);
        while let Some(inst) = next {
            function.insts[inst].block = Some(to);
            next = function.next_inst(inst);
        }
        let edges = std::mem::take(&mut function.blocks[from].edges);
        for edge in edges.of(&function.edge_pool) {
            function.edges[*edge].source = to;
        }
        function.blocks[to].edges = edges;
        function.cfg_version += 1;
    }
}
