//! Large and deep input on a small stack. `--ignored` runs it at full size, best with `--release`.

use std::fmt::Write;

use unheap::text;

use crate::settled;

fn straight_line(size: usize) -> String {
    let mut body = String::from("%0 = add 1, 2\n");
    (0..size).for_each(|step| writeln!(body, "%{} = add %{step}, 1", step + 1).unwrap());
    body + "return\n"
}

/// Written last block first, so that each value is used above its definition.
fn backward_chain(size: usize) -> String {
    let mut body = format!("%0 = add 1, 2\njump b1\nb{}:\nreturn\n", size + 1);
    for step in (1..=size).rev() {
        writeln!(body, "b{step}:\n%{step} = add %{}, 1\njump b{}", step - 1, step + 1).unwrap();
    }
    body
}

fn nested_loops(depth: usize) -> String {
    let mut body = String::from("jump head1\n");
    for level in 1..=depth {
        writeln!(body, "head{level}:\nbranch %c, head{}, done{level}", level + 1).unwrap();
        writeln!(body, "done{}:\njump head{level}", level + 1).unwrap();
    }
    body + &format!("head{0}:\njump done{0}\ndone1:\nreturn\n", depth + 1)
}

fn nested_objects(depth: usize) -> String {
    let mut body = String::from("exit before 1($0) where [\n");
    (0..depth).for_each(|level| {
        writeln!(body, "${level} = new Node {{ next = ${} }},", level + 1).unwrap()
    });
    body + &format!("${depth} = same null]\n")
}

fn chained_deltas(length: usize) -> String {
    let mut body = String::from("^0 = state before 0\n");
    for step in 0..length {
        writeln!(body, "^{} = state before 0 from ^{step} pending [s0 = {step}]", step + 1)
            .unwrap();
    }
    body + &format!("exit ^{length}\n")
}

fn round_trips(insts: usize) {
    let bodies = [
        (straight_line(insts), insts),
        (backward_chain(insts / 2), insts),
        (nested_loops(insts / 10), insts / 5),
        (nested_objects(insts / 10), 1),
        (chained_deltas(insts / 10), 1),
    ];
    let run = move || {
        for (body, least) in bodies {
            let head = "unheap 1\nlayout Node { next: ref immutable }\nfunc @f(%c: bool)";
            let module = text::parse(&format!("{head} {{\n{body}}}")).unwrap();
            assert!(settled(&module).lines().count() > least);
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn thirty_thousand_instructions() {
    round_trips(30_000);
}

#[test]
#[ignore = "takes minutes unoptimized"]
fn a_million_instructions() {
    round_trips(1_000_000);
}

/// Bodies in which each of `size` exits holds about `size` things, nearly all of them shared.
fn sharing_bodies(size: usize) -> Vec<String> {
    let each = |line: &dyn Fn(usize) -> String| (1..=size).map(line).collect::<String>();
    let odd_slots = each(&|it| format!("s{},", 2 * it + 1));
    let nodes = each(&|it| format!("${it} = new Node {{ next = ${} }},", it - 1));
    vec![
        // Two lists that grow by turns.
        "^a0 = state before 0 where [$0 = same null]\n^b0 = state before 0\n".to_owned()
            + &each(&|it| {
                let last = it - 1;
                format!(
                    "^a{it} = state before 0(${it}) from ^a{last} where [${it} = new Node {{ next = ${last} }}]
                     ^b{it} = state before 0 from ^b{last} pending [s{it} = {it}] where [${it} = same %c]
                     guard %c ^a{it}\nguard %c ^b{it}\n"
                )
            }),
        // Long and short prefixes of one list, by turns.
        format!("^all = state before 0 where [$0 = same null, {nodes}]\n")
            + &each(&|it| format!("guard %c before 0 where [^all[0..{}]]\n", 1 + it * 7919 % size)),
        // One list is shared, and the other never.
        format!("^all = state before 0 pending [{}]\n", each(&|it| format!("s{it} = $x,")))
            + &each(&|it| {
                format!("guard %c before 0 pending [^all[0..{size}]] where [$x = same {it}]\n")
            }),
        format!(
            "^odd = live [{odd_slots}]\n^more = live [s0, {odd_slots}]\n^read = slots(reads [{odd_slots}])\n"
        ) + &each(&|it| {
            format!("guard %c before {it} live ^odd\nhost look() slots ^read after 0 live ^more\n")
        }),
        format!("^caller = frame after 0({})\n", each(&|_| "%c, $x,".to_owned()))
            + &format!(
                "^wide = recipe new Row {{ length = {size} }} [{}]\n",
                each(&|_| "%c,".to_owned())
            )
            + &each(&|it| {
                format!("guard %c before 0 in ^caller where [$x = ^wide, $y = same {it}]\n")
            }),
    ]
}

/// Written out, each would take gigabytes, and reading or verifying it so would take many minutes.
#[test]
fn what_exits_share_is_printed_read_and_verified_once() {
    for body in sharing_bodies(12_000) {
        let source = format!(
            "unheap 1\nlayout Node {{ next: ref immutable }}\nlayout Row {{ items: [bool] }}
             host look() only writes [io]\nfunc @f(%c: bool) {{\n{body}return\n}}"
        );
        let printed = settled(&text::parse(&source).unwrap());
        assert!(printed.len() < 3 * source.len(), "{} from {}", printed.len(), source.len());
    }
}

#[test]
fn deep_brackets_are_refused() {
    for bracket in ["(", "[", "{", "any<"] {
        let source = format!("unheap 1\nglobal g: {}", bracket.repeat(100_000));
        assert_eq!(text::parse(&source).unwrap_err().location().line(), 2);
    }
}
