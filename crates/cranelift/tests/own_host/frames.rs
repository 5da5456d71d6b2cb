//! A host that puts frame-local objects in the native frame.

use unheap::ir::{HostOp, Layout, Type};
use unheap::passes::{FrameAllocate, Optimizer, Pipeline};
use unheap::text;
use unheap_cranelift::clif::types;
use unheap_cranelift::{Compiler, Emitter, Error, FieldPlace, Held, Host, Options, Word};

/// An object is one word. It has no heap, so an ordinary `new` does not compile.
struct Stack;

impl Host for Stack {
    fn new_in_frame(
        &mut self,
        emit: &mut Emitter<'_>,
        _: Layout,
        _: &[Held],
    ) -> Result<Word, Error> {
        let object = emit.scratch(1);
        emit.store(Word::wide(0), object, 0);
        Ok(object.into())
    }

    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        Ok(Held::single(ty, emit.load(types::I64, place.object(), 0)))
    }

    fn store(
        &mut self,
        emit: &mut Emitter<'_>,
        place: FieldPlace,
        value: Held,
    ) -> Result<(), Error> {
        emit.store(value.word(), place.object(), 0);
        Ok(())
    }

    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        _: HostOp,
        arguments: &[Held],
        _: &mut Vec<Held>,
    ) -> Result<(), Error> {
        let add = |to: &mut u64, from: &mut u64| *to += *from;
        emit.call_rust(add, [arguments[0].word(), arguments[1].word()]);
        Ok(())
    }
}

#[test]
fn marked_objects_live_in_the_frame_and_start_afresh_on_each_trip() {
    let module = text::parse(
        "unheap 1
         layout Cell { v: i64 }
         host add(ref<Cell> read written, ref<Cell> read) only reads [Cell.v] writes [Cell.v]
         func @f(%n: i64) -> i64 {
           %sum = new Cell
           jump loop(%n)
         loop(%i: i64):
           %term = new Cell
           %zero = load Cell.v %term
           %v = add %zero, %i
           store Cell.v %term, %v
           host add(%sum, %term)
           %less = sub %i, 1
           %more = gt %less, 0
           branch %more, loop(%less), done
         done:
           %total = load Cell.v %sum
           return %total
         }",
    )
    .unwrap();
    let mut function = module.body(module.find_func("f").unwrap()).unwrap().clone();
    let mut compiler = Compiler::new(Options::new()).unwrap();
    let error = compiler.compile(&module, &function, &mut Stack).unwrap_err();
    assert!(error.message().contains("`new`"), "{error}");

    let marking = Pipeline::empty().then(FrameAllocate::new());
    Optimizer::default().run(&marking, &module, &mut function).unwrap();
    let code = compiler.compile(&module, &function, &mut Stack).unwrap();
    assert_eq!(super::run(&code, 10)[0], 55);
}
