//! Machine code for an exit that is taken often.

use unheap::ir::{Module, verify};

use super::{Compiler, Emitted};
use crate::exit::CompiledExit;
use crate::lower::{Lowered, Purpose, lower};
use crate::{Code, Error, Host};

impl Compiler {
    /// Compiles the recovery of the exit with this id. From then on that exit builds its objects, changes
    /// counts and makes its pending stores through `host`'s own code for those instructions. Then it
    /// [resumes](Host::resume), or reaches [`Host::exit`] under the same id with only its frames left.
    ///
    /// `module` and `host` are as they were for `code`, but for added declarations. The code may be running.
    /// Gives `false` if the exit stays as it is: it follows a call, cannot be
    /// [expanded](unheap::recover::Tables::expand), would gain nothing, or has been compiled already.
    pub fn compile_exit(
        &mut self,
        module: &Module,
        code: &Code,
        id: u32,
        host: &mut dyn Host,
    ) -> Result<bool, Error> {
        let name = format!("{} (exit {id})", code.name);
        self.try_compile_exit(module, code, id, host, &name).map_err(|error| error.named(name))
    }

    fn try_compile_exit(
        &mut self,
        module: &Module,
        code: &Code,
        id: u32,
        host: &mut dyn Host,
        name: &str,
    ) -> Result<bool, Error> {
        if id as usize >= code.exit_count() {
            return Err(Error::new("the code has no such exit"));
        }
        let Some((state, inputs)) = code.exits.compilable(id) else { return Ok(false) };
        let types: Vec<_> = inputs.iter().map(|location| location.ty()).collect();
        let expanded = code.tables().expand(module, state, name, &types, host.failed_new_token());
        let expanded = expanded.map_err(Error::new)?;
        let Some(function) = expanded.map(Box::new) else { return Ok(false) };
        if self.isa.flags().enable_verifier() {
            verify(module, &function).map_err(Error::new)?;
        }

        self.analyses.compute(&function);
        let (emit, analyses, isa) = self.start_function(module, &function, None, 4);
        let purpose = Purpose::Exit { id, inputs: &inputs };
        let Lowered { emit, exits, bare_exits, maps } = lower(emit, host, analyses, purpose)?;
        let callees = emit.finalize(isa);
        let built = self.take_built();
        if function.inst_count() == 1 && exits.len() == 1 {
            return Ok(false);
        }
        let name = name.to_owned();
        let emitted =
            Emitted { name, function: built, signature: None, exits, bare_exits, callees, maps };
        let compiled = CompiledExit { code: self.try_finish(emitted)?, _function: function };
        Ok(code.exits.install(id, compiled))
    }
}
