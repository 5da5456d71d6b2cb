//! What a host's lowering gets, and what it gives back.

use std::fmt;

use unheap::ir::{Function, Module};
#[cfg(feature = "schema")]
use unheap_cranelift::schema::{Compiled, Engine, Vm};
use unheap_cranelift::{Code, Compiler, Emitted, Host, Link};

use crate::language::{Error, Language};
use crate::tools::BackEnd;
use crate::watch::Validity;

/// A unit's IR after the passes.
#[derive(Debug)]
pub struct Optimized<'a> {
    pub(crate) module: Module,
    pub(crate) function: Function,
    pub(crate) back_end: &'a mut BackEnd,
    pub(crate) validity: &'a Validity,
}

impl Optimized<'_> {
    /// The declarations.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The function. Unless [`Options::hot`](crate::Options::hot) is set, it has the kit's meters:
    /// `load_raw` and `store_raw` at constant addresses, which the host must lower as they are.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// The kit's compiler, for a host's routines. It is made when it is first needed.
    pub fn compiler(&mut self) -> Result<&mut Compiler, Error> {
        self.back_end.compiler()
    }

    /// The address of a flag that becomes true when the unit is invalidated, for
    /// [`Host::is_invalidated`] and [`Host::holds`]. It lives as long as the unit.
    pub fn invalidated_flag(&self) -> *const bool {
        self.validity.is_invalidated.as_ptr()
    }

    /// The link through which machine code calls a function, which need not have code yet. `make` runs
    /// only for the first call of each function. From then on the kit keeps the link set to the
    /// [code](Language::linkable) of [`Entry::Call`](crate::Entry::Call), whenever there is any.
    pub fn link<L: Language>(
        &mut self,
        callee: &crate::function::Function<L>,
        make: impl FnOnce(&mut Compiler) -> Result<Link, unheap_cranelift::Error>,
    ) -> Result<Link, Error> {
        if let Some(link) = callee.link.get() {
            return Ok(link.clone());
        }
        let link = make(self.back_end.compiler()?)?;
        callee.link.get_or_init(|| link.clone());
        callee.update_link();
        Ok(link)
    }

    /// Lowers the function with the host's own lowering.
    pub fn emit(&mut self, host: &mut dyn Host) -> Result<Pending<Code>, Error> {
        let emitted = self.back_end.compiler()?.emit(&self.module, &self.function, host)?;
        Ok(Pending(Stage::Emitted(Box::new(emitted), Box::new(|code| code))))
    }

    /// Lowers the function as a schema has described the host.
    #[cfg(feature = "schema")]
    pub fn emit_with<V: Vm>(&mut self, engine: &Engine<V>) -> Result<Pending<Compiled<V>>, Error> {
        let compiler = self.back_end.compiler()?;
        let (emitted, wrap) = engine.emit(&self.module, self.function.clone(), compiler)?;
        Ok(Pending(Stage::Emitted(Box::new(emitted), Box::new(wrap))))
    }
}

/// Code for which Cranelift may have yet to run, perhaps on the compiler thread.
pub struct Pending<T>(pub(crate) Stage<T>);

pub(crate) enum Stage<T> {
    Ready(T),
    Emitted(Box<Emitted>, Box<dyn FnOnce(Code) -> T>),
}

impl<T: 'static> Pending<T> {
    /// Code that needs nothing of Cranelift.
    pub fn ready(code: T) -> Self {
        Self(Stage::Ready(code))
    }

    /// Wraps the code once it exists. `wrap` runs on the host's thread, and only if the unit is
    /// still valid.
    pub fn map<U>(self, wrap: impl FnOnce(T) -> U + 'static) -> Pending<U> {
        Pending(match self.0 {
            Stage::Ready(code) => Stage::Ready(wrap(code)),
            Stage::Emitted(emitted, inner) => {
                Stage::Emitted(emitted, Box::new(|code| wrap(inner(code))))
            }
        })
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Pending").finish_non_exhaustive()
    }
}
