//! A host's hook folds its own operations.

use unheap::ir::{BinaryOp, HostOp, Module, Op, Tag, Type};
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
