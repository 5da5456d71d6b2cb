//! Quick looks at where objects come from and go to. They only decide what is worth trying, so they may miss some.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::keys::KeyFinder;
use crate::analysis::Cfg;
use crate::ir::{Editor, Function, Inst, Op, SideTable, Value, ValueDef};
use crate::passes::{Cached, Context};

/// How many values are looked at.
pub(super) const MAX_SEARCH: usize = 16;

/// What a search looks through, besides boxes and refinements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::passes) enum Through {
    /// Block parameters and selects.
    Merges,
    /// Merges, and also loads. Behind a load it finds the object that is loaded from.
    Loads,
}

/// Some of the `new`s whose object a value may be.
pub(in crate::passes) fn allocations_behind(
    function: &Function,
    cfg: &Cfg,
    value: Value,
    through: Through,
) -> SmallVec<[Inst; 4]> {
    let (mut values, mut sites) = (SmallVec::<[Value; MAX_SEARCH]>::new(), SmallVec::new());
    let add = |values: &mut SmallVec<[Value; MAX_SEARCH]>, value: Value| {
        if values.len() < MAX_SEARCH
            && function.repr(value).is_managed()
            && !values.contains(&value)
        {
            values.push(value);
        }
    };
    add(&mut values, value);
    let mut next = 0;
    while let Some(&value) = values.get(next) {
        next += 1;
        match function.def(value) {
            ValueDef::Result(inst, _) => match function.op(inst) {
                Op::New(_) => sites.push(inst),
                Op::Load(_) | Op::LoadElement(_) if through == Through::Loads => {
                    add(&mut values, function.args(inst)[0])
                }
                Op::Select | Op::Box(_) | Op::Unbox(_) | Op::GuardType(_) | Op::Assume(_) => {
                    function.args(inst).iter().for_each(|&arg| add(&mut values, arg))
                }
                _ => {}
            },
            ValueDef::Param(block, position) => {
                let edges = cfg.incoming(block).iter().take(MAX_SEARCH);
                edges.for_each(|&edge| add(&mut values, function.edge_args(edge)[position]));
            }
            ValueDef::Const(_) => {}
        }
    }
    sites
}

/// The uses of each allocation that can be found without following any field.
#[derive(Default)]
pub(in crate::passes) struct PlainUses {
    /// For each `new`, the share of its objects that are returned, thrown or stored in a global.
    leaving: FxHashMap<Inst, f32>,
    read_whole: FxHashSet<Inst>,
    copied: FxHashSet<Inst>,
    copied_out: FxHashSet<Inst>,
    /// The position of each instruction, for a [`KeyFinder`].
    pub(super) positions: SideTable<Inst, u32>,
}

impl PlainUses {
    /// Whether it leaves the function about as often as it is made.
    pub(in crate::passes) fn escapes(&self, site: Inst) -> bool {
        self.leaving.get(&site).is_some_and(|&share| share >= 0.99)
    }

    /// Whether it is the source of a `copy`.
    pub(super) fn is_copied(&self, site: Inst) -> bool {
        self.copied.contains(&site)
    }

    /// Whether it is the source of a `copy` to an array that must exist.
    pub(super) fn is_copied_out(&self, site: Inst) -> bool {
        self.copied_out.contains(&site)
    }

    /// Whether it may leave the function, or be read by a variable index that is no key.
    pub(super) fn is_read_whole(&self, site: Inst) -> bool {
        self.read_whole.contains(&site) || self.leaving.contains_key(&site)
    }
}

impl Cached for PlainUses {
    fn refresh(&mut self, editor: &Editor<'_>, context: &mut Context) {
        let (cfg, frequencies) = (context.cfg(editor), context.frequencies(editor));
        let frequency = |inst| frequencies.inst(editor, inst);
        let behind = |&value: &Value| allocations_behind(editor, &cfg, value, Through::Merges);
        *self = Self::default();
        // The caller looks at the budget next.
        _ = context.work(editor.inst_count());
        let (mut loads, mut copies) = (Vec::new(), Vec::new());
        for (inst, position) in editor.insts_by_block().zip(0..) {
            self.positions[inst] = position;
            match (editor.op(inst), editor.args(inst)) {
                (Op::Return | Op::Throw | Op::StoreGlobal(_), args) => {
                    for site in args.iter().flat_map(behind) {
                        *self.leaving.entry(site).or_default() += frequency(inst) / frequency(site);
                    }
                }
                (Op::LoadElement(_), [array, index]) if editor.as_const(*index).is_none() => {
                    loads.extend(behind(array).into_iter().map(|site| (site, *index)))
                }
                (Op::Copy(..), args) => copies.push(args),
                _ => {}
            }
        }
        let dominators = &*context.dominators(editor);
        let (function, module, positions) = (&**editor, editor.module(), &self.positions);
        let finder = KeyFinder { function, module, cfg: &cfg, dominators, positions };
        loads.retain(|&(site, index)| finder.key(site, index).is_none());
        self.read_whole.extend(loads.into_iter().map(|load| load.0));
        for args in copies {
            self.copied.extend(behind(&args[2]));
            let targets = allocations_behind(editor, &cfg, args[0], Through::Loads);
            if targets.into_iter().all(|site| self.escapes(site)) {
                self.copied_out.extend(behind(&args[2]));
            }
        }
    }
}
