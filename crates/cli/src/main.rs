//! The `unheap` command.

fn main() {}
