//! Marks the allocations whose objects die with their function, so that a back end may put them in the
//! native frame.
//!
//! ```text
//! p = new Point                 p = new Point frame_local
//! host print(p)          =>     host print(p)
//! ```
//!
//! The analysis ignores the order of instructions. Values that may name one object form a
//! [web](super::webs), and what is stored in a field of a new object joins the web of that field's
//! loads. A web *escapes* if one of its values is returned, thrown, kept by a callee, held by a frame
//! state, or stored in an object that escapes or is not made here.
//!
//! Each `new` has one place in the frame. So a `new` in a loop is marked only if its previous
//! object is dead when it runs again: its web must not pass along a back edge, nor be stored in an
//! object that is made in another block.
//!
//! The cost is three sweeps, and the callees' summaries.

use rustc_hash::FxHashMap;

use super::webs::{Flow, Webs, is_local_use, renamed};
use crate::analysis::{FirstUses, Summaries, Usage};
use crate::ir::{ArgUse, Block, Editor, Field, Inst, Op, SideTable, Topic, Value};
use crate::passes::manager::{Configurable, Setting};
use crate::passes::{Context, Outcome, Pass, Remark, Role};

/// The pass `frame_allocate`: marks the allocations whose objects die with their function.
///
/// It is in no ready pipeline. List it last, since a later pass that changes the function drops the marks.
#[derive(Clone, Debug)]
pub struct FrameAllocate {
    max_size: usize,
}

impl Default for FrameAllocate {
    fn default() -> Self {
        Self { max_size: 128 }
    }
}

impl FrameAllocate {
    /// The pass with its default limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many fields and elements the marked objects of one function may have, with one more for
    /// each object. The default is 128. A recursion needs that much more stack at each level.
    pub fn with_max_size(self, max_size: usize) -> Self {
        Self { max_size }
    }
}

impl Configurable for FrameAllocate {
    fn settings_mut(&mut self) -> Vec<(&'static str, Setting<'_>)> {
        vec![("max_size", Setting::Count(&mut self.max_size))]
    }
}

impl Pass for FrameAllocate {
    fn name(&self) -> &'static str {
        "frame_allocate"
    }

    fn description(&self) -> &'static str {
        "marks the allocations that a back end may put in the native frame"
    }

    fn settings(&self) -> String {
        self.changed_settings()
    }

    fn role(&self) -> Role {
        Role::marking_frame_locals()
    }

    fn run(&self, editor: &mut Editor<'_>, context: &mut Context) {
        if !editor.has_any(Topic::New) || !context.work(3 * editor.inst_count()) {
            return;
        }
        let (order, summaries) = (context.order(editor), context.summaries(editor));
        let frequencies = context.frequencies(editor);
        let insts = order.reverse_postorder().iter().flat_map(|&block| editor.insts(block));
        let insts: Vec<Inst> = insts.collect();
        let mut lives = Lives::new(editor, Webs::new(editor, &order), &insts, &summaries);

        let mut sites: Vec<Inst> = editor.insts_about(Topic::New).collect();
        let frequency = |site| frequencies.inst(editor, site);
        sites.sort_by(|&left, &right| frequency(right).total_cmp(&frequency(left)));
        // An object that stays on the heap may outlive the function as garbage, and a collector may still
        // look into it. So what it holds stays on the heap too.
        let mut room = self.max_size;
        let mut verdicts = Vec::with_capacity(sites.len());
        for &site in &sites {
            let refusal = match (lives.refusal(site), editor.frame_size(site, editor.module())) {
                (Some(refusal), _) => Some(refusal),
                (_, None) => Some((Why::Unsuitable, None)),
                (_, Some(size)) if size >= room => Some((Why::NoRoom, None)),
                _ if !context.decide() => Some((Why::NoFuel, None)),
                (_, Some(size)) => {
                    room -= size + 1;
                    None
                }
            };
            if refusal.is_some() {
                lives.expose(lives.web_of_site(site), site);
            }
            verdicts.push(refusal);
        }
        for (verdict, &site) in verdicts.iter_mut().zip(&sites) {
            *verdict = verdict.or_else(|| lives.refusal(site));
        }
        for (site, verdict) in sites.into_iter().zip(verdicts) {
            if verdict.is_none() {
                editor.mark_frame_local(site);
            }
            context.remark(|| remark(site, verdict));
        }
    }
}

#[derive(Clone, Copy)]
enum Why {
    Escapes,
    HeldByExit,
    OutlivesTrip,
    Unsuitable,
    NoRoom,
    NoFuel,
}

/// A reason to stay on the heap, with the instruction to blame.
type Refusal = (Why, Option<Inst>);

fn remark(site: Inst, refusal: Option<Refusal>) -> Remark {
    let Some((why, blame)) = refusal else {
        let message = "the object dies with its function, so it may live in the native frame";
        return Remark::new(Outcome::Done, "frame_local", site, message);
    };
    let (code, reason) = match why {
        Why::Escapes => ("escapes", "it may outlive its function, or be held by one on the heap"),
        Why::HeldByExit => ("held_by_exit", "an exit may hand it to the interpreter"),
        Why::OutlivesTrip => ("outlives_trip", "it may still be in use when a loop makes the next"),
        Why::Unsuitable => ("unsuitable", "its size is not fixed, or its death needs work"),
        Why::NoRoom => ("no_room", "the frame has reached its limit"),
        Why::NoFuel => ("out_of_fuel", "the fuel ran out"),
    };
    let message = format!("the object stays on the heap: {reason}");
    Remark::new(Outcome::Missed, code, site, message).blaming(blame)
}

/// What is known of the objects of one web.
#[derive(Clone, Default)]
struct Life {
    escape: Option<Refusal>,
    /// Whether one of them may be used after a back edge.
    is_carried: bool,
    /// Up to two different blocks in which the web's objects are allocated.
    homes: [Option<Block>; 2],
    /// The webs that are stored in them. The list is emptied once those have escaped.
    contents: Vec<Value>,
}

struct Lives<'a> {
    editor: &'a Editor<'a>,
    summaries: &'a Summaries,
    webs: Webs,
    lives: SideTable<Value, Life>,
}

impl<'a> Lives<'a> {
    fn new(editor: &'a Editor<'a>, webs: Webs, insts: &[Inst], summaries: &'a Summaries) -> Self {
        let mut this = Self { editor, summaries, webs, lives: SideTable::new() };
        let nestings = this.join_fields(insts);
        for site in editor.insts_about(Topic::New) {
            let (web, block) = (this.web_of_site(site), editor.block_of(site));
            let homes = &mut this.lives[web].homes;
            homes[usize::from(homes[0].is_some_and(|first| Some(first) != block))] = block;
        }
        let mut carried: Vec<Value> =
            this.webs.flows.iter().filter(|flow| flow.is_retreating).map(|flow| flow.to).collect();
        for &(container, content) in &nestings {
            let (outer, inner) = (this.web_of_site(container), this.webs.of(content));
            this.lives[outer].contents.push(inner);
            let is_same_trip = this.lives[inner].homes == [editor.block_of(container), None];
            carried.extend((!is_same_trip).then_some(inner));
        }
        while let Some(web) = carried.pop().map(|value| this.webs.of(value)) {
            if !std::mem::replace(&mut this.lives[web].is_carried, true) {
                carried.extend(&this.lives[web].contents);
            }
        }
        let mut first_uses = FirstUses::default();
        first_uses.clear(editor);
        for &inst in insts {
            this.note_uses(inst);
            if let Some(state) = editor.state_of(inst) {
                first_uses.for_each_operand(editor, state, |operand| {
                    let held = operand.value().into_iter();
                    held.for_each(|value| this.escape(value, (Why::HeldByExit, Some(inst))));
                });
            }
        }
        this
    }

    /// The `new` of the object that an instruction stores into, if that is made here.
    fn container(&self, inst: Inst) -> Option<Inst> {
        let editor = self.editor;
        match editor.op(inst) {
            Op::New(_) => Some(inst),
            Op::Store(_) | Op::StoreElement(_) => editor
                .defining_inst(editor.unrefined(editor.args(inst)[0]))
                .filter(|&site| matches!(editor.op(site), Op::New(_))),
            _ => None,
        }
    }

    /// Joins what is stored in a field of a new object with every load of that field. Returns each such
    /// value with the `new` of its container.
    fn join_fields(&mut self, insts: &[Inst]) -> Vec<(Inst, Value)> {
        let (editor, module) = (self.editor, self.editor.module());
        let (mut nestings, mut stored) = (Vec::new(), FxHashMap::<Field, Value>::default());
        for &inst in insts {
            let Some(container) = self.container(inst) else { continue };
            let args = editor.args(inst);
            let parts: Vec<(Field, &Value)> = match editor.op(inst) {
                Op::New(layout) => module.given_fields(layout).zip(args).collect(),
                op => op.field().zip(args.last()).into_iter().collect(),
            };
            for (field, &from) in parts {
                if editor.repr(from).is_managed() && editor.as_const(from).is_none() {
                    let to = *stored.entry(field).or_insert(from);
                    self.webs.add(editor, Flow { from, to, is_retreating: false });
                    nestings.push((container, from));
                }
            }
        }
        for &inst in insts {
            if let Op::Load(field) | Op::LoadElement(field) = editor.op(inst)
                && let (Some(&from), Some(to)) = (stored.get(&field), editor.result(inst))
            {
                self.webs.add(editor, Flow { from, to, is_retreating: false });
            }
        }
        nestings
    }

    fn note_uses(&mut self, inst: Inst) {
        let (editor, op) = (self.editor, self.editor.op(inst));
        if self.container(inst).is_some() || !renamed(editor, inst).is_empty() {
            return;
        }
        if let Op::Copy(..) = op {
            // The elements of its source are not followed to their new array.
            self.expose(self.webs.of(editor.args(inst)[2]), inst);
        }
        for (position, &arg) in editor.args(inst).iter().enumerate() {
            if !editor.repr(arg).is_managed() || is_local_use(op, position) || op == Op::Freeze {
                continue;
            }
            let (own, reached) = self.kept_by_call(inst, position);
            match own {
                Some(why) => self.escape(arg, (why, Some(inst))),
                None if reached => self.expose(self.webs.of(arg), inst),
                None => {}
            }
        }
    }

    /// Why an argument escapes through an instruction, if it does, and whether the objects that it
    /// holds may escape.
    fn kept_by_call(&self, inst: Inst, position: usize) -> (Option<Why>, bool) {
        let (editor, module) = (self.editor, self.editor.module());
        let harmless = ArgUse::READ | ArgUse::WRITTEN;
        let inferred = |usage: &Usage| {
            (usage.own(), usage.is_held(), !harmless.contains(usage.beyond()) || usage.holds_more())
        };
        let (own, is_held, reached) = match (editor.op(inst), editor.known_callee(inst, module)) {
            _ if editor.is_tail_call(inst) => return (Some(Why::Escapes), true),
            (Op::Host(op, _), _) => {
                let param = module.host_op(op).param(position);
                (param.map_or(ArgUse::CAPTURED, |param| param.usage()), false, false)
            }
            (_, Some(callee)) => {
                let skipped = editor.args(inst).len() - editor.callee_args(inst).len();
                let summary = self.summaries.of_call(callee, editor.state_of(inst));
                inferred(summary.param(position - skipped))
            }
            _ => return (Some(Why::Escapes), true),
        };
        // A closure that is called gets itself as an argument.
        let site = editor.defining_inst(editor.underlying(editor.args(inst)[position], module));
        let code = site.and_then(|site| editor.code_of_new(site, module));
        let (as_closure, allowed) = match code.filter(|_| own.contains(ArgUse::CALLED)) {
            Some(code) => {
                (inferred(self.summaries.of_call(code, None).param(0)), harmless | ArgUse::CALLED)
            }
            None => ((ArgUse::NONE, false, false), harmless),
        };
        let why = match allowed.contains(own | as_closure.0) {
            true => (is_held || as_closure.1).then_some(Why::HeldByExit),
            false => Some(Why::Escapes),
        };
        (why, reached || as_closure.2)
    }

    fn escape(&mut self, value: Value, refusal: Refusal) {
        let mut work = vec![self.webs.of(value)];
        while let Some(web) = work.pop() {
            let life = &mut self.lives[web];
            life.escape.get_or_insert(refusal);
            work.append(&mut life.contents);
        }
    }

    /// Marks as escaping everything that is stored in the objects of a web.
    fn expose(&mut self, web: Value, blame: Inst) {
        for content in std::mem::take(&mut self.lives[web].contents) {
            self.escape(content, (Why::Escapes, Some(blame)));
        }
    }

    fn web_of_site(&self, site: Inst) -> Value {
        self.webs.of(self.editor.result(site).expect("a `new` has a result"))
    }

    fn refusal(&self, site: Inst) -> Option<Refusal> {
        let life = &self.lives[self.web_of_site(site)];
        let repeats = self.editor.block_of(site).and_then(|it| self.webs.cycle_start(it)).is_some();
        life.escape.or((repeats && life.is_carried).then_some((Why::OutlivesTrip, None)))
    }
}
