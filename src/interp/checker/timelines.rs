//! Compares what two runs show of their watched objects.
//!
//! An object that outlives the original's run is left out. A dead cycle, or a dead object that is not
//! counted, may be what holds it, and the passes are free to remove those.

use rustc_hash::FxHashMap;

use crate::interp::model::{Death, Timeline};
use crate::ir::Module;

/// Both runs have had the same effects, and the same end.
pub(super) fn compare(module: &Module, naive: &Timeline, other: &Timeline) -> Result<(), String> {
    // What dies after the last effect is known only if both runs have released all that they held.
    let is_known =
        |death: &&Death| death.effects < naive.effects || naive.is_settled && other.is_settled;
    let name = |death: &Death| format!("a `{}`", module.layout(death.layout).name());
    let actual: FxHashMap<u32, &Death> = other.deaths.iter().map(|it| (it.serial, it)).collect();
    let expected: FxHashMap<u32, &Death> = naive.deaths.iter().map(|it| (it.serial, it)).collect();
    for death in naive.deaths.iter().filter(is_known) {
        let found = actual.get(&death.serial).map(|found| found.effects);
        if found != Some(death.effects) {
            let found = found.map_or("never".to_owned(), |effects| format!("after {effects}"));
            return Err(format!(
                "a destructor is out of order: with naive counting {} dies after {} effects, and here {found}",
                name(death),
                death.effects
            ));
        }
    }
    let is_ordered = |death: &&Death| {
        module.layout(death.layout).has_destructor()
            && naive.abrupt.binary_search(&death.effects).is_err()
    };
    let in_order = other.deaths.iter().filter_map(|death| expected.get(&death.serial).copied());
    let in_order: Vec<&Death> = in_order.filter(is_known).filter(is_ordered).collect();
    if let Some(pair) = in_order.windows(2).find(|pair| pair[0].moment > pair[1].moment) {
        let (early, late) = (name(pair[0]), name(pair[1]));
        return Err(format!(
            "a destructor is out of order: {early} dies before {late}, and with naive counting after it"
        ));
    }
    for (&(serial, was_shared), &(_, is_shared)) in naive.count_reads.iter().zip(&other.count_reads)
    {
        let outlives = serial.is_none_or(|serial| !expected.contains_key(&serial));
        if was_shared != is_shared && (is_shared || !outlives) {
            let [before, after] =
                [was_shared, is_shared].map(|it| if it { "shared" } else { "unshared" });
            return Err(format!(
                "an operation that reads a count finds its object {after}, and with naive counting {before}"
            ));
        }
    }
    Ok(())
}
