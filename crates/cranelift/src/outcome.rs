//! How a run ended, and the frames that its exit rebuilt.

mod recovery;

use unheap::interp::Datum;
use unheap::ir::{Resume, SlotSet};

pub(crate) use self::recovery::{Departure, Ending, ExitHost};

/// How a run ended, with values of type `T`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<T = Datum> {
    /// With these results.
    Returned(Vec<T>),
    /// With this exception.
    Threw(T),
    /// Through a frame state. Its pending stores have been made.
    Exited(Resumption<T>),
    /// At `trap`, or a check that failed and had nowhere to go.
    Trapped,
}

/// Where the host's interpreter takes over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resumption<T = Datum> {
    pub(crate) frames: Vec<Frame<T>>,
    results: Vec<T>,
    exception: Option<T>,
}

impl<T: Clone> Resumption<T> {
    /// The frames of all calls in progress, outermost first.
    pub fn frames(&self) -> &[Frame<T>] {
        &self.frames
    }

    /// What the call that invalidated the code returned.
    pub fn results(&self) -> &[T] {
        &self.results
    }

    /// What the call that invalidated the code threw.
    pub fn exception(&self) -> Option<T> {
        self.exception.clone()
    }
}

/// A frame of the host's interpreter. Slots are counted from the outermost function's slot 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame<T = Datum> {
    token: u64,
    resume: Resume,
    base: usize,
    values: Vec<T>,
    live: SlotSet,
}

impl<T> Frame<T> {
    /// The host's name for the place to resume.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Where it goes on.
    pub fn resume(&self) -> Resume {
        self.resume
    }

    /// The slot at which it starts.
    pub fn base(&self) -> usize {
        self.base
    }

    /// The values that it holds outside slots.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The slots that the interpreter may read.
    pub fn live(&self) -> &SlotSet {
        &self.live
    }
}

#[cfg(feature = "schema")]
impl<T> Outcome<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Outcome<U> {
        let all = |values: Vec<T>| values.into_iter().map(&convert).collect();
        match self {
            Outcome::Returned(results) => Outcome::Returned(all(results)),
            Outcome::Threw(exception) => Outcome::Threw(convert(exception)),
            Outcome::Exited(Resumption { frames, results, exception }) => {
                let frames =
                    frames.into_iter().map(|Frame { token, resume, base, values, live }| Frame {
                        token,
                        resume,
                        base,
                        values: all(values),
                        live,
                    });
                let (frames, results) = (frames.collect(), all(results));
                Outcome::Exited(Resumption { frames, results, exception: exception.map(&convert) })
            }
            Outcome::Trapped => Outcome::Trapped,
        }
    }
}
