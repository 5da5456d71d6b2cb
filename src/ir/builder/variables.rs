//! Variables. A read from another block gets a placeholder, and one SSA repair at the end resolves
//! them all, so a front end need not say when a block has all its predecessors.

use super::Builder;
use crate::analysis::{Cfg, Dominators, SsaRepair, remove_unreachable_blocks};
use crate::ir::{
    Block, Const, Editor, Error, Place, Repr, SideTable, Store, Type, Value, Variable,
};
use crate::tables::Frugal;

#[derive(Debug)]
struct Declared {
    ty: Type,
    /// The block that last mentioned it, and its value there.
    current: Option<(Block, Value)>,
}

#[derive(Debug)]
struct Mention {
    block: Block,
    variable: Variable,
    value: Value,
    is_read: bool,
}

#[derive(Debug, Default)]
pub(super) struct Variables {
    declared: Store<Variable, Declared>,
    mentions: Vec<Mention>,
}

/// Variables.
impl Builder<'_> {
    /// Declares a variable, all of whose values have this type.
    pub fn variable(&mut self, mut ty: Type) -> Variable {
        if let Err(error) = self.module.check_type(ty) {
            self.fail(error);
            ty = ty.repr().into();
        }
        self.function
            .brand
            .issue(self.variables.declared.add(Declared { ty, current: None }).index())
    }

    /// Assigns a variable. It must come before the block's terminator.
    #[inline]
    pub fn set(&mut self, variable: Variable, value: Value) {
        let Some(ty) = self.variable_type(variable) else { return };
        let problem = if let Err(error) = self.function.check_values(&[value]) {
            error.message().to_owned()
        } else if self.function.repr(value) != ty.repr() {
            format!("a variable of {} cannot be set to {}", ty.repr(), self.function.repr(value))
        } else if self.is_terminated() {
            "a variable is set after the block's terminator".to_owned()
        } else {
            return self.mention(variable, value, false);
        };
        self.fail(Error::new(problem).at(Place::Block(self.block)));
    }

    /// A variable's value here; on a path that has not set it, false, zero or null.
    /// The handle may be a placeholder, which means nothing after [`finish`](Self::finish).
    #[inline]
    pub fn get(&mut self, variable: Variable) -> Value {
        let Some(ty) = self.variable_type(variable) else { return self.constant(false) };
        match self.variables.declared[variable].current {
            Some((block, value)) if block == self.block => value,
            _ => {
                let placeholder = self.edit(|editor| editor.placeholder(ty));
                self.mention(variable, placeholder, true);
                placeholder
            }
        }
    }

    #[inline]
    fn variable_type(&mut self, variable: Variable) -> Option<Type> {
        let checked = self.function.check_handle(variable, self.variables.declared.len());
        checked.map_err(|error| self.fail(error)).ok()?;
        Some(self.variables.declared[variable].ty)
    }

    #[inline]
    fn mention(&mut self, variable: Variable, value: Value, is_read: bool) {
        self.variables.declared[variable].current = Some((self.block, value));
        self.variables.mentions.add(Mention { block: self.block, variable, value, is_read });
    }
}

impl Variables {
    /// The block of each variable that sets it before any read, and dominates all its mentions.
    ///
    /// Such a variable needs no initial zero. With one it would seem to be carried around every
    /// enclosing loop, and the counters of a deep nest would take quadratic time.
    fn homes(&self, dominators: &Dominators<Block>) -> SideTable<Variable, Option<Block>> {
        let mut earliest = SideTable::<Variable, Option<&Mention>>::new();
        for mention in &self.mentions {
            let kept = &mut earliest[mention.variable];
            if kept.is_none_or(|kept| dominators.strictly_dominates(mention.block, kept.block)) {
                *kept = Some(mention);
            }
        }
        let mut homes = SideTable::new();
        for (variable, mention) in earliest.iter() {
            homes[variable] = mention.filter(|mention| !mention.is_read).map(|write| write.block);
        }
        for mention in &self.mentions {
            homes[mention.variable].take_if(|home| !dominators.dominates(*home, mention.block));
        }
        homes
    }

    pub(super) fn resolve(&mut self, editor: &mut Editor<'_>) {
        let mut cfg = Cfg::new(editor);
        let dominators = Dominators::new(&cfg);
        if dominators.preorder().len() < editor.block_bound() {
            remove_unreachable_blocks(editor, dominators.order());
            cfg.compute(editor);
        }
        // The repair appends to the lists of arguments and parameters, so they must match first.
        let endings = editor.blocks().try_for_each(|block| editor.check_ending(block));
        if let Err(error) = endings {
            return editor.fail(error);
        }
        self.mentions.retain(|mention| editor.has_block(mention.block));
        if !self.mentions.iter().any(|mention| mention.is_read) {
            return;
        }
        // A front end may leave a block and come back to it.
        self.mentions.sort_by_key(|mention| mention.block);

        let mut repair = SsaRepair::default();
        let (mut variables, mut zeros) = (Store::<Variable, _>::default(), [None; Repr::ALL.len()]);
        let homes = self.homes(&dominators);
        for declared in self.declared.keys() {
            let repr = self.declared[declared].ty.repr();
            let variable = repair.add_variable(repr);
            if homes[declared].is_none() {
                let zero = zeros[repr as usize]
                    .get_or_insert_with(|| repair.known(editor.constant(Const::zero(repr))));
                repair.define_as(variable, editor.entry(), *zero);
            }
            variables.add(variable);
        }
        let mut reads = Vec::new();
        for &Mention { block, variable, value, is_read } in &self.mentions {
            let variable = variables[variable];
            if is_read {
                let reaching = repair.read(variable, block);
                repair.will_replace(value, reaching);
                reads.push((value, reaching));
            } else {
                repair.define(variable, block, value);
            }
        }
        repair.solve(editor, &cfg, &dominators);
        for (placeholder, reaching) in reads {
            let value = repair.value(editor, &cfg, reaching);
            editor.replace(placeholder, value);
        }
    }
}
