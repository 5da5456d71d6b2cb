//! Recording a function's profile, and reading it.

use unheap::ir::{Tag, TagSet};

use super::Function;
use crate::language::{Entry, Language};
use crate::policy::INSTALMENT;
use crate::profile::Record;

/// The profile. A closure that changes a site must not use the profile of the same function.
///
/// # Panics
/// Those that write panic at a pc outside the function.
impl<L: Language> Function<L> {
    /// Whether the interpreter should [observe](Self::observe) what it runs.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.get() > 0
    }

    /// Counts a run of an instruction, and lets `change` widen its site. While the function is
    /// recording, call this for every instruction, also for those that have nothing to note.
    pub fn observe(&self, pc: usize, change: impl FnOnce(&mut L::Site)) {
        let (books, mut profile) = (&self.books, self.profile.borrow_mut());
        let clock = books.clock();
        let record = profile.note_run(self.checked(pc), clock);
        record.widen(clock, change);
        profile.extra_nanos += u64::from(L::extra_nanos(&self.source, pc, record));
        drop(profile);
        books.stats.borrow_mut().profiled_bytecodes += 1;
        books.misses.set(0);
        books.charge(L::OBSERVATION_NANOS.into());

        let Some(mut left) = self.recording.get().checked_sub(1) else { return };
        if left.is_multiple_of(INSTALMENT) && books.ledger.borrow().is_overdrawn() {
            self.paused.update(|paused| paused.max(std::mem::take(&mut left)));
        }
        self.recording.set(left);
        if left == 0 {
            L::recording_changed(&self.source, false);
        }
    }

    /// Lets `change` widen a site without counting a run, as for a result that is known only later.
    pub fn widen(&self, pc: usize, change: impl FnOnce(&mut L::Site)) {
        self.update(pc, |record, clock| record.widen(clock, change));
    }

    /// Counts the way that a branch has gone.
    pub fn note_branch(&self, pc: usize, is_taken: bool) {
        self.update(pc, |record, clock| record.note_branch(clock, is_taken));
    }

    /// The profile of an instruction, which is blank if it has never been seen.
    pub fn record(&self, pc: usize) -> Record<L::Site> {
        self.profile.borrow().get(pc).cloned().unwrap_or_default()
    }

    /// The [count](Record::count) of an instruction, without a copy of its site.
    pub fn count(&self, pc: usize) -> u32 {
        self.profile.borrow().get(pc).map_or(0, Record::count)
    }

    /// How many of its instructions have been seen to run: a measure of what inlining it would cost.
    pub fn seen_size(&self) -> usize {
        self.profile.borrow().seen_count()
    }

    /// Adds the tags that slots have on an arrival. Call it before translating an entry, and after an
    /// exit for [`Reason::EntryType`](crate::Reason::EntryType).
    pub fn note_entry_tags(&self, entry: Entry, slots: impl IntoIterator<Item = (usize, Tag)>) {
        let tags = &mut self.history(entry).tags;
        for (slot, tag) in slots {
            tags.resize(tags.len().max(slot + 1), TagSet::EMPTY);
            tags[slot] = tags[slot] | tag;
        }
    }

    /// By slot, the tags that have been noted at an entry. A slot past the end has had none.
    pub fn entry_tags(&self, entry: Entry) -> Vec<TagSet> {
        self.history(entry).tags.clone()
    }

    pub(crate) fn update(&self, pc: usize, change: impl FnOnce(&mut Record<L::Site>, u64)) {
        change(self.profile.borrow_mut().get_or_add(self.checked(pc)), self.books.clock());
    }

    /// How many instructions it records when it becomes warm.
    pub(super) fn first_recording(&self) -> u32 {
        self.books.policy.first_recording(self.size)
    }

    /// Goes on with a recording that the ledger has paused, and gives whether there was one.
    pub(crate) fn resume_recording(&self) -> bool {
        let left = self.paused.take();
        if left > 0 {
            self.keep_recording(left);
        }
        left > 0
    }

    /// Has the interpreter profile at least this many more of its instructions.
    pub(crate) fn keep_recording(&self, instructions: u32) {
        if self.recording.replace(self.recording.get().max(instructions)) == 0 {
            L::recording_changed(&self.source, true);
        }
    }
}
