//! Stand-ins, in `consumers.koto`, for the native functions that consume an iterator.
//!
//! Their loops are compiled, inlined and resumed like any other. Each call in a script gets a copy of
//! its own, so that it has a profile of its own.

use std::mem::take;
use std::rc::Weak;

use koto_runtime::{Result, hook, prelude::*};

use crate::objects::Kind;
use crate::values::length;
use crate::world::World;

/// A call in a cold function reports its work to the ledger each time that it has been given this many values.
const BATCH: usize = 1024;
/// A call with this much work at once, counted in arrivals, gets its stand-in without asking the ledger.
const MUCH_WORK: usize = 25_000;

/// The name, the least and the most arguments after the iterator, and whether the last is called.
const CONSUMERS: [(&str, usize, usize, bool); 11] = [
    ("sum", 0, 1, false),
    ("product", 0, 1, false),
    ("count", 0, 0, false),
    ("fold", 2, 2, true),
    ("to_list", 0, 0, false),
    ("to_tuple", 0, 0, false),
    ("find", 1, 1, true),
    ("any", 1, 1, true),
    ("all", 1, 1, true),
    ("min", 0, 0, false),
    ("max", 0, 0, false),
];

/// Whether a stand-in calls its last argument. `None` if none takes `count` arguments after the iterator.
pub fn calls_last(name: &str, count: usize) -> Option<bool> {
    CONSUMERS.iter().find(|it| it.0 == name && (it.1..=it.2).contains(&count)).map(|it| it.3)
}

/// Replaces the consumers in the core library. Each calls the original where a stand-in would not pay.
pub fn install(vm: &KotoVm, world: &Weak<World>) {
    let Some(KValue::Map(module)) = vm.prelude().get("iterator") else { return };
    for (name, ..) in CONSUMERS {
        let Some(KValue::NativeFunction(original)) = module.get(name) else { continue };
        let world = world.clone();
        module.add_fn(name, move |call| {
            let stand_in = world.upgrade().and_then(|world| stand_in(&world, call, name));
            let Some((function, mut values)) = stand_in else { return (original.function)(call) };
            values[0] = call.vm.make_iterator(values[0].clone())?.into();
            call.vm.call_function(function, &values[..])
        });
    }
}

/// The stand-in for a call and its arguments, if one would pay.
fn stand_in(
    world: &World,
    call: &CallContext,
    name: &'static str,
) -> Option<(KValue, Vec<KValue>)> {
    let (iterable, rest) = call.instance_and_args(KValue::is_iterable, "").ok()?;
    let (size, calls_last) = (length(iterable)?, calls_last(name, rest.len())?);
    let fits = !calls_last || rest.last()?.is_callable();
    // A native function gets through a value several times as fast as the VM makes a trip.
    (fits && !world.is_dormant(call.vm, size / 4)).then_some(())?;
    let (chunk, ip, _) = call.vm.position();
    let (function, _) = world.locate(chunk, ip);
    let mut consumers = function.source().consumers.borrow_mut();
    let (given, copy) = consumers.entry((ip, name)).or_default();
    *given = given.saturating_add(size);
    (*given >= BATCH || function.is_warm()).then_some(())?;
    let shape = if let KValue::Iterator(_) = iterable { world.shape(iterable)? } else { [].into() };
    // Without a function of the script's to inline, there is a twentieth as much to gain.
    let calls = calls_last || shape.iter().any(|kind| matches!(kind, Kind::Function(_)));
    let work = take(given) / if calls { 4 } else { 80 };
    (work >= MUCH_WORK || function.count_cold(work as u32).is_none()).then(|| function.warm())?;
    let copy = copy.get_or_insert_with(|| compile(world, call.vm, name).expect("it is valid"));
    Some((copy.clone(), [iterable].into_iter().chain(rest).cloned().collect()))
}

fn compile(world: &World, vm: &KotoVm, name: &str) -> Result<KValue> {
    let (mut vm, helpers) = (vm.spawn_shared_vm(), KMap::new());
    for (_, name, native) in
        world.natives.values().filter(|it| it.1 == "push".into() || it.1 == "each".into())
    {
        helpers.insert(name.clone(), native.clone());
    }
    helpers.add_fn("freeze", |call| {
        let [KValue::List(list)] = call.args() else { unreachable!("a stand-in passes a list") };
        Ok(KTuple::from(take(&mut *list.data_mut()).into_vec()).into())
    });
    let expected = "a Bool to be returned from the predicate";
    helpers.add_fn("refuse", |call| unexpected_type(expected, &call.args()[0]));
    helpers.add_fn("refuse_order", |call| {
        let found = call.args()[0].type_as_string();
        runtime_error!("Expected Bool from '<' comparison, found '{found}'")
    });
    *vm.exports_mut() = helpers;

    let source = include_str!("consumers.koto").split("\n\n").find(|it| it.starts_with(name));
    let (source, path) = (source.expect("each has a paragraph"), Some(hook::HIDDEN.into()));
    let chunk = vm.loader().borrow_mut().compile_script(source, path, Default::default())?;
    let copy = vm.run(chunk)?;
    world.shape(&copy).inspect(|shape| world.warm(shape));
    Ok(copy)
}
