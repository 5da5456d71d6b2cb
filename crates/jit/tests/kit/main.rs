//! Each policy of the kit, on a toy host that makes real machine code.

mod exits;
mod ledger;
mod lifetimes;
mod options;
#[cfg(feature = "catalog")]
mod registers;
mod thread;
mod toy;
mod tutorial;
