//! Finds the piece of syntax around a mutant that a switch can choose as a whole.

use std::collections::HashMap;
use std::ops::Range;

use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Arm, BinOp, Block, Expr, Pat, ReturnType, Signature, Type};

use crate::mutant::Genre;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Site {
    pub range: Range<usize>,
    pub shape: Shape,
}

/// Of two sites with one range, the earlier shape is the outer.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Shape {
    Body,
    /// The body of a function that returns `impl Iterator`, whose type a mutant changes.
    IteratorBody,
    Expression,
    /// The pattern of a match arm.
    Pattern,
    /// A condition with a `let`, which can be neither joined by `||` nor dropped.
    Binding,
}

/// The sites of one file, by the genre of their mutants and the offset where those start.
#[derive(Default)]
pub struct Sites(HashMap<(Genre, usize), Site>);

impl Sites {
    pub fn of(source: &str) -> syn::Result<Self> {
        let mut sites = Self::default();
        sites.visit_file(&syn::parse_file(source)?);
        Ok(sites)
    }

    pub fn get(&self, genre: Genre, start: usize) -> Option<&Site> {
        self.0.get(&(genre, start))
    }

    fn add(&mut self, genre: Genre, mutated: &impl Spanned, range: Range<usize>, shape: Shape) {
        self.0.insert((genre, bytes(mutated).start), Site { range, shape });
    }

    fn add_function(&mut self, signature: &Signature, body: &Block) {
        let (Some(first), Some(last)) = (body.stmts.first(), body.stmts.last()) else { return };
        let shape = match &signature.output {
            ReturnType::Type(_, ty) if matches!(**ty, Type::ImplTrait(_)) => Shape::IteratorBody,
            _ => Shape::Body,
        };
        self.add(Genre::FnValue, first, bytes(first).start..bytes(last).end, shape);
    }

    /// Another operator may group its neighbours differently, so the site is the whole `chain` of
    /// operators that no bracket divides.
    fn add_operators(&mut self, expr: &Expr, chain: &Range<usize>) {
        match expr {
            Expr::Binary(binary) => {
                self.add(Genre::BinaryOperator, &binary.op, chain.clone(), Shape::Expression);
                self.add_operators(&binary.left, chain);
                self.add_operators(&binary.right, chain);
            }
            Expr::Unary(unary) => {
                self.add(Genre::UnaryOperator, &unary.op, chain.clone(), Shape::Expression);
                self.add_operators(&unary.expr, chain);
            }
            _ => self.visit_expr(expr),
        }
    }

    fn add_conditions(&mut self, expr: &Expr) {
        match expr {
            Expr::Binary(binary) if matches!(binary.op, BinOp::And(_)) => {
                self.add(Genre::BinaryOperator, &binary.op, bytes(expr), Shape::Binding);
                self.add_conditions(&binary.left);
                self.add_conditions(&binary.right);
            }
            _ => self.visit_expr(expr),
        }
    }
}

impl Visit<'_> for Sites {
    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        self.add_function(&item.sig, &item.block);
        visit::visit_item_fn(self, item);
    }

    fn visit_impl_item_fn(&mut self, item: &syn::ImplItemFn) {
        self.add_function(&item.sig, &item.block);
        visit::visit_impl_item_fn(self, item);
    }

    fn visit_trait_item_fn(&mut self, item: &syn::TraitItemFn) {
        item.default.iter().for_each(|body| self.add_function(&item.sig, body));
        visit::visit_trait_item_fn(self, item);
    }

    fn visit_expr_match(&mut self, choice: &syn::ExprMatch) {
        // A guard turns an arm off, which keeps the match exhaustive only beside a plain `_`.
        if choice.arms.iter().any(|arm| matches!(arm.pat, Pat::Wild(_)) && arm.guard.is_none()) {
            for arm in &choice.arms {
                self.add(Genre::MatchArm, arm, bytes(&arm.pat), Shape::Pattern);
            }
        }
        visit::visit_expr_match(self, choice);
    }

    fn visit_arm(&mut self, arm: &Arm) {
        if let Some((_, guard)) = &arm.guard {
            let shape = if binds(guard) { Shape::Binding } else { Shape::Expression };
            self.add(Genre::MatchArmGuard, guard, bytes(guard), shape);
        }
        visit::visit_arm(self, arm);
    }

    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Binary(_) if binds(expr) => self.add_conditions(expr),
            // A dereference may be assigned to or borrowed, and a switch would make it a value.
            Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Deref(_)) => {
                self.visit_expr(&unary.expr)
            }
            Expr::Binary(_) | Expr::Unary(_) => self.add_operators(expr, &bytes(expr)),
            Expr::Struct(literal) => {
                for field in &literal.fields {
                    self.add(Genre::StructField, field, bytes(expr), Shape::Expression);
                }
                visit::visit_expr(self, expr);
            }
            _ => visit::visit_expr(self, expr),
        }
    }
}

fn bytes(syntax: &impl Spanned) -> Range<usize> {
    syntax.span().byte_range()
}

fn binds(condition: &Expr) -> bool {
    match condition {
        Expr::Let(_) => true,
        Expr::Binary(binary) => binds(&binary.left) || binds(&binary.right),
        _ => false,
    }
}
