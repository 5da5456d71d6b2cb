//! The pages that quote examples, which have tests of their own.

const INTERPRETER: &str = include_str!("../../examples/toy/main.rs");
const JIT: &str = include_str!("../../examples/toy/jit.rs");

fn assert_quotes(page: &str, source: &str) {
    let unindented = |text: &str| Vec::from_iter(text.lines().map(str::trim)).join("\n");
    let source = unindented(source);
    let snippets =
        Vec::from_iter(page.split("```rs\n").skip(1).flat_map(|it| it.split("```").next()));
    assert!(snippets.len() > 1);
    for snippet in snippets {
        assert!(source.contains(&unindented(snippet)), "the example lacks:\n{snippet}");
    }
}

#[test]
fn every_snippet_of_the_tutorial_is_in_its_example() {
    assert_quotes(include_str!("../../../../docs/tutorial.md"), &[INTERPRETER, JIT].concat());
}

#[test]
fn every_snippet_on_catalogs_is_in_the_test_language() {
    assert_quotes(
        include_str!("../../../../docs/catalog.md"),
        include_str!("registers/machine.rs"),
    );
}

#[test]
fn the_jit_adds_at_most_300_lines() {
    let in_interpreter = INTERPRETER.lines().filter(|line| line.contains("jit"));
    // Three more have no such word: a `return`, its brace, and an attribute.
    assert!(JIT.lines().count() + in_interpreter.count() + 3 <= 300);
}
