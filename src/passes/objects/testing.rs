//! Lets a test drive one part of the engine by hand.

use bumpalo::Bump;

use super::heap::Object;
use super::lessons::Lessons;
use super::plan::{self, Inventory, Plan};
use super::planner::{Planner, PlannerMemory};
use super::policy::{Goal, Policy};
use super::roster::Birth;
use super::transfer::{Flow, Transfer};
use crate::ir::{Block, Editor, Entity, Function, Module, Topic};
use crate::passes::Context;

const DECLARATIONS: &str = "unheap 1
    layout Cell { v: i64, next: ref }
    layout Other { w: i64 }
    global kept: ref
    host look(ref read) only reads [Cell.v] writes [io]
";

/// A function `f` with this body, and the parameters `%n: i64` and `%c: bool`.
pub(super) fn parse(body: &str) -> (Module, Function) {
    let module =
        crate::text::parse(&format!("{DECLARATIONS}func @f(%n: i64, %c: bool) {{\n{body}\n}}"))
            .unwrap();
    let function = module.body(module.find_func("f").unwrap()).unwrap().clone();
    (module, function)
}

/// The object of the allocation at this position among the function's.
pub(super) fn object(index: usize) -> Object {
    Object::from_index(index)
}

pub(super) fn block(function: &Function, name: &str) -> Block {
    function.blocks().find(|&block| function.block_name(block) == Some(name)).unwrap()
}

/// Applies the instructions of one block.
pub(super) fn apply_block(planner: &mut Planner<'_, '_>, lessons: &Lessons, block: Block) -> Flow {
    let (function, mut transfer) = (planner.function, Transfer::default());
    let ends =
        function.insts(block).any(|inst| transfer.apply(planner, lessons, inst) == Flow::Ends);
    if ends { Flow::Ends } else { Flow::Continues }
}

/// Lends a planner at the start of a function, and returns the steps that it has logged, as text.
pub(super) fn steps_of(
    goal: Goal,
    body: &str,
    drive: impl FnOnce(&mut Planner<'_, '_>, &mut Lessons),
) -> Vec<String> {
    let (module, mut function) = parse(body);
    let editor = Editor::new(&mut function, &module);
    let (mut context, mut inventory, mut memory, arena) =
        (Context::default(), Inventory::default(), PlannerMemory::default(), Bump::new());
    editor.insts_about(Topic::New).for_each(|site| _ = inventory.roster.add(Birth::Site(site)));
    inventory.components.reset(editor.inst_count(), 1000);
    let mut planner = Planner::new(
        &editor,
        &mut context,
        Policy::new(goal),
        &mut inventory,
        &mut memory,
        &arena,
        Plan::default(),
    );
    drive(&mut planner, &mut Lessons::default());
    let text = plan::print(&editor, &planner.finish().0, &inventory, 1);
    text.lines().filter_map(|line| line.strip_prefix("      ; ")).map(str::to_owned).collect()
}
