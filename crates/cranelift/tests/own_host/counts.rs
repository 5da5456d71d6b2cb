//! A host of one's own whose objects are `Rc`s: the default counting, and an exit that takes over.

use std::rc::Rc;

use unheap::ir::{Const, Field, Layout, Tag};
use unheap::recover::{Rebuild, Recovery, Take};
use unheap::text;
use unheap_cranelift::clif::Value;
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, ExitValue, Held, Host, Options, Status, Word,
};

/// A `ref` is the one word of an `Rc`, which in today's Rust is the address of its strong count.
type Object = Rc<u8>;

struct Vm<'a> {
    code: &'a Code,
    frame: Vec<Object>,
}

struct Counting;

impl Host for Counting {
    fn count_address(&mut self, _: &mut Emitter<'_>, object: Held) -> Result<Word, Error> {
        Ok(object.word())
    }

    fn free(&mut self, emit: &mut Emitter<'_>, object: Held) -> Result<(), Error> {
        emit.call_rust_rarely(|word: u64| drop(object_of(word)), [object.word()]);
        Ok(())
    }

    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        emit.call_rust(exit, [emit.context().into(), id.into(), cells.into()]);
        Ok(Status::Exited.into())
    }
}

fn object_of(word: u64) -> Object {
    // SAFETY: the code has no `ref` but the `Rc`s that it was given.
    unsafe { std::mem::transmute(word) }
}

fn exit(vm: &mut Vm<'_>, id: u32, cells: *const u64) {
    let decode = |value: ExitValue, take| {
        let object = object_of(value.words()[0]);
        if take == Take::Shared {
            std::mem::forget(object.clone());
        }
        object
    };
    let mut recovery = Recovery::new();
    // SAFETY: these come from the shared exit code.
    let taken = unsafe { vm.code.exit(id, cells) }.take_over(&mut recovery, decode, &mut Counting);
    let taken = taken.unwrap();
    vm.frame.extend(taken.recovered().frames().flat_map(|frame| frame.values().to_vec()));
}

/// The exit has neither constants nor recipes.
#[rustfmt::skip]
impl Rebuild for Counting {
    type Value = Object;

    fn constant(&mut self, _: Const) -> Object { unreachable!() }
    fn selector(&mut self, _: Object) -> usize { unreachable!() }
    fn boxed(&mut self, _: Tag, _: Object) -> Object { unreachable!() }
    fn allocate(&mut self, _: Layout, _: &[Object]) -> Object { unreachable!() }
    fn set_field(&mut self, _: Object, _: Field, _: Object) { unreachable!() }
    fn add_field(&mut self, _: Object, _: Field, _: Object) { unreachable!() }
    fn set_element(&mut self, _: Object, _: Field, _: usize, _: Object) { unreachable!() }
    fn freeze(&mut self, _: Object) { unreachable!() }
}

#[test]
fn counts_change_inline_and_an_exit_takes_over_what_it_owns() {
    let source = "unheap 1
        layout Byte counted
        func @f(%freed: ref owned, %named: ref owned, %unnamed: ref owned, %null: ref) counted {
          release %freed
          retain %null
          retain %named
          retain %named
          release %named
          exit before 1(%named, %named, %named) owns [%named, %named, %unnamed]
        }";
    let module = text::parse(source).unwrap();
    let body = module.body(module.find_func("f").unwrap()).unwrap();
    let code =
        Compiler::new(Options::new()).unwrap().compile(&module, body, &mut Counting).unwrap();

    let objects = [0, 1, 2].map(Rc::new);
    let watchers = objects.each_ref().map(Rc::downgrade);
    // SAFETY: an `Rc` is one word.
    let [freed, named, unnamed] = unsafe { std::mem::transmute::<[Object; 3], [u64; 3]>(objects) };
    let (mut vm, mut words) = (Vm { code: &code, frame: Vec::new() }, [freed, named, unnamed, 0]);
    // SAFETY: the function takes over three references, and the exit expects this context.
    unsafe { code.entry()((&raw mut vm).cast(), std::ptr::null_mut(), words.as_mut_ptr()) };
    assert_eq!(watchers.map(|watcher| watcher.strong_count()), [0, 3, 0]);
}
