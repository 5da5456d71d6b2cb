//! The pages of the manual that quote examples.

fn assert_quotes(page: &str, examples: &[&str]) {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let blocks = page.split("```rs\n").skip(1);
    let snippets: Vec<_> =
        blocks.map(|rest| unindented(rest.split("```").next().unwrap())).collect();
    assert!(!snippets.is_empty());
    for snippet in snippets {
        let is_quoted = examples.iter().any(|example| unindented(example).contains(&snippet));
        assert!(is_quoted, "no example has this snippet:\n{snippet}");
    }
}

#[test]
fn every_snippet_on_memory_is_in_one_of_the_hosts() {
    let hosts = [
        include_str!("../examples/counting.rs"),
        include_str!("../examples/tracing.rs"),
        include_str!("../examples/moving.rs"),
        include_str!("../examples/common/collected.rs"),
    ];
    assert_quotes(include_str!("../../../docs/memory.md"), &hosts);
}

#[test]
fn every_snippet_of_the_worked_host_is_in_its_example() {
    let example = include_str!("../examples/own_host.rs");
    assert_quotes(include_str!("../../../docs/own-host.md"), &[example]);
}
