//! Chooses the calls of one function to split, and a variant for each.
//!
//! The survey is optimistic. It takes every argument and result that might be split to be so, and then
//! refuses those that break a rule. A refused argument leaks its [web](crate::passes::calls::webs), and a
//! refused result brings an unknown object into its web, so one refusal may cause others.

mod facts;

use rustc_hash::{FxHashMap, FxHashSet};

use super::SplitCalls;
use super::key::{Alternative, Argument, Key, Parts, Shape};
use super::sources::{Forecasts, Source};
use super::why::{Place, Why};
use crate::analysis::{Summaries, Summary};
use crate::ir::{ArgUse, Editor, Func, Inst, Module, Op, Topic, Value};
use crate::passes::{Context, Outcome, Remark};
use facts::Facts;

/// A survey whose refusals still spread after this many rounds splits nothing.
const MAX_ROUNDS: usize = 8;
/// A call with more arguments and results stays whole, since each pair of them is compared.
const MAX_PLACES: usize = 64;

/// What surveys have learnt of a module's functions.
#[derive(Default)]
pub(super) struct Knowledge {
    forecasts: Forecasts,
    /// The arguments and results for which no variant could be made, by the callee and the version
    /// of its body.
    pub(super) refusals: FxHashMap<(Func, u64, Place), Why>,
    /// Cached by the function and the version of its body.
    traits: FxHashMap<(Func, u64), Traits>,
}

/// The properties of a callee's body that limit how its calls can be split.
#[derive(Clone, Copy, Default)]
struct Traits {
    has_states: bool,
    has_tail_calls: bool,
    handover_size: usize,
}

/// The objects for which calls are to be split.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Everything,
    /// All but the arguments that a variant's exits would rebuild.
    NotRebuilt,
    WebsOf(&'a [Value]),
}

/// A call to split.
pub(super) struct Site {
    pub(super) call: Inst,
    pub(super) key: Key,
    /// The values in the call's frame state that name a handed-over argument, each with the index
    /// of that argument.
    pub(super) named: Vec<(Value, usize)>,
    /// The positions of the arguments that the variant's exits may rebuild.
    pub(super) rebuilt: Vec<usize>,
    /// How many values the callee hands over already, if it is a variant itself. Those come first.
    pub(super) first_handed: u32,
    /// Whether the call may exit through its state once the callee has finished.
    pub(super) may_exit_after: bool,
    pub(super) frequency: f32,
}

/// A direct call of a function that has a body.
struct Candidate {
    call: Inst,
    callee: Func,
    traits: Traits,
    /// The sources of each result that may be split.
    results: Vec<Option<Vec<Source>>>,
    /// The arguments and results that have not been refused.
    open: Vec<Place>,
}

pub(super) struct Survey {
    /// In reverse postorder.
    pub(super) sites: Vec<Site>,
    /// The refusals that leave an allocation in place.
    missed: Vec<(Inst, Place, Why)>,
    facts: Facts,
}

impl Survey {
    /// `None` if the budget runs out.
    pub(super) fn new(
        settings: &SplitCalls,
        editor: &Editor<'_>,
        context: &mut Context,
        knowledge: &mut Knowledge,
        scope: Scope<'_>,
    ) -> Option<Self> {
        context.work(3 * editor.inst_count()).then_some(())?;
        let (order, summaries) = (context.order(editor), context.summaries(editor));
        let insts = order.reverse_postorder().iter().flat_map(|&block| editor.insts(block));
        let mut candidates: Vec<Candidate> = insts
            .filter_map(|call| {
                Candidate::new(settings, editor, context, knowledge, &summaries, call)
            })
            .collect();
        let facts = Facts::new(editor, context, &candidates);
        let mut survey = Self { sites: Vec::new(), missed: Vec::new(), facts };
        if let Scope::WebsOf(values) = scope {
            let webs: Vec<Value> = values.iter().map(|&it| survey.facts.web_of(it)).collect();
            for candidate in &mut candidates {
                let web = |place| survey.facts.web_of(value_at(editor, candidate.call, place));
                candidate.open.retain(|&place| webs.contains(&web(place)));
            }
        }
        for _ in 0..MAX_ROUNDS {
            let mut is_settled = true;
            survey.sites.clear();
            for candidate in candidates.iter_mut().filter(|it| !it.open.is_empty()) {
                let call = candidate.call;
                let summary = summaries.of_call(candidate.callee, editor.state_of(call));
                while !candidate.open.is_empty() {
                    let mut steps = editor.args(call).len() * candidate.open.len();
                    let judge = Judge { editor, facts: &survey.facts, candidate, summary };
                    let verdict =
                        judge.site(settings, knowledge, &mut steps).and_then(|site| {
                            match (scope, site.rebuilt.first()) {
                                (Scope::NotRebuilt, Some(&at)) => {
                                    Err((Place::Arg(at), Why::HeldByExit))
                                }
                                _ => Ok(site),
                            }
                        });
                    context.work(steps).then_some(())?;
                    let (place, why) = match verdict {
                        Ok(site) => {
                            survey.sites.push(site);
                            break;
                        }
                        Err(refusal) => refusal,
                    };
                    candidate.open.retain(|&open| open != place);
                    if survey.facts.has_births(value_at(editor, call, place)) {
                        survey.missed.push((call, place, why));
                    }
                    survey.facts.refuse(editor, call, place);
                    is_settled = false;
                }
            }
            if is_settled {
                return Some(survey);
            }
        }
        None
    }

    /// Whether a value's web holds only new objects and constants, and none leaks once the sites are split.
    pub(super) fn is_confined(&self, value: Value) -> bool {
        let web = self.facts.of(value);
        !web.has_unknown && web.first_leak.is_none()
    }

    /// Whether some value of this value's web is passed to a write barrier.
    pub(super) fn has_barrier(&self, value: Value) -> bool {
        self.facts.of(value).has_barrier
    }

    /// The `new`s whose objects no site splits. Ask before the calls are rewritten.
    pub(super) fn bystanders(&self, editor: &Editor<'_>) -> Vec<Inst> {
        let values = self
            .sites
            .iter()
            .flat_map(|site| places(&site.key).map(|place| value_at(editor, site.call, place)));
        let webs: FxHashSet<Value> = values.map(|value| self.facts.web_of(value)).collect();
        let is_split = |value| webs.contains(&self.facts.web_of(value));
        editor.insts_about(Topic::New).filter(|&new| !editor.results(new).any(is_split)).collect()
    }

    pub(super) fn refuse_all(&mut self, why: Why) {
        for site in self.sites.drain(..) {
            self.missed.extend(places(&site.key).map(|place| (site.call, place, why)));
        }
    }

    pub(super) fn explain(&self, module: &Module, context: &mut Context) {
        let describe = |place| match place {
            Place::Arg(position) => format!("argument {position}"),
            Place::Result(position) => format!("result {position}"),
        };
        for Site { call, key, .. } in &self.sites {
            let name = module.func(key.callee).name();
            for place in places(key) {
                let is_handed =
                    |at| key.argument_at(at).is_some_and(|it| key.arguments[it].is_handed);
                let (code, how) = match place {
                    Place::Arg(position) if is_handed(position) => (
                        "argument_handed",
                        "passed as its fields, and the callee's exits hand it back",
                    ),
                    Place::Arg(_) => ("argument_split", "passed as its fields"),
                    Place::Result(_) => ("result_split", "returned as its fields"),
                };
                context.remark(|| {
                    let message = format!("{} of `{name}` is {how}", describe(place));
                    Remark::new(Outcome::Done, code, *call, message)
                });
            }
        }
        for &(call, place, why) in &self.missed {
            let (code, reason) = why.describe();
            context.remark(|| {
                let message = format!("{} stays whole: {reason}", describe(place));
                Remark::new(Outcome::Missed, code, call, message)
            });
        }
    }
}

/// The arguments and results that a variant splits.
pub(super) fn places(key: &Key) -> impl Iterator<Item = Place> {
    let args = key.arguments.iter().flat_map(|it| &it.positions).map(|&at| Place::Arg(at));
    let results = key.results.iter().enumerate().filter(|it| !it.1.is_empty());
    args.chain(results.map(|it| Place::Result(it.0)))
}

fn value_at(editor: &Editor<'_>, call: Inst, place: Place) -> Value {
    match place {
        Place::Arg(position) => editor.args(call)[position],
        Place::Result(position) => editor.results(call).nth(position).expect("the call has it"),
    }
}

impl Candidate {
    fn new(
        settings: &SplitCalls,
        editor: &Editor<'_>,
        context: &mut Context,
        knowledge: &mut Knowledge,
        summaries: &Summaries,
        call: Inst,
    ) -> Option<Self> {
        let (Op::Call(callee, _), module) = (editor.op(call), editor.module()) else { return None };
        let width = editor.args(call).len() + editor.results(call).len();
        let body = module.body(callee).filter(|_| width <= MAX_PLACES)?;
        let is_object = |value| module.may_be_object(editor.type_of(value));
        let args = editor.args(call).iter().enumerate();
        let args = args.filter(|&(_, &arg)| is_object(arg) && editor.as_const(arg).is_none());
        let mut open: Vec<Place> = args.map(|arg| Place::Arg(arg.0)).collect();
        let summary = summaries.of(callee);
        let may_be_given = |at: usize| summary.param(at).own().contains(ArgUse::RETURNED);
        let may_split = summary.returns_created() || (0..editor.args(call).len()).any(may_be_given);
        let mut results = Vec::new();
        for (position, result) in editor.results(call).enumerate() {
            let forecast = || knowledge.forecasts.of(settings, module, context, (callee, position));
            let sources = (may_split && is_object(result)).then(forecast).flatten();
            let sources =
                sources.filter(|it| it.iter().any(|it| !matches!(it, Source::Constant(_))));
            open.extend(sources.is_some().then_some(Place::Result(position)));
            results.push(sources);
        }
        let traits = *knowledge.traits.entry((callee, body.version())).or_insert_with(|| Traits {
            has_states: body.all_insts().any(|inst| body.state_of(inst).is_some()),
            handover_size: body.handover_size(),
            has_tail_calls: body.tail_calls().next().is_some(),
        });
        Some(Self { call, callee, traits, results, open })
    }
}

type Refusal = (Place, Why);

/// Applies the rules to the open places of one call.
struct Judge<'a> {
    editor: &'a Editor<'a>,
    facts: &'a Facts,
    candidate: &'a Candidate,
    summary: &'a Summary,
}

impl Judge<'_> {
    /// How to split every open place, or one that cannot be. It adds its work to `steps`.
    fn site(
        &self,
        settings: &SplitCalls,
        knowledge: &Knowledge,
        steps: &mut usize,
    ) -> Result<Site, Refusal> {
        let Self { editor, facts, candidate, summary } = *self;
        let (module, call) = (editor.module(), candidate.call);
        let may_exit_after = editor.state_of(call).is_some() && summary.may_invalidate();
        for &place in &candidate.open {
            self.check(settings, knowledge, place).map_err(|why| (place, why))?;
        }
        let mut arguments = self.arguments()?;
        // A callee without loops or recursion may take more fields, since it passes them on only a
        // bounded number of times.
        let max_fields =
            settings.max_fields.saturating_mul(if summary.may_diverge() { 1 } else { 2 });
        let (mut named, mut rebuilt) = (Vec::new(), Vec::new());
        for (index, argument) in arguments.iter_mut().enumerate() {
            let place = Place::Arg(argument.positions[0]);
            if may_exit_after && !argument.written.is_empty() {
                return Err((place, Why::MayInvalidate));
            }
            let names = self.names_in_state(argument, steps).ok_or((place, Why::MayAlias))?;
            argument.is_handed = !names.is_empty();
            if argument.is_handed {
                argument.passed.add(argument.shape, module, |_| true);
            }
            if argument.is_handed || self.is_held_by_exits(argument) {
                rebuilt.push(argument.positions[0]);
            }
            if argument.passed.len() > max_fields {
                return Err((place, Why::TooManyFields));
            }
            named.extend(names.into_iter().map(|name| (name, index)));
        }
        let is_written = arguments.iter().any(|argument| !argument.written.is_empty());
        let catches = is_written && editor.handler(call).is_some() && summary.may_throw();
        let mut key = Key { callee: candidate.callee, arguments, results: Vec::new(), catches };
        for position in 0..candidate.results.len() {
            let place = Place::Result(position);
            let alternatives = match candidate.open.contains(&place) {
                true if may_exit_after => Err(Why::MayInvalidate),
                true => self.alternatives(&mut key, position),
                false => Ok(Vec::new()),
            };
            key.results.push(alternatives.map_err(|why| (place, why))?);
            if key.types_of_result(module, position).len() > max_fields.max(1) {
                return Err((place, Why::TooManyFields));
            }
        }
        let (first_handed, frequency) =
            (candidate.traits.handover_size as u32, facts.frequency(editor, call));
        Ok(Site { call, key, named, rebuilt, first_handed, may_exit_after, frequency })
    }

    /// The rules for one place alone.
    fn check(&self, settings: &SplitCalls, knowledge: &Knowledge, place: Place) -> Result<(), Why> {
        let Self { editor, facts, candidate, summary } = *self;
        let (module, call) = (editor.module(), candidate.call);
        let (value, decl) = (value_at(editor, call, place), module.func(candidate.callee));
        let body = module.body(candidate.callee).expect("a candidate has a body");
        let is_captured =
            matches!(place, Place::Arg(at) if summary.param(at).own() == ArgUse::CAPTURED);
        let mut signature = decl.params().iter().chain(decl.results());
        let web = facts.of(value);
        if web.has_unknown {
            Err(Why::NotFresh)
        } else if body.inst_count() > settings.max_callee_size {
            Err(Why::TooLarge)
        } else if candidate.traits.has_states && editor.state_of(call).is_none() {
            Err(Why::NoFrameState)
        } else if candidate.traits.has_tail_calls || editor.is_tail_call(call) {
            Err(Why::TailCall)
        } else if is_captured {
            Err(Why::NeededByCallee)
        } else if let Some(&why) =
            knowledge.refusals.get(&(candidate.callee, body.version(), place))
        {
            Err(why)
        } else if signature.any(|&ty| module.may_reach_watched(ty)) {
            Err(Why::Destructors)
        } else if !web.may_go()
            || matches!(place, Place::Arg(_)) && facts.may_have_leaked(editor, value, call)
        {
            Err(Why::Leaks)
        } else {
            Ok(())
        }
    }

    /// The objects that the open arguments are.
    fn arguments(&self) -> Result<Vec<Argument>, Refusal> {
        let Self { editor, facts, candidate, summary } = *self;
        let (module, args) = (editor.module(), editor.args(candidate.call));
        let mut arguments = Vec::<Argument>::new();
        for &place in &candidate.open {
            let Place::Arg(position) = place else { continue };
            let (arg, usage) = (args[position], summary.param(position));
            let shape = facts.shape(editor, arg).ok_or((place, Why::NotFresh))?;
            let is_apart = |other: usize| match facts.are_same(editor, arg, args[other]) {
                Some(true) => candidate.open.contains(&Place::Arg(other)),
                Some(false) => true,
                None => false,
            };
            if !shape.is_value(module) && !(0..args.len()).all(is_apart) {
                return Err((place, Why::MayAlias));
            }
            let is_called = usage.own().contains(ArgUse::CALLED);
            if is_called && shape.code.is_none() {
                return Err((place, Why::NeededByCallee));
            }
            let is_same =
                |it: &Argument| facts.are_same(editor, arg, args[it.positions[0]]) == Some(true);
            let index = arguments.iter().position(is_same).unwrap_or_else(|| {
                let (passed, written) = (Parts::default(), Parts::default());
                arguments.push(Argument {
                    shape,
                    positions: Vec::new(),
                    passed,
                    written,
                    is_handed: false,
                });
                arguments.len() - 1
            });
            let argument = &mut arguments[index];
            argument.positions.push(position);
            let touches = |classes, field| {
                is_called || module.may_alias(module.field(field).class(), classes)
            };
            let may_write = is_called || usage.own().contains(ArgUse::WRITTEN);
            argument.written.add(shape, module, |part| {
                may_write && part.is_mutable(module) && touches(usage.writes(), part.0)
            });
            argument.passed.add(shape, module, |part| {
                !part.is_mutable(module)
                    || touches(usage.reads(), part.0)
                    || touches(usage.writes(), part.0)
            });
        }
        Ok(arguments)
    }

    /// Whether the callee's own frames may name an argument that has identity or mutable parts.
    fn is_held_by_exits(&self, argument: &Argument) -> bool {
        let mut usages = argument.positions.iter().map(|&position| self.summary.param(position));
        self.candidate.traits.has_states
            && !argument.shape.is_value(self.editor.module())
            && usages.any(|usage| usage.is_held() || usage.own().contains(ArgUse::CALLED))
    }

    /// The values by which the call's frames name an argument that the callee's exits must rebuild for
    /// them. `None` if some value may or may not be the argument.
    fn names_in_state(&self, argument: &Argument, steps: &mut usize) -> Option<Vec<Value>> {
        let Self { editor, facts, candidate, .. } = *self;
        let is_changed = candidate.traits.has_states && !argument.written.is_empty();
        let matters = is_changed || self.is_held_by_exits(argument);
        let arg = editor.args(candidate.call)[argument.positions[0]];
        let (mut names, mut is_certain) = (Vec::new(), true);
        if let Some(state) = editor.state_of(candidate.call).filter(|_| matters) {
            editor.for_each_operand(state, |operand| {
                *steps += 2;
                let Some(value) = operand.value() else { return };
                match facts.are_same(editor, arg, value) {
                    Some(is_same) => names.extend(is_same.then_some(value)),
                    None => is_certain = false,
                }
            });
        }
        names.sort_unstable();
        names.dedup();
        is_certain.then_some(names)
    }

    /// What a result may be, in an order in which one test for each tells them apart.
    fn alternatives(&self, key: &mut Key, position: usize) -> Result<Vec<Alternative>, Why> {
        let (editor, module) = (self.editor, self.editor.module());
        let repr = module.func(key.callee).results()[position].repr();
        let mut alternatives = Vec::new();
        for &source in self.candidate.results[position].iter().flatten() {
            let alternative = match source {
                Source::Constant(constant) => Alternative::Constant(constant),
                Source::Fresh(shape) => Alternative::Fresh(shape),
                Source::Param(at) => match editor.as_const(editor.args(self.candidate.call)[at]) {
                    Some(constant) => Alternative::Constant(constant),
                    None => {
                        let index = key.argument_at(at).ok_or(Why::NotFresh)?;
                        let shape = key.arguments[index].shape;
                        match module.layout(shape.layout).has_identity() {
                            true => Alternative::Argument(index),
                            false if shape.is_value(module) => Alternative::Fresh(shape),
                            false => return Err(Why::NotFresh),
                        }
                    }
                },
            };
            if matches!(alternative, Alternative::Constant(constant) if constant.repr() != repr) {
                return Err(Why::NotFresh);
            }
            alternatives.extend((!alternatives.contains(&alternative)).then_some(alternative));
        }
        let layout = |alternative: &Alternative| match *alternative {
            Alternative::Fresh(Shape { layout, .. }) => Some(layout),
            _ => None,
        };
        // A test for a layout also holds of its sublayouts, so those come first.
        alternatives.sort_by_key(|it| layout(it).map(|it| (!module.ancestors(it).count(), it)));
        let is_ambiguous = |pair: &[Alternative]| {
            layout(&pair[0]).is_some() && layout(&pair[0]) == layout(&pair[1])
        };
        if alternatives.windows(2).any(is_ambiguous) {
            Err(Why::NotFresh)
        } else {
            Ok(alternatives)
        }
    }
}
