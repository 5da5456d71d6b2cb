//! Prints the table of `docs/passes/insert_counts.md`.

mod measure;

use measure::{Row, measure};

fn main() {
    let mut rows = measure(1000);
    let sum = |column: fn(&Row) -> u64| rows.iter().map(column).sum();
    let all = Row {
        name: "all".to_owned(),
        allocations: sum(|row| row.allocations),
        unoptimized: sum(|row| row.unoptimized),
        naive: sum(|row| row.naive),
        placed: sum(|row| row.placed),
    };
    rows.push(all);
    println!(
        "| Program | Objects | Naive, as written | Naive, optimized | `insert_counts` | Share |"
    );
    println!("|---|---|---|---|---|---|");
    for Row { name, allocations, unoptimized, naive, placed } in rows {
        let share = 100.0 * placed as f64 / naive as f64;
        println!("| {name} | {allocations} | {unoptimized} | {naive} | {placed} | {share:.0}% |");
    }
}
