//! Single values, types and constants, worded as in a function's listing.

use super::body::{BodyPrinter, Names};
use super::terms::Writer;
use crate::ir::{Const, Function, Module, Type, Value};

pub(crate) struct Wording<'a> {
    module: &'a Module,
    printer: BodyPrinter<'a>,
}

impl<'a> Wording<'a> {
    pub(crate) fn new(module: &'a Module, function: &'a Function) -> Self {
        let mut printer = BodyPrinter::new(function, Names::ByHandle);
        // Values get their names as the function is written.
        printer.write(&mut Writer::new(module), |_, writer, _| drop(writer.take()));
        Self { module, printer }
    }

    pub(crate) fn value(&self, value: Value) -> String {
        self.written(|writer| self.printer.value(writer, value))
    }

    pub(crate) fn ty(&self, ty: Type) -> String {
        self.written(|writer| writer.ty(ty))
    }

    pub(crate) fn constant(&self, constant: Const) -> String {
        self.written(|writer| writer.constant(constant))
    }

    fn written(&self, write: impl FnOnce(&mut Writer<'_>)) -> String {
        let mut writer = Writer::new(self.module);
        write(&mut writer);
        writer.take()
    }
}
