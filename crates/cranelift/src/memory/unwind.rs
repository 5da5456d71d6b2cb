//! Unwind information, with which panics and backtraces pass through machine code.
//!
//! The system's unwinder may keep what is registered in a plain list, so one entry for each function
//! would make freeing and unwinding quadratic. But a frame is unwound only from a call, after its
//! prologue, and there its rules depend only on which registers it saves. Functions that save the
//! same ones therefore share a chunk of memory, and one entry covers the whole chunk.

use cranelift_codegen::CompiledCode;
use cranelift_codegen::gimli::LittleEndian;
use cranelift_codegen::gimli::write::{Address, EhFrame, EndianVec, FrameTable};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::{UnwindInfo, UnwindInst};

use crate::Error;

/// The place of the address and the length of the code, within a frame description entry (FDE).
const CODE_RANGE: std::ops::Range<usize> = 8..24;
/// The number of `xmm0` in DWARF.
const FIRST_VECTOR_REGISTER: u16 = 17;

#[cfg(unix)]
unsafe extern "C" {
    fn __register_frame(fde: *const u8);
    fn __deregister_frame(fde: *const u8);
}

/// How to unwind a function from any call in it: an `.eh_frame` section whose one FDE covers no code
/// yet. It is empty on a system that has another format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FrameShape(Vec<u8>);

impl FrameShape {
    pub(crate) fn of(compiled: &mut CompiledCode, isa: &dyn TargetIsa) -> Result<Self, Error> {
        // On x86-64 no caller expects a vector register back, and LLVM's unwinder refuses to restore one.
        compiled.buffer.unwind_info.retain(|(_, step)| match *step {
            UnwindInst::SaveReg { reg, .. } if isa.name() == "x64" => isa
                .map_regalloc_reg_to_dwarf(reg.into())
                .is_ok_and(|number| number < FIRST_VECTOR_REGISTER),
            _ => true,
        });
        // Every step of the prologue counts as done from the first byte on.
        compiled.buffer.unwind_info.iter_mut().for_each(|(offset, _)| *offset = 0);
        let info = compiled.create_unwind_info(isa).map_err(Error::new)?;
        let (Some(UnwindInfo::SystemV(info)), Some(common)) = (info, isa.create_systemv_cie())
        else {
            return Ok(Self::default());
        };
        let mut table = FrameTable::default();
        let common = table.add_cie(common);
        table.add_fde(common, info.to_fde(Address::Constant(0)));
        let mut section = EhFrame(EndianVec::new(LittleEndian));
        table.write_eh_frame(&mut section).map_err(Error::new)?;
        let mut section = section.0.into_vec();
        fde(&mut section)[CODE_RANGE].fill(0);
        // An entry of length zero ends the section.
        section.extend([0; 4]);
        Ok(Self(section))
    }

    /// Tells the unwinder that all code in these `length` bytes has this shape.
    pub(super) fn register(&self, start: *const u8, length: usize) -> Registration {
        let mut section = self.0.clone();
        if !section.is_empty() {
            let (fde, range) = (fde(&mut section), [start as u64, length as u64]);
            fde[CODE_RANGE].copy_from_slice(range.map(u64::to_le_bytes).as_flattened());
            // SAFETY: the section is well formed, and stays in place until it is deregistered. GCC's
            // unwinder reads entries from here to the end of the section, and LLVM's just this one.
            #[cfg(unix)]
            unsafe {
                __register_frame(fde.as_ptr());
            }
        }
        Registration(section)
    }
}

/// What follows the section's first entry, which starts with its own length.
fn fde(section: &mut [u8]) -> &mut [u8] {
    let length = u32::from_le_bytes([section[0], section[1], section[2], section[3]]);
    &mut section[4 + length as usize..]
}

/// An `.eh_frame` section that the unwinder knows until this is dropped.
#[derive(Debug)]
pub(super) struct Registration(Vec<u8>);

#[cfg(unix)]
impl Drop for Registration {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: this address was registered.
            unsafe { __deregister_frame(fde(&mut self.0).as_ptr()) };
        }
    }
}
