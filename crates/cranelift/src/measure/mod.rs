//! Measures how Rust has laid a runtime's types out, for a schema and for a catalog.

pub(crate) mod bytes;
pub(crate) mod containers;
pub(crate) mod encoding;
pub(crate) mod sequence;
pub(crate) mod values;
pub(crate) mod variant;
