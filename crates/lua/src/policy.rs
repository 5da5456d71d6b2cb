//! How much a unit may inline and allocate.

/// The most bytes that a unit's allocation sites may need together. When memory runs out, they and
/// the next exit are served from the reserve of `allocator.rs`.
pub(crate) const ALLOCATION_LIMIT: usize = 256 << 10;

/// The most frames of a unit, its own included.
pub(crate) const DEPTH_LIMIT: usize = 10;
/// The bytecodes of a unit past which only small functions are inlined.
const UNIT_SIZE: usize = 900;

/// The size of the largest callee to inline, in instructions seen to run. Compiling an instruction
/// costs as much as thousands of calls, so a large callee pays only if the call is frequent, or if
/// inlining it may keep new objects virtual.
pub(crate) fn callee_size_limit(
    frequency: f32,
    has_fresh_objects: bool,
    unit_size: usize,
) -> usize {
    match frequency {
        _ if unit_size > 2 * UNIT_SIZE => 0,
        _ if unit_size > UNIT_SIZE => 10,
        _ if has_fresh_objects => 160,
        10.0.. => 160,
        0.2.. => 30,
        _ => 10,
    }
}
