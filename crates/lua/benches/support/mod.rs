//! What both benchmarks need: the third-party programs, and where they are.

use std::path::{Path, PathBuf};

/// A program's inner iterations, and how often those are run.
pub(crate) type Size = (u32, u32);

/// Each program of Are-we-fast-yet, with its size for counting, which is a few million bytecodes, and
/// its size for timing.
pub(crate) const ARE_WE_FAST_YET: [(&str, Size, Size); 14] = [
    ("CD", (10, 7), (100, 2)),
    ("DeltaBlue", (500, 12), (3000, 20)),
    ("Bounce", (20, 1), (1500, 1)),
    ("Havlak", (1, 1), (15, 1)),
    ("Json", (4, 1), (100, 1)),
    ("List", (30, 1), (1500, 1)),
    ("Mandelbrot", (100, 1), (500, 2)),
    ("NBody", (3000, 1), (250_000, 1)),
    ("Permute", (15, 1), (1000, 1)),
    ("Queens", (20, 1), (1000, 1)),
    ("Richards", (1, 1), (30, 1)),
    ("Sieve", (30, 1), (3000, 1)),
    ("Storage", (15, 1), (300, 1)),
    ("Towers", (10, 1), (600, 1)),
];

#[derive(clap::Args)]
pub(crate) struct Common {
    /// The `benchmarks/Lua` directory of github.com/smarr/are-we-fast-yet
    #[arg(long, value_name = "DIR")]
    pub(crate) awfy: Option<PathBuf>,
    /// A checkout of github.com/mosmeh/lua-raytracer
    #[arg(long, value_name = "DIR")]
    pub(crate) ray: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    pub(crate) bench: bool,
}

/// Whether Debian's package of a program has put this under `/usr/share/lua`. Says so if not.
pub(crate) fn is_installed(program: &str, file: &str) -> bool {
    let exists = Path::new("/usr/share/lua").join(file).exists();
    if !exists {
        eprintln!("skipping {program}: Debian's package is not installed");
    }
    exists
}

pub(crate) fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
