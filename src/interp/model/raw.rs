//! Raw memory, which starts out pseudo-random everywhere.

use std::collections::BTreeMap;

use crate::interp::Fault;
use crate::interp::fault::require;
use crate::interp::random::mix;
use crate::ir::{HeapClass, Module, Repr, Storage};

#[derive(Debug, Default)]
pub(super) struct RawMemory {
    /// Each byte that was stored, with the class of the store.
    bytes: BTreeMap<u64, (u8, HeapClass)>,
}

fn initial_byte(address: u64) -> u8 {
    mix(0, address) as u8
}

fn addresses(start: u64, storage: Storage) -> impl Iterator<Item = u64> {
    let size = match storage {
        Storage::I8 | Storage::U8 => 1,
        Storage::I16 | Storage::U16 => 2,
        Storage::Full(Repr::I32 | Repr::F32) => 4,
        Storage::Full(_) => 8,
    };
    (0..size).map(move |offset| start.wrapping_add(offset))
}

impl RawMemory {
    fn byte(&self, module: &Module, address: u64, class: HeapClass) -> Result<u8, Fault> {
        let Some(&(byte, stored)) = self.bytes.get(&address) else {
            return Ok(initial_byte(address));
        };
        require!(
            module.may_alias(stored, &[class]),
            Undefined,
            "{address:#x} is accessed as two classes that do not overlap"
        );
        Ok(byte)
    }

    pub(super) fn load(
        &self,
        module: &Module,
        start: u64,
        storage: Storage,
        class: HeapClass,
    ) -> Result<u64, Fault> {
        addresses(start, storage).zip((0..).step_by(8)).try_fold(0, |bits, (address, shift)| {
            Ok(bits | u64::from(self.byte(module, address, class)?) << shift)
        })
    }

    pub(super) fn store(
        &mut self,
        module: &Module,
        start: u64,
        storage: Storage,
        class: HeapClass,
        bits: u64,
    ) -> Result<(), Fault> {
        for (address, byte) in addresses(start, storage).zip(bits.to_le_bytes()) {
            self.byte(module, address, class)?;
            self.bytes.insert(address, (byte, class));
        }
        Ok(())
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes that are not as they started, of the classes that `is_seen` accepts.
    pub(super) fn changed(
        &self,
        is_seen: impl Fn(HeapClass) -> bool,
    ) -> impl Iterator<Item = (u64, u8)> {
        self.bytes.iter().filter_map(move |(&address, &(byte, class))| {
            (byte != initial_byte(address) && is_seen(class)).then_some((address, byte))
        })
    }
}
