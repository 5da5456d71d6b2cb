//! How code is packed into pages and freed.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use unheap_cranelift::{Code, Compiler, Options, Word};

use super::calls::{added, around};
use super::run;

const PAGE: usize = 4096;

fn compiler() -> Compiler {
    Compiler::new(Options::new().with_verify(false)).unwrap()
}

fn constant(compiler: &mut Compiler, result: u64) -> Code {
    around(compiler, 0, |_, _| Word::wide(result))
}

fn pages(codes: &[Code]) -> HashSet<usize> {
    codes.iter().map(|code| code.bytes().as_ptr().addr() / PAGE).collect()
}

/// The permissions of each mapping that holds some of this code.
fn mappings(codes: &[Code]) -> Vec<String> {
    let (maps, pages) = (std::fs::read_to_string("/proc/self/maps").unwrap(), pages(codes));
    let holding = maps.lines().filter_map(|line| {
        let mut fields = line.split([' ', '-']).map(|it| usize::from_str_radix(it, 16));
        let range = fields.next()?.ok()? / PAGE..fields.next()?.ok()? / PAGE;
        pages.iter().any(|page| range.contains(page)).then_some(line.split(' ').nth(1)?.to_owned())
    });
    holding.collect()
}

#[test]
fn small_functions_share_pages_that_are_never_writable_and_gaps_are_reused() {
    let mut compiler = compiler();
    let mut codes: Vec<_> = (0..1200).map(|result| constant(&mut compiler, result)).collect();
    let used = pages(&codes);
    assert!(used.len() <= 20, "{} pages", used.len());
    let mappings = mappings(&codes);
    assert!(mappings.len() <= 6 && mappings.iter().all(|it| it == "r-xp"), "{mappings:?}");

    for (result, code) in (0..).zip(&mut codes).step_by(2) {
        *code = constant(&mut compiler, result);
    }
    assert!(pages(&codes).len() <= used.len() + 10);
    drop(compiler);
    for (result, code) in (0..).zip(&codes) {
        assert_eq!(run(code, 0)[0], result);
    }
}

#[test]
fn a_page_goes_back_to_the_system_when_its_last_function_is_dropped() {
    let mut compiler = compiler();
    let mut codes: Vec<_> = (0..300).map(|result| constant(&mut compiler, result)).collect();
    let middle = codes[150].bytes().as_ptr().addr() / PAGE * PAGE;
    let is_resident = || {
        let mut flags = 0;
        // SAFETY: one byte takes the answer for one page.
        assert_eq!(unsafe { libc::mincore(middle as *mut _, PAGE, &mut flags) }, 0);
        flags & 1 == 1
    };
    assert!(is_resident());
    codes.drain(1..299);
    assert!(!is_resident());
    assert_eq!([run(&codes[0], 0)[0], run(&codes[1], 0)[0]], [0, 299]);
}

#[test]
fn code_keeps_running_while_its_neighbours_come_and_go() {
    let (mut compiler, is_done) = (compiler(), AtomicBool::new(false));
    let running = constant(&mut compiler, 7);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert_eq!(run(&running, 0)[0], 7);
            }
        });
        let mut sharing = 0;
        for round in 0..300 {
            let neighbour = around(&mut compiler, round % 3, |_, word| word);
            let page = |code: &Code| code.bytes().as_ptr().addr() / PAGE;
            let is_right = run(&neighbour, 1)[0] == 1 + added(round % 3);
            sharing += usize::from(is_right && page(&neighbour) == page(&running));
        }
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(sharing, 300);
    });
}
