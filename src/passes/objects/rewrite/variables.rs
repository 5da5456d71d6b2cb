//! The variables of objects, and their moves at joins.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Rewriter;
use crate::analysis::{Cfg, Dominators, Reaching, SsaRepair, Variable};
use crate::ir::{Block, Const, Edge, Editor, Repr, SideTable, Store, Value, entity};
use crate::passes::Context;
use crate::passes::manager::Interrupt;
use crate::passes::objects::components::Components;
use crate::passes::objects::heap::{Object, Part, ShapeId, Status};
use crate::passes::objects::plan::{Input, Move, Point};
use crate::passes::objects::sparse::Index;
use crate::tables::{Frugal, wipe};

/// The first so many variables of an object are found in a short linked list, and the rest in a
/// hash map.
const FEW_CELLS: usize = 8;

/// The most variables of an object besides its parts: a selector, two references and four flags. The keys
/// of a sparse array are too few to matter to a bound.
pub(super) const OTHER_CELLS: usize = 7;

/// One variable of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cell {
    /// Valid while some shape of the object has the part. It holds the default in a shape that lacks it.
    Part(Part),
    /// Valid while the object is conditional; see [`ShapeId::selector`].
    Selector,
    /// Valid while the object may be real. It is null where the object is virtual.
    Real(Repr),
    /// Whether it is the same object as this alias. The one with the lower handle has the variable.
    Same(Object),
    /// The index of the element at this key. It is -1 in a shape that lacks that.
    Key(Part),
}

entity!(struct CellLink "cell");

#[derive(Default)]
pub(super) struct Variables {
    pub(super) repair: SsaRepair,
    /// The head of each object's list of `cells`.
    first_cell: SideTable<Object, Option<CellLink>>,
    cells: Store<CellLink, (Cell, Variable, Option<CellLink>)>,
    other_cells: FxHashMap<(Object, Cell), Variable>,
    /// Every variable, with its object.
    owners: Vec<(Variable, Object)>,
    /// What has been assigned on the edges of the current join.
    on_edge: FxHashMap<(Edge, Variable), Reaching>,
    /// Values to replace once the repair is solved.
    placeholders: Vec<(Value, Reaching)>,
}

impl Variables {
    pub(super) fn clear(&mut self, object_count: usize) {
        self.repair.clear();
        self.first_cell.reset(object_count);
        self.cells.clear();
        self.owners.clear();
        wipe(&mut self.other_cells);
        self.placeholders.clear();
        self.leave_edges();
    }

    /// Forgets the assignments on edges. The steps of one edge are never split by a step of an instruction.
    #[inline]
    pub(super) fn leave_edges(&mut self) {
        wipe(&mut self.on_edge);
    }

    /// Places the merges of each variable, at the cost of its object's component. `None` if some
    /// component is abandoned, or the pass must stop.
    pub(super) fn pay(
        &mut self,
        context: &mut Context,
        components: &mut Components,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
    ) -> Option<()> {
        for &(variable, object) in &self.owners {
            let limit = components.allowance(object);
            let price = self.repair.place_or_abandon(&[variable], cfg, dominators, limit);
            // A search that fails has still taken its steps.
            let steps = price.unwrap_or(limit);
            if price != Some(0) && !(components.spend(object, steps) && price.is_some()) {
                components.abandon(object);
            }
            context.work(steps).then_some(())?;
        }
        (!components.any_abandoned()).then_some(())
    }

    pub(super) fn solve(
        &mut self,
        editor: &mut Editor<'_>,
        cfg: &Cfg,
        dominators: &Dominators<Block>,
        interrupt: &Interrupt,
    ) -> Option<()> {
        self.repair.solve_while(editor.module(), editor, cfg, dominators, || interrupt.check())?;
        for &(placeholder, read) in &self.placeholders {
            interrupt.check()?;
            let value = self.repair.value(editor, cfg, read);
            editor.replace(placeholder, value);
        }
        Some(())
    }
}

impl<'a> Rewriter<'_, '_, 'a> {
    #[inline]
    fn repr_of(&self, cell: Cell) -> Repr {
        match cell {
            Cell::Part(part) => part.decl(self.module).ty().repr(),
            Cell::Selector => Repr::I32,
            Cell::Real(repr) => repr,
            Cell::Same(_) => Repr::Bool,
            Cell::Key(_) => Repr::I64,
        }
    }

    #[inline]
    fn variable(&mut self, object: Object, cell: Cell) -> Variable {
        let (mut next, mut listed) = (self.variables.first_cell[object], 0);
        while let Some((other, variable, after)) = next.map(|link| self.variables.cells[link]) {
            if other == cell {
                return variable;
            }
            (next, listed) = (after, listed + 1);
        }
        let repr = self.repr_of(cell);
        let Variables { repair, first_cell, cells, other_cells, owners, .. } = &mut *self.variables;
        let mut add = || {
            let variable = repair.add_variable(repr);
            owners.add((variable, object));
            variable
        };
        if listed == FEW_CELLS {
            return *other_cells.entry((object, cell)).or_insert_with(add);
        }
        let (variable, first) = (add(), &mut first_cell[object]);
        *first = Some(cells.add((cell, variable, *first)));
        variable
    }

    #[inline]
    pub(super) fn read(&mut self, object: Object, cell: Cell) -> Reaching {
        let variable = self.variable(object, cell);
        let Variables { repair, on_edge, .. } = &mut *self.variables;
        match self.point {
            Point::Before(_) => repair.read(variable, self.block),
            Point::On(edge, source) => match on_edge.get(&(edge, variable)) {
                Some(&value) => value,
                None => repair.read_on_edge(variable, edge, source),
            },
        }
    }

    #[inline]
    pub(super) fn assign(&mut self, object: Object, cell: Cell, value: Reaching) {
        let variable = self.variable(object, cell);
        let Variables { repair, on_edge, .. } = &mut *self.variables;
        match self.point {
            Point::Before(_) => repair.define_as(variable, self.block, value),
            Point::On(edge, _) => {
                on_edge.insert((edge, variable), value);
                repair.define_on_edge(variable, edge, self.editor.target(edge), value);
            }
        }
    }

    #[inline]
    pub(super) fn known(&mut self, value: Value) -> Reaching {
        let value = self.editor.resolve(value);
        self.variables.repair.known(value)
    }

    pub(super) fn known_const(&mut self, constant: Const) -> Reaching {
        let value = self.editor.constant(constant);
        self.variables.repair.known(value)
    }

    #[inline]
    pub(super) fn set(&mut self, object: Object, cell: Cell, value: Value) {
        let value = self.known(value);
        self.assign(object, cell, value);
    }

    pub(super) fn get(&mut self, object: Object, cell: Cell) -> Value {
        let read = self.read(object, cell);
        self.variables.repair.existing_value(read).unwrap_or_else(|| {
            let placeholder = self.editor.placeholder(self.repr_of(cell).into());
            self.replace_with_read(placeholder, read);
            placeholder
        })
    }

    #[inline]
    pub(super) fn replace_with_read(&mut self, value: Value, read: Reaching) {
        match self.variables.repair.existing_value(read) {
            Some(known) => self.editor.replace(value, known),
            None => {
                self.variables.repair.will_replace(value, read);
                self.variables.placeholders.add((value, read));
            }
        }
    }

    /// Sets the variables of the objects after a join from one edge. All reads come before all
    /// assignments, since a back edge may permute its objects.
    pub(super) fn make_moves(&mut self, moves: &[Move<'a>]) {
        let mut assignments = SmallVec::<[(Object, Cell, Reaching); 8]>::new();
        for one in moves {
            let form = one.record.form;
            let parts = self.shapes.parts(self.module, form.shapes);
            let (parts, is_keyed) =
                (parts.iter().copied(), |it: &Part| matches!(it.index(), Some(Index::Key(_))));
            let keys = parts.clone().filter(is_keyed).map(Cell::Key);
            let plain =
                parts.filter(|&part| one.record.link(part).is_none()).map(Cell::Part).chain(keys);
            let selector = one.record.is_conditional().then_some(Cell::Selector);
            let views =
                if one.record.is_virtual() && form.real.is_some() { self.views() } else { &[] };
            for cell in plain.chain(selector).chain(views.iter().map(|&repr| Cell::Real(repr))) {
                if let Some(value) = self.moved(one, cell) {
                    assignments.push((one.target, cell, value));
                }
            }
        }
        assignments.into_iter().for_each(|(object, cell, value)| self.assign(object, cell, value));
    }

    /// What a move puts in one variable, unless that is there already.
    fn moved(&mut self, one: &Move<'a>, cell: Cell) -> Option<Reaching> {
        let (module, source, repr) = (self.module, one.source, self.repr_of(cell));
        if let Input::Object(object) = one.input {
            let has_parts = source.status != Status::Leaked;
            let is_valid = match cell {
                Cell::Part(part) if has_parts => match source.link(part) {
                    Some(link) => return Some(self.read(link.object, Cell::Real(repr))),
                    None => self.shapes.any_has(module, source.form.shapes, part),
                },
                Cell::Key(part) => {
                    has_parts && self.shapes.any_has(module, source.form.shapes, part)
                }
                Cell::Part(_) | Cell::Same(_) => false,
                Cell::Selector => source.is_conditional(),
                Cell::Real(_) => source.form.real.is_some(),
            };
            if is_valid {
                return (object != one.target).then(|| self.read(object, cell));
            }
        }
        let constant = match (cell, one.input) {
            (Cell::Part(part), _) => part.decl(module).default(),
            (Cell::Key(_), _) => Const::I64(-1),
            (Cell::Selector, _) => {
                Const::I32(ShapeId::selector(source.alternatives().shapes.single()))
            }
            (Cell::Real(_), Input::Value(value)) if self.editor.repr(value) == repr => {
                return Some(self.known(value));
            }
            (Cell::Real(_), Input::Part(owner, part)) if self.repr_of(Cell::Part(part)) == repr => {
                return Some(self.read(owner, Cell::Part(part)));
            }
            (Cell::Real(_), Input::Default(constant)) if constant.repr() == repr => constant,
            (Cell::Real(_) | Cell::Same(_), _) => Const::zero(repr),
        };
        Some(self.known_const(constant))
    }
}
