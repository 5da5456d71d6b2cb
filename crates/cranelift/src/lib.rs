//! Lowers unheap IR to native code.
