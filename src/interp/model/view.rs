//! What an observer sees, up to the renaming of objects: always as a hash, and on request as text.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::{Heap, Model};
use crate::interp::random::mix;
use crate::interp::{Datum, Fault};
use crate::ir::{Field, HeapClass, Layout, Module, Outside, Repr};

pub(super) const EVERYTHING: &[HeapClass] = &[HeapClass::ALL];

/// Which objects are shown by a name that is the same throughout the run. The others are numbered in the
/// order in which the view meets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Naming {
    /// Those that existed before the run.
    #[default]
    Initial,
    /// Also those that an effect has seen.
    Known,
    /// All: the view is an effect's, and names the rest.
    All,
}

#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) hash: u64,
    pub(super) text: Option<String>,
    naming: Naming,
    /// The objects whose contents are shown. A pass may copy one without identity, so that is shown
    /// anew for each reference to it.
    pub(super) objects: Vec<Datum>,
    labels: Vec<Label>,
    expanded: usize,
    /// Each object met, and whether it is among `objects`.
    met: FxHashMap<u64, (Label, bool)>,
    numbered: u32,
    fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug)]
enum Label {
    Name(u32),
    Number(u32),
}

impl View {
    /// Adds one fact: `key` to the hash, and the same in words to the text.
    #[inline]
    pub(super) fn put(&mut self, key: u64, text: std::fmt::Arguments<'_>) {
        self.hash = mix(self.hash, key);
        self.say(text);
    }

    pub(super) fn has_met(&self, object: Datum) -> bool {
        self.met.contains_key(&object.bits())
    }

    /// Adds text that says nothing which the hash does not, such as punctuation.
    #[inline]
    pub(super) fn say(&mut self, text: std::fmt::Arguments<'_>) {
        if let Some(out) = &mut self.text {
            out.write_fmt(text).expect("a string takes any text");
        }
    }
}

fn number_text(module: &Module, number: Datum) -> String {
    match (number.repr(), number.as_func().filter(|func| func.index() < module.funcs().len())) {
        (_, Some(func)) => format!("func({})", module.func(func).name()),
        (Repr::Bool, _) => (number.bits() != 0).to_string(),
        (repr, _) if repr.is_float() && number.as_float().is_nan() => {
            format!("NaN({:#x})", number.bits())
        }
        (Repr::F32, _) => format!("{:?}", number.as_float() as f32),
        (Repr::F64, _) => format!("{:?}", number.as_float()),
        (Repr::Ptr, _) => format!("{:#x}", number.bits()),
        _ => number.as_int().to_string(),
    }
}

pub(super) fn covers(module: &Module, classes: &[HeapClass], class: HeapClass) -> bool {
    classes.iter().any(|&outer| outer == HeapClass::ALL || module.class_contains(outer, class))
}

impl<H: Heap> Model<'_, H> {
    pub(super) fn open_view(&mut self, naming: Naming, as_text: bool) -> View {
        let mut view = self.spare_views.pop().unwrap_or_default();
        (view.hash, view.text, view.naming) = (0, as_text.then(String::new), naming);
        (view.expanded, view.numbered) = (0, 0);
        view.objects.clear();
        view.labels.clear();
        view.met.clear();
        view
    }

    /// Returns the hash and the text, and keeps the memory.
    pub(super) fn close_view(&mut self, mut view: View) -> (u64, String) {
        let seen = (view.hash, view.text.take().unwrap_or_default());
        self.spare_views.push(view);
        seen
    }

    /// The object that a `ref` or `any` holds, as a `ref`.
    pub(super) fn object_in(&self, value: Datum) -> Option<Datum> {
        self.module.object_tags().contains(value.tag()).then(|| value.unboxed(Repr::Ref))
    }

    pub(super) fn has_identity(&self, object: Datum) -> bool {
        self.heap.layout_of(object).is_none_or(|layout| self.module.layout(layout).has_identity())
    }

    /// Shows a value. If `deep`, the next [`expand`](Self::expand) shows its object's contents.
    pub(super) fn show(&mut self, view: &mut View, value: Datum, deep: bool) {
        self.show_first_word(view, value, deep);
        let second = self.module.tag(value.tag()).second().filter(|_| value.repr() == Repr::Any);
        if let Some(second) = second.map(|repr| Datum::from_bits(repr, value.words()[1])) {
            view.put(second.bits(), format_args!("({})", number_text(self.module, second)));
        }
    }

    fn show_first_word(&mut self, view: &mut View, value: Datum, deep: bool) {
        let module = self.module;
        view.hash = mix(view.hash, (value.tag().index() as u64) << 8 | value.repr() as u64);
        if let Some(object) = self.object_in(value) {
            let label = self.label(view, object, deep);
            return self.show_label(view, label);
        }
        let tag = module.tag(value.tag());
        let number = match (value.repr(), tag.payload()) {
            (Repr::Ref | Repr::Any, None) => return view.say(format_args!("{}", tag.name())),
            (Repr::Any, Some(payload)) => value.unboxed(payload),
            _ => value,
        };
        view.hash = mix(view.hash, number.bits());
        match (view.text.is_some(), value.repr()) {
            (false, _) => {}
            (_, Repr::Any) => {
                view.say(format_args!("{}({})", tag.name(), number_text(module, number)))
            }
            _ => view.say(format_args!("{}", number_text(module, number))),
        }
    }

    pub(super) fn show_list(
        &mut self,
        view: &mut View,
        values: &[Datum],
        deep: impl Fn(usize) -> bool,
    ) {
        view.put(values.len() as u64, format_args!(""));
        for (position, &value) in values.iter().enumerate() {
            view.say(format_args!("{}", if position == 0 { "" } else { ", " }));
            self.show(view, value, deep(position));
        }
    }

    /// Has the next [`expand`](Self::expand) show an object, without showing a reference to it.
    pub(super) fn reach(&mut self, view: &mut View, value: Datum) {
        if let Some(object) = self.object_in(value) {
            self.label(view, object, true);
        }
    }

    fn label(&mut self, view: &mut View, object: Datum, deep: bool) -> Label {
        let has_identity = self.has_identity(object);
        let known = view.met.get(&object.bits()).copied().filter(|_| has_identity);
        let (label, queued) = known.unwrap_or_else(|| {
            let name = if has_identity { self.name_in(view.naming, object) } else { None };
            view.numbered += u32::from(name.is_none());
            (name.map_or(Label::Number(view.numbered), Label::Name), false)
        });
        if known.is_none() || deep && !queued {
            view.met.insert(object.bits(), (label, deep));
        }
        if deep && !queued {
            view.objects.push(object);
            view.labels.push(label);
        }
        label
    }

    fn name_in(&mut self, naming: Naming, object: Datum) -> Option<u32> {
        let next = self.names.len() as u32;
        let name = match naming {
            Naming::Initial => {
                return self
                    .names
                    .get(&object.bits())
                    .copied()
                    .filter(|&name| name < self.initial_names);
            }
            Naming::Known => return self.names.get(&object.bits()).copied(),
            Naming::All => *self.names.entry(object.bits()).or_insert(next),
        };
        self.lifetimes.note_rooted(name);
        Some(name)
    }

    fn show_label(&self, view: &mut View, label: Label) {
        match label {
            Label::Number(number) => view.put(number.into(), format_args!("#{number}")),
            Label::Name(name) => {
                view.hash = mix(view.hash, !u64::from(name));
                match (name as usize).checked_sub(self.module.outsides().len()) {
                    Some(other) => view.say(format_args!("&{}", other + 1)),
                    None => {
                        let outside = self.module.outside(Outside::from_index(name as usize));
                        view.say(format_args!("@{}", outside.name()));
                    }
                }
            }
        }
    }

    /// Shows the objects reached so far, and those that they reach, as far as `reads` lets one see.
    pub(super) fn expand(&mut self, view: &mut View, reads: &[HeapClass]) -> Result<(), Fault> {
        while let Some(&object) = view.objects.get(view.expanded) {
            self.frame_locals.check_use(object)?;
            self.show_label(view, view.labels[view.expanded]);
            view.expanded += 1;
            match self.heap.layout_of(object) {
                Some(layout) => self.show_contents(view, object, layout, reads)?,
                None => view.say(format_args!(" = {}\n", self.module.tag(object.tag()).name())),
            }
            self.charge(1)?;
        }
        Ok(())
    }

    fn show_contents(
        &mut self,
        view: &mut View,
        object: Datum,
        layout: Layout,
        reads: &[HeapClass],
    ) -> Result<(), Fault> {
        let module = self.module;
        let readable = |field: Field| {
            let decl = module.field(field);
            !decl.is_mutable() || covers(module, reads, decl.class())
        };
        let sees_header = covers(module, reads, HeapClass::HEADER);
        if sees_header && self.heap.is_frozen(object)? {
            view.put(1, format_args!(" = frozen"));
        } else {
            view.put(0, format_args!(" ="));
        }
        if let Some(shown) = if sees_header { Some(layout) } else { module.stable_layout(layout) } {
            view.put(shown.index() as u64, format_args!(" {}", module.layout(shown).name()));
        }
        let mut fields = std::mem::take(&mut view.fields);
        fields.clear();
        fields.extend_from_slice(module.fixed_fields(layout));
        if module.layout(layout).is_open() {
            self.heap.optional_fields(object, &mut fields);
        }
        view.say(format_args!(" {{"));
        for (position, &field) in fields.iter().filter(|&&field| readable(field)).enumerate() {
            let separator = if position == 0 { "" } else { ", " };
            view.put(
                field.index() as u64,
                format_args!("{separator}{}: ", module.field(field).name()),
            );
            let value = self.heap.load(object, field)?;
            self.show(view, value, true);
        }
        self.work += fields.len() as u64;
        view.fields = fields;
        view.put(u64::MAX, format_args!("}}"));
        if let Some(array) =
            module.array(layout).filter(|it| readable(it.elements()) && readable(it.length()))
        {
            let length = self.heap.load(object, array.length())?.as_int();
            view.say(format_args!(" ["));
            for index in 0..length {
                view.say(format_args!("{}", if index == 0 { "" } else { ", " }));
                let element = self.heap.load_element(object, array.elements(), index)?;
                self.show(view, element, true);
            }
            view.say(format_args!("]"));
            self.work += length as u64;
        }
        view.say(format_args!("\n"));
        Ok(())
    }

    /// Shows what outside code can read in these classes: globals, raw memory, the objects that
    /// existed before the run, and those that host operations have kept.
    ///
    /// Passes may drop or merge an observer without an effect, as long as no class that it reads is
    /// written in between. So it sees a kept object only if the operation that kept it writes one.
    pub(super) fn show_world(
        &mut self,
        view: &mut View,
        reads: &[HeapClass],
        has_effect: bool,
    ) -> Result<(), Fault> {
        let module = self.module;
        if !reads.is_empty() {
            self.show_memory(view, reads)?;
        }
        for at in 0..self.kept.len() {
            let (object, written) = self.kept[at];
            if has_effect || written.iter().any(|&class| module.may_alias(class, reads)) {
                view.say(format_args!("kept "));
                self.show(view, object, true);
                view.say(format_args!("\n"));
            }
        }
        self.expand(view, reads)
    }

    fn show_memory(&mut self, view: &mut View, reads: &[HeapClass]) -> Result<(), Fault> {
        let module = self.module;
        self.charge(module.globals().len() + self.raw.stored_bytes())?;
        for global in
            module.globals().filter(|&it| covers(module, reads, module.global(it).class()))
        {
            view.say(format_args!("global {} = ", module.global(global).name()));
            let value = self.heap.load_global(global)?;
            self.show(view, value, true);
            view.say(format_args!("\n"));
        }
        for (address, byte) in self.raw.changed(|class| covers(module, reads, class)) {
            view.put(mix(address, byte.into()), format_args!("byte {address:#x} = {byte}\n"));
        }
        (0..self.initial.len()).for_each(|at| self.reach(view, self.initial[at]));
        Ok(())
    }
}
