//! A host of one's own: another representation of `any`, and what it leaves out.

mod boxed;
mod calls;
mod counts;
mod exits;
mod frames;
mod links;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod memory;
mod roots;

use unheap::ir::{Const, Field, Layout, Module, Slot, Tag, TagSet, Type};
use unheap::recover::{Rebuild, Recovery};
use unheap::text;
use unheap_cranelift::clif::condcodes::IntCC;
use unheap_cranelift::clif::{InstBuilder, Value, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, Held, Host, Options, Status, Word, WordShape,
};

/// One word: the tag's index in the low byte, and an integer above it.
struct LowTag;

impl Host for LowTag {
    fn any_words(&self) -> usize {
        1
    }

    fn any_shape(&self, _: &Module, _: Type, _: usize) -> WordShape {
        WordShape::Varying(types::I64)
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
    compile_for(&mut LowTag, compiler, source)
}

fn compile_for(host: &mut dyn Host, compiler: &mut Compiler, source: &str) -> Result<Code, Error> {
    let module = text::parse(&format!("unheap 1\ntag int: i64\nlayout Box\n{source}")).unwrap();
    compiler.compile(&module, module.body(module.find_func("f").unwrap()).unwrap(), host)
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

#[inline(never)]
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

/// Each of its ways is wrong.
struct Careless;

impl Host for Careless {
    fn get_stack(&mut self, _: &mut Emitter<'_>, _: Slot, ty: Type) -> Result<Held, Error> {
        Ok(Held::single(ty, Word::wide(0)))
    }

    fn freeze(&mut self, emit: &mut Emitter<'_>, _: Word) -> Result<(), Error> {
        emit.throw(self.bare_tag(Tag::NULL));
        Ok(())
    }
}

#[test]
fn a_misuse_is_an_error_that_names_it() {
    let mut compiler = Compiler::new(Options::new()).unwrap();
    for (source, misuse) in [
        (
            "func @f() -> any slots 1 initialized [s0] {\n%v = get_stack s0 any\nreturn %v\n}",
            "number of words",
        ),
        ("func @f(%p: ref<Box>) {\nfreeze %p\nreturn\n}", "can throw"),
    ] {
        let error = compile_for(&mut Careless, &mut compiler, source).unwrap_err();
        assert!(error.message().contains(misuse) && error.inst().is_some(), "{error}");
    }
    let framed = compiler.routine(|emit, [_]| _ = emit.frame());
    assert!(framed.unwrap_err().message().contains("no context, frame"));
    let plain = compiler.routine(|_, [_]| {}).unwrap();
    let nested = compiler.routine(|emit, [word]| emit.call_routine(&plain, &[word.into()]));
    assert!(nested.unwrap_err().message().contains("cannot call another"));
}

/// Its context is a [`Left`], which its exits fill.
struct Leaving;

struct Left<'a> {
    code: &'a Code,
    token: u64,
    values: Vec<u64>,
}

/// Rebuilds a `Box` as the number 1000.
struct Numbers;

impl Rebuild for Numbers {
    type Value = u64;

    fn constant(&mut self, constant: Const) -> u64 {
        constant.as_int().unwrap() as u64
    }

    fn allocate(&mut self, _: Layout, _: &[u64]) -> u64 {
        1000
    }

    fn selector(&mut self, _: u64) -> usize {
        unreachable!()
    }
    fn boxed(&mut self, _: Tag, _: u64) -> u64 {
        unreachable!()
    }
    fn set_field(&mut self, _: u64, _: Field, _: u64) {}
    fn add_field(&mut self, _: u64, _: Field, _: u64) {}
    fn set_element(&mut self, _: u64, _: Field, _: usize, _: u64) {}
    fn freeze(&mut self, _: u64) {}
}

fn leave(left: &mut Left<'_>, id: u32, cells: *const u64) -> u32 {
    // SAFETY: the code passes its own id and cells.
    let (exit, mut recovery) = (unsafe { left.code.exit(id, cells) }, Recovery::new());
    let recovered = exit.recover(&mut recovery, |value| value.words()[0], &mut Numbers).unwrap();
    let frame = recovered.frames().next().unwrap();
    (left.token, left.values) = (frame.token(), frame.values().to_vec());
    Status::Exited as u32
}

impl Host for Leaving {
    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        let arguments = [emit.context(), id, cells].map(Word::from);
        Ok(emit.call_rust(leave, arguments))
    }
}

#[test]
fn an_exit_recovers_through_the_hosts_own_values() {
    let source = "func @f(%n: i64) {
      %small = lt %n, 10
      guard %small before 7(%n, $p) where [$p = new Box]
      exit before 8(5)
    }";
    let code =
        compile_for(&mut Leaving, &mut Compiler::new(Options::new()).unwrap(), source).unwrap();
    assert_eq!(code.exit_count(), 2);
    for (argument, expected) in [(42, (7, vec![42, 1000])), (3, (8, vec![5]))] {
        let (mut left, mut words) = (Left { code: &code, token: 0, values: vec![] }, [argument, 0]);
        // SAFETY: the context is what `leave` takes, and the function uses no frame.
        let status = unsafe {
            code.entry()((&raw mut left).cast(), std::ptr::null_mut(), words.as_mut_ptr())
        };
        assert_eq!(Status::from_code(status), Some(Status::Exited));
        assert_eq!((left.token, left.values), expected);
    }
}
