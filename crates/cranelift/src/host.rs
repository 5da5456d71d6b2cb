//! The one trait through which a host says how its values, objects and slots look.

pub(crate) mod counts;
pub(crate) mod pair;

use cranelift_codegen::ir as clif;
use unheap::ir::{
    Assumption, Field, Func, Global, HeapClass, HostOp, Inst, Layout, Module, Outside, Slot,
    Storage, Tag, TagSet, Type,
};

use crate::{Emitter, Error, ExitFrame, Held, Word, WordShape, storage};

/// Lowers what only the host knows.
///
/// Every method has a default, and so will any that is added. Those for `any` hold it as two words,
/// the [code](Self::tag_code) of its tag and its payload; replace them together for another
/// representation. Most others refuse, so a host writes only what its functions use. A `ref` is one
/// 64-bit word, and null is zero, unless the host [boxes references](Self::boxes_references).
#[allow(unused_variables)]
pub trait Host {
    /// The code of a tag in the default representation.
    fn tag_code(&self, tag: Tag) -> u32 {
        tag.index() as u32
    }

    /// How many words an `any` takes: one to three.
    fn any_words(&self) -> usize {
        2
    }

    /// Whether the type of an `any` makes one of its words a constant, and if not, that word's machine
    /// type. A constant word is never passed or stored.
    fn any_shape(&self, module: &Module, ty: Type, word: usize) -> WordShape {
        pair::shape(self, module, ty, word)
    }

    /// The `any` of a tag without a payload. Its words must be known.
    fn bare_tag(&self, tag: Tag) -> Held {
        pair::boxed(self, tag, Word::wide(0))
    }

    /// `box`.
    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        Ok(pair::boxed(self, tag, payload))
    }

    /// `unbox`. The payload may have any machine type that keeps its bits.
    fn unbox_value(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        pair::word(emit, value, 1)
    }

    /// `box_pair`. The default needs an `any` of three [words](Self::any_words), whose third is the
    /// second of the pair.
    fn box_pair(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        [first, second]: [Word; 2],
    ) -> Result<Held, Error> {
        Ok(Held::new(Type::any(tag), [pair::code_word(self, tag), first, second]))
    }

    /// `unbox_second`, likewise.
    fn unbox_second(&mut self, emit: &mut Emitter<'_>, tag: Tag, value: Held) -> Word {
        pair::word(emit, value, 2)
    }

    /// Whether an `any` has one of these tags.
    fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        let possible = emit.module().possible_tags(value.ty());
        pair::is_among(self, emit, value.word(), tags, possible)
    }

    /// Whether two `any` values have the same tag, and payloads with the same bits.
    fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        pair::equal(self, emit, left, right)
    }

    /// Whether a `ref` is held as the words of the `any` that boxes it, as suits a fat pointer or an
    /// object that lies in the value itself. The methods for `any` then serve both, and boxing an object
    /// is free. Objects come from [`outside_boxed`](Self::outside_boxed) and
    /// [`new_boxed`](Self::new_boxed), and a field's is [`FieldPlace::held`]. `set_layout` and freezing
    /// get only the first word, and there can be no [`root_chain`](Self::root_chain).
    fn boxes_references(&self) -> bool {
        false
    }

    /// The known words of an outside object, for a host that [boxes references](Self::boxes_references).
    fn outside_boxed(&self, outside: Outside) -> Result<Held, Error> {
        Err(Error::unsupported("outside objects"))
    }

    /// [`new_object`](Self::new_object), for a host that [boxes references](Self::boxes_references).
    fn new_boxed(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Held, Error> {
        Err(Error::unsupported("`new`"))
    }

    /// The [code](Self::tag_code) of an object's tag, as an `i32`.
    fn object_tag(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        Err(Error::unsupported("a test of the tag of a `ref`"))
    }

    /// The address of an outside object.
    fn outside(&self, outside: Outside) -> Result<u64, Error> {
        Err(Error::unsupported("outside objects"))
    }

    /// `new`, with the required fields and then any immutable elements. A counted object starts
    /// with a count of 1.
    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        Err(Error::unsupported("`new`"))
    }

    /// A `new` that is [marked frame-local](unheap::ir::Function::is_frame_local). By default it is an
    /// ordinary one. A host opts in by making the object in [`Emitter::scratch`] memory, which every
    /// run of the instruction reuses.
    ///
    /// The stack maps list such an object like any other. A collector must then leave it in place, and
    /// trace its fields.
    fn new_in_frame(
        &mut self,
        emit: &mut Emitter<'_>,
        layout: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        self.new_object(emit, layout, required)
    }

    /// `load`, or with an index `load_element`. The result has type `ty`. The value of a narrow field
    /// must be extended to 32 bits, as it was when [`store`](Self::store) got it.
    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        Err(Error::unsupported("loads of fields"))
    }

    /// Whether the current `check_bounds` needs no code. The next instruction, `load`, is a
    /// `load_element` at its index that may take [its guard's exit](Emitter::exit_of_next_guard).
    /// With `true`, the host promises to take that exit wherever the check would fail.
    fn load_checks_bounds(
        &self,
        emit: &Emitter<'_>,
        load: Inst,
        index: Word,
        length: Word,
    ) -> bool {
        false
    }

    /// `store`, or with an index `store_element`, and any write barrier. The value of a narrow field
    /// has been truncated and extended again.
    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        Err(Error::unsupported("stores to fields"))
    }

    /// `has_field`.
    fn has_field(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<Word, Error> {
        Err(Error::unsupported("`has_field`"))
    }

    /// `add_field`.
    fn add_field(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        Err(Error::unsupported("`add_field`"))
    }

    /// `remove_field`.
    fn remove_field(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<(), Error> {
        Err(Error::unsupported("`remove_field`"))
    }

    /// `load_weak`: the object, with a new reference if it is counted, or null if it has died.
    fn load_weak(&mut self, emit: &mut Emitter<'_>, place: FieldPlace) -> Result<Word, Error> {
        Err(Error::unsupported("weak fields"))
    }

    /// `store_weak`, of a `ref`.
    fn store_weak(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        Err(Error::unsupported("weak fields"))
    }

    /// Whether an object has this layout or a sublayout.
    fn has_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Held,
        layout: Layout,
    ) -> Result<Word, Error> {
        Err(Error::unsupported("tests of layouts"))
    }

    /// `set_layout`.
    fn set_layout(
        &mut self,
        emit: &mut Emitter<'_>,
        object: Word,
        layout: Layout,
    ) -> Result<(), Error> {
        Err(Error::unsupported("`set_layout`"))
    }

    /// `freeze`.
    fn freeze(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<(), Error> {
        Err(Error::unsupported("`freeze`"))
    }

    /// `is_frozen`.
    fn is_frozen(&mut self, emit: &mut Emitter<'_>, object: Word) -> Result<Word, Error> {
        Err(Error::unsupported("`is_frozen`"))
    }

    /// `load_global`.
    fn load_global(&mut self, emit: &mut Emitter<'_>, global: Global) -> Result<Held, Error> {
        Err(Error::unsupported("globals"))
    }

    /// `store_global`.
    fn store_global(
        &mut self,
        emit: &mut Emitter<'_>,
        global: Global,
        value: Held,
    ) -> Result<(), Error> {
        Err(Error::unsupported("globals"))
    }

    /// `load_raw`: by default, from the address itself.
    fn load_raw(
        &mut self,
        emit: &mut Emitter<'_>,
        address: Word,
        storage: Storage,
        class: HeapClass,
    ) -> Word {
        storage::load_raw(emit, storage, address)
    }

    /// `store_raw`: by default, to the address itself.
    fn store_raw(
        &mut self,
        emit: &mut Emitter<'_>,
        address: Word,
        storage: Storage,
        class: HeapClass,
        value: Word,
    ) {
        storage::store_raw(emit, storage, address, value);
    }

    /// `get_stack`: the value in a slot, which has type `ty`.
    fn get_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, ty: Type) -> Result<Held, Error> {
        Err(Error::unsupported("slots"))
    }

    /// `put_stack`.
    fn put_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot, value: Held) -> Result<(), Error> {
        Err(Error::unsupported("slots"))
    }

    /// The first half of `release_stack`: leaves a slot owning nothing, and gives what it held. The
    /// default suits a stack in which every slot, dead or not, holds an `any`.
    fn take_stack(&mut self, emit: &mut Emitter<'_>, slot: Slot) -> Result<Held, Error> {
        let held = self.get_stack(emit, slot, Type::ANY)?;
        self.put_stack(emit, slot, self.bare_tag(Tag::NULL)).map(|()| held)
    }

    /// The address of an object's count, a 64-bit word. Here and in the next three methods, `object` is
    /// a `ref` or an `any` that is known to have a counted tag.
    fn count_address(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<Word, Error> {
        Err(Error::unsupported("reference counts"))
    }

    /// Frees an object whose count is still 1, and releases what it holds. The block is cold.
    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        Err(Error::unsupported("`release`"))
    }

    /// `retain`: by default, adds one to the [count](Self::count_address).
    fn retain(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        counts::retain(self, emit, object)
    }

    /// `release`: by default, [frees](Self::free) the object if its count is 1, and otherwise takes
    /// one from it.
    fn release(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        counts::release(self, emit, object)
    }

    /// A declared operation: pushes its results. It may [throw](Emitter::throw) or [leave](Emitter::leave).
    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        op: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        Err(Error::unsupported("declared operations"))
    }

    /// A function's identity, as a `ptr` holds it.
    fn function_identity(&self, func: Func) -> Result<u64, Error> {
        Err(Error::unsupported("functions as values, or calls"))
    }

    /// Whether this function may be given to a [`Link`](crate::Link), and so takes its arguments and
    /// gives its results in registers. It has an [`Entry`](crate::Entry) all the same.
    fn is_linkable(&self) -> bool {
        false
    }

    /// For a call in registers: the address of the [link](Emitter::link) of the function with this
    /// identity, and the `frame` argument for a callee whose slots start at `base`. With none, the call
    /// goes through [`callee`](Self::callee).
    fn linked_callee(
        &mut self,
        emit: &mut Emitter<'_>,
        identity: Word,
        base: Slot,
    ) -> Result<Option<(Word, Word)>, Error> {
        Ok(None)
    }

    /// For a call through memory: the address of the [`Entry`](crate::Entry) of the function with this
    /// identity, and the `frame` argument for a callee whose slots start at `base`.
    fn callee(
        &mut self,
        emit: &mut Emitter<'_>,
        identity: Word,
        base: Slot,
    ) -> Result<(Word, Word), Error> {
        Err(Error::unsupported("calls"))
    }

    /// Whether an assumption still holds, at an invalidation point.
    fn holds(&mut self, emit: &mut Emitter<'_>, assumption: Assumption) -> Result<Word, Error> {
        Err(Error::unsupported("invalidation points"))
    }

    /// Whether the call or declared operation that has just ended has invalidated this code. It is
    /// asked only where there is a frame state.
    fn is_invalidated(&mut self, emit: &mut Emitter<'_>) -> Word {
        Word::truth(false)
    }

    /// The address of the [`RootChain`](crate::RootChain) in which the collector finds the references
    /// of compiled frames. With one, it may move objects at any instruction that allocates or may
    /// collect. It is asked for once, after the prologue.
    fn root_chain(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        None
    }

    /// For an outside object that may move: the address of a word in which the collector keeps its
    /// `ref`. Only a host with a [`root_chain`](Self::root_chain) is asked.
    fn outside_handle(&self, outside: Outside) -> Option<u64> {
        None
    }

    /// Whether to compute liveness and call [`live_references`](Self::live_references).
    fn wants_live_references(&self) -> bool {
        false
    }

    /// For a host that keeps roots in a way of its own. Precedes each instruction that may collect or
    /// allocates, with every value that may refer to an object and that the instruction, a later one or
    /// a frame state uses. A collector must keep those objects, and must not move them.
    fn live_references(&mut self, emit: &mut Emitter<'_>, live: &[Held]) {}

    /// The lowest address of the native stack at which the function may start, with its frame made.
    /// Below that it does only what [`too_deep`](Self::too_deep) emits. By default nothing is tested.
    fn stack_limit(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        None
    }

    /// The cold code that stands in for the function when the stack is too deep. The transfer words hold
    /// the arguments. Gives the status with which the function then returns.
    fn too_deep(&mut self, emit: &mut Emitter<'_>) -> Result<Word, Error> {
        Err(Error::unsupported("a stack that is too deep"))
    }

    /// The start of the function, before its parameters are read.
    fn prologue(&mut self, emit: &mut Emitter<'_>) {}

    /// Precedes every instruction, for a host that counts or traces them.
    fn instrument(&mut self, emit: &mut Emitter<'_>) {}

    /// `return`, for a host with a convention of its own: ends the block and gives `true`.
    /// Otherwise the results go to the transfer words, or to registers.
    fn return_values(&mut self, emit: &mut Emitter<'_>, results: &[Held]) -> bool {
        false
    }

    /// The code that all exits share. `id` is an `i32`, and `cells` the address of the values; hand
    /// both to [`Code::exit`](crate::Code::exit) in a call to the runtime. Gives the status with
    /// which the function then returns.
    fn exit(
        &mut self,
        emit: &mut Emitter<'_>,
        id: clif::Value,
        cells: clif::Value,
    ) -> Result<Word, Error> {
        Err(Error::unsupported("exits"))
    }

    /// For a host whose `new` gives null when it fails: the token of the empty frame through which a
    /// [compiled exit](crate::Compiler::compile_exit) then leaves, owning all that it holds.
    fn failed_new_token(&self) -> Option<u64> {
        None
    }

    /// The end of a [compiled exit](crate::Compiler::compile_exit), when all that is left is to give these
    /// frames, outermost first, to the interpreter. Gives the status with which the function then returns.
    /// With none, and no code emitted, the exit goes on to [`exit`](Self::exit).
    fn resume(
        &mut self,
        emit: &mut Emitter<'_>,
        id: u32,
        frames: &[ExitFrame<'_>],
    ) -> Result<Option<Word>, Error> {
        Ok(None)
    }
}

/// A field of an object, or one of its elements.
#[derive(Clone, Copy, Debug)]
pub struct FieldPlace {
    pub(crate) object: Held,
    pub(crate) field: Field,
    pub(crate) index: Option<Word>,
}

impl FieldPlace {
    /// The object, which is not null.
    pub fn object(&self) -> Word {
        self.object.word()
    }

    /// All the words of the object, for a host that [boxes references](Host::boxes_references).
    pub fn held(&self) -> Held {
        self.object
    }

    /// The field.
    pub fn field(&self) -> Field {
        self.field
    }

    /// The index of an element, which is within the length.
    pub fn index(&self) -> Option<Word> {
        self.index
    }
}
