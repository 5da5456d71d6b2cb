//! Constants, types, names and replacement.

use std::ops::Range;

use super::uses::resolve;
use super::{Editor, check_room};
use crate::ir::error::ensure;
use crate::ir::function::StoredDef;
use crate::ir::{Const, Error, Inst, Type, Value};
use crate::tables::{Frugal, lengthen};

/// Values.
impl Editor<'_> {
    /// The value of a constant.
    pub fn constant(&mut self, constant: impl Into<Const>) -> Value {
        self.intern(constant.into())
    }

    #[inline]
    fn intern(&mut self, constant: Const) -> Value {
        match self.function.constant_values.get(&constant) {
            Some(&value) => value,
            None => self.add_constant(constant),
        }
    }

    fn add_constant(&mut self, constant: Const) -> Value {
        if !self.allows(self.module.check_const(constant)) {
            return self.intern(Const::zero(constant.repr()));
        }
        let value = self.brand.issue(self.value_bound());
        self.allows(check_room::<Value>(self.value_bound()));
        self.function.constant_values.insert(constant, value);
        let def = StoredDef::Const(self.function.constants.add(constant) as u32);
        self.function.push_value(self.module.const_type(constant), def);
        value
    }

    /// A value with no definition, which must be [replaced](Self::replace).
    #[inline]
    pub(crate) fn placeholder(&mut self, ty: Type) -> Value {
        self.function.push_value(ty, StoredDef::Param(self.entry(), u32::MAX))
    }

    /// Makes every use of `old`, present or future, a use of `new`: in arguments, on edges and in
    /// frame states.
    #[inline]
    pub fn replace(&mut self, old: Value, new: Value) {
        if !self.allows(self.check_replacement(old, new)) {
            return;
        }
        let new = self.resolve(new);
        if old != new {
            lengthen(&mut self.function.replacements, self.function.values.len(), None);
            self.function.replacements[old.index()] = Some(new);
            self.function.version += 1;
            if !self.is_batching {
                self.redirect_uses(old);
            }
        }
    }

    fn redirect_uses(&mut self, old: Value) {
        let uses = self.uses.get_or_insert_default();
        uses.update(self.function, 0..0);
        uses.redirect(self.function, old);
    }

    /// Keeps the index of uses current. Call it after every edit that stores a use, with the
    /// positions in the pool of arguments that the edit has overwritten. It does nothing until a
    /// replacement is made outside a batch.
    #[inline]
    pub(super) fn note_uses(&mut self, overwritten: Range<usize>) {
        if let Some(uses) = &mut self.uses {
            uses.update(self.function, overwritten);
        }
    }

    /// Whether a batch has noted replacements that it has not yet applied.
    pub(crate) fn has_stale_uses(&self) -> bool {
        self.is_batching && !self.function.replacements.is_empty()
    }

    #[inline]
    fn check_replacement(&self, old: Value, new: Value) -> Result<(), Error> {
        self.check_values(&[old, new])?;
        ensure!(self.as_const(old).is_none(), "{old} is a constant, and cannot be replaced");
        ensure!(
            self.repr(old) == self.repr(new),
            "{old} is {}, and cannot be replaced by {new}, which is {}",
            self.repr(old),
            self.repr(new)
        );
        Ok(())
    }

    /// What has replaced a value that was read earlier, or the value itself.
    #[inline]
    pub fn resolve(&mut self, value: Value) -> Value {
        resolve(&mut self.function.replacements, value)
    }

    /// Applies the replacements so far to one instruction's arguments, as a sweep does on reaching
    /// it. Edges and frame states still need [`resolve`](Self::resolve).
    #[inline]
    pub(crate) fn resolve_args(&mut self, inst: Inst) {
        let function = &mut *self.function;
        if let Some(data) = function.insts.get(inst.index()) {
            for arg in data.args.of_mut(&mut function.use_pool) {
                *arg = resolve(&mut function.replacements, *arg);
            }
        }
    }

    /// Applies the replacements so far everywhere, in time linear in the function, and forgets them:
    /// a later use of a replaced value is no longer changed. A host need not call it.
    #[inline]
    pub fn apply_replacements(&mut self) {
        let function = &mut *self.function;
        if function.replacements.is_empty() {
            return;
        }
        for value in &mut function.use_pool {
            *value = resolve(&mut function.replacements, *value);
        }
        let replacements = &mut function.replacements;
        function.states.substitute(|operand| operand.map(|value| resolve(replacements, value)));
        function.replacements.clear();
        self.uses = None;
    }

    /// Changes what is claimed of a result or a parameter. Its representation stays.
    pub fn set_type(&mut self, value: Value, ty: Type) {
        if self.allows(self.check_new_type(value, ty)) && self.type_of(value) != ty {
            self.function.values[value].ty = ty;
            self.function.version += 1;
        }
    }

    fn check_new_type(&self, value: Value, ty: Type) -> Result<(), Error> {
        self.check_values(&[value])?;
        self.module.check_type(ty)?;
        ensure!(self.as_const(value).is_none(), "{value} is a constant, and cannot be retyped");
        ensure!(
            self.repr(value) == ty.repr(),
            "{value} is {}, and cannot become {}",
            self.repr(value),
            ty.repr()
        );
        Ok(())
    }

    /// Names a value for readers of the text. Names need not be unique.
    pub fn set_value_name(&mut self, value: Value, name: &str) {
        if self.allows(self.check_values(&[value])) {
            self.function.value_names.insert(value, name.into());
        }
    }
}
