//! A plan as text: the objects, then the function with each step under its instruction or edge.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::{Cut, Held, Input, Inventory, Move, Plan, Point, RangeWrite, Relation, Sameness, Step};
use crate::ir::{Block, Editor, Function, Module, SideTable, Value};
use crate::passes::manager::counted;
use crate::passes::objects::heap::{Object, Part, Record, Shape, Status};
use crate::passes::objects::roster::{Birth, Reference};
use crate::passes::objects::sparse::Index;
use crate::text::listing;

pub(in crate::passes::objects) fn print(
    editor: &Editor<'_>,
    plan: &Plan<'_>,
    inventory: &Inventory,
    sweeps: usize,
) -> String {
    let blocks = listing(editor.module(), editor);
    let mut labels = SideTable::new();
    blocks.iter().for_each(|block| labels[block.block] = &*block.label);
    let printer = Printer { function: editor, module: editor.module(), inventory, labels };

    let mut notes = FxHashMap::<Point, Vec<String>>::default();
    let mut is_used = SideTable::<Object, bool>::new();
    for &(point, step) in &plan.steps {
        notes.entry(point).or_default().extend(printer.step(step));
        match step {
            Step::Move(moves) => moves.iter().for_each(|one| is_used[one.target] = true),
            Step::LoadChild { child, .. } => is_used[child.target] = true,
            _ => {}
        }
    }
    for &cut in &plan.cuts {
        let (point, note) = match cut {
            Cut::Take(edge) => (Point::On(edge, editor.source(edge)), "always taken"),
            Cut::Exit(inst) => (Point::Before(inst), "always exits"),
            Cut::Unreachable(inst) => (Point::Before(inst), "unreachable"),
        };
        notes.entry(point).or_default().push(note.to_owned());
    }

    let mut text = format!("; settled after {}\n", counted(sweeps, "sweep"));
    for (object, entry) in inventory.roster.objects.keys().zip(inventory.roster.objects.iter()) {
        if is_used[object] || matches!(entry.birth, Birth::Site(_)) {
            let kept = entry
                .kept
                .filter(|_| !is_used[object])
                .map_or(String::new(), |kept| format!(", kept: {}", kept.reason.code()));
            _ = writeln!(text, "; {object:?} is {}{kept}", printer.birth(entry.birth));
        }
    }
    for block in &blocks {
        text += &block.head;
        for inst in &block.insts {
            text += &inst.text;
            notes
                .get(&Point::Before(inst.inst))
                .into_iter()
                .flatten()
                .for_each(|note| _ = writeln!(text, "      ; {note}"));
        }
        for &edge in editor.edges(block.block) {
            let target = printer.labels[editor.target(edge)];
            notes
                .get(&Point::On(edge, block.block))
                .into_iter()
                .flatten()
                .for_each(|note| _ = writeln!(text, "      ; to {target}: {note}"));
        }
    }
    text + "}\n"
}

fn relation(&Relation { pair: [left, right], sameness }: &Relation) -> String {
    match sameness {
        Sameness::Known(true) => format!("{left:?} is {right:?}"),
        Sameness::Known(false) => format!("{left:?} is not {right:?}"),
        Sameness::As([first, second]) => {
            format!("{left:?} is {right:?} if {first:?} was {second:?}")
        }
    }
}

struct Printer<'p> {
    function: &'p Function,
    module: &'p Module,
    inventory: &'p Inventory,
    labels: SideTable<Block, &'p str>,
}

impl Printer<'_> {
    /// One line, or one for each object.
    fn step(&self, step: Step<'_>) -> Vec<String> {
        let held = |verb, held: &[Held<'_>]| {
            held.iter()
                .map(|held| format!("{verb} {:?}: {}", held.object, self.record(held.record)))
                .collect()
        };
        vec![match step {
            Step::Create(object, shape) => {
                format!(
                    "create {object:?}: virtual {}",
                    self.shape(self.inventory.shapes.get(shape))
                )
            }
            Step::Remove => "remove".to_owned(),
            Step::Answer(value) => format!("is {value}"),
            Step::Access { object, record, linked, .. } => format!(
                "{} {object:?}: {}",
                if linked { "link in" } else { "access" },
                self.record(record)
            ),
            Step::WriteRange(RangeWrite { target, source, .. }) => {
                let source = source.map(|source| format!(" from {:?}", source.object));
                format!("write a range of {:?}{}", target.object, source.unwrap_or_default())
            }
            Step::LoadChild { owner, child } => {
                format!("load if {owner:?} is real, else {}", self.one_move(child))
            }
            Step::OnlyIfReal { object, .. } => format!("run only if {object:?} is real"),
            Step::Compare { are_aliases, .. } => {
                format!("compare by {}", if are_aliases { "their flag" } else { "selectors" })
            }
            Step::Mirror { object, part, alias } => {
                format!("copy {} to {alias:?} if it is the same", self.part(object, part))
            }
            Step::MakeConditional(object, _) => format!("make {object:?} conditional"),
            Step::Relate(relations) => return relations.iter().map(relation).collect(),
            Step::UseReal { position, object } => {
                format!("pass the real {object:?} as argument {}", position + 1)
            }
            Step::Unlink { object, part, child } => {
                format!("set {} to the real {child:?}", self.part(object, part))
            }
            Step::Reload(object, part) => format!("reload {}", self.part(object, part)),
            Step::Materialize(changes) => {
                return changes
                    .iter()
                    .map(|change| {
                        format!("materialize {:?}: {}", change.object, self.record(change.after))
                    })
                    .collect();
            }
            Step::TakeLocks(locks) => {
                return locks.iter().map(|lock| format!("lock {:?}", lock.object)).collect();
            }
            Step::DescribeLocks(locks) => {
                return locks
                    .iter()
                    .map(|lock| format!("the exit locks {:?}", lock.object))
                    .collect();
            }
            Step::Describe(objects) => return held("the exit holds", objects),
            Step::KeepAlive(objects) => return held("keep alive the contents of", objects),
            Step::CallDirectly(callee) => {
                format!("call @{} directly", self.module.func(callee).name())
            }
            Step::Move(moves) => return moves.iter().map(|one| self.one_move(one)).collect(),
        }]
    }

    fn one_move(&self, one: &Move<'_>) -> String {
        let input = match one.input {
            Input::Object(object) => format!("{object:?}"),
            Input::Value(value) => self.value(value),
            Input::Part(object, part) => self.part(object, part),
            Input::Default(_) => "its default".to_owned(),
            Input::Missing => "nothing".to_owned(),
        };
        format!("{:?} = {input}: {}", one.target, self.record(one.record))
    }

    fn birth(&self, birth: Birth) -> String {
        let result = |inst| self.value(self.function.result(inst).expect("it yields an object"));
        match birth {
            Birth::Site(site) => format!("the allocation {}", result(site)),
            Birth::Loaded(load) => format!("the child loaded as {}", result(load)),
            Birth::Merged(block, reference) => {
                let reference = match reference {
                    Reference::Param(index) => self.value(self.function.params(block)[index]),
                    Reference::Part(owner, part) => self.part(owner, part),
                };
                format!("the merge of {reference} at {}", self.labels[block])
            }
        }
    }

    fn value(&self, value: Value) -> String {
        match (self.function.value_name(value), self.function.as_const(value)) {
            (Some(name), _) => format!("%{name}"),
            (None, Some(_)) => "a constant".to_owned(),
            (None, None) => value.to_string(),
        }
    }

    fn part(&self, object: Object, part: Part) -> String {
        format!("{object:?}.{}", self.part_name(part))
    }

    fn part_name(&self, part: Part) -> String {
        let name = part.decl(self.module).name();
        part.index().map_or_else(|| name.to_owned(), |index| format!("{name}[{index}]"))
    }

    fn shape(&self, shape: &Shape) -> String {
        let mut text = if shape.frozen { "frozen " } else { "" }.to_owned()
            + self.module.layout(shape.layout).name();
        text.extend(shape.length.map(|length| format!("[{length}]")));
        let indexes = Vec::from_iter(shape.sparse.iter().map(|&it| Index::decode(it).to_string()));
        text.extend((!indexes.is_empty()).then(|| format!(" sparse [{}]", indexes.join(", "))));
        text.extend(shape.code.map(|code| format!("(@{})", self.module.func(code).name())));
        text.extend(
            shape.present.iter().map(|&field| format!("+{}", self.module.field(field).name())),
        );
        text
    }

    fn record(&self, record: &Record<'_>) -> String {
        let shapes: Vec<String> =
            self.inventory.shapes.each(record.form.shapes).map(|shape| self.shape(shape)).collect();
        let status = match record.status {
            Status::Virtual => "virtual",
            Status::Private => "private",
            Status::Leaked => "leaked",
            Status::Moved(_) => "moved",
        };
        let mut text = format!("{status} {}", shapes.join(" or ")).trim_end().to_owned();
        if record.is_virtual() && record.form.real.is_some() {
            text += " or real";
        }
        for link in record.links {
            _ = write!(
                text,
                ", {} -> {:?}{}",
                self.part_name(link.part),
                link.object,
                if link.deferred { " (deferred)" } else { "" }
            );
        }
        text
    }
}
