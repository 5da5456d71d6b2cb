//! Machine code for `retain` and `release`.

use cranelift_codegen::ir::InstBuilder;
use unheap::ir::{Repr, TagSet};

use super::Lowering;
use crate::measure::bytes::Words;
use crate::measure::values;
use crate::schema::run::Run;
use crate::{Emitter, Error, Held, Word};

impl<'a> Lowering<'a> {
    /// Changes a count: inline for each group of tags that keep it alike, and through Rust for the rest.
    pub(super) fn change_count(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        inline: Change<'a>,
        through_rust: Change<'a>,
    ) -> Result<(), Error> {
        let (encoding, is_ref) = (self.encoding, object.ty().repr() == Repr::Ref);
        let count_place = |tag| {
            let case = encoding.find(tag)?;
            Some((case.count_offset?, if is_ref { 0 } else { case.parts[0].offset }))
        };
        let mut left = emit.module().possible_tags(object.ty());
        let mut done = None;
        while let Some(place) = left.iter().find_map(count_place) {
            let group: TagSet =
                left.iter().filter(|&tag| count_place(tag) == Some(place)).collect();
            let (whole, next) = (with_tags(object, left), (group != left).then(|| emit.block()));
            if let Some(next) = next {
                let is_in_group = self.is_among(emit, whole, group)?;
                emit.branch_unless(is_in_group, next);
            }
            inline(self, emit, with_tags(object, group))?;
            if let Some(next) = next {
                let done = *done.get_or_insert_with(|| emit.block());
                emit.ins().jump(done, &[]);
                emit.switch_to(next);
            }
            left = left - group;
        }
        if !left.is_empty() {
            through_rust(self, emit, with_tags(object, left))?;
        }
        if let Some(done) = done {
            emit.ins().jump(done, &[]);
            emit.switch_to(done);
        }
        Ok(())
    }

    pub(super) fn retain_in_rust(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
    ) -> Result<(), Error> {
        let retain = |run: &Run<'_>, is_ref, first, second, third| {
            let value = value_words(run, is_ref, [first, second, third]);
            // SAFETY: in a defined run the object is alive.
            unsafe { run.world.description.retain(&value) }
        };
        emit.call_rust(retain, arguments(emit, object));
        Ok(())
    }

    pub(super) fn release_in_rust(&self, emit: &mut Emitter<'_>, object: Held) {
        let release = |run: &mut Run<'_>, is_ref, first, second, third| {
            // SAFETY: in a defined run the function holds the reference.
            unsafe { run.release_words(value_words(run, is_ref, [first, second, third])) }
        };
        emit.call_rust_rarely(release, arguments(emit, object));
    }
}

type Change<'a> = fn(&mut Lowering<'a>, &mut Emitter<'_>, Held) -> Result<(), Error>;

fn with_tags(value: Held, tags: TagSet) -> Held {
    Held::collect(value.ty().with_tags(tags), value.words().iter().copied())
}

/// The arguments that pass a value to Rust: the run, whether the value is a `ref`, and its words.
fn arguments(emit: &Emitter<'_>, value: Held) -> [Word; 5] {
    let [first, second, third] = values::as_arguments(value);
    [emit.context().into(), Word::truth(value.ty().repr() == Repr::Ref), first, second, third]
}

/// The `Value` that [`arguments`] has passed.
fn value_words(run: &Run<'_>, is_ref: bool, words: Words) -> Words {
    let description = &run.world.description;
    if is_ref { description.encoding.encode(description.decode(Repr::Ref, &words)) } else { words }
}
