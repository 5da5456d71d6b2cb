//! Counts machine instructions, since time can be quadratic where memory is not.
//!
//! Valgrind is slow to start, so one copy of this program runs under it and serves all the tests.
//! A request is a line with a pipeline and a length, then that many bytes of IR. The reply is a line
//! with the two counts of a [`Cost`].

use std::io::{BufRead, BufReader, Read, Write, stdin};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use unheap::text;

use crate::builder;
use crate::limits::Cost;

const SERVE: &str = "--count-instructions";

/// Whether the tests that need valgrind run. With `UNHEAP_REQUIRE_TOOLS` they do, and fail without it.
pub(crate) fn can_count() -> bool {
    static INSTALLED: LazyLock<bool> =
        LazyLock::new(|| Command::new("valgrind").arg("--version").output().is_ok());
    std::env::var_os("UNHEAP_REQUIRE_TOOLS").is_some() || *INSTALLED
}

/// The cost of a pipeline on a module. Remarks are on, since they only add to it, and printing is left
/// out of both counts to save time.
///
/// In place of a pipeline, [`builder::JOB`] counts the builder on the program that the input names.
pub(crate) fn count(input: &str, pipeline: &str) -> Cost {
    static IDLE: Mutex<Option<Child>> = Mutex::new(None);
    // A process that fails is not put back, so the next test starts another.
    let mut idle = IDLE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut server = idle.take().unwrap_or_else(start);
    write!(server.stdin.as_mut().unwrap(), "{pipeline} {}\n{input}", input.len()).unwrap();
    let mut reply = String::new();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut reply).unwrap();
    let (optimized, plain) = reply.trim().split_once(' ').expect("the counting process failed");
    *idle = Some(server);
    Cost { optimized: optimized.parse().unwrap(), plain: plain.parse().unwrap(), size: input.len() }
}

/// Where the counts go that a test process asks for.
fn counts_file(test_process: u32) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("growth-{test_process}.cachegrind"))
}

fn start() -> Child {
    // Without symbols, valgrind writes one total in place of a count for every line.
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("growth-stripped");
    let this = std::env::current_exe().unwrap();
    let stripped = Command::new("strip").arg(this).arg("-o").arg(&program).status();
    assert!(stripped.expect("install binutils").success());
    Command::new("valgrind")
        .args(["--tool=cachegrind", "--cache-sim=no", "--log-file=/dev/null"])
        .arg(format!("--cachegrind-out-file={}", counts_file(std::process::id()).display()))
        .arg(program)
        .arg(SERVE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("install valgrind")
}

pub(crate) fn is_counting_process() -> bool {
    std::env::args().any(|argument| argument == SERVE)
}

/// Answers requests until the test process ends.
pub(crate) fn serve() {
    let mut header = String::new();
    while stdin().read_line(&mut header).unwrap() > 0 {
        let (job, length) = header.trim().split_once(' ').unwrap();
        let mut input = String::new();
        stdin().take(length.parse().unwrap()).read_to_string(&mut input).unwrap();
        let (start, mut halfway) = (executed(), 0);
        if job == builder::JOB {
            builder::build(&input, || halfway = executed());
        } else {
            let mut module = text::parse(&input).unwrap_or_else(|error| panic!("{error}"));
            halfway = executed();
            crate::optimize(&mut module, &crate::quadratic::pipeline_named(job), true);
        }
        println!("{} {}", executed() - start, halfway - start);
        header.clear();
    }
}

/// The instructions that this process has executed. Valgrind reports only when a process ends, so a
/// copy is forked off to end at once.
fn executed() -> u64 {
    // SAFETY: the process has one thread, and the copy does nothing but exit.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            copy => assert_eq!(libc::waitpid(copy, std::ptr::null_mut(), 0), copy),
        }
    }
    let counts = std::fs::read_to_string(counts_file(std::os::unix::process::parent_id())).unwrap();
    counts.rsplit_once("summary:").expect("a total").1.trim().parse().unwrap()
}
