//! Which objects after a join may be one and the same.
//!
//! When a merged object takes an input whose old name stays in use, the two names become *aliases*.
//! Each keeps all the variables of the object, and a flag says at run time whether they are the same.
//! A join sets that flag on each edge, as it does the other variables.

use smallvec::SmallVec;

use super::inputs::may_be_copied;
use crate::ir::Block;
use crate::passes::objects::heap::{Object, Record};
use crate::passes::objects::lessons::Lessons;
use crate::passes::objects::plan::{Input, Relation, Sameness, Step};
use crate::passes::objects::planner::Planner;

/// The most aliases of one object. Each costs a select at every store.
pub(in crate::passes::objects) const MAX_ALIASES: usize = 4;

pub(super) type Relations = SmallVec<[Relation; 4]>;

/// Whether a block may give an object a second name. An object whose `new` takes other objects may
/// not, since the recipes of an exit could then form a cycle that no order of allocation satisfies.
/// Nor may one that holds watched objects: it must never be conditional, and an alias may have to
/// become so.
pub(super) fn may_alias(
    planner: &Planner<'_, '_>,
    lessons: &Lessons,
    block: Block,
    record: &Record<'_>,
) -> bool {
    planner.policy.allows_aliases()
        && !planner.may_reach_watched(record)
        && !lessons.forbids_aliases(block)
        && record.links.iter().all(|link| !link.part.decl(planner.module).is_required())
}

/// The pairs of targets to which the current edge may bring one object, sorted. `None` if that would
/// give some object too many aliases.
pub(super) fn relations(
    planner: &Planner<'_, '_>,
    targets: impl Iterator<Item = (Object, Input)>,
) -> Option<Relations> {
    let has_identity = |&(source, _): &(Object, Object)| {
        planner
            .heap
            .get(source)
            .is_some_and(|record| record.is_virtual() && !may_be_copied(planner, record))
    };
    let mut by_source: SmallVec<[(Object, Object); 8]> = targets
        .filter_map(|(target, input)| Some((input.object()?, target)))
        .filter(has_identity)
        .collect();
    by_source.sort_unstable();
    let targets_of = |source: Object| {
        let first = by_source.partition_point(|entry| entry.0 < source);
        by_source[first..].iter().take_while(move |entry| entry.0 == source).map(|entry| entry.1)
    };
    if by_source
        .chunk_by(|left, right| left.0 == right.0)
        .any(|group| group.len() > MAX_ALIASES + 1)
    {
        return None;
    }
    let mut relations = Relations::new();
    for &(source, target) in &by_source {
        let others = planner
            .aliases_of(source)
            .into_iter()
            .map(|alias| (alias, Sameness::As([source, alias])));
        for (other, sameness) in others.chain([(source, Sameness::Known(true))]) {
            let later = targets_of(other).filter(|&partner| target < partner);
            relations.extend(later.map(|partner| Relation { pair: [target, partner], sameness }));
        }
    }
    relations.sort_unstable_by_key(|relation| relation.pair);
    Some(relations)
}

/// Logs the flag of each pair of aliases on the current edge, given the edge's `relations`.
pub(super) fn log_flags(
    planner: &mut Planner<'_, '_>,
    pairs: impl Iterator<Item = [Object; 2]>,
    relations: &[Relation],
) {
    let flag =
        |pair: [Object; 2]| match relations.binary_search_by_key(&pair, |relation| relation.pair) {
            Ok(position) => relations[position],
            Err(_) => Relation { pair, sameness: Sameness::Known(false) },
        };
    let flags: Relations = pairs.map(flag).collect();
    if !flags.is_empty() {
        planner.log(Step::Relate(planner.arena.alloc_slice_copy(&flags)));
    }
}
