//! A host of one's own: another representation of `any`, and what it leaves out.

use unheap::ir::{Module, Tag, TagSet, Type};
use unheap::text;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{InstBuilder, types};
use unheap_cranelift::{Code, Compiler, Emitter, Error, Held, Host, Options, Shape, Status, Word};

/// One word: the tag's index in the low byte, and an integer above it.
struct LowTag;

impl Host for LowTag {
    fn any_words(&self) -> usize {
        1
    }

    fn any_shape(&self, _: &Module, _: Type, _: usize) -> Shape {
        Shape::Varying(types::I64)
    }

    fn bare_tag(&self, tag: Tag) -> Held {
        Held::single(Type::any(tag), Word::wide(tag.index() as u64))
    }

    fn box_value(
        &mut self,
        emit: &mut Emitter<'_>,
        tag: Tag,
        payload: Word,
    ) -> Result<Held, Error> {
        let payload = emit.value(payload);
        let shifted = emit.ins().ishl_imm_u(payload, 8);
        Ok(Held::single(Type::any(tag), emit.ins().bor_imm_u(shifted, tag.index() as i64)))
    }

    fn unbox_value(&mut self, emit: &mut Emitter<'_>, _: Tag, value: Held) -> Word {
        let word = emit.value(value.word());
        emit.ins().sshr_imm_u(word, 8).into()
    }

    fn has_tag(&mut self, emit: &mut Emitter<'_>, value: Held, tags: TagSet) -> Word {
        let codes = |tags: TagSet| Vec::from_iter(tags.iter().map(|tag| tag.index() as u32));
        let (low, others) =
            (emit.cast(value.word(), types::I8), emit.module().possible_tags(value.ty()) - tags);
        let code = emit.cast(low, types::I32);
        emit.is_among(code, &codes(tags), &codes(others))
    }

    fn any_equal(&mut self, emit: &mut Emitter<'_>, left: Held, right: Held) -> Word {
        let (left, right) = (emit.value(left.word()), emit.value(right.word()));
        emit.ins().icmp(IntCC::Equal, left, right).into()
    }
}

fn compile(compiler: &mut Compiler, source: &str) -> Result<Code, Error> {
    let module = text::parse(&format!("unheap 1\ntag int: i64\nlayout Box\n{source}")).unwrap();
    compiler.compile(&module, module.body(module.find_func("f").unwrap()).unwrap(), &mut LowTag)
}

const INCREMENT: &str = "
    func @f(%v: any) -> (any, bool) {
      %is_int = is_type any<int> %v
      branch %is_int, number, done(#null)
    number:
      %known = assume any<int> %v
      %i = unbox int %known
      %next = add %i, 1
      %boxed = box int %next
      jump done(%boxed)
    done(%result: any):
      %same = eq %result, %v
      return %result, %same
    }";

fn run(code: &Code, argument: u64) -> [u64; 2] {
    let (mut words, null) = ([argument, 0], std::ptr::null_mut());
    // SAFETY: the function uses neither context nor frame, and two words hold its results.
    let status = unsafe { code.entry()(null, null, words.as_mut_ptr()) };
    assert_eq!(Status::from_code(status), Some(Status::Returned));
    words
}

#[test]
fn any_may_be_one_word_and_code_outlives_its_compiler() {
    let code = compile(&mut Compiler::new(Options::new()).unwrap(), INCREMENT).unwrap();
    assert_eq!(run(&code, 41 << 8 | 2), [42 << 8 | 2, 0]);
    assert_eq!(run(&code, 0), [0, 1]);
}

#[test]
fn what_the_host_lacks_is_an_error_and_the_compiler_goes_on() {
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let error =
        compile(&mut compiler, "func @f() -> ref {\n%p = new Box\nreturn %p\n}").unwrap_err();
    assert_eq!(error.to_string(), "in `f`: inst0: this host does not lower `new`");
    assert_eq!(run(&compile(&mut compiler, INCREMENT).unwrap(), 2), [1 << 8 | 2, 0]);
}
