//! Makes up values of a type, and the world in which a run starts.

use smallvec::SmallVec;

use super::counts::Cell;
use super::scenario::Given;
use super::{Heap, Model};
use crate::interp::fault::require;
use crate::interp::random::Random;
use crate::interp::{Datum, Fault, FaultKind};
use crate::ir::{FieldRole, MAX_SLOTS, Repr, Tag, TagSet, Type};

/// How deep a new object's fields hold further new objects, where they have a choice.
const USUAL_DEPTH: usize = 1;
/// How deep new objects nest at most, where a required field can only hold an object.
const MAX_DEPTH: usize = 32;

/// How many of the oldest objects at hand, and how many of the newest, a made-up value chooses from.
const CHOICES: usize = 32;

/// Where the objects in a made-up value come from.
#[derive(Debug)]
pub(super) struct Supply {
    pub(super) random: Random,
    /// The existing objects to choose from. Each new one is added.
    pub(super) objects: Vec<Datum>,
    pub(super) may_allocate: bool,
}

impl<H: Heap> Model<'_, H> {
    /// Makes the outside objects, globals, slots and arguments.
    pub(super) fn set_up(&mut self) -> Result<(), Fault> {
        let module = self.module;
        let random = Random::new(self.scenario.seed);
        let mut supply = Supply { random, objects: Vec::new(), may_allocate: true };
        // Fields may default to outside objects, so all are bound before any is filled.
        let mut outsides = Vec::new();
        for outside in module.outsides() {
            let ty = module.outside(outside).ty();
            let tag = supply.random.pick(self.likely_tags(ty).iter()).unwrap_or(Tag::OBJECT);
            let object = self.bare_object(tag, ty, &mut supply, 0)?;
            self.heap.bind_outside(outside, object);
            self.names.insert(object.bits(), outside.index() as u32);
            outsides.push(object);
        }
        outsides.into_iter().try_for_each(|object| self.fill(object, &mut supply, 0))?;
        for global in module.globals() {
            let value = self.make(module.global(global).ty(), &mut supply)?;
            self.write(Cell::Global(global), value)?;
        }
        self.make_slots(&mut supply)?;
        self.make_args(&mut supply)?;
        // Makes an object of each type that an operation returns, since one that may not allocate
        // has to return an existing object.
        for &ty in &self.script.facts.module.clone().object_results {
            if !supply.objects.iter().any(|&object| self.fits(object, ty)) {
                self.make(ty, &mut supply)?;
            }
        }
        supply.objects.iter().try_for_each(|&object| self.publish(object))?;
        for object in &supply.objects {
            let next = self.names.len() as u32;
            self.names.entry(object.bits()).or_insert(next);
        }
        self.initial_names = self.names.len() as u32;
        self.initial = supply.objects;
        self.start_counting()
    }

    /// A value of `ty` that mostly passes the guard that is waiting for it.
    fn make_hopeful(
        &mut self,
        ty: Type,
        guard: Option<Type>,
        supply: &mut Supply,
    ) -> Result<Datum, Fault> {
        let hoped = guard
            .filter(|guard| guard.repr() == ty.repr())
            .map(|guard| self.module.meet(ty, guard));
        let hoped =
            hoped.filter(|&hoped| !self.module.is_uninhabited(hoped) && !supply.random.one_in(4));
        self.make(hoped.unwrap_or(ty), supply)
    }

    fn make_slots(&mut self, supply: &mut Supply) -> Result<(), Fault> {
        let facts = self.script.facts.clone();
        for slot in facts.slots.initialized().below(facts.slots.count()) {
            let read_as = facts.slot_types.get(&slot).copied();
            let format = facts.slots.format().or(read_as.map(Type::repr)).unwrap_or(Repr::Any);
            let value = self.make_hopeful(format.into(), read_as, supply)?;
            self.store_slot(slot.index(), value)?;
        }
        for (slot, value) in self.scenario.slots.clone() {
            require!(
                slot.index() < MAX_SLOTS,
                Limit,
                "slot {slot} is past the limit of {MAX_SLOTS}"
            );
            self.check_given(value)?;
            self.store_slot(slot.index(), value)?;
        }
        Ok(())
    }

    fn make_args(&mut self, supply: &mut Supply) -> Result<(), Fault> {
        let params = self.module.func(self.func).params();
        for (position, &ty) in params.iter().enumerate() {
            let guard = self.script.facts.param_guards.get(position).copied().flatten();
            let value = self.make_hopeful(ty, guard, supply)?;
            self.args.push(value);
        }
        for (position, given) in self.scenario.args.clone() {
            require!(
                position < params.len(),
                Undefined,
                "the function takes {} arguments, and gets more",
                params.len()
            );
            self.args[position] = match given {
                Given::Value(value) => self.check_given(value).map(|()| value)?,
                Given::Outside(outside) => {
                    require!(
                        outside.index() < self.module.outsides().len(),
                        Undefined,
                        "{outside} is not declared"
                    );
                    held_as(self.heap.outside(outside)?, params[position].repr())
                }
            };
        }
        Ok(())
    }

    fn check_given(&self, value: Datum) -> Result<(), Fault> {
        let is_declared = value.tag().index() < self.module.tags().len();
        require!(is_declared, Undefined, "an input has {}, which is not declared", value.tag());
        require!(
            self.object_in(value).is_none(),
            Unsupported,
            "an input is an object, but not an outside object"
        );
        Ok(())
    }

    pub(super) fn fits(&self, object: Datum, ty: Type) -> bool {
        self.module.possible_tags(ty).contains(object.tag())
            && ty.layout().is_none_or(|wanted| {
                self.heap.layout_of(object).is_some_and(|it| self.module.is_sublayout(it, wanted))
            })
    }

    /// The tags to choose from for a value of this type. `object` is left out if no layout has it and
    /// the type allows another.
    fn likely_tags(&self, ty: Type) -> TagSet {
        let tags = self.module.possible_tags(ty);
        let is_used = !self.script.facts.module.layouts(Tag::OBJECT, None).is_empty();
        if is_used || (tags - Tag::OBJECT - Tag::NULL).is_empty() {
            tags
        } else {
            tags - Tag::OBJECT
        }
    }

    pub(super) fn make(&mut self, ty: Type, supply: &mut Supply) -> Result<Datum, Fault> {
        self.make_at(ty, supply, 0)
    }

    fn make_at(&mut self, ty: Type, supply: &mut Supply, depth: usize) -> Result<Datum, Fault> {
        let first = self.make_first_word(ty, supply, depth)?;
        let second = self.module.tag(first.tag()).second().filter(|_| ty.repr() == Repr::Any);
        let pair = |repr| Datum::pair(first.tag(), first, number(repr, &mut supply.random));
        Ok(second.map_or(first, pair))
    }

    fn make_first_word(
        &mut self,
        ty: Type,
        supply: &mut Supply,
        depth: usize,
    ) -> Result<Datum, Fault> {
        let module = self.module;
        if !ty.repr().is_managed() {
            return Ok(number(ty.repr(), &mut supply.random));
        }
        let tags = self.likely_tags(ty);
        let mut tag = supply.random.pick(tags.iter());
        if tag == Some(Tag::NULL) && !supply.random.one_in(3) {
            tag = supply.random.pick(tags.iter());
        }
        if let Some(object_tag) = tag.filter(|&tag| module.object_tags().contains(tag)) {
            let is_shallow = depth <= USUAL_DEPTH && supply.may_allocate;
            let wants_new = is_shallow && supply.random.one_in(2);
            if let Some(object) = self.object_at_hand(ty, supply).filter(|_| !wants_new) {
                return Ok(held_as(object, ty.repr()));
            }
            tag = supply.random.pick((tags - module.object_tags()).iter());
            if is_shallow || tag.is_none() && supply.may_allocate && depth < MAX_DEPTH {
                let object = self.bare_object(object_tag, ty, supply, depth)?;
                self.fill(object, supply, depth)?;
                return Ok(held_as(object, ty.repr()));
            }
        }
        let tag = tag.ok_or_else(|| {
            Fault::new(FaultKind::Unsupported, format!("the model has no value of {ty:?}"))
        })?;
        let payload = module.tag(tag).payload().map(|repr| number(repr, &mut supply.random));
        Ok(if ty.repr() == Repr::Ref {
            Datum::NULL
        } else {
            Datum::any(tag, payload.map_or(0, Datum::bits))
        })
    }

    fn object_at_hand(&self, ty: Type, supply: &mut Supply) -> Option<Datum> {
        let (oldest, rest) = supply.objects.split_at(supply.objects.len().min(CHOICES));
        let (middle, newest) = rest.split_at(rest.len().saturating_sub(CHOICES));
        let fits = |object: &Datum| self.fits(*object, ty);
        let chosen = supply.random.pick(oldest.iter().chain(newest).copied().filter(fits));
        // Searching them all would make a large world quadratic, so it is the last resort.
        let last_resort = if supply.may_allocate { &[] } else { middle };
        chosen.or_else(|| last_resort.iter().copied().find(fits))
    }

    /// A new object with only its required fields.
    fn bare_object(
        &mut self,
        tag: Tag,
        ty: Type,
        supply: &mut Supply,
        depth: usize,
    ) -> Result<Datum, Fault> {
        let (module, facts) = (self.module, self.script.facts.module.clone());
        let mut required = SmallVec::<[Datum; 4]>::new();
        let object = match supply.random.one_of(facts.layouts(tag, ty.layout())) {
            None => self.heap.allocate_opaque(tag)?,
            Some(layout) => {
                let elements = module.immutable_elements(layout).map(|field| module.field(field));
                let mut length = 0;
                for decl in module.required_fields(layout).iter().map(|&field| module.field(field))
                {
                    required.push(match decl.role() {
                        // Elements that cannot be null might otherwise nest without end.
                        FieldRole::Length if elements.is_some() && depth > USUAL_DEPTH => {
                            0i64.into()
                        }
                        FieldRole::Length => {
                            length = supply.random.below(5);
                            (length as i64).into()
                        }
                        FieldRole::Code => {
                            let code = supply.random.one_of(facts.codes_of(module, layout));
                            code.map_or(Datum::from_bits(Repr::Ptr, 0), Datum::from)
                        }
                        _ => self.make_at(decl.ty(), supply, depth + 1)?.stored(decl.storage()),
                    });
                }
                for decl in elements.into_iter().cycle().take(length) {
                    required
                        .push(self.make_at(decl.ty(), supply, depth + 1)?.stored(decl.storage()));
                }
                self.heap.allocate(layout, &required)?
            }
        };
        self.note_birth(object, &required)?;
        supply.objects.push(object);
        Ok(object)
    }

    fn fill(&mut self, object: Datum, supply: &mut Supply, depth: usize) -> Result<(), Fault> {
        let module = self.module;
        let Some(layout) = self.heap.layout_of(object) else { return Ok(()) };
        for &field in module.ancestors(layout).flat_map(|owner| module.own_fields(owner)) {
            let decl = module.field(field);
            let count = match (decl.role(), module.array(layout)) {
                _ if decl.is_required() => 0,
                (FieldRole::Weak, _) => 0,
                (FieldRole::Optional, _) => supply.random.below(2) as i64,
                (FieldRole::Elements, Some(array)) => {
                    self.heap.load(object, array.length())?.as_int()
                }
                _ => 1,
            };
            for index in 0..count {
                let value = self.make_at(decl.ty(), supply, depth + 1)?.stored(decl.storage());
                match decl.role() {
                    FieldRole::Optional => self.write(Cell::Added(object, field), value)?,
                    FieldRole::Elements => {
                        self.write(Cell::Element(object, field, index), value)?
                    }
                    _ => self.write(Cell::Field(object, field), value)?,
                }
            }
        }
        Ok(())
    }
}

/// An object as a `ref` or an `any`.
pub(super) fn held_as(object: Datum, repr: Repr) -> Datum {
    if repr == Repr::Any { object.boxed(object.tag()) } else { object }
}

pub(super) fn number(repr: Repr, random: &mut Random) -> Datum {
    match repr {
        Repr::F32 | Repr::F64 => Datum::from_bits(repr, random.float(repr)),
        Repr::Bool => random.one_in(2).into(),
        // Far enough apart that what is at one does not overlap what is at another.
        Repr::Ptr => Datum::from_bits(repr, (1 + random.below(1 << 16) as u64) << 20),
        _ => Datum::from_bits(repr, random.integer() as u64),
    }
}
