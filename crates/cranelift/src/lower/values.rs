//! The machine words of each value, and how they are passed to blocks and functions.

use cranelift_codegen::ir::{self as clif, BlockArg, types};
use unheap::ir::{Const, Function, Module, Op, Repr, Tag, Type, Value};

use super::{Lowering, unknown};
use crate::held::{MAX_WORDS, truncate};
use crate::{Emitter, Error, Held, Word, WordShape, machine_type};

const WRONG_WORD_COUNT: &str =
    "the host gave an `any` with another number of words than `any_words`";

/// For each `any`, the machine type in which to load its payload: `f64` if it is unboxed as one.
pub(super) fn payload_types(module: &Module, function: &Function) -> Vec<clif::Type> {
    let mut wanted = vec![types::I64; function.value_bound()];
    for inst in function.all_insts() {
        let Op::Unbox(tag) = function.op(inst) else { continue };
        if module.tag(tag).payload() != Some(Repr::F64) {
            continue;
        }
        let mut value = function.args(inst)[0];
        while std::mem::replace(&mut wanted[value.index()], types::F64) != types::F64 {
            let refines = |&inst: &_| matches!(function.op(inst), Op::GuardType(_) | Op::Assume(_));
            let Some(refinement) = function.defining_inst(value).filter(refines) else { break };
            value = function.args(refinement)[0];
        }
    }
    wanted
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn held(&self, value: Value) -> Result<Held, Error> {
        if let Some(held) = self.values[value.index()] {
            return Ok(held);
        }
        let undefined = || Error::new(format_args!("{value} is used where it is not defined"));
        let constant = self.function.as_const(value).ok_or_else(undefined)?;
        self.constant(constant)
    }

    pub(super) fn constant(&self, constant: Const) -> Result<Held, Error> {
        let bits = match constant {
            Const::Tag(tag) => return self.bare_tag(tag),
            Const::Null if self.host.boxes_references() => return self.bare_tag(Tag::NULL),
            Const::Outside(outside) if self.host.boxes_references() => {
                let held = self.with_known_words(self.host.outside_boxed(outside)?)?;
                let ty = self.emit.module.const_type(constant);
                return Ok(Held::collect(ty, held.words().iter().copied()));
            }
            Const::Bool(truth) => truth.into(),
            Const::I32(number) => number as u64,
            Const::I64(number) => number as u64,
            Const::F32(bits) => bits.into(),
            Const::F64(bits) | Const::Ptr(bits) => bits,
            Const::Func(func) => self.host.function_identity(func)?,
            Const::Outside(outside) => self.host.outside(outside)?,
            Const::Null => 0,
            _ => return Err(unknown(constant)),
        };
        let ty = machine_type(constant.repr());
        Ok(Held::single(self.emit.module.const_type(constant), Word::Known(ty, truncate(bits, ty))))
    }

    pub(super) fn bare_tag(&self, tag: Tag) -> Result<Held, Error> {
        self.with_known_words(self.host.bare_tag(tag))
    }

    fn with_known_words(&self, held: Held) -> Result<Held, Error> {
        let is_known = held.words().iter().all(|word| word.known().is_some());
        match (held.words().len() == self.host.any_words(), is_known) {
            (true, true) => Ok(held),
            (true, false) => {
                Err(Error::new("the words of a bare tag or an outside object must be known"))
            }
            (false, _) => Err(Error::new(WRONG_WORD_COUNT)),
        }
    }

    pub(super) fn all_held(&self, values: &[Value]) -> Result<Vec<Held>, Error> {
        values.iter().map(|&value| self.held(value)).collect()
    }

    pub(super) fn define(&mut self, value: Value, held: Held) {
        self.values[value.index()] = Some(self.retyped(held, self.function.type_of(value)));
    }

    /// The same value under another type. The words that this type determines become constants.
    pub(super) fn retyped(&mut self, held: Held, ty: Type) -> Held {
        if !self.is_boxed(ty.repr()) {
            return Held::single(ty, self.emit.cast(held.word(), machine_type(ty.repr())));
        }
        let fits = held.words().len() == self.host.any_words();
        self.emit.expect(fits, WRONG_WORD_COUNT);
        let words = self.shapes(ty).zip(held.words()).map(|(shape, &word)| match shape {
            WordShape::Fixed(ty, bits) => Word::Known(ty, bits),
            WordShape::Varying(_) => word,
        });
        Held::collect(ty, words)
    }

    /// Whether such a value has the words of an `any`.
    pub(super) fn is_boxed(&self, repr: Repr) -> bool {
        repr == Repr::Any || repr == Repr::Ref && self.host.boxes_references()
    }

    pub(super) fn word_count(&self, repr: Repr) -> usize {
        if self.is_boxed(repr) { self.host.any_words() } else { 1 }
    }

    pub(super) fn shapes(&self, ty: Type) -> impl Iterator<Item = WordShape> + use<> {
        let mut shapes = [WordShape::Varying(machine_type(ty.repr())); MAX_WORDS];
        let count = self.word_count(ty.repr());
        if self.is_boxed(ty.repr()) {
            for (word, shape) in shapes[..count].iter_mut().enumerate() {
                *shape = self.host.any_shape(self.emit.module, ty, word);
            }
        }
        shapes.into_iter().take(count)
    }

    /// Builds a value of type `ty`, calling `make` with the position and machine type of each word that
    /// is not a constant.
    pub(super) fn assemble(
        &mut self,
        ty: Type,
        mut make: impl FnMut(&mut Self, usize, clif::Type) -> clif::Value,
    ) -> Held {
        let words = self.shapes(ty).enumerate().map(|(word, shape)| match shape {
            WordShape::Fixed(ty, bits) => Word::Known(ty, bits),
            WordShape::Varying(ty) => make(self, word, ty).into(),
        });
        Held::collect(ty, words)
    }

    pub(super) fn append_param(&mut self, block: clif::Block, ty: Type) -> Held {
        self.assemble(ty, |this, _, ty| this.emit.builder.append_block_param(block, ty))
    }

    /// Appends what an edge passes to a parameter of type `ty`.
    pub(super) fn pass(&mut self, held: Held, ty: Type, arguments: &mut Vec<BlockArg>) {
        for (shape, &word) in self.shapes(ty).zip(held.words()) {
            if let WordShape::Varying(ty) = shape {
                arguments.push(self.emit.value_as(word, ty).into());
            }
        }
    }

    /// Builds values of these types from consecutive words, each of which `make` gives by its position.
    pub(super) fn assemble_all(
        &mut self,
        types: &[Type],
        mut make: impl FnMut(&mut Emitter<'a>, usize, clif::Type) -> clif::Value,
    ) -> Vec<Held> {
        let mut next = 0;
        let assemble = |&ty: &Type| {
            let first = next;
            next += self.word_count(ty.repr());
            self.assemble(ty, |this, word, ty| make(&mut this.emit, first + word, ty))
        };
        types.iter().map(assemble).collect()
    }
}

/// The words of some values, one after another.
pub(super) fn words_of(values: &[Held]) -> Vec<Word> {
    values.iter().flat_map(Held::words).copied().collect()
}
