//! A compile costs what its function costs, and a snapshot little, however much a module declares.

use libtest_mimic::{Failed, Trial};
use unheap::ir::{FieldDecl, FuncDecl, LayoutDecl, Module, Type, verify};
use unheap::passes::{Optimizer, Pipeline};
use unheap::recover::Tables;
use unheap::text;

use crate::memory::{Usage, measure};
use crate::scale;
use crate::workloads::crowded::Crowded;

pub(crate) fn trials() -> [Trial; 2] {
    [
        Trial::test("memory::compile_in_a_crowded_module", compile_in_a_crowded_module),
        Trial::test("memory::snapshot_of_a_crowded_module", snapshot_of_a_crowded_module),
    ]
}

fn compile_in_a_crowded_module() -> Result<(), Failed> {
    let [(alone, bytes_alone), (among, bytes_among)] = [0, 2_000 * scale()].map(|count| {
        let (crowded, pipeline) = (Crowded::new(count), Pipeline::default());
        measure(Usage::NONE, || {
            // A new optimizer has no tables to reuse, so one that is sized by the module shows.
            let function = crowded.compile(&mut Optimizer::default(), &pipeline);
            verify(&crowded.module, &function).unwrap();
            Tables::new(&crowded.module, &function);
            text::print_function(&crowded.module, &function)
        })
    });
    assert_eq!(alone, among);
    let (alone, among) = (bytes_alone.allocated, bytes_among.allocated);
    assert!(among <= alone + alone / 20, "{among} bytes against {alone}");
    Ok(())
}

fn snapshot_of_a_crowded_module() -> Result<(), Failed> {
    let (Crowded { mut module, main }, built) =
        measure(Usage::NONE, || Crowded::new(4_000 * scale()));
    let (shape, before) = (module.find_layout("Shape").unwrap(), text::print(&module));
    let (snapshot, used) = measure(Usage::NONE, || {
        let snapshot = module.clone();
        let layout =
            module.add_layout(LayoutDecl::new("New").with_parent(shape).changing()).unwrap();
        module.add_field(layout, FieldDecl::new("v", Type::I64)).unwrap();
        module.add_func(FuncDecl::new("new", &[], &[])).unwrap();
        module.take_body(module.find_func("f0").unwrap()).unwrap();
        module.define(main).unwrap();
        snapshot
    });
    assert!(used.allocated < built.peak / 200, "{} bytes of {}", used.allocated, built.peak);
    assert!(module.find_layout("New").is_some() && snapshot.find_layout("New").is_none());
    let print_elsewhere = |module: Module| std::thread::spawn(move || text::print(&module)).join();
    assert!(print_elsewhere(snapshot).unwrap() == before);
    Ok(())
}
