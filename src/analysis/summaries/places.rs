//! A small abstract heap: the places that a value may refer to, and what happens to each.
//!
//! There are at most 128 places, so that a set of them is one integer. Inputs and bindings past
//! the limit, and allocation sites that share a place, cost precision and nothing else.

use std::ops::{BitOr, Sub};

use rustc_hash::FxHashMap;

use super::usage::{Classes, Usage, Uses};
use crate::bits::{Bits, set_operators};
use crate::ir::{Field, Func, HeapClass};

const FIRST_PATH: usize = 2;
const FIRST_SITE: usize = 64;
const MAX_PATHS: usize = (FIRST_SITE - FIRST_PATH) / 2;
const MAX_SITES: usize = u128::BITS as usize - FIRST_SITE;
/// How many fields deep bindings are told apart.
const MAX_DEPTH: usize = 2;

/// A set of places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Places(u128);

impl Places {
    pub(super) const NONE: Places = Places(0);
    /// Any object that other code can reach.
    pub(super) const OUTSIDE: Places = Places(1);
    /// Not a place but a taint, which flows as places do: the value depends on an effect.
    pub(super) const TEMPORAL: Places = Places(2);
    const SITES: Places = Places(u128::MAX << FIRST_SITE);

    fn at(index: usize) -> Self {
        Places(1 << index)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether it may be an object that was not created here.
    pub(super) fn is_shared(self) -> bool {
        !(self - Places::SITES - Places::TEMPORAL).is_empty()
    }

    /// Whether it may be an input, or reached from one.
    pub(super) fn is_given(self) -> bool {
        (self - Places::OUTSIDE).is_shared()
    }

    fn indexes(self) -> impl Iterator<Item = usize> {
        self.0.ones()
    }

    /// Each place alone.
    pub(super) fn each(self) -> impl Iterator<Item = Places> {
        (self - Places::TEMPORAL).indexes().map(Places::at)
    }

    fn kinds(self) -> impl Iterator<Item = Place> {
        self.indexes().map(|index| match index {
            ..FIRST_PATH => Place::Opaque(Places::at(index)),
            FIRST_SITE.. => Place::Site(index - FIRST_SITE),
            _ if index % 2 == 0 => Place::Path((index - FIRST_PATH) / 2),
            _ => Place::Beyond((index - FIRST_PATH) / 2),
        })
    }
}

set_operators!(Places: | &);

impl Sub for Places {
    type Output = Places;
    fn sub(self, other: Places) -> Places {
        Places(self.0 & !other.0)
    }
}

#[derive(Clone, Copy)]
enum Place {
    /// Outside, or the temporal mark: a load from it gives the same again.
    Opaque(Places),
    /// The object in an input or a binding.
    Path(usize),
    /// Anything that such an object reaches.
    Beyond(usize),
    /// The objects that some instructions create.
    Site(usize),
}

#[derive(Debug, Default)]
struct Path {
    depth: usize,
    children: Vec<(Field, usize)>,
    own: Uses,
    beyond: Uses,
    reads: Classes,
    writes: Classes,
}

#[derive(Debug, Default)]
struct Site {
    /// What has been stored into an unknown field, so that a load of any field may give it.
    anywhere: Places,
    /// The union of what all its fields may hold.
    somewhere: Places,
    /// The code that all its objects have.
    code: Option<Func>,
}

/// What calling one place as a closure does.
pub(super) enum Callee {
    Known(Func),
    /// It is an input or a binding, whose code the caller may know.
    Given,
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Heap {
    paths: Vec<Path>,
    sites: Vec<Site>,
    site_count: usize,
    contents: FxHashMap<(usize, Field), Places>,
    captured: Places,
    /// Whether a load may now give more than it did.
    pub(super) changed: bool,
}

impl Heap {
    /// The place of a new input. Past the limit it counts as outside, and so as captured.
    pub(super) fn add_input(&mut self) -> Places {
        self.add_path(0).map_or(Places::OUTSIDE, path_place)
    }

    fn add_path(&mut self, depth: usize) -> Option<usize> {
        (depth <= MAX_DEPTH && self.paths.len() < MAX_PATHS).then(|| {
            self.paths.push(Path { depth, ..Path::default() });
            self.paths.len() - 1
        })
    }

    /// The place of the objects that one instruction creates, which may be closures of `code`.
    pub(super) fn add_site(&mut self, code: Option<Func>) -> Places {
        let index = self.site_count % MAX_SITES;
        self.site_count += 1;
        match self.sites.get_mut(index) {
            Some(site) => site.code = site.code.filter(|&shared| Some(shared) == code),
            None => self.sites.push(Site { code, ..Site::default() }),
        }
        Places::at(FIRST_SITE + index)
    }

    pub(super) fn callee(&self, closure: Places) -> Callee {
        match closure.kinds().next() {
            Some(Place::Site(site)) => self.sites[site].code.map_or(Callee::Unknown, Callee::Known),
            Some(Place::Path(_)) => Callee::Given,
            _ => Callee::Unknown,
        }
    }

    pub(super) fn captured(&self) -> Places {
        self.captured
    }

    /// What a field of these objects may hold. Only a field that holds objects gets a place of its
    /// own, as a binding.
    pub(super) fn load(&mut self, objects: Places, field: Field, is_object: bool) -> Places {
        let mut loaded = Places::NONE;
        for place in objects.kinds() {
            loaded |= match place {
                Place::Opaque(same) => same,
                Place::Path(path) if is_object => self.binding(path, field),
                Place::Path(path) | Place::Beyond(path) => beyond_place(path),
                Place::Site(site) => {
                    let stored = self.contents.get(&(site, field)).copied();
                    self.sites[site].anywhere | stored.unwrap_or_default()
                }
            };
        }
        loaded
    }

    fn binding(&mut self, path: usize, field: Field) -> Places {
        match self.paths[path].children.binary_search_by_key(&field, |child| child.0) {
            Ok(position) => path_place(self.paths[path].children[position].1),
            Err(position) => match self.add_path(self.paths[path].depth + 1) {
                Some(child) => {
                    self.paths[path].children.insert(position, (field, child));
                    path_place(child)
                }
                None => beyond_place(path),
            },
        }
    }

    /// Stores into one field, or with `None` into any. To store into a shared object captures.
    pub(super) fn store(&mut self, objects: Places, field: Option<Field>, stored: Places) {
        if objects.is_shared() {
            self.capture(stored);
        }
        self.fill(objects, field, stored);
    }

    fn fill(&mut self, objects: Places, field: Option<Field>, stored: Places) {
        let sites = if stored.is_empty() { Places::NONE } else { objects & Places::SITES };
        for index in sites.indexes().map(|index| index - FIRST_SITE) {
            let site = &mut self.sites[index];
            site.somewhere |= stored;
            let held = match field {
                Some(field) => self.contents.entry((index, field)).or_default(),
                None => &mut site.anywhere,
            };
            self.changed |= !(stored - *held).is_empty();
            *held |= stored;
        }
    }

    /// Notes that unknown code may store into these objects. Only sites have contents to update.
    pub(super) fn expose(&mut self, objects: Places) {
        self.fill(objects, None, Places::OUTSIDE | Places::TEMPORAL);
    }

    /// All that these objects reach through one field or more.
    pub(super) fn beyond(&self, objects: Places) -> Places {
        let (mut reached, mut fresh) = (Places::NONE, objects);
        while !fresh.is_empty() {
            let step = fresh.kinds().map(|place| match place {
                Place::Opaque(same) => same,
                Place::Path(path) | Place::Beyond(path) => beyond_place(path),
                Place::Site(site) => self.sites[site].somewhere,
            });
            fresh = step.fold(Places::NONE, BitOr::bitor) - reached;
            reached |= fresh;
        }
        reached
    }

    /// These objects and all that they reach.
    pub(super) fn reach(&self, objects: Places) -> Places {
        objects | self.beyond(objects)
    }

    pub(super) fn capture(&mut self, objects: Places) {
        let reached = self.reach(objects);
        self.captured |= reached;
        self.expose(reached);
        self.note(reached, Uses::CAPTURED, &[], &[]);
    }

    /// Records a use of these objects themselves.
    pub(super) fn note(
        &mut self,
        objects: Places,
        uses: Uses,
        reads: &[HeapClass],
        writes: &[HeapClass],
    ) {
        for place in (objects - Places::SITES).kinds() {
            let (Place::Path(index) | Place::Beyond(index)) = place else { continue };
            let path = &mut self.paths[index];
            *(if let Place::Path(_) = place { &mut path.own } else { &mut path.beyond }) |= uses;
            path.reads.extend(reads);
            path.writes.extend(writes);
        }
    }

    /// All that was recorded of an input.
    pub(super) fn usage(&self, input: Places) -> Usage {
        match input.kinds().next() {
            Some(Place::Path(path)) => self.path_usage(path),
            Some(_) => Usage::captured(),
            None => Usage::unused(),
        }
    }

    fn path_usage(&self, path: usize) -> Usage {
        let path = &self.paths[path];
        if path.own == Uses::CAPTURED {
            return Usage::captured();
        }
        let bindings = path.children.iter().map(|&(field, child)| (field, self.path_usage(child)));
        Usage {
            own: path.own,
            reached: path.beyond,
            reads: path.reads.clone(),
            writes: path.writes.clone(),
            bindings: bindings.collect(),
        }
    }
}

fn path_place(path: usize) -> Places {
    Places::at(FIRST_PATH + 2 * path)
}

fn beyond_place(path: usize) -> Places {
    Places::at(FIRST_PATH + 2 * path + 1)
}
