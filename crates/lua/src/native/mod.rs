//! The tier that runs IR as machine code. `docs/lua-speed.md` says what that code looks like.
//!
//! The code is a `uh_Code.run`: its context is the `lua_State`, its frame the `CallInfo`, and its
//! third argument the number of arguments. It holds no Rust frame, so a step may longjmp across it.

mod arrays;
mod barriers;
mod calls;
mod frames;
mod helpers;
mod host;
mod layout;
mod numbers;
mod operations;
mod places;
mod search;
mod shapes;
mod tables;

use unheap::interp::Datum;
use unheap::ir::Repr;
use unheap_cranelift::{Code, Entry, ExitValue};
use unheap_jit::{Error, Optimized, Pending};

use self::host::LuaHost;
use self::search::Routines;
use self::shapes::Shape;
use crate::exit::{self, TakenExit};
use crate::heap::{datum, nullable};
use crate::unit::Unit;
use crate::vm::{Thread, Value, raw};

pub(crate) struct Native {
    code: Code,
    /// The code refers to them by address.
    #[allow(clippy::vec_box)]
    _shapes: Vec<Box<Shape>>,
}

pub(crate) struct BackEnd {
    /// Made when the first unit needs them.
    routines: Option<Routines>,
    counts: bool,
}

impl BackEnd {
    /// With `counts`, the code counts what it executes.
    pub(crate) fn new(counts: bool) -> Self {
        Self { routines: None, counts }
    }

    pub(crate) fn lower(
        &mut self,
        thread: Thread,
        ir: &mut Optimized<'_>,
        unit: &Unit,
    ) -> Result<Pending<Native>, Error> {
        let routines = match &self.routines {
            Some(routines) => routines,
            None => self.routines.insert(Routines::new(ir.compiler()?)?),
        };
        let mut host = LuaHost::new(thread, unit, routines, self.counts);
        let code = ir.emit(&mut host)?;
        let shapes = host.shapes;
        Ok(code.map(|code| Native { code, _shapes: shapes }))
    }
}

impl Native {
    pub(crate) fn entry_point(&self) -> raw::Run {
        // SAFETY: both take three words, and return a 32-bit integer.
        unsafe { std::mem::transmute::<Entry, raw::Run>(self.code.entry()) }
    }

    /// Takes an exit.
    ///
    /// # Safety
    /// This code is running on `thread`, and has passed `root`, `id` and `cells` to `uh_on_exit`.
    pub(crate) unsafe fn leave(
        &self,
        thread: Thread,
        root: *mut raw::CallInfo,
        unit: &Unit,
        id: u32,
        cells: *const u64,
    ) -> TakenExit {
        // SAFETY: the caller's promise.
        let taken = unsafe { self.code.exit(id, cells) };
        let input = |position, _| decode(taken.input(position));
        exit::leave(thread, root, unit, self.code.tables(), taken.state(), input)
    }
}

fn decode(value: ExitValue) -> Datum {
    let (ty, words) = (value.ty(), value.words());
    let first = words[0];
    match ty.repr() {
        Repr::Any => {
            let value = raw::TValue { bits: words[1], tt: first as u8 };
            // SAFETY: these are the two words of a value that the code held.
            datum(unsafe { Value::read(&value) })
        }
        Repr::Ref if first != 0 => {
            // SAFETY: the code holds only live objects.
            let type_byte = unsafe { (*(first as *const raw::Header)).tt };
            nullable(crate::vm::tag::of_object(type_byte), first as usize)
        }
        repr => Datum::from_bits(repr, first),
    }
}
