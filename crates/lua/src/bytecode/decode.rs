//! From instruction words to [`Op`]s.

use super::{Expression, Instruction, Op, Operand, Operator, Pc, Relation, Targets};
use crate::vm::{Proto, Value};

/// Lua's opcodes, in the order of `lopcodes.h`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
#[rustfmt::skip]
#[expect(dead_code, reason = "only `Word::opcode` makes them")]
enum Opcode {
    Move, LoadI, LoadF, LoadK, LoadKX, LoadFalse, LFalseSkip, LoadTrue, LoadNil, GetUpval, SetUpval,
    GetTabUp, GetTable, GetI, GetField, SetTabUp, SetTable, SetI, SetField, NewTable, GetSelf,
    AddI, AddK, SubK, MulK, ModK, PowK, DivK, IDivK, BAndK, BOrK, BXorK, ShrI, ShlI,
    Add, Sub, Mul, Mod, Pow, Div, IDiv, BAnd, BOr, BXor, Shl, Shr, MmBin, MmBinI, MmBinK,
    Unm, BNot, Not, Len, Concat, Close, Tbc, Jmp, Eq, Lt, Le, EqK, EqI, LtI, LeI, GtI, GeI,
    Test, TestSet, Call, TailCall, Return, Return0, Return1, ForLoop, ForPrep,
    TForPrep, TForCall, TForLoop, SetList, Closure, Vararg, VarargPrep, ExtraArg,
}

/// `TM_ADD`.
const FIRST_BINARY_EVENT: usize = 6;
#[rustfmt::skip]
const BINARY_OPERATORS: [Operator; 12] = {
    use Operator::*;
    [Add, Sub, Mul, Mod, Pow, Div, FloorDiv, And, Or, Xor, Shl, Shr]
};

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn opcode(self) -> Opcode {
        let code = (self.0 as u8 & 0x7F).min(Opcode::ExtraArg as u8);
        // SAFETY: the variants are numbered from zero without a gap, and `code` is at most the last.
        unsafe { std::mem::transmute::<u8, Opcode>(code) }
    }

    fn bits(self, from: u32, count: u32) -> usize {
        (self.0 >> from & ((1 << count) - 1)) as usize
    }

    fn a(self) -> usize {
        self.bits(7, 8)
    }

    fn k(self) -> bool {
        self.bits(15, 1) == 1
    }

    fn b(self) -> usize {
        self.bits(16, 8)
    }

    fn c(self) -> usize {
        self.bits(24, 8)
    }

    fn bx(self) -> usize {
        self.bits(15, 17)
    }

    fn ax(self) -> usize {
        self.bits(7, 25)
    }

    fn jump_target(self, pc: Pc) -> Pc {
        pc + 1 + self.ax() - ((1 << 24) - 1)
    }
}

fn signed(field: usize) -> i64 {
    field as i64 - 127
}

fn integer(number: i64) -> Operand {
    Operand::Constant(Value::integer(number))
}

/// One instruction for each word of the function's code.
pub(crate) fn decode(proto: Proto) -> Vec<Instruction> {
    (0..proto.code().len()).map(|pc| decode_at(proto, pc)).collect()
}

pub(crate) fn decode_at(proto: Proto, pc: Pc) -> Instruction {
    use Opcode as Code;
    use Operand::{Constant, Register, Upvalue};

    let word = Word(proto.code()[pc]);
    let following = Word(proto.code().get(pc + 1).copied().unwrap_or(0));
    let (a, b, c) = (word.a(), word.b(), word.c());
    let constant = |index| Constant(proto.constant(index));
    let c_or_constant = || if word.k() { constant(c) } else { Register(c) };
    let load = |source| Op::Move { target: a, source };
    let get = |object, key| Op::Get { target: a, object, key };
    let set = |object, key| Op::Set { object, key, value: c_or_constant() };
    let extended_c = c + if word.k() { following.ax() << 8 } else { 0 };
    let wide_immediate = word.bx() as i64 - 0xFFFF;
    let targets = || match (following.jump_target(pc + 1), pc + 2) {
        (jump, skip) if word.k() => Targets { if_true: jump, if_false: skip },
        (jump, skip) => Targets { if_true: skip, if_false: jump },
    };
    let compare = |relation, left, right| Op::Compare { relation, left, right, targets: targets() };
    let immediate = || match c {
        0 => integer(signed(b)),
        _ => Constant(Value::float(signed(b) as f64)),
    };
    let unary = |operator| {
        let written = Expression { operator, left: Register(b), right: Register(b) };
        Op::Arithmetic { target: a, on_numbers: written, written }
    };

    let opcode = word.opcode();
    let op = match opcode {
        Code::Move => load(Register(b)),
        Code::LoadI => load(integer(wide_immediate)),
        Code::LoadF => load(Constant(Value::float(wide_immediate as f64))),
        Code::LoadK => load(constant(word.bx())),
        Code::LoadKX => load(constant(following.ax())),
        Code::LoadFalse | Code::LFalseSkip => load(Constant(Value::boolean(false))),
        Code::LoadTrue => load(Constant(Value::boolean(true))),
        Code::LoadNil => Op::Clear { first: a, count: b + 1 },
        Code::GetUpval => load(Upvalue(b)),
        Code::SetUpval => Op::SetUpvalue { index: b, source: a },
        Code::GetTabUp => get(Upvalue(b), constant(c)),
        Code::GetTable => get(Register(b), Register(c)),
        Code::GetI => get(Register(b), integer(c as i64)),
        Code::GetField => get(Register(b), constant(c)),
        Code::SetTabUp => set(Upvalue(a), constant(b)),
        Code::SetTable => set(Register(a), Register(b)),
        Code::SetI => set(Register(a), integer(b as i64)),
        Code::SetField => set(Register(a), constant(b)),
        Code::NewTable => {
            Op::NewTable { target: a, array_size: extended_c, hash_size: (1 << b) >> 1 }
        }
        Code::GetSelf => Op::GetMethod { target: a, object: Register(b), key: c_or_constant() },
        Code::Unm => unary(Operator::Negate),
        Code::BNot => unary(Operator::Complement),
        Code::Not => Op::Not { target: a, source: b },
        Code::Len => Op::Length { target: a, source: b },
        Code::Concat => Op::Concat { first: a, count: b },
        Code::Close => Op::Close { first: a },
        Code::Tbc => Op::MarkToBeClosed { register: a },
        Code::Jmp => Op::Jump { target: word.jump_target(pc) },
        Code::Eq => compare(Relation::Equal, Register(a), Register(b)),
        Code::Lt => compare(Relation::Less, Register(a), Register(b)),
        Code::Le => compare(Relation::LessOrEqual, Register(a), Register(b)),
        Code::EqK => compare(Relation::Equal, Register(a), constant(b)),
        Code::EqI => compare(Relation::Equal, Register(a), immediate()),
        Code::LtI => compare(Relation::Less, Register(a), immediate()),
        Code::LeI => compare(Relation::LessOrEqual, Register(a), immediate()),
        Code::GtI => compare(Relation::Less, immediate(), Register(a)),
        Code::GeI => compare(Relation::LessOrEqual, immediate(), Register(a)),
        Code::Test => Op::Test { source: a, targets: targets() },
        Code::TestSet => {
            let jump = following.jump_target(pc + 1);
            Op::TestSet { target: a, source: b, when: word.k(), jump }
        }
        Code::Call => {
            Op::Call { function: a, arguments: b.checked_sub(1), results: c.checked_sub(1) }
        }
        Code::TailCall => Op::TailCall { function: a, arguments: b.checked_sub(1) },
        Code::Return => Op::Return { first: a, count: b.checked_sub(1) },
        Code::Return0 => Op::Return { first: a, count: Some(0) },
        Code::Return1 => Op::Return { first: a, count: Some(1) },
        Code::ForLoop => Op::ForLoop { base: a, body: pc + 1 - word.bx() },
        Code::ForPrep => Op::ForPrepare { base: a, after: pc + 2 + word.bx() },
        Code::TForPrep => Op::IteratePrepare { base: a, call: pc + 1 + word.bx() },
        Code::TForCall => Op::IterateCall { base: a, results: c },
        Code::TForLoop => Op::IterateLoop { base: a, body: pc + 1 - word.bx() },
        Code::SetList => Op::SetList { table: a, count: (b > 0).then_some(b), offset: extended_c },
        Code::Closure => Op::Closure { target: a, child: word.bx() },
        Code::Vararg => Op::Vararg { first: a, count: c.checked_sub(1) },
        Code::MmBin | Code::MmBinI | Code::MmBinK | Code::VarargPrep | Code::ExtraArg => Op::Skip,
        _ => binary(proto, word, following),
    };
    let owns_next_word = match opcode {
        Code::LoadKX | Code::LFalseSkip | Code::NewTable | Code::TestSet => true,
        Code::SetList => word.k(),
        _ => (Code::AddI..=Code::Shr).contains(&opcode),
    };
    Instruction { op, next: pc + 1 + usize::from(owns_next_word) }
}

/// The word after a binary operator has it as it was written, for the sake of metamethods.
fn binary(proto: Proto, word: Word, fallback: Word) -> Op {
    let first = Operand::Register(fallback.a());
    let second = match fallback.opcode() {
        Opcode::MmBinI => integer(signed(fallback.b())),
        Opcode::MmBinK => Operand::Constant(proto.constant(fallback.b())),
        _ => Operand::Register(fallback.b()),
    };
    let (left, right) = if fallback.k() { (second, first) } else { (first, second) };
    let operator = BINARY_OPERATORS[fallback.c() - FIRST_BINARY_EVENT];
    let written = Expression { operator, left, right };
    let on_numbers = match (word.opcode(), operator) {
        (Opcode::AddI, Operator::Sub) => {
            Expression { operator: Operator::Add, left, right: integer(signed(word.c())) }
        }
        _ => written,
    };
    Op::Arithmetic { target: word.a(), on_numbers, written }
}
