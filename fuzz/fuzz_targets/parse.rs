//! Any bytes get a placed error, or a module that prints to a fixed point.

#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use unheap::repro::Directives;
use unheap::text;

fuzz_target!(|data: &[u8]| {
    let Ok(source) = std::str::from_utf8(data) else { return };
    let check_place = |error: text::Error| {
        assert!(source.get(error.location().range()).is_some(), "{error} is outside the text");
    };
    let Ok((module, map)) = text::parse_with_map(source).map_err(check_place) else { return };
    let _ = Directives::parse(&module, &map).map_err(check_place);
    let bodies = module.funcs().filter_map(|func| module.body(func));
    for printed in
        bodies.map(|body| text::print_function(&module, body)).chain([text::print(&module)])
    {
        unheap_fuzz::assert_fixed_point(&printed);
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match seed % 2 {
        0 => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
        _ => unheap_fuzz::mutate(data, size, max_size, seed, 1),
    }
});
