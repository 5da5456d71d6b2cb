//! Results go to standard output or to a file, and all else to standard error.

mod destination;
mod file;

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::Path;

use self::destination::{Destination, Identity};
use crate::Failure;

/// Writes to standard output. It is no failure if the reader, such as `head`, has closed the pipe.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes to standard error.
pub(crate) fn note(text: &str) {
    // There is nowhere left to say that this failed.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether a path is `-`, or another name of standard output such as `/dev/stdout`.
pub(crate) fn is_stdout(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Stdout))
}

/// Writes an output. If this fails, a file that was there is as it was.
pub(crate) fn write(path: &Path, text: &str) -> Result<(), Failure> {
    let written = match Destination::of(path) {
        Ok(Destination::Stdout) => return print(text),
        Ok(Destination::Stream) => OpenOptions::new()
            .append(true)
            .open(path)
            .and_then(|mut stream| stream.write_all(text.as_bytes())),
        Ok(Destination::File(target)) => file::replace(&target, text.as_bytes()),
        Err(error) => Err(error),
    };
    written.map_err(|error| cannot_write(path, &error))
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Failure {
    Failure::new(format!("cannot write {}: {error}", path.display()))
}

/// Fails if two outputs are one file, or one is the `input`, however their paths are spelled. Each
/// output comes with the flag that asks for it.
pub(crate) fn refuse_clashes(
    input: Option<&Path>,
    outputs: &[(&str, &Path)],
) -> Result<(), Failure> {
    let mut taken = Vec::from_iter(input.and_then(Identity::of_input).map(|it| ("the input", it)));
    for &(flag, path) in outputs {
        let identity = Identity::of_output(path).map_err(|error| cannot_write(path, &error))?;
        let Some(identity) = identity else { continue };
        if let Some((other, _)) = taken.iter().find(|(_, other)| *other == identity) {
            let place = if is_stdout(path) { "standard output".as_ref() } else { path };
            return Err(Failure::new(format!(
                "{other} and {flag} cannot both be {}",
                place.display()
            )));
        }
        taken.push((flag, identity));
    }
    Ok(())
}
