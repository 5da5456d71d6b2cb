//! The tutorial's page. Its example has tests of its own.

const INTERPRETER: &str = include_str!("../../examples/toy/main.rs");
const JIT: &str = include_str!("../../examples/toy/jit.rs");

#[test]
fn every_snippet_of_the_tutorial_is_in_its_example() {
    let unindented = |text: &str| Vec::from_iter(text.lines().map(str::trim)).join("\n");
    let source = unindented(&[INTERPRETER, JIT].concat());
    let page = include_str!("../../../../docs/tutorial.md");
    let snippets =
        Vec::from_iter(page.split("```rs\n").skip(1).flat_map(|it| it.split("```").next()));
    assert!(snippets.len() > 8);
    for snippet in snippets {
        assert!(source.contains(&unindented(snippet)), "the example lacks:\n{snippet}");
    }
}

#[test]
fn the_jit_adds_at_most_300_lines() {
    let in_interpreter = INTERPRETER.lines().filter(|line| line.contains("jit"));
    // Three more have no such word: a `return`, its brace, and an attribute.
    assert!(JIT.lines().count() + in_interpreter.count() + 3 <= 300);
}
