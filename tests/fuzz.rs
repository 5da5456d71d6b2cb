//! A seeded slice of fuzzing.
//!
//! `UNHEAP_PASSES` names a pipeline to fuzz in place of all passes, and `UNHEAP_SEED` and
//! `UNHEAP_COUNT` say which programs and how many.

use unheap::fuzz::Fuzzer;

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} cannot be `{text}`")))
}

#[test]
fn passes_keep_the_behaviour_of_generated_programs() {
    let fuzzer = setting("UNHEAP_PASSES").into_iter().fold(Fuzzer::new(), Fuzzer::with_pipeline);
    let first = setting("UNHEAP_SEED").unwrap_or(0);
    let findings = fuzzer.run(first..first + setting("UNHEAP_COUNT").unwrap_or(1000));
    println!("{findings}");
    if let Some(failure) = findings.failures().first() {
        panic!("\n{failure}");
    }
    let coverage = findings.coverage();
    assert!(
        coverage.undefined() * 20 <= coverage.complete(),
        "too few runs are defined: {coverage}"
    );
}
