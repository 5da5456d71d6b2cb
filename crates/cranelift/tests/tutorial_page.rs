//! The tutorial's page quotes its example.

#[test]
fn every_snippet_is_in_the_example() {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let source = unindented(include_str!("../examples/tutorial.rs"));
    let blocks = include_str!("../../../docs/tutorial.md").split("```rs\n").skip(1);
    let snippets: Vec<_> =
        blocks.map(|rest| unindented(rest.split("```").next().unwrap())).collect();
    assert!(!snippets.is_empty());
    for snippet in snippets {
        assert!(source.contains(&snippet), "the example lacks this snippet:\n{snippet}");
    }
}
