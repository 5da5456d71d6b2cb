//! The two ways in which a host's own collector learns what compiled frames hold.

use unheap::ir::{Layout, Repr};
use unheap_cranelift::clif::InstBuilder;
use unheap_cranelift::{Compiler, Emitter, Error, Held, Host, Options, RootChain, Word};

use super::compile_for;

const SOURCE: &str = "
    layout Wrapper { inner: ref immutable }
    func @f(%dead: ref, %kept: ref, %wrapped: ref) -> (ref, ref) {
      %made = new Wrapper %wrapped
      return %made, %kept
    }";

/// Its `new` adds 100 to every root, and then yields the required field plus one.
struct Mover;

fn move_all(chain: &RootChain) {
    // SAFETY: the one frame is in `new`.
    unsafe {
        chain.for_each_root(|mut root| {
            assert_eq!(root.repr(), Repr::Ref);
            root.words()[0] += 100;
        });
    }
}

impl Host for Mover {
    fn root_chain(&mut self, emit: &mut Emitter<'_>) -> Option<Word> {
        Some(emit.context().into())
    }

    fn new_object(
        &mut self,
        emit: &mut Emitter<'_>,
        _: Layout,
        required: &[Held],
    ) -> Result<Word, Error> {
        emit.call_rust(move_all, [emit.context().into()]);
        let inner = emit.reload(required[0]).word();
        let inner = emit.value(inner);
        Ok(emit.ins().iadd_imm_u(inner, 1).into())
    }
}

#[test]
fn code_sees_what_a_collector_writes_to_its_roots() {
    let code =
        compile_for(&mut Mover, &mut Compiler::new(Options::new()).unwrap(), SOURCE).unwrap();
    let (chain, mut words) = (RootChain::new(), [10, 20, 30]);
    let context = (&raw const chain).cast_mut().cast();
    // SAFETY: the code follows no reference, and has room for its results.
    unsafe { code.entry()(context, std::ptr::null_mut(), words.as_mut_ptr()) };
    assert_eq!(words[..2], [131, 120]);
    // SAFETY: the function has returned, so the chain is empty.
    unsafe { chain.for_each_root(|root| panic!("{root:?} is still linked")) };
}

/// Notes how many references it is told of.
struct Lister(Vec<usize>);

impl Host for Lister {
    fn wants_live_references(&self) -> bool {
        true
    }

    fn live_references(&mut self, _: &mut Emitter<'_>, live: &[Held]) {
        self.0.push(live.len());
    }

    fn new_object(&mut self, _: &mut Emitter<'_>, _: Layout, _: &[Held]) -> Result<Word, Error> {
        Ok(Word::wide(0))
    }
}

#[test]
fn a_host_may_take_the_lists_of_live_references_instead() {
    let mut host = Lister(Vec::new());
    compile_for(&mut host, &mut Compiler::new(Options::new()).unwrap(), SOURCE).unwrap();
    assert_eq!(host.0, [2]);
}
