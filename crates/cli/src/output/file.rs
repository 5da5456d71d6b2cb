//! Replaces a file so that a failure leaves it as it was.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::Path;

/// Writes a temporary file beside `path`, which is no symbolic link, and renames it.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would replace even a read-only file, so first check that it can be opened for
    // writing.
    let old = match OpenOptions::new().write(true).open(path) {
        Ok(old) => old,
        Err(error) if error.kind() == ErrorKind::NotFound => return rename_onto(path, bytes, None),
        Err(error) => return Err(error),
    };
    match rename_onto(path, bytes, Some(old.metadata()?)) {
        Err(error) if forbids_only_renaming(&error) => overwrite(path, bytes),
        result => result,
    }
}

/// Whether writing in place may still work: a writable file may be in a read-only directory, belong
/// to another user, or be a mount point.
fn forbids_only_renaming(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}

fn rename_onto(path: &Path, bytes: &[u8], old: Option<fs::Metadata>) -> io::Result<()> {
    // Made as any new file is, so that its permissions follow the umask.
    let mut new = tempfile::Builder::new()
        .prefix(".unheap-")
        .make_in(path.parent().unwrap_or(path), |path| File::create_new(path))?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Some file systems refuse even a change to the same owner.
            let made = new.as_file().metadata()?;
            if (made.uid(), made.gid()) != (old.uid(), old.gid()) {
                fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
            }
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file_mut().write_all(bytes)?;
    new.as_file().sync_all()?;
    new.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Writes in place, and puts the old contents back if that fails.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, mut old) = (OpenOptions::new().read(true).write(true).open(path)?, Vec::new());
    file.read_to_end(&mut old)?;
    let mut fill = |bytes: &[u8]| {
        file.rewind()?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)
    };
    fill(bytes).inspect_err(|_| _ = fill(&old))
}
