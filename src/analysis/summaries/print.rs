//! Summaries for readers.

use std::fmt::{self, Display, Formatter};

use super::{Summary, Usage};
use crate::ir::{ArgUse, ClassKind, HeapClass, Module, SlotSet};

impl Summary {
    /// Its text: a line for each parameter and binding that it uses, then one for its effects. The
    /// wording may change.
    ///
    /// ```text
    /// #0: read (Adder.total)
    /// #0.total: read (Cell.value), written (Cell.value)
    /// effects: reads Adder.total Cell.value; writes Cell.value
    /// ```
    pub fn display<'a>(&'a self, module: &'a Module) -> impl Display + 'a {
        fmt::from_fn(move |formatter| {
            for (position, usage) in self.params.iter().enumerate() {
                write_usage(formatter, module, &format!("#{position}"), usage)?;
            }
            write!(formatter, "effects: {}", self.effects(module).join("; "))
        })
    }

    fn effects(&self, module: &Module) -> Vec<String> {
        let lists = [
            ("reads", classes(module, self.reads())),
            ("writes", classes(module, self.writes())),
            ("reads slots", slots(self.slots.reads())),
            ("may write slots", slots(self.slots.may_write())),
            ("writes slots", slots(self.slots.writes())),
        ];
        let flags = [
            ("allocates", self.may.allocate),
            ("may throw", self.may.throw),
            ("may collect", self.may.collect),
            ("may exit", self.may.exit),
            ("may trap", self.may.trap),
            ("may not return", self.may.diverge),
            ("acts for the host", self.may.act),
            ("returns a created object", self.returns_created),
            ("returns a temporal value", self.returns_temporal),
        ];
        let lists = lists.iter().filter(|list| !list.1.is_empty());
        let mut effects: Vec<_> = lists.map(|(verb, list)| format!("{verb} {list}")).collect();
        effects.extend(flags.iter().filter(|flag| flag.1).map(|flag| flag.0.to_owned()));
        if effects.is_empty() {
            effects.push("none".to_owned());
        }
        effects
    }
}

fn write_usage(
    formatter: &mut Formatter<'_>,
    module: &Module,
    path: &str,
    usage: &Usage,
) -> fmt::Result {
    let is_captured = usage.own() == ArgUse::CAPTURED;
    let reached = if is_captured { ArgUse::NONE } else { usage.reached() };
    for (suffix, uses) in [("", usage.own()), (".*", reached)] {
        if uses != ArgUse::NONE {
            writeln!(formatter, "{path}{suffix}: {}", words(module, usage, uses))?;
        }
    }
    usage.bindings().try_for_each(|(field, inner)| {
        write_usage(formatter, module, &format!("{path}.{}", module.field(field).name()), inner)
    })
}

fn words(module: &Module, usage: &Usage, uses: ArgUse) -> String {
    if uses == ArgUse::CAPTURED {
        return "captured".to_owned();
    }
    let words = [
        (ArgUse::READ, format!("read ({})", classes(module, usage.reads()))),
        (ArgUse::WRITTEN, format!("written ({})", classes(module, usage.writes()))),
        (ArgUse::CALLED, "called".to_owned()),
        (ArgUse::RETURNED, "returned".to_owned()),
    ];
    let present = words.into_iter().filter(|word| uses.contains(word.0));
    present.map(|word| word.1).collect::<Vec<_>>().join(", ")
}

fn classes(module: &Module, classes: &[HeapClass]) -> String {
    classes.iter().map(|&class| class_name(module, class)).collect::<Vec<_>>().join(" ")
}

/// A leaf goes by the name of its field or global.
fn class_name(module: &Module, class: HeapClass) -> String {
    match *module.class_kind(class) {
        ClassKind::Named(ref name) => name.to_string(),
        ClassKind::Field(field) => {
            let decl = module.field(field);
            format!("{}.{}", module.layout(decl.layout()).name(), decl.name())
        }
        ClassKind::Global(global) => module.global(global).name().to_owned(),
        ClassKind::ChangingFields => {
            let group = module.declared_group(class).unwrap_or(HeapClass::ALL);
            format!("changing({})", class_name(module, group))
        }
    }
}

fn slots(set: &SlotSet) -> String {
    let ranges = set.ranges().map(|range| match range.end {
        usize::MAX => format!("s{}..", range.start),
        end if end == range.start + 1 => format!("s{}", range.start),
        end => format!("s{}..=s{}", range.start, end - 1),
    });
    ranges.collect::<Vec<_>>().join(" ")
}
