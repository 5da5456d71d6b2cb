//! What an output's path leads to.

use std::path::{Path, PathBuf};
use std::{fs, io};

use same_file::Handle;

/// The most symbolic links that are followed, as on Linux.
const MAX_LINKS: usize = 40;

pub(super) enum Destination {
    Stdout,
    /// A device, a pipe or a descriptor that the shell opened. It is appended to, never replaced.
    Stream,
    /// A regular file, or none yet. The path is absolute and has no symbolic link in it.
    File(PathBuf),
}

impl Destination {
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        if super::is_standard_stream(path) {
            return Ok(Self::Stdout);
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // The last link is followed here, since `canonicalize` fails if its target is yet to be made.
        let (descriptors, mut path) =
            (fs::canonicalize("/dev/fd").ok(), std::path::absolute(path)?);
        for _ in 0..MAX_LINKS {
            let (directory, name) =
                path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
            let directory = fs::canonicalize(directory)?;
            if descriptors.as_ref() == Some(&directory) {
                return Ok(if name == "1" { Self::Stdout } else { Self::Stream });
            }
            let resolved = directory.join(name);
            match fs::symlink_metadata(&resolved) {
                Ok(found) if found.is_symlink() => path = directory.join(fs::read_link(resolved)?),
                Ok(found) if !found.is_file() => return Ok(Self::Stream),
                _ => return Ok(Self::File(resolved)),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// The identity of what a path names. If two are equal, writing to one path would spoil the other.
#[derive(PartialEq)]
pub(super) enum Identity {
    /// A regular file, by whichever hard link.
    File(Handle),
    /// A file that does not exist, or cannot be read.
    Path(PathBuf),
    /// Standard output, when that is no regular file.
    Stdout,
}

impl Identity {
    /// None for a device or a pipe, such as `/dev/null`, which outputs may share.
    pub(super) fn of_output(path: &Path) -> io::Result<Option<Self>> {
        Ok(match Destination::of(path)? {
            Destination::Stdout => Self::of_stream(Handle::stdout()).or(Some(Self::Stdout)),
            Destination::Stream => Self::of_file(path),
            Destination::File(path) => Self::of_file(&path).or(Some(Self::Path(path))),
        })
    }

    pub(super) fn of_input(path: &Path) -> Option<Self> {
        match super::is_standard_stream(path) {
            true => Self::of_stream(Handle::stdin()),
            false => Self::of_file(path),
        }
    }

    fn of_file(path: &Path) -> Option<Self> {
        // Opening a named pipe would wait for its other end.
        path.is_file().then(|| Handle::from_path(path).ok().map(Self::File))?
    }

    fn of_stream(stream: io::Result<Handle>) -> Option<Self> {
        let is_file = |stream: &Handle| stream.as_file().metadata().is_ok_and(|it| it.is_file());
        stream.ok().filter(is_file).map(Self::File)
    }
}
