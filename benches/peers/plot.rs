//! Compile time against size on logarithmic axes, a panel for each family, as SVG.

use std::fmt::Write;

use crate::support::short;
use crate::{CONTESTANTS, Row};

const COLOURS: [&str; 3] = ["#0b62a4", "#d1495b", "#8a7a1e"];
const COLUMNS: usize = 3;
/// A panel with its margins, and the part of it that is plotted.
const CELL: (f64, f64) = (290.0, 240.0);
const AREA: (f64, f64) = (200.0, 170.0);
/// One for each power of ten, from 10,000 nanoseconds.
const TIMES: [&str; 8] = ["10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"];

pub(crate) fn draw(rows: &[Row]) -> String {
    let panels: Vec<&[Row]> = rows.chunk_by(|left, right| left.family == right.family).collect();
    let (width, height) =
        (CELL.0 * COLUMNS as f64, 40.0 + CELL.1 * panels.len().div_ceil(COLUMNS) as f64);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="11">
<rect width="100%" height="100%" fill="white"/>
<text x="20" y="24" font-size="13">Time against instructions</text>
"#
    );
    for (index, (name, colour)) in CONTESTANTS.iter().zip(COLOURS).enumerate() {
        let x = 300 + 170 * index;
        writeln!(svg, r#"<text x="{x}" y="24" font-size="13" fill="{colour}">● {name}</text>"#)
            .unwrap();
    }
    for (index, rows) in panels.into_iter().enumerate() {
        let (x, y) =
            (65.0 + CELL.0 * (index % COLUMNS) as f64, 70.0 + CELL.1 * (index / COLUMNS) as f64);
        writeln!(svg, "<g transform=\"translate({x} {y})\">\n{}</g>", panel(rows)).unwrap();
    }
    svg + "</svg>\n"
}

fn panel(rows: &[Row]) -> String {
    let decades = |row: &Row| (row.size as f64 / rows[0].size as f64).log10();
    let x_of = |row: &Row| AREA.0 * decades(row) / decades(&rows[rows.len() - 1]);
    let y_of = |power: f64| AREA.1 * (1.0 - (power - 4.0) / (TIMES.len() - 1) as f64);
    let mut svg = format!(
        "<text y=\"-10\" font-size=\"13\" font-weight=\"bold\">{}</text>\n",
        rows[0].family
    );
    for (index, label) in TIMES.iter().enumerate() {
        let y = y_of(4.0 + index as f64);
        writeln!(svg, r##"<path d="M0 {y:.1}H{}" stroke="#ddd"/>"##, AREA.0).unwrap();
        writeln!(svg, r#"<text x="-8" y="{:.1}" text-anchor="end">{label}</text>"#, y + 4.0)
            .unwrap();
    }
    for row in rows {
        let (x, y, label) = (x_of(row), AREA.1 + 18.0, short(row.size));
        writeln!(svg, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#).unwrap();
    }
    for (index, colour) in COLOURS.iter().enumerate() {
        let mut points = String::new();
        for (row, time) in rows.iter().filter_map(|row| Some((row, row.times[index]?))) {
            let (x, y) = (x_of(row), y_of((time * row.size as f64).log10()));
            writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#).unwrap();
            write!(points, "{x:.1},{y:.1} ").unwrap();
        }
        writeln!(
            svg,
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        )
        .unwrap();
    }
    svg
}
