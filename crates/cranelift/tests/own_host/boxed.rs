//! References that are held as the words of an `any`.

use unheap::ir::{Layout, Module, Outside, Repr, Tag, TagSet, Type};
use unheap::text;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{InstBuilder, types};
use unheap_cranelift::{
    Compiler, Emitter, Error, FieldPlace, Held, Host, Options, Status, Word, WordShape,
};

const NULL: [u64; 3] = [0, 0, 0];
const SPAN: u64 = 2;

/// A value is its tag's index and two more words, in which a span has its fields.
struct Inline;

impl Host for Inline {
    fn any_words(&self) -> usize {
        3
    }

    fn boxes_references(&self) -> bool {
        true
    }

    fn is_linkable(&self) -> bool {
        true
    }

    fn any_shape(&self, _: &Module, _: Type, _: usize) -> WordShape {
        WordShape::Varying(types::I64)
    }

    fn bare_tag(&self, tag: Tag) -> Held {
        Held::new(Type::any(tag), [tag.index() as u64, 0, 0].map(Word::wide))
    }

    fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        let codes = |tags: TagSet| Vec::from_iter(tags.iter().map(|tag| tag.index() as u32));
        let others = emit.module().possible_tags(value.ty()) - tags;
        let code = emit.cast(value.word(), types::I32);
        emit.is_among(code, &codes(tags), &codes(others))
    }

    fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        let [first, second, third] = [0, 1, 2].map(|word| {
            let [left, right] = [left, right].map(|held| emit.value(held.words()[word]));
            emit.ins().icmp(IntCC::Equal, left, right)
        });
        let both = emit.ins().band(first, second);
        emit.ins().band(both, third).into()
    }

    fn outside_boxed(&self, _: Outside) -> Result<Held, Error> {
        Ok(Held::new(Type::ANY, [SPAN, 70, 80].map(Word::wide)))
    }

    fn new_boxed(&mut self, _: &mut Emitter<'_>, _: Layout, given: &[Held]) -> Result<Held, Error> {
        Ok(Held::new(Type::ANY, [Word::wide(SPAN), given[0].word(), given[1].word()]))
    }

    fn has_layout(&mut self, _: &mut Emitter<'_>, object: Held, _: Layout) -> Result<Word, Error> {
        assert_eq!((object.ty().repr(), object.words().len()), (Repr::Ref, 3));
        Ok(Word::truth(true))
    }

    fn load(&mut self, _: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        Ok(Held::single(ty, place.held().words()[1 + place.field().index()]))
    }
}

#[test]
fn a_reference_keeps_all_its_words() {
    let module = text::parse(
        "unheap 1
         tag span: ref
         layout Span tag span { start: i64 immutable, end: i64 immutable }
         outside usual: ref<Span>
         func @swap(%value: any, %other: ref) -> (any, ref, bool) {
           %is_span = is_type any<Span> %value
           branch %is_span, given, swap(&usual, null)
         given:
           %known = assume any<Span> %value
           %unboxed = unbox span %known
           jump swap(%unboxed, %other)
         swap(%span: ref<Span>, %kept: ref):
           %start = load Span.start %span
           %end = load Span.end %span
           %swapped = new Span %end, %start
           %boxed = box span %swapped
           %is_null = eq %kept, null
           return %boxed, %kept, %is_null
         }",
    )
    .unwrap();
    let function = module.body(module.find_func("swap").unwrap()).unwrap();
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let code = compiler.compile(&module, function, &mut Inline).unwrap();
    let run = |value: [u64; 3], other: [u64; 3]| {
        let mut words = [&value[..], &other, &[0]].concat();
        let null = std::ptr::null_mut();
        // SAFETY: the words have room for the results, and the code uses no context or frame.
        let status = unsafe { code.entry()(null, null, words.as_mut_ptr()) };
        assert_eq!(status, Status::Returned as u32);
        words
    };
    assert_eq!(run([SPAN, 1, 2], [SPAN, 3, 4]), [SPAN, 2, 1, SPAN, 3, 4, 0]);
    assert_eq!(run(NULL, [SPAN, 3, 4]), [SPAN, 80, 70, 0, 0, 0, 1]);
}
