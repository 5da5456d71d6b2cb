//! Compiled exits. The differential tests hold their objects and counts to the interpreter's.

use unheap::ir::{Func, HostOp, Inst, Module, Slot, Tag, Type};
use unheap::text;
use unheap_cranelift::clif::{InstBuilder, Value, types};
use unheap_cranelift::{
    Code, Compiler, Emitter, Error, ExitFrame, FieldPlace, Held, Host, Options, Status, Word,
};

const SOURCE: &str = "unheap 1
    tag int: i64
    func @f(%n: i64) {
      %small = lt %n, 10
      %odd = and %n, 1
      guard %small before 7($either) pending [s0 = $n] where [
        $n = box int %n, $zero = box int 0, $either = choice %odd [$zero, $n]
      ]
      exit before 8(%n)
    }";

/// The context, in which the code notes what it does.
#[derive(Debug, Default, PartialEq)]
#[repr(C)]
struct Seen {
    /// The payload that machine code has put in the slot.
    slot: u64,
    /// The token that `resume` was given, and the payload of the frame's value.
    resumed: [u64; 2],
    /// The id that `exit` was given, and how many inputs its state has.
    exited: Option<(u32, usize)>,
}

/// Its frame is the address of the code.
struct Noting {
    resumes: bool,
}

impl Host for Noting {
    fn put_stack(&mut self, emit: &mut Emitter<'_>, _: Slot, value: Held) -> Result<(), Error> {
        emit.store(value.words()[1], emit.context(), 0);
        Ok(())
    }

    /// An object is a number, which is its own field. An odd one is better left to the interpreter.
    fn load(&mut self, emit: &mut Emitter<'_>, place: FieldPlace, ty: Type) -> Result<Held, Error> {
        if let Some(exit) = emit.exit_of_next_guard() {
            let object = emit.value(place.object());
            let is_odd = emit.ins().band_imm_u(object, 1);
            emit.branch_if(is_odd, exit);
        }
        let int = Tag::from_index(2);
        Ok(Held::new(ty, [Word::Known(types::I32, self.tag_code(int).into()), place.object()]))
    }

    /// It claims to check the bounds of an empty array.
    fn load_checks_bounds(&self, _: &Emitter<'_>, _: Inst, _: Word, length: Word) -> bool {
        length.known() == Some(0)
    }

    /// Says yes, unless it can exit for an odd number. Nothing uses its load, whose address is null.
    fn host_op(
        &mut self,
        emit: &mut Emitter<'_>,
        _: HostOp,
        arguments: &[Held],
        results: &mut Vec<Held>,
    ) -> Result<(), Error> {
        emit.load(types::I64, Word::wide(0), 0);
        if let Some(exit) = emit.exit_of_next_guard() {
            let number = emit.value(arguments[0].word());
            let is_odd = emit.ins().band_imm_u(number, 1);
            emit.branch_if(is_odd, exit);
        }
        results.push(Held::single(Type::BOOL, Word::truth(true)));
        Ok(())
    }

    fn exit(&mut self, emit: &mut Emitter<'_>, id: Value, cells: Value) -> Result<Word, Error> {
        let leave = |seen: &mut Seen, code: &Code, id, cells| {
            // SAFETY: the code passes its own id and cells.
            let exit = unsafe { code.exit(id, cells) };
            seen.exited = Some((id, exit.tables().inputs(exit.state()).len()));
            Status::Exited as u32
        };
        Ok(emit.call_rust(leave, [emit.context(), emit.frame(), id, cells].map(Word::from)))
    }

    fn resume(
        &mut self,
        emit: &mut Emitter<'_>,
        _: u32,
        frames: &[ExitFrame<'_>],
    ) -> Result<Option<Word>, Error> {
        Ok(self.resumes.then(|| {
            let payload = emit.cast(*frames[0].values()[0].words().last().unwrap(), types::I64);
            emit.store(Word::wide(frames[0].data().token()), emit.context(), 8);
            emit.store(payload, emit.context(), 16);
            Status::Exited.into()
        }))
    }
}

fn run(code: &Code, argument: u64) -> Seen {
    let (mut seen, frame) = (Seen::default(), (&raw const *code).cast_mut().cast());
    // SAFETY: the context and the frame are the host's, and the words hold the argument.
    let status = unsafe { code.entry()((&raw mut seen).cast(), frame, [argument].as_mut_ptr()) };
    assert_eq!(Status::from_code(status), Some(Status::Exited));
    seen
}

fn compile(source: &str, host: &mut Noting) -> (Module, Compiler, Code) {
    let (module, mut compiler) =
        (text::parse(source).unwrap(), Compiler::new(Options::new()).unwrap());
    let code = compiler.compile(&module, module.body(Func::from_index(0)).unwrap(), host).unwrap();
    (module, compiler, code)
}

#[test]
fn a_compiled_exit_makes_its_stores_and_keeps_its_id() {
    let host = &mut Noting { resumes: false };
    let (module, mut compiler, code) = compile(SOURCE, host);
    assert_eq!(run(&code, 41), Seen { exited: Some((0, 2)), ..Seen::default() });
    let mut compile_exit = |id| compiler.compile_exit(&module, &code, id, host);
    assert_eq!([0, 0, 1].map(&mut compile_exit), [true, false, false].map(Ok));
    assert_eq!(
        compile_exit(2).unwrap_err().to_string(),
        "in `f (exit 2)`: the code has no such exit"
    );
    assert_eq!(run(&code, 41), Seen { slot: 41, exited: Some((0, 1)), ..Seen::default() });
    assert_eq!(run(&code, 3), Seen { exited: Some((1, 1)), ..Seen::default() });
}

#[test]
fn a_host_that_resumes_gets_the_frames_of_the_chosen_option() {
    let host = &mut Noting { resumes: true };
    let (module, mut compiler, code) = compile(SOURCE, host);
    assert_eq!([0, 1].map(|id| compiler.compile_exit(&module, &code, id, host)), [true; 2].map(Ok));
    for (argument, slot, resumed) in [(41, 41, [7, 41]), (42, 42, [7, 0]), (3, 0, [8, 3])] {
        assert_eq!(run(&code, argument), Seen { slot, resumed, exited: None });
    }
}

#[test]
fn an_exit_with_too_many_options_stays_in_the_tables() {
    let host = &mut Noting { resumes: true };
    let options = format!("[{}]", ["$n"; 17].join(", "));
    let (module, mut compiler, code) = compile(&SOURCE.replace("[$zero, $n]", &options), host);
    assert_eq!(compiler.compile_exit(&module, &code, 0, host), Ok(false));
    assert_eq!(run(&code, 41).exited, Some((0, 2)));
}

#[test]
fn a_load_may_take_the_exit_of_its_guard_unless_that_holds_the_result() {
    let exits = |held: &str| {
        let source = format!(
            "unheap 1
             tag int: i64
             layout Cell {{ value: any }}
             func @f(%cell: ref<Cell>) {{
               %value = load Cell.value %cell
               %int = guard_type any<int> %value before 7({held})
               exit before 8
             }}"
        );
        let (_, _, code) = compile(&source, &mut Noting { resumes: false });
        [2, 3].map(|cell| run(&code, cell).exited.unwrap().0)
    };
    assert_eq!(exits("%cell"), [1, 0]);
    assert_eq!(exits("%value"), [1, 1]);
}

#[test]
fn an_operation_may_take_the_exit_of_its_guard_unless_it_may_collect() {
    let exits = |effects: &str| {
        let source = format!(
            "unheap 1
             host attempt(i64) -> bool only {effects}
             func @f(%n: i64) {{
               %ok = host attempt(%n)
               guard %ok before 7
               exit before 8
             }}"
        );
        let (_, _, code) = compile(&source, &mut Noting { resumes: false });
        [2, 3].map(|number| run(&code, number).exited.unwrap().0)
    };
    assert_eq!(exits("writes [io]"), [1, 0]);
    assert_eq!(exits("collects"), [1, 1]);
}

#[test]
fn a_check_of_bounds_has_no_exit_where_the_load_makes_it() {
    let exit_count = |length: u32, held: &str| {
        let source = format!(
            "unheap 1
             tag int: i64
             layout List {{ items: [any] }}
             func @f(%list: ref<List>, %index: i64) {{
               check_bounds %index, {length} before 7
               %value = load_element List.items %list, %index
               %int = guard_type any<int> %value before 7({held})
               exit before 8
             }}"
        );
        compile(&source, &mut Noting { resumes: false }).2.exit_count()
    };
    assert_eq!(
        [exit_count(0, "%list"), exit_count(0, "%value"), exit_count(5, "%list")],
        [2, 3, 3]
    );
}
