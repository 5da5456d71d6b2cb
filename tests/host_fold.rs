//! A host's hook folds its own operations.

use unheap::interp::{Datum, Scenario, run};
use unheap::ir::{BinaryOp, HostOp, Module, Op, Tag, Type, UnaryOp};
use unheap::passes::{FoldSite, HostFold, OptimizeError, Optimizer, Options};
use unheap::text;

const SOURCE: &str = "unheap 1
tag int: i64
global last: any
host generic_add(any, any) -> any

func @known(%v: any) -> any {
  %checked = guard_type any<int> %v before 1
  %one = box int 1
  %sum = host generic_add(%v, %one) to fine unwind failed
fine:
  return %sum
failed:
  trap
}

func @unknown(%v: any) -> any {
  %one = box int 1
  %sum = host generic_add(%one, %v)
  return %sum
}
";

struct Arithmetic {
    add: HostOp,
    int: Tag,
}

impl HostFold for Arithmetic {
    /// It emits as it goes, so giving up half way leaves instructions to take back.
    fn fold(&self, site: &mut FoldSite<'_, '_>) {
        let mut numbers = Vec::new();
        for position in 0..2 {
            if site.op() != self.add || !site.has_type(position, Type::any(self.int)) {
                return;
            }
            let boxed = site.args()[position];
            numbers.push(site.emit(Op::Unbox(self.int), &[boxed]));
        }
        let sum = site.emit(Op::Binary(BinaryOp::Add), &numbers);
        let boxed = site.emit(Op::Box(self.int), &[sum]);
        site.replace_with(&[boxed]);
    }
}

fn optimize<H: HostFold + 'static>(
    passes: &str,
    hook: impl Fn(&Module) -> H,
) -> Result<Module, OptimizeError> {
    let mut module = text::parse(SOURCE).unwrap();
    let options = Options::new().with_verify(true).with_host_fold(hook(&module));
    Optimizer::new(options).run_module(&passes.parse().unwrap(), &mut module)?;
    Ok(module)
}

fn body(module: &Module, name: &str) -> String {
    text::print_body(module, module.body(module.find_func(name).unwrap()).unwrap())
}

#[test]
fn an_operation_folds_on_a_learned_type_and_keeps_its_guard() {
    let hook = |module: &Module| Arithmetic {
        add: module.find_host_op("generic_add").unwrap(),
        int: module.find_tag("int").unwrap(),
    };
    let module = optimize("gvn,guard_relax", hook).unwrap();
    let known = body(&module, "known");
    assert!(!known.contains("generic_add") && !known.contains("trap"), "{known}");
    assert!(known.contains("guard_type any<int>") && known.contains("rely any<int>"), "{known}");
    assert_eq!(body(&module, "unknown"), body(&text::parse(SOURCE).unwrap(), "unknown"));
}

#[test]
fn misuse_is_an_error() {
    struct WrongCount;
    impl HostFold for WrongCount {
        fn fold(&self, site: &mut FoldSite<'_, '_>) {
            site.replace_with(&[]);
        }
    }
    let error = optimize("simplify", |_| WrongCount).unwrap_err().to_string();
    assert!(error.contains("1 results, not 0"), "{error}");

    struct Effect;
    impl HostFold for Effect {
        fn fold(&self, site: &mut FoldSite<'_, '_>) {
            let (op, args) = (site.op(), site.args().to_vec());
            site.emit(Op::Host(op, None), &args);
        }
    }
    let error = optimize("simplify", |_| Effect).unwrap_err().to_string();
    assert!(error.contains("has an effect"), "{error}");
}

/// Runs `load_forward` with a hook that expands every host operation.
fn expand(source: &str, hook: fn(&mut FoldSite<'_, '_>)) -> Result<Module, OptimizeError> {
    let mut module = text::parse(source).unwrap();
    let options = Options::new().with_verify(true).with_host_fold(hook);
    Optimizer::new(options).run_module(&"load_forward".parse().unwrap(), &mut module)?;
    Ok(module)
}

fn result_of(module: &Module) -> Vec<Datum> {
    run(module, module.find_func("f").unwrap(), &Scenario::new()).unwrap().results().to_vec()
}

#[test]
fn an_emitted_load_sees_the_store_before_it() {
    let source = "unheap 1
        global count: i64
        global other: i64
        host current() -> i64
        func @f() -> i64 {
          store_global count 1
          %seen = host current()
          store_global count 2
          return %seen
        }";
    let module = expand(source, |site| {
        let [count, other] =
            ["count", "other"].map(|name| site.module().find_global(name).unwrap());
        // The function itself never touches `other`.
        site.emit(Op::LoadGlobal(other), &[]);
        let count = site.emit(Op::LoadGlobal(count), &[]);
        site.replace_with(&[count]);
    });
    assert_eq!(result_of(&module.unwrap()), [Datum::from(1i64)]);
}

#[test]
fn an_emitted_object_may_be_one_that_is_loaded_later() {
    let source = "unheap 1
        layout Cell { x: i64 }
        host make() -> ref<Cell>
        func @f() -> i64 {
          %cell = host make()
          %same = call @identity(%cell)
          store Cell.x %cell, 1
          store Cell.x %same, 2
          %x = load Cell.x %cell
          return %x
        }
        func @identity(%cell: ref<Cell>) -> ref<Cell> {
          return %cell
        }";
    let module = expand(source, |site| {
        let cell = site.emit(Op::New(site.module().find_layout("Cell").unwrap()), &[]);
        site.replace_with(&[cell]);
    });
    assert_eq!(result_of(&module.unwrap()), [Datum::from(2i64)]);
}

const PURE: &str = "unheap 1
    host pure(bool) -> bool only reads []
    func @f(%c: bool) -> bool {
      %same = host pure(%c)
      return %same
    }";

#[test]
fn what_the_hook_emits_is_not_offered_to_it_again() {
    let module = expand(PURE, |site| {
        let args = site.args().to_vec();
        let again = site.emit(Op::Host(site.op(), None), &args);
        site.replace_with(&[again]);
    });
    assert_eq!(body(&module.unwrap(), "f").matches("host pure").count(), 1);
}

#[test]
fn emitting_a_terminator_is_an_error() {
    let outcome = expand(PURE, |site| {
        let condition = site.args()[0];
        let negated = site.emit(Op::Unary(UnaryOp::Not), &[condition]);
        site.emit(Op::Branch, &[condition]);
        site.replace_with(&[negated]);
    });
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("a fold cannot emit `branch`"), "{error}");
}
