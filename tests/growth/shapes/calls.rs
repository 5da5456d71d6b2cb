//! Modules of many functions.

use super::{each, main_of};

shapes![call_chain];

/// Functions that each make a node, guard, and hand the node to the next.
fn call_chain(n: usize) -> String {
    let links = each(n, |callee| {
        let i = callee + 1;
        format!(
            "func @f{i}(%given: ref<Node>, %x: i64) -> i64 {{
              %node = new Node
              %v = load Node.v %given
              store Node.v %node, %v
              %rare = eq %x, -{i}
              guard_not %rare before {i}(%node, %given)
              %result = call @f{callee}(%node, %x) after {i}(%node, %given)
              return %result
            }}"
        )
    });
    let main =
        format!("%given = new Node\n %result = call @f{n}(%given, %x) after 0\n return %result");
    format!(
        "func @f0(%given: ref<Node>, %x: i64) -> i64 {{\n %v = load Node.v %given\n return %v\n}}
        {links}{}",
        main_of(&main)
    )
}
