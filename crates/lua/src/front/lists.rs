//! Lists that stay virtual while they grow.
//!
//! Such a table is made with room for the elements that its [profile](crate::new_lists) expects. It never
//! has a hole, so building it later, element by element, gives it the array part that it would have had.
//! The field `filled` counts its elements, and `limit` follows the `alimit` that `#` moves, since the
//! result of a later `#` on a table with holes depends on that. No other table has the field `limit`.

use unheap::ir::{BinaryOp, Block, Cond, Value};

use super::Translator;
use super::builtins::Call;
use super::hints::Fresh;
use super::tables::present;
use crate::access::Access;
use crate::declarations::Operation;
use crate::library::Name;
use crate::profile::{Cases, SMALL_KEY_LIMIT};
use crate::vm::tag;

impl Translator<'_> {
    /// The room to give the table of this constructor, if it is expected to grow.
    pub(super) fn reserved_length(&self, hash_size: usize, capacity: usize) -> Option<usize> {
        let site = self.site();
        let escapes = site.cases.has(Cases::RETURNS_TABLE) && self.frame.is_outermost();
        // From any other size, the first rehash would be due at a count that `limit` does not expect.
        let grows_as_usual = capacity < 4 || capacity.is_power_of_two();
        let grows = (capacity + 1..=SMALL_KEY_LIMIT.into()).contains(&site.greatest_key.into());
        // An array part that grows by appending has a power of two as its size.
        (hash_size == 0 && grows && grows_as_usual && !escapes)
            .then(|| usize::from(site.greatest_key).next_power_of_two())
    }

    pub(super) fn start_growing(&mut self, table: Value) {
        self.table_use.note_growing_list();
        let unmoved = self.integer(0);
        self.builder.add_field(table, self.declarations.fields.limit, unmoved);
    }

    /// A table may stay virtual while it grows only if its constructor has left no hole.
    pub(super) fn start_filling(&mut self, table: Value, offset: usize, values: &[Value]) {
        if self.site().is_generic() {
            self.host(Operation::MakeReal, &[table]);
        } else {
            values.iter().for_each(|&value| _ = self.require(value, present()));
        }
        let filled = self.integer((offset + values.len()) as i64);
        self.builder.store(table, self.declarations.fields.filled, filled);
    }

    /// Whether a table seems to have room for every key that this instruction has stored.
    pub(super) fn has_room(&self, boxed: Value) -> bool {
        let greatest = usize::from(self.site().greatest_key).max(1);
        matches!(self.hints.of(boxed).as_deref(), Some(&Fresh::Table { reserved, .. }) if greatest <= reserved)
    }

    /// Whether the table is a growing list; `None` if the unit makes none.
    fn is_growing(&mut self, table: Value) -> Option<Value> {
        self.table_use.has_used_lists = true;
        let limit = self.declarations.fields.limit;
        self.table_use.grows_lists.then(|| self.builder.has_field(table, limit))
    }

    /// The length of a growing list. Once that is real, the library may have lost track of it.
    pub(super) fn filled(&mut self, table: Value) -> Value {
        let filled = self.builder.load(table, self.declarations.fields.filled);
        let is_known = self.compare_with(Cond::Ge, filled, 0_i64);
        self.guard(is_known);
        filled
    }

    /// What `limit` holds for this `alimit`. A power of two is the size of the array part.
    fn as_limit(&mut self, alimit: Value) -> Value {
        let (less, zero) = (self.with_constant(BinaryOp::Sub, alimit, 1), self.integer(0));
        let other_bits = self.builder.binary(BinaryOp::And, alimit, less);
        let is_size = self.builder.compare(Cond::Eq, other_bits, zero);
        self.builder.select(is_size, zero, alimit)
    }

    /// `#` of a growing list.
    fn measure(&mut self, table: Value) -> Value {
        let length = self.filled(table);
        let limit = self.as_limit(length);
        self.builder.store(table, self.declarations.fields.limit, limit);
        length
    }

    /// Updates `limit` for an access at most one past the end of a growing list. As in the VM, a key past
    /// a lowered `alimit` raises it to that key.
    fn reach(&mut self, table: Value, key: Value) {
        let field = self.declarations.fields.limit;
        let limit = self.builder.load(table, field);
        // A limit of 0 wraps to the greatest unsigned number here, so no key moves it.
        let [last, index] = [limit, key].map(|it| self.with_constant(BinaryOp::Sub, it, 1));
        let (moves, moved) = (self.builder.compare(Cond::UGt, index, last), self.as_limit(key));
        let limit = self.builder.select(moves, moved, limit);
        self.builder.store(table, field, limit);
    }

    /// `#`, which `otherwise` gives for a table that is no growing list.
    pub(super) fn length_of_list(
        &mut self,
        table: Value,
        otherwise: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        match self.is_growing(table) {
            Some(is_growing) => self.either(is_growing, |this| this.measure(table), otherwise),
            None => otherwise(self),
        }
    }

    /// Updates `limit` after a walk has read nil at the offset `index`, which must be the list's end.
    pub(super) fn note_read_past_end(&mut self, table: Value, index: Value) {
        let Some(is_growing) = self.is_growing(table) else { return };
        let reach = |this: &mut Self| {
            let filled = this.filled(table);
            let is_next = this.builder.compare(Cond::Eq, index, filled);
            this.guard(is_next);
            let key = this.with_constant(BinaryOp::Add, index, 1);
            this.reach(table, key);
            is_growing
        };
        self.either(is_growing, reach, |_| is_growing);
    }

    /// Before a store over an element, which must not leave a hole in a growing list.
    pub(super) fn keep_lists_whole(&mut self, table: Value, value: Value, seen: Cases) {
        let Some(is_growing) = self.is_growing(table) else { return };
        if !seen.has(Cases::STORES_NIL) {
            self.require(value, present());
            return;
        }
        let make_real = |this: &mut Self| {
            this.host(Operation::MakeReal, &[table]);
            is_growing
        };
        self.either(is_growing, make_real, |_| is_growing);
    }

    /// Goes on where the table is a growing list, having stored the value under the key that `key` gives.
    /// Returns the block for other tables.
    pub(super) fn grow(
        &mut self,
        table: Value,
        key: impl FnOnce(&mut Self) -> Value,
        value: Value,
    ) -> Block {
        let (fields, frequency) = (self.declarations.fields, self.frequency());
        let is_growing = self.builder.has_field(table, fields.limit);
        let other = self.fork(is_growing);
        self.builder.set_frequency(self.builder.current_block(), frequency);

        let (value, key) = (self.require(value, present()), key(self));
        let (index, size) = (self.with_constant(BinaryOp::Sub, key, 1), self.array_size(table));
        let state = self.state();
        self.builder.check_bounds(index, size, Some(state));
        let filled = self.builder.load(table, fields.filled);
        let leaves_no_hole = self.builder.compare(Cond::Le, index, filled);
        self.guard(leaves_no_hole);
        self.builder.store_element(table, fields.elements, index, value);
        let filled = self.pick(Cond::Gt, key, filled);
        self.builder.store(table, fields.filled, filled);
        self.reach(table, key);
        other
    }

    /// `table.insert` with two arguments, on a table without a metatable.
    pub(super) fn append(&mut self, call: &Call) {
        let (site, boxed, value) = (self.site(), call.values[1], call.values[2]);
        let table = self.unbox(boxed, tag::TABLE);
        self.require_no_handler(table, Name::Length, Cases::NO_METATABLE);
        if self.has_room(boxed) {
            let after_last = |this: &mut Self| {
                let length = this.measure(table);
                this.with_constant(BinaryOp::Add, length, 1)
            };
            let other = self.grow(table, after_last, value);
            self.give(call, &[]);
            self.builder.switch_to(other);
        }
        let (has_hash_part, misses_often) =
            (site.cases.has(Cases::HAS_HASH), site.greatest_key <= SMALL_KEY_LIMIT);
        self.note_access(None, Access { has_hash_part, misses_often, ..Access::default() });
        let border = self.host_value(Operation::Border, &[table]);
        let key = self.with_constant(BinaryOp::Add, border, 1);
        self.set_in_real(Operation::SetIndex, [table, key, value]);
        self.give(call, &[]);
    }
}
