//! The typed SSA IR.
//!
//! A [`Module`] holds what a host declares: tags, layouts, heap classes, globals and operations of
//! its own. A [`Function`] is a graph of blocks with parameters. A [`Builder`] makes one, an
//! [`Editor`] makes every change to it, and [`verify()`] checks it.
//!
//! A bare noun ([`Value`], [`Block`], [`Layout`]) is a 32-bit handle into the tables of the function
//! or module that issued it. Reading through a handle from elsewhere panics or reads the wrong
//! entry, as indexing a slice would. The builder and the editor report as an [`Error`] a handle of
//! another function, and one that the module has not issued.
//!
//! Three rules differ from most IRs:
//!
//! - A constant is a value of the function, not an instruction. It is usable everywhere, and equal
//!   constants are the same value.
//! - A value's [`Repr`] is checked by the verifier. The rest of its [`Type`] is a claim, which the
//!   interpreter checks, so a value may replace any other that it equals at run time.
//! - An instruction with an exception edge ends its block. Its two successors, normal and then
//!   exceptional, each have that edge as their only predecessor, and no parameters.

mod builder;
mod calls;
mod constant;
mod copy;
mod editor;
mod effects;
mod entities;
mod entity_set;
mod error;
mod function;
mod held_values;
mod list;
mod module;
mod op;
mod side_table;
mod signature;
mod slots;
mod state;
mod types;
mod verify;

pub use builder::Builder;
pub use constant::Const;
pub(crate) use copy::{Copier, CopyTables, chosen_name};
pub(crate) use editor::MAX_SLOTS;
pub use editor::{Editor, NewInst, Position};
pub use effects::Effects;
pub use entities::{
    Assumption, Block, Category, Edge, Field, Frame, Func, Global, HeapClass, HostOp, Inst, Layout,
    Origin, Outside, Recipe, Slot, SlotOverride, State, Tag, Value, Variable, Virtual,
};
pub use entity_set::EntitySet;
pub use error::{Error, Place};
pub use function::{Function, Results, ValueDef};
pub(crate) use function::{Identity, MAX_REFINEMENTS};
pub(crate) use held_values::HeldValues;
pub(crate) use list::Span;
pub(crate) use module::ClassKind;
pub use module::{
    ArgUse, ArrayPart, CategoryDecl, CollectorSlots, Convention, Demand, FieldDecl, FieldRole,
    FuncDecl, GlobalDecl, HostOpDecl, LayoutDecl, Lock, Module, OutsideDecl, Param, Passing,
    ResultType, TagDecl,
};
pub use op::{BinaryOp, Cond, Conversion, Op, UnaryOp};
pub(crate) use op::{StateRule, Topic};
pub use side_table::{Entity, SideTable};
pub(crate) use side_table::{Store, entity};
pub(crate) use signature::{ResultTypes, check_signature};
pub use slots::{SlotAccess, SlotInfo, SlotSet};
pub(crate) use state::{EntryList, StateEntry};
pub use state::{FrameData, Operand, RecipeData, Resume, StateData};
pub use types::{Repr, Storage, TagSet, Type};
pub(crate) use verify::MAX_FRAME_DEPTH;
pub use verify::{verify, verify_module};
