//! Tables whose keys are known when they are made.
//!
//! Inserting keys one by one costs a lookup each and a rehash for every doubling. Where the stores
//! follow a `new` with nothing between that could see the table, the compiler makes such a table
//! once, and machine code copies its nodes. Every key ends up where it would have, so `pairs` and `#`
//! cannot tell.

use unheap::ir::{Const, Function, Inst, Op};

use crate::declarations::{Declarations, Part};
use crate::vm::{Thread, Value, raw, tag};

/// `uh_Shape`, and the nodes that it points to.
#[repr(C)]
pub(super) struct Shape {
    first_node: *const raw::Node,
    array_size: u32,
    log_size: u32,
    last_free: u32,
    flags: u8,
    nodes: Box<[raw::Node]>,
}

/// The stores that fill a new table before anything else uses it.
#[derive(Default)]
pub(super) struct Filling {
    pub(super) keys: Vec<(Inst, Value)>,
    /// Each with its offset in the array part.
    pub(super) elements: Vec<(Inst, usize)>,
}

/// The metamethods whose absence a table notes, in the order of their bits in its `flags`.
const CACHED_EVENTS: [&str; 6] = ["__index", "__newindex", "__gc", "__mode", "__len", "__eq"];

/// How many instructions after a `new` are looked at.
const MAX_SCANNED: usize = 256;

impl Filling {
    pub(super) fn find(
        declarations: &Declarations,
        function: &Function,
        new: Inst,
        [hash_size, array_size]: [u32; 2],
    ) -> Self {
        let (mut filling, table) = (Self::default(), function.result(new));
        let following =
            std::iter::successors(function.next_inst(new), |&it| function.next_inst(it));
        for inst in following.take(MAX_SCANNED) {
            let (op, arguments) = (function.op(inst), function.args(inst));
            if op.is_guard() || op.is_call() || op.is_terminator() {
                break;
            }
            // Boxing gives the table another name, under which the code might look at it.
            if !arguments.iter().any(|&argument| Some(argument) == table) {
                continue;
            }
            let is_stored_to =
                arguments.first().copied() == table && function.result(inst).is_none();
            let part = op.field().filter(|_| is_stored_to).map(|field| declarations.part(field));
            match part {
                Some(Part::Metatable | Part::Filled | Part::History) => {}
                Some(Part::Limit) if function.as_const(arguments[1]) == Some(Const::I64(0)) => {}
                Some(Part::Key(key)) if filling.keys.iter().any(|known| known.1 == key) => break,
                Some(Part::Key(_)) if !matches!(op, Op::AddField(_)) => break,
                // A rehash would also resize the array part.
                Some(Part::Key(key))
                    if array_size == 0 || filling.keys.len() < hash_size as usize =>
                {
                    filling.keys.push((inst, key));
                }
                Some(Part::Element) => {
                    let offset = function.as_const(arguments[1]).and_then(|it| it.as_int());
                    match offset.filter(|offset| (0..array_size.into()).contains(offset)) {
                        Some(offset) => filling.elements.push((inst, offset as usize)),
                        None => break,
                    }
                }
                _ => break,
            }
        }
        filling
    }
}

impl Shape {
    /// The hash part of a table that was made with room for `hash_size` keys and then got these.
    pub(super) fn new(
        thread: Thread,
        [hash_size, array_size]: [u32; 2],
        keys: &[(Inst, Value)],
    ) -> Box<Self> {
        let lacks = |name: &str| keys.iter().all(|key| key.1.as_bytes() != Some(name.as_bytes()));
        let flags = (0..).zip(CACHED_EVENTS).map(|(bit, name)| u8::from(lacks(name)) << bit).sum();
        // SAFETY: the helpers neither collect nor throw, and the keys are short strings that the
        // unit's functions keep alive. The table is garbage afterwards.
        unsafe {
            let table = raw::uh_new_table(thread.as_ptr(), 0, hash_size);
            for &(_, key) in keys {
                raw::uh_set(thread.as_ptr(), table, key, Value::boolean(true));
            }
            let log_size = u32::from((*table).lsizenode);
            let nodes: Box<[_]> =
                (0..1 << log_size).map(|at| (*table).node.add(at).read()).collect();
            let last_free = (*table).lastfree.offset_from((*table).node) as u32;
            let first_node = nodes.as_ptr();
            Box::new(Self { first_node, array_size, log_size, last_free, flags, nodes })
        }
    }

    /// The index of the node that has one of its keys.
    pub(super) fn position(&self, key: Value) -> usize {
        let short = tag::TYPE_BYTES[tag::SHORT_STRING.index()];
        let has_key = |node: &raw::Node| node.key_tt == short && node.key_bits == key.bits();
        self.nodes.iter().position(has_key).expect("the key was inserted")
    }
}
