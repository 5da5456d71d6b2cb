//! Rewrites a file so that it holds all its mutants, each behind a switch.
//!
//! ```text
//! a < b    becomes    (if !(on(7) | on(8)) { a < b } else if on(7) { a <= b } else { a > b })
//! ```
//!
//! Text is only inserted. A mutated copy has no switches in it, as only one mutant is on at a time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};

use crate::mutant::{Mutant, Verdict};
use crate::sites::{Shape, Site, Sites};

/// Whom to blame if the compiler refuses a piece of inserted text.
#[derive(Clone)]
pub enum Origin {
    Mutant(usize),
    Switch(Vec<usize>),
}

#[derive(Default)]
pub struct Schema {
    pub text: String,
    origins: Vec<(Range<usize>, Origin)>,
}

type Pieces = Vec<(String, Origin)>;

impl Schema {
    /// The schema of `file`. Gives a verdict to those of its mutants that cannot be written.
    pub fn new(file: &str, source: &str, mutants: &mut [Mutant]) -> Result<Self> {
        let sites = Sites::of(source).with_context(|| format!("cannot parse {file}"))?;
        let mut variants: HashMap<&Site, Vec<(usize, String)>> = HashMap::new();
        for (id, mutant) in mutants.iter_mut().enumerate() {
            if mutant.file != file || !mutant.has_switch() {
                continue;
            }
            match sites.get(mutant.genre, mutant.range(source).start) {
                None => mutant.verdict = Verdict::Unswitchable,
                Some(site) => match mutated(site, source, mutant) {
                    None => mutant.verdict = Verdict::Unviable,
                    Some(text) => variants.entry(site).or_default().push((id, text)),
                },
            }
        }

        let mut variants: Vec<_> = variants.into_iter().collect();
        variants.sort_by_key(|(site, _)| (site.range.start, Reverse(site.range.end), site.shape));
        let (mut insertions, mut openings) = (Vec::new(), Vec::new());
        for (site, variants) in variants {
            let (before, after) = switch(site.shape, variants);
            openings.push((site.range.start, before));
            insertions.push((site.range.end, after));
        }
        // At one offset, inner sites close first and outer ones open first.
        insertions.reverse();
        insertions.extend(openings);
        insertions.sort_by_key(|insertion| insertion.0);

        let (mut schema, mut copied) = (Self::default(), 0);
        for (offset, pieces) in insertions {
            schema.text += &source[copied..offset];
            copied = offset;
            for (text, origin) in pieces {
                schema.origins.push((schema.text.len()..schema.text.len() + text.len(), origin));
                schema.text += &text;
            }
        }
        schema.text += &source[copied..];
        Ok(schema)
    }

    pub fn origin(&self, offset: usize) -> Option<&Origin> {
        self.origins.iter().find(|(range, _)| range.contains(&offset)).map(|(_, origin)| origin)
    }

    /// The mutant that ends a few lines before `offset`, if any does.
    pub fn mutant_before(&self, offset: usize) -> Option<usize> {
        self.origins.iter().rev().find_map(|(range, origin)| match origin {
            Origin::Mutant(id) if (range.end..range.end + 400).contains(&offset) => Some(*id),
            _ => None,
        })
    }
}

/// The site as the mutant has it, unless that is not Rust.
fn mutated(site: &Site, source: &str, mutant: &Mutant) -> Option<String> {
    match site.shape {
        Shape::Binding => None,
        Shape::Pattern => Some(String::new()),
        Shape::Body | Shape::IteratorBody | Shape::Expression => {
            let range = mutant.range(source);
            let (before, after) = (site.range.start..range.start, range.end..site.range.end);
            let text = format!("{} {} {}", &source[before], mutant.replacement, &source[after]);
            syn::parse_str::<syn::Expr>(&text).is_ok().then_some(text)
        }
    }
}

/// What goes before a site, and what goes after it.
fn switch(shape: Shape, variants: Vec<(usize, String)>) -> (Pieces, Pieces) {
    let ids: Vec<_> = variants.iter().map(|variant| variant.0).collect();
    let glue = |text: &str| (text.to_owned(), Origin::Switch(ids.clone()));
    let on = |id: &usize| format!("crate::switch::on({id})");
    let any = ids.iter().map(on).collect::<Vec<_>>().join(" | ");
    let branches = |keyword: &str, open: &str, close: &str| -> Pieces {
        let branch = |(id, text): &(usize, String)| {
            let body = format!("{{ {open}{text}{close} }}");
            [glue(&format!(" {keyword} {} ", on(id))), (body, Origin::Mutant(*id))]
        };
        variants.iter().flat_map(branch).collect()
    };
    match shape {
        Shape::Body => (branches("if", "return ", ";"), vec![]),
        Shape::IteratorBody => {
            let mut before = branches("if", "return crate::switch::items(None, (", ").collect());");
            before.push(glue("crate::switch::items(Some({"));
            (before, vec![glue("}), Vec::new())")])
        }
        Shape::Expression => {
            let mut after = vec![glue("}")];
            after.extend(branches("else if", "", ""));
            after.push(glue(" else { unreachable!() })"));
            (vec![glue(&format!("(if !({any}) {{"))], after)
        }
        Shape::Pattern => (vec![], vec![glue(&format!(" if !{any}"))]),
        Shape::Binding => unreachable!("no mutant of a binding compiles"),
    }
}
