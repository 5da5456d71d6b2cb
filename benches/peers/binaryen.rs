//! Binaryen's Heap2Local, on one local for each object.

use std::fmt::Write;

use crate::support::minimum;
use crate::support::workloads::objects::{DEPTH, Step, has_nodes};
use crate::{Tool, copies};

/// The CPU seconds that the pass adds to reading the module, and the objects that it leaves.
/// Binaryen's own timer is a wall clock.
pub(crate) fn heap2local(wasm_opt: &Tool, steps: &[Step]) -> (f64, usize) {
    let text = wasm_opt.input("objects.wat", &module(steps));
    let (before, after) = (text.replace(".wat", ".wasm"), text.replace(".wat", ".after.wasm"));
    let flags = ["--enable-gc", "--enable-reference-types", "--no-validation"];
    let run = |arguments: &[&str]| wasm_opt.run(&[&flags, arguments].concat());
    let time = |arguments: &[&str]| {
        minimum(|| {
            let start = children_seconds();
            run(arguments);
            children_seconds() - start
        })
    };
    run(&[&text, "-o", &before]);
    let reading = time(&[&before, "-o", &after]);
    let seconds = time(&[&before, "--heap2local", "-o", &after]) - reading;
    let left = run(&[&after, "--print"]).matches("struct.new").count();
    (seconds / copies(steps) as f64, left / copies(steps))
}

/// The CPU time of the programs that this one has waited for.
fn children_seconds() -> f64 {
    // SAFETY: the structure is plain numbers, and the call only fills it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 * 1e-6)
        .sum()
}

fn module(steps: &[Step]) -> String {
    let acc = "(local.get $acc)";
    let place = |object, field| format!("$object {field} (local.get $o{object})");
    let one = |step: &Step| match *step {
        Step::New { object } => {
            format!("(local.set $o{object} (struct.new $object {}))", acc.repeat(4))
        }
        Step::Node { object, child } => {
            let link =
                child.map_or("(ref.null $object)".into(), |child| format!("(local.get $o{child})"));
            format!("(local.set $o{object} (struct.new $object {link} {}))", acc.repeat(3))
        }
        Step::Store { object, field, mask } => {
            format!("(struct.set {} (i32.xor {acc} (i32.const {mask})))", place(object, field))
        }
        Step::Read { object, field } => {
            format!("(local.set $acc (i32.add {acc} (struct.get {})))", place(object, field))
        }
        Step::Bump { object, field, depth } => {
            let place = place(object, field);
            format!("(struct.set {place} (i32.add (struct.get {place}) (local.get $i{depth})))")
        }
        Step::Follow { object, parent } => {
            format!("(local.set $o{object} (struct.get {}))", place(parent, 0))
        }
        Step::Scale => format!("(local.set $acc (i32.mul {acc} (local.get $x)))"),
        Step::If { limit } => format!("(if (i32.lt_s {acc} (i32.const {limit})) (then"),
        Step::Else => ") (else (nop)".into(),
        Step::EndIf => "))".into(),
        Step::Loop { depth } => format!("(local.set $i{depth} (i32.const 0)) (loop $l{depth}"),
        Step::EndLoop { depth } => {
            let next =
                format!("(local.tee $i{depth} (i32.add (local.get $i{depth}) (i32.const 1)))");
            format!("(br_if $l{depth} (i32.lt_s {next} (local.get $n))))")
        }
    };
    let mut body = "(local $acc i32)\n".to_owned();
    (0..DEPTH).for_each(|depth| writeln!(body, "(local $i{depth} i32)").unwrap());
    for step in steps {
        match step {
            Step::New { object } | Step::Node { object, .. } => {
                writeln!(body, "(local $o{object} (ref $object))").unwrap()
            }
            Step::Follow { object, .. } => {
                writeln!(body, "(local $o{object} (ref null $object))").unwrap()
            }
            _ => {}
        }
    }
    body += "(local.set $acc (local.get $x))\n";
    steps.iter().for_each(|step| writeln!(body, "{}", one(step)).unwrap());

    let first = if has_nodes(steps) { "(ref null $object)" } else { "i32" };
    let others = "(field (mut i32))".repeat(3);
    let mut module = format!("(module (type $object (struct (field (mut {first})) {others}))\n");
    for copy in 0..copies(steps) {
        writeln!(
            module,
            "(func (export \"f{copy}\") (param $x i32) (param $n i32) (result i32)\n{body}{acc})"
        )
        .unwrap();
    }
    module + ")"
}
