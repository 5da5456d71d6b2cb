//! Recovery, against a host that writes down what it is asked to do.

use unheap::ir::{
    Const, Field, Function, Layout, Module, Op, Repr, Resume, Slot, State, Tag, Type, verify,
};
use unheap::recover::{Rebuild, Recovery, Tables};
use unheap::text::parse;

const DECLARATIONS: &str = "unheap 1
tag int: i64
layout Cell { v: i64 }
layout Link { next: ref, other: any }
layout Node { id: i64 immutable, inner: ref immutable }
layout Table open { a: i64 optional, b: i64 optional, items: [i64] }
";

/// Its values are indexes into `names`.
struct Recorder<'a> {
    module: &'a Module,
    names: Vec<String>,
    steps: Vec<String>,
}

impl Recorder<'_> {
    fn value(&mut self, name: String) -> usize {
        self.names.push(name);
        self.names.len() - 1
    }

    fn set(&mut self, verb: &str, object: usize, part: &str, value: usize) {
        self.steps.push(format!("{verb} {}.{part} = {}", self.names[object], self.names[value]));
    }
}

impl Rebuild for Recorder<'_> {
    type Value = usize;

    fn constant(&mut self, constant: Const) -> usize {
        self.value(constant.as_int().map_or("null".to_owned(), |int| int.to_string()))
    }

    fn selector(&mut self, value: usize) -> usize {
        self.names[value].parse().unwrap()
    }

    fn boxed(&mut self, tag: Tag, payload: usize) -> usize {
        self.value(format!("{}({})", self.module.tag(tag).name(), self.names[payload]))
    }

    fn allocate(&mut self, layout: Layout, required: &[usize]) -> usize {
        let name = format!("{}{}", self.module.layout(layout).name(), self.steps.len());
        let required: Vec<&str> = required.iter().map(|&value| &*self.names[value]).collect();
        self.steps.push(format!("new {name}({})", required.join(", ")));
        self.value(name)
    }

    fn set_field(&mut self, object: usize, field: Field, value: usize) {
        self.set("set", object, self.module.field(field).name(), value);
    }

    fn add_field(&mut self, object: usize, field: Field, value: usize) {
        self.set("add", object, self.module.field(field).name(), value);
    }

    fn set_element(&mut self, object: usize, _: Field, index: usize, value: usize) {
        self.set("set", object, &index.to_string(), value);
    }

    fn freeze(&mut self, object: usize) {
        self.steps.push(format!("freeze {}", self.names[object]));
    }
}

/// A function of three integers, and its states in order.
struct Exits {
    module: Module,
    tables: Tables,
    states: Vec<State>,
    recovery: Recovery<usize>,
}

impl Exits {
    fn new(body: &str) -> Self {
        let source = format!("{DECLARATIONS}func @f(%x: i64, %y: i64, %z: i64) {{\n{body}\n}}");
        let module = parse(&source).unwrap_or_else(|error| panic!("{error}"));
        let function = module.body(module.find_func("f").unwrap()).unwrap();
        let states = function.all_insts().filter_map(|inst| function.state_of(inst)).collect();
        Self { tables: Tables::new(&module, function), module, states, recovery: Recovery::new() }
    }

    fn function(&self) -> &Function {
        self.module.body(self.module.find_func("f").unwrap()).unwrap()
    }

    fn inputs(&self, exit: usize) -> Vec<&str> {
        self.tables
            .inputs(self.states[exit])
            .iter()
            .map(|&it| self.function().value_name(it).unwrap())
            .collect()
    }

    /// What the host was asked to do, and then the frames and pending stores.
    fn recover(&mut self, exit: usize, args: [i64; 3]) -> Result<Vec<String>, String> {
        let mut host = Recorder {
            module: &self.module,
            names: args.map(|it| it.to_string()).to_vec(),
            steps: Vec::new(),
        };
        let inputs = self.tables.inputs(self.states[exit]);
        let input = |position: usize, repr| {
            assert_eq!(repr, Repr::I64);
            inputs[position].index()
        };
        let recovered = self.recovery.recover(&self.tables, self.states[exit], input, &mut host);
        let recovered = recovered.map_err(|error| error.to_string())?;
        let Recorder { names, mut steps, .. } = host;
        assert_eq!(
            recovered.object_count(),
            steps.iter().filter(|step| step.starts_with("new")).count()
        );
        for frame in recovered.frames() {
            let values: Vec<&str> = frame.values().iter().map(|&value| &*names[value]).collect();
            steps.push(format!("frame {}({})", frame.token(), values.join(", ")));
        }
        steps.extend(
            recovered.pending().iter().map(|&(slot, value)| format!("{slot} = {}", names[value])),
        );
        Ok(steps)
    }
}

#[test]
fn inputs_are_the_values_that_are_reached_once_each_without_constants() {
    let mut exits = Exits::new(
        "guard true before 1(%z, 5, %x, %z, 6, 5)
         exit before 2($a) pending [s0 = %z] where [$a = new Cell { v = %y }, $unused = new Cell { v = %x }]",
    );
    assert_eq!(exits.inputs(0), ["x", "z"]);
    assert_eq!(exits.inputs(1), ["y", "z"]);
    assert_eq!(exits.recover(0, [10, 20, 30]).unwrap(), ["frame 1(30, 5, 10, 30, 6, 5)"]);
    assert_eq!(
        exits.recover(1, [10, 20, 30]).unwrap(),
        ["new Cell0()", "set Cell0.v = 20", "frame 2(Cell0)", "s0 = 30"]
    );
}

#[test]
fn frames_come_outermost_first_with_all_that_the_host_wrote() {
    let mut exits = Exits::new(
        "^outer = frame after 1(%x) live [s0] results s1 handler 7
         guard true before 2(%y) live [s2..=s3] base s2 in ^outer
         exit before 3(%z) live [s4] in after 4 in ^outer",
    );
    assert_eq!(
        exits.recover(1, [10, 20, 30]).unwrap(),
        ["frame 1(10)", "frame 4()", "frame 3(30)"]
    );
    let mut host = Recorder { module: &exits.module, names: Vec::new(), steps: Vec::new() };
    let recovered =
        exits.recovery.recover(&exits.tables, exits.states[0], |_, _| 0, &mut host).unwrap();
    let frames: Vec<_> = recovered
        .frames()
        .map(|it| {
            (
                it.resume(),
                it.base().index(),
                it.live().below(9).map(Slot::index).collect::<Vec<_>>(),
            )
        })
        .collect();
    let after = Resume::after(Some(Slot::from_index(1)), Some(7));
    assert_eq!(frames, [(after, 0, vec![0]), (Resume::Before, 2, vec![2, 3])]);
}

#[test]
fn all_is_allocated_before_anything_is_filled_and_sharing_and_cycles_are_kept() {
    let mut exits = Exits::new(
        "^outer = frame after 2($a)
         exit before 1($a) in ^outer pending [s0 = $boxed] where [
           $a = new Link { next = $b, other = $boxed }, $b = new Link { next = $again } frozen,
           $again = same $a, $boxed = box object $b
         ]",
    );
    let expected = [
        "new Link0()",
        "new Link1()",
        "set Link0.next = Link1",
        "set Link0.other = object(Link1)",
        "set Link1.next = Link0",
        "freeze Link1",
        "frame 2(Link0)",
        "frame 1(Link0)",
        "s0 = object(Link1)",
    ];
    assert_eq!(exits.recover(0, [0; 3]).unwrap(), expected);
    assert_eq!(exits.recover(0, [0; 3]).unwrap(), expected, "the scratch memory keeps nothing");
}

#[test]
fn required_fields_are_built_first_and_given_in_the_layout_s_order() {
    let mut exits = Exits::new(
        "exit before 1($n) where [$n = new Node { inner = $l, id = %x }, $l = new Link { next = $n }]",
    );
    assert_eq!(
        exits.recover(0, [7, 0, 0]).unwrap(),
        ["new Link0()", "new Node1(7, Link0)", "set Link0.next = Node1", "frame 1(Node1)"]
    );
}

#[test]
fn elements_come_first_and_optional_fields_keep_their_order() {
    let mut exits = Exits::new(
        "exit before 1($t) where [$t = new Table { b = 1, length = 3, a = 2 } [%x, %y]]",
    );
    let expected = [
        "new Table0(3)",
        "set Table0.0 = 7",
        "set Table0.1 = 8",
        "add Table0.b = 1",
        "add Table0.a = 2",
        "frame 1(Table0)",
    ];
    assert_eq!(exits.recover(0, [7, 8, 0]).unwrap(), expected);
}

#[test]
fn a_choice_builds_only_its_chosen_option() {
    let mut exits = Exits::new(
        "exit before 1($c) where [$c = choice %x [null, $a, $b], $a = new Cell { v = %y }, $b = new Link]",
    );
    assert_eq!(exits.inputs(0), ["x", "y"]);
    assert_eq!(exits.recover(0, [0, 5, 0]).unwrap(), ["frame 1(null)"]);
    assert_eq!(exits.recover(0, [3, 5, 0]).unwrap_err(), "a choice has no option 3");
    assert_eq!(
        exits.recover(0, [1, 5, 0]).unwrap(),
        ["new Cell0()", "set Cell0.v = 5", "frame 1(Cell0)"]
    );
    assert_eq!(exits.recover(0, [2, 5, 0]).unwrap(), ["new Link0()", "frame 1(Link0)"]);
}

#[test]
fn a_state_that_no_instruction_holds_is_an_error() {
    let mut exits = Exits::new("exit before 1(%x)");
    exits.states[0] = State::from_index(99);
    assert!(exits.inputs(0).is_empty());
    assert_eq!(exits.recover(0, [0; 3]).unwrap_err(), "no instruction holds state99");
}

#[test]
fn exits_share_frames_recipes_and_lists() {
    let size = |exits: usize| {
        let names: Vec<String> = (0..100).map(|at| format!("$o{at}")).collect();
        let recipes: Vec<String> =
            names.iter().map(|name| format!("{name} = new Cell {{ v = %x }}")).collect();
        let mut body = format!("^outer = frame after 0({})\n", names.join(", "));
        body += &format!("^first = state before 1 in ^outer where [{}]\n", recipes.join(", "));
        (0..exits).for_each(|token| {
            body += &format!("guard true before {token} in ^outer from ^first\n")
        });
        Exits::new(&format!("{body}return")).tables.size_in_bytes()
    };
    let (one, sixty) = (size(1), size(60));
    assert!(one > 100 * 16, "{one}");
    assert!(
        (59 * 16..59 * 112).contains(&(sixty - one)),
        "{one} bytes for one exit, {sixty} for sixty"
    );
}

/// The `exit`s in the expansion of an exit with this many choices, each on a `bool` of its own.
fn expanded_cases(choices: usize, options: &str) -> Option<usize> {
    let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..choices).map(item)).join(", ");
    let (params, names) = (list(&|at| format!("%b{at}: bool")), list(&|at| format!("${at}")));
    let recipes = list(&|at| format!("${at} = choice %b{at} [{options}]"));
    let body = format!("func @f({params}) {{\n exit before 1({names}) where [{recipes}]\n}}");
    let module = parse(&format!("{DECLARATIONS}{body}")).unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap();
    let state = function.all_insts().find_map(|exit| function.state_of(exit)).unwrap();
    let (tables, types) = (Tables::new(&module, function), vec![Type::BOOL; choices]);
    let expanded = tables.expand(&module, state, "expanded", &types, None).unwrap()?;
    verify(&module, &expanded).unwrap();
    Some(expanded.all_insts().filter(|&inst| expanded.op(inst) == Op::Exit).count())
}

#[test]
fn an_exit_is_expanded_into_at_most_sixteen_cases() {
    assert_eq!(expanded_cases(4, "1, 2"), Some(16));
    assert_eq!(expanded_cases(5, "1, 2"), None);
    // These have one combination of options, but would take 2^64 blocks.
    assert_eq!(expanded_cases(64, "1"), None);
}

/// Values that own their objects.
mod owning {
    use std::cell::RefCell;
    use std::rc::Rc;

    use unheap::recover::Take;

    use super::*;

    #[derive(Clone, Debug)]
    enum Owned {
        Int(usize),
        Object(Rc<RefCell<Vec<Owned>>>),
    }

    struct Objects;

    impl Rebuild for Objects {
        type Value = Owned;

        fn constant(&mut self, _: Const) -> Owned {
            Owned::Int(0)
        }

        fn selector(&mut self, value: Owned) -> usize {
            let Owned::Int(selector) = value else { panic!("{value:?} is no selector") };
            selector
        }

        fn boxed(&mut self, _: Tag, payload: Owned) -> Owned {
            payload
        }

        fn allocate(&mut self, _: Layout, required: &[Owned]) -> Owned {
            Owned::Object(Rc::new(required.to_vec().into()))
        }

        fn set_field(&mut self, object: Owned, _: Field, value: Owned) {
            let Owned::Object(fields) = object else { panic!("{object:?} is no object") };
            fields.borrow_mut().push(value);
        }

        fn add_field(&mut self, object: Owned, field: Field, value: Owned) {
            self.set_field(object, field, value);
        }

        fn set_element(&mut self, object: Owned, field: Field, _: usize, value: Owned) {
            self.set_field(object, field, value);
        }

        fn freeze(&mut self, _: Owned) {}
    }

    /// `%kept` is placed three times and `%dropped` nowhere. Option 1 closes a cycle; there is no option 2.
    const EXIT: &str = "func @f(%kept: ref, %dropped: ref, %which: i64) counted {
        exit before 1(%kept, $node, $link) where [
          $node = new Node { id = 1, inner = %kept },
          $link = new Link { next = $chosen, other = $boxed },
          $boxed = box object %kept,
          $chosen = choice %which [null, $link]
        ] owns [%kept, %dropped]
    }";

    /// The counts of the two objects once the exit is over, while its frame's values are kept.
    fn counts_after(which: usize) -> [usize; 2] {
        let module = parse(&format!("{DECLARATIONS}{EXIT}")).unwrap();
        let function = module.body(module.find_func("f").unwrap()).unwrap();
        let state = function.all_insts().find_map(|exit| function.state_of(exit)).unwrap();
        let (tables, mut recovery) = (Tables::new(&module, function), Recovery::new());
        let mut held = [(); 2].map(|()| Some(Rc::new(RefCell::new(Vec::new()))));
        let weak = held.each_ref().map(|object| Rc::downgrade(object.as_ref().unwrap()));
        let input = |position: usize, _, take| match (position, take) {
            (2, _) => Owned::Int(which),
            (_, Take::Over) => Owned::Object(held[position].take().unwrap()),
            (_, Take::Shared) => Owned::Object(weak[position].upgrade().unwrap()),
        };
        let taken = recovery.take_over(&tables, state, input, &mut Objects);
        let frame = taken.map(|taken| taken.recovered().frames().next().unwrap().values().to_vec());
        assert_eq!(frame.is_ok(), which < 2);
        weak.map(|object| object.strong_count())
    }

    #[test]
    fn what_is_placed_is_cloned_and_the_rest_is_dropped() {
        assert_eq!(counts_after(0), [3, 0]);
        assert_eq!(counts_after(1), [3, 0]);
    }

    #[test]
    fn an_error_half_way_leaks_nothing() {
        assert_eq!(counts_after(2), [0, 0]);
    }
}
