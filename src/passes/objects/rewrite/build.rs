//! Materialization: allocate all, then fill, so that cycles close.

use smallvec::{SmallVec, smallvec};

use super::Rewriter;
use super::variables::Cell;
use crate::ir::{Cond, FieldRole, Op, Repr, Value};
use crate::passes::objects::heap::{Link, Part, ShapeId};
use crate::passes::objects::obstacles::note_length;
use crate::passes::objects::plan::Change;
use crate::passes::objects::sparse::Index;

impl<'a> Rewriter<'_, '_, 'a> {
    pub(super) fn materialize(&mut self, changes: &[Change<'a>]) {
        for change in changes.iter().filter(|change| change.before.is_virtual()) {
            self.made_from = self.roster.objects[change.object].site;
            self.allocate(change);
            change.aliases.iter().for_each(|&alias| self.share_real(change.object, alias));
        }
        for change in changes {
            if self.is_filled_at_once(change) {
                continue;
            }
            self.made_from = self.roster.objects[change.object].site;
            let real = self.get(change.object, Cell::Real(Repr::Ref));
            if change.before.is_virtual() {
                self.fill_sparse_elements(change, real);
                self.for_each_shape(change, &[], |rewriter, shape| {
                    rewriter.fill(change, shape, real);
                    smallvec![]
                });
            }
            // A leak drops the link, and a later load then reads the part's variable. So the
            // variable is set to the real child.
            for link in change.before.links.iter().filter(|link| is_due(change, link)) {
                let child = self.value_of(change, link.part);
                self.set(change.object, Cell::Part(link.part), child);
                if link.deferred {
                    self.store(real, link.part, child);
                }
            }
        }
    }

    /// An object without links can be filled as soon as it is allocated, unless that takes branches of its own.
    fn is_filled_at_once(&self, change: &Change<'a>) -> bool {
        change.before.links.is_empty()
            && self.shapes.each(change.before.form.shapes).all(|it| it.sparse.is_empty())
    }

    /// Runs `build` for the shape that the object has. If it is real, the results are `otherwise`.
    fn for_each_shape(
        &mut self,
        change: &Change<'a>,
        otherwise: &[Value],
        build: impl Fn(&mut Self, ShapeId) -> SmallVec<[Value; 2]>,
    ) -> SmallVec<[Value; 2]> {
        change.before.form.shapes.iter().fold(otherwise.into(), |otherwise, shape| {
            if !change.before.is_conditional() {
                return build(self, shape);
            }
            let is_selected = self.is_selected(change.object, Some(shape));
            self.when(is_selected, &otherwise, |rewriter| build(rewriter, shape))
        })
    }

    fn allocate(&mut self, change: &Change<'a>) {
        let (module, object, views) = (self.module, change.object, self.views());
        let may_be_real = change.before.form.real.is_some();
        let otherwise: SmallVec<[_; 2]> = views
            .iter()
            .map(
                |&repr| {
                    if may_be_real { self.get(object, Cell::Real(repr)) } else { self.zero(repr) }
                },
            )
            .collect();
        let reals = self.for_each_shape(change, &otherwise, |rewriter, shape| {
            let made = rewriter.shapes.get(shape);
            let (layout, mut args) = (made.layout, SmallVec::<[_; 4]>::new());
            for part in made.parts(module).filter(|part| part.decl(module).is_required()) {
                args.push(match made.length.filter(|_| part.counts_given_elements(module)) {
                    Some(length) => rewriter.editor.constant(i64::from(length)),
                    None => rewriter.value_of(change, part),
                });
            }
            let site = rewriter.emit(Op::New(layout), &args);
            if made.length.is_none() {
                note_length(rewriter.editor, rewriter.context, rewriter.policy, site);
            }
            let mut reals: SmallVec<[_; 2]> = rewriter.editor.results(site).collect();
            if rewriter.is_filled_at_once(change) {
                rewriter.fill(change, shape, reals[0]);
            }
            let tag = module.layout(layout).tag();
            if views.contains(&Repr::Any) && module.tag(tag).second().is_some() {
                // No defined run uses this view, since `box_pair` does not keep an object virtual.
                reals.push(rewriter.zero(Repr::Any));
            } else if views.contains(&Repr::Any) {
                reals.push(rewriter.emit_value(Op::Box(tag), &reals[..1]));
                rewriter.leftovers.speculative.extend(rewriter.editor.defining_inst(reals[1]));
            }
            reals
        });
        views.iter().zip(reals).for_each(|(&repr, real)| self.set(object, Cell::Real(repr), real));
    }

    fn value_of(&mut self, change: &Change<'a>, part: Part) -> Value {
        match change.before.link(part) {
            Some(link) => self.get(link.object, Cell::Real(part.decl(self.module).ty().repr())),
            None => self.get(change.object, Cell::Part(part)),
        }
    }

    fn fill(&mut self, change: &Change<'a>, shape: ShapeId, real: Value) {
        let (module, shape) = (self.module, self.shapes.get(shape));
        let is_sparse_element =
            |part: &Part| shape.length.is_none() && matches!(part, Part::Element(..));
        for part in shape
            .parts(module)
            .filter(|part| !part.decl(module).is_required() && !is_sparse_element(part))
        {
            if change.before.link(part).is_none_or(|link| is_due(change, link)) {
                let value = self.value_of(change, part);
                self.store(real, part, value);
            }
        }
        if shape.frozen {
            self.emit(Op::Freeze, &[real]);
        }
    }

    /// Fills a sparse array, and then stores each followed element that lies within its length.
    fn fill_sparse_elements(&mut self, change: &Change<'a>, real: Value) {
        let (module, shapes, object) = (self.module, self.shapes, change.object);
        for id in change.before.form.shapes.iter().filter(|&id| !shapes.get(id).sparse.is_empty()) {
            let array = module.array(shapes.get(id).layout).expect("it has elements");
            let mut length = self.get(object, Cell::Part(Part::Field(array.length())));
            if change.before.is_conditional() {
                let (is_selected, none) =
                    (self.is_selected(object, Some(id)), self.zero(Repr::I64));
                length = self.emit_value(Op::Select, &[is_selected, length, none]);
            }
            let (elements, has_rest) = (array.elements(), shapes.get(id).has_rest());
            // The variable for the rest is the last.
            for part in shapes.get(id).sparse.iter().rev().map(|&it| Part::Element(elements, it)) {
                let (value, is_rest) =
                    (self.value_of(change, part), part.index() == Some(Index::Rest));
                // A `fill` may have overwritten the default.
                let holds_default = is_rest || !has_rest;
                if holds_default && self.editor.as_const(value) == Some(part.decl(module).default())
                {
                    continue;
                }
                let index =
                    if is_rest { self.zero(Repr::I64) } else { self.index_of(object, part) };
                let write = |rewriter: &mut Self| {
                    if is_rest {
                        rewriter.emit(Op::Fill(elements), &[real, index, length, value]);
                    } else {
                        let store =
                            rewriter.emit(Op::StoreElement(elements), &[real, index, value]);
                        rewriter.leftovers.fills.extend(holds_default.then_some(store));
                    }
                    smallvec![]
                };
                match [index, length].map(|it| self.editor.as_int(it)) {
                    [Some(index), Some(length)] if (0..length).contains(&index) => _ = write(self),
                    [Some(_), Some(_)] => {}
                    _ => {
                        let is_inside = self.emit_value(Op::Compare(Cond::ULt), &[index, length]);
                        self.when(is_inside, &[], write);
                    }
                }
            }
        }
    }

    /// Stores to a part that is absent or still holds its default.
    fn store(&mut self, real: Value, part: Part, value: Value) {
        let decl = part.decl(self.module);
        let store = match part {
            Part::Field(field) if decl.role() == FieldRole::Optional => {
                self.emit(Op::AddField(field), &[real, value]);
                return;
            }
            _ if self.editor.as_const(value) == Some(decl.default()) => return,
            Part::Field(field) => self.emit(Op::Store(field), &[real, value]),
            Part::Element(field, index) => {
                let index = self.editor.constant(i64::from(index));
                self.emit(Op::StoreElement(field), &[real, index, value])
            }
        };
        self.leftovers.fills.push(store);
    }
}

/// Whether the change makes the store of this link: it was not in memory before, and is afterwards.
fn is_due(change: &Change<'_>, link: &Link) -> bool {
    (change.before.is_virtual() || link.deferred)
        && change.after.link(link.part).is_none_or(|link| !link.deferred)
}
