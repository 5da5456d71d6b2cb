//! The file from which Linux's `perf` learns the names of machine code.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::Write;

use crate::Error;

/// Adds a line for some code. The file is opened each time, since a forked process has another.
pub(crate) fn record(code: &[u8], name: impl Display) -> Result<(), Error> {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let name = name.to_string().replace(char::is_control, " ");
    let line = format!("{:x} {:x} {name}\n", code.as_ptr().addr(), code.len());
    let mut options = OpenOptions::new();
    // Anyone may put a symbolic link in /tmp, so none is followed.
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOFOLLOW);
    let file = options.create(true).append(true).open(&path);
    let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
    written.map_err(|cause| Error::new(format_args!("cannot write {path}: {cause}")))
}
