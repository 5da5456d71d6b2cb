//! Ranges, lists, tuples and maps, and the names that are looked up in maps.

use koto_runtime::hook::{self, RegisterSlice};
use koto_runtime::prelude::*;
use unheap::ir::{Cond, HostOpDecl, TagSet, Type, Value};
use unheap_jit::registers::Object;

use super::Front;
use crate::objects::Kind;
use crate::values::*;
use crate::world::MISSING;

pub fn range(front: &mut Front, is_inclusive: bool) -> Option<Value> {
    let bounds = [front.bet_payload(0, INT)?, front.bet_payload(1, INT)?];
    let [start, end] = bounds.map(|bound| front.narrow(bound));
    let inclusive = front.ir.constant(is_inclusive);
    Some(front.new_object(&Kind::Range, &[start, end, inclusive], &[]))
}

pub fn new_tuple(front: &mut Front, elements: &[Value]) -> Value {
    front.new_object(&Kind::Tuple, &[], elements)
}

pub fn temporary_tuple(front: &mut Front, start: u8, count: u8) -> Value {
    front.constant(KValue::TemporaryTuple(RegisterSlice { start, count }))
}

/// If the first operand is a temporary tuple: its first register, and its elements.
pub fn temporary(front: &mut Front) -> Option<(u8, Vec<Value>)> {
    let (start, count) = match front.known(front.operand(0)) {
        Some(KValue::TemporaryTuple(it)) => (it.start, it.count),
        _ => {
            let (register, facts) = (front.usage().reads[0], front.prototype().facts(front.pc()));
            let &(_, start, count) = facts.temporaries.iter().find(|it| it.0 == register)?;
            let (found, known) =
                (front.bet_payload(0, TEMPORARY)?, temporary_tuple(front, start, count));
            let expected = front.ir.unbox(TEMPORARY, known);
            front.guard(Cond::Eq, found, expected);
            front.refine(0, known);
            (start, count)
        }
    };
    Some((start, front.registers().get(start.into()..)?.get(..count.into())?.to_vec()))
}

/// Guards a value to be a list that nothing has borrowed, or a tuple.
pub fn array(front: &mut Front, value: Value, kind: &Kind) -> Object {
    let array = front.object(value, kind);
    (*kind == Kind::List).then(|| front.guard_field(array, 0, 0_i64));
    array
}

pub fn sequence(front: &mut Front, position: usize) -> Option<Object> {
    let kinds = [(LIST, Kind::List), (TUPLE, Kind::Tuple)];
    let (_, kind) = kinds.iter().find(|it| front.expects(position, it.0))?;
    Some(array(front, front.operand(position), kind))
}

pub fn size(front: &mut Front, position: usize) -> Option<Value> {
    if let Some((_, values)) = (position == 0).then(|| temporary(front)).flatten() {
        return Some(front.ir.constant(values.len() as i64));
    }
    sequence(front, position).map(|sequence| front.length(sequence))
}

/// A slice of a tuple shares its elements, so they escape.
pub fn slice(front: &mut Front) -> Option<Value> {
    let operands = [front.bet(0, TUPLE)?, front.bet(1, tags([RANGE, WIDE_RANGE]))?];
    let decl = HostOpDecl::pure("slice").with_result(Type::any(tags([TUPLE, LONG_SLICE])));
    Some(front.operation(decl, &operands, |_, it| match it {
        [KValue::Tuple(all), KValue::Range(it)] => all.make_sub_tuple(it.indices(all.len())).into(),
        _ => unreachable!("they are guarded"),
    }))
}

/// An element of the first operand. A negative index counts from its end.
pub fn unpack(front: &mut Front, index: i64) -> Option<Value> {
    if let Some((_, values)) = temporary(front) {
        return values.get(usize::try_from(index).ok()?).copied();
    }
    sequence(front, 0).map(|sequence| front.element_from_either_end(sequence, index))
}

/// The constant that a name has in the first of these maps to have it, for as long as none of those changes.
pub fn name(front: &mut Front, name: &str, maps: impl Iterator<Item = KValue>) -> Option<Value> {
    for map in maps {
        let KValue::Map(map) = map else { return None };
        let mark = hook::weak(&map);
        front.host.names.rely_on(front.compilation, mark.as_ptr().addr(), mark).then_some(())?;
        if let Some(found) = map.get(name) {
            return Some(front.constant(found));
        }
    }
    None
}

pub fn insert(front: &mut Front, operands: &[Value]) -> Option<()> {
    let KValue::Str(key) = front.known(operands[1])? else { return None };
    let map = front.object(operands[0], &Kind::Map);
    // The interpreter must see a change to a map that is borrowed, or that code relies on.
    front.guard_field(map, 0, 0_i64);
    front.guard_field(map, 1, 1_i64);
    front.set_key(map, key, operands[2]);
    Some(())
}

pub fn access(front: &mut Front, key: KString) -> Option<Value> {
    let found = front.record().get(1).map_or(TagSet::ALL, |it| it.tags);
    if front.expects(0, MAP) && !found.contains(MISSING) {
        let map = front.object(front.operand(0), &Kind::Map);
        return Some(front.require_key(map, key, found));
    }
    let kind = front.expected_kind(0);
    let owners = [
        (NUMBERS.into(), "number"),
        (LIST.into(), "list"),
        (tags([TUPLE, LONG_SLICE]), "tuple"),
        (tags([RANGE, WIDE_RANGE]), "range"),
        (STRING.into(), "string"),
        (if found == MISSING.into() { MAP.into() } else { TagSet::EMPTY }, "map"),
        (ITERATOR.into(), "iterator"),
        (OBJECT.into(), if kind == Some(Kind::Vector(2)) { "Vec2" } else { "Vec3" }),
    ];
    let (owner, module) = owners.into_iter().find(|it| front.expects(0, it.0))?;
    let receiver = front.bet(0, owner)?;
    if owner == OBJECT.into() {
        front.object(receiver, &kind?);
    } else if module == "map" {
        // A map has the module's functions only if it has neither the key nor a metamap.
        let map = front.object(receiver, &Kind::Map);
        let is_present = front.has_key(map, key.clone());
        front.guard(Cond::Eq, is_present, false);
        front.guard_field(map, 2, 0_i64);
    }
    let modules = [module, "iterator"].map(|name| front.host.modules.get(name));
    name(front, &key, modules.into_iter().flatten().take(if module == "number" { 1 } else { 2 }))
}
