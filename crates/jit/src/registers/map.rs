//! How a unit's arguments and frames correspond to the interpreter's registers.

use std::fmt;
use std::rc::Rc;

use super::Bytecode;

/// An instruction, as a frame of an exit names it.
pub struct Position<L: Bytecode> {
    pub(super) prototype: Rc<L::Prototype>,
    pub(super) pc: usize,
    pub(super) registers: Vec<usize>,
    pub(super) exit: Option<u64>,
}

impl<L: Bytecode> Position<L> {
    /// Its function.
    #[inline]
    pub fn prototype(&self) -> &Rc<L::Prototype> {
        &self.prototype
    }

    /// Its pc.
    #[inline]
    pub fn pc(&self) -> usize {
        self.pc
    }

    /// The register of each of the frame's values, in ascending order. All others are dead.
    pub fn registers(&self) -> &[usize] {
        &self.registers
    }

    /// The token to give [`Jit::note_exit`](crate::Jit::note_exit), if the instruction has yet to run. `None`
    /// means that it is under way, as a call is, and has not written its registers.
    pub fn exit(&self) -> Option<u64> {
        self.exit
    }
}

impl<L: Bytecode> fmt::Debug for Position<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "pc {} with the registers {:?}", self.pc, self.registers)
    }
}

/// What a host needs to enter a unit, and to go on after its exits.
pub struct Map<L: Bytecode> {
    parameters: Vec<usize>,
    /// By the token of a frame. Code may hold their addresses.
    pub(super) positions: Vec<Rc<Position<L>>>,
    /// The functions that it calls directly.
    #[cfg(feature = "catalog")]
    pub(super) callees: Vec<super::calls::Callee<L>>,
}

impl<L: Bytecode> Map<L> {
    pub(super) fn new(parameters: Vec<usize>) -> Self {
        Self {
            parameters,
            positions: Vec::new(),
            #[cfg(feature = "catalog")]
            callees: Vec::new(),
        }
    }

    /// The register of each argument of the unit, in ascending order.
    pub fn parameters(&self) -> &[usize] {
        &self.parameters
    }

    /// Where the frame with this token is.
    ///
    /// # Panics
    /// If the unit has no such frame.
    pub fn position(&self, token: u64) -> &Rc<Position<L>> {
        &self.positions[token as usize]
    }
}

impl<L: Bytecode> fmt::Debug for Map<L> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Map").field("parameters", &self.parameters).finish_non_exhaustive()
    }
}
