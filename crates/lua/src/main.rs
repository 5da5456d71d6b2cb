//! The `unheap-lua` command.

fn main() {}
