//! Unrolls tight numeric loops.
//!
//! So that a call can be stopped, Wasmtime looks at its clock in each turn of a loop, and keeps numbers out of
//! registers across that look. In a short loop this costs as much as the work. An unrolled one looks less often.
//! Wasmtime validates the result, so the sandbox does not rest on this file.

use std::ops::Range;

use cloister_plugin::sections;
use wasm_encoder::{BlockType, CodeSection, ComponentSectionId, InstructionSink, RawSection, Section, SectionId};
use wasmparser::{FunctionBody, Operator, Parser};
use wasmtime::Result;
use wasmtime::error::Context;

const COPIES: usize = 8;
/// Bytes of a loop, unrolled.
const LOOP_BYTES: usize = 2048;
/// Bytes by which one function may grow.
const GROWTH: usize = 64 << 10;
/// Levels of components.
const NESTING: u32 = 8;
/// A loop with no floats or vectors is taken for hot if it lies within so many others.
const WITHIN: usize = 2;

/// The same module or component, unless it is malformed.
pub(super) fn unroll(wasm: &[u8]) -> Result<Vec<u8>> {
    nested(wasm, NESTING)
}

fn nested(wasm: &[u8], levels: u32) -> Result<Vec<u8>> {
    let (all, is_module) = (sections(wasm).ok().context("it has no sections")?, Parser::is_core_wasm(wasm));
    let mut unrolled = wasm[..wasm_encoder::Module::HEADER.len()].to_vec();
    for section in all {
        let nests = section.is(ComponentSectionId::CoreModule) || section.is(ComponentSectionId::Component);
        if is_module && section.is(SectionId::Code) {
            let mut code = CodeSection::new();
            for body in section.items().ok().context("its code is malformed")? {
                code.raw(&function(&body)?);
            }
            code.append_to(&mut unrolled);
        } else if !is_module && nests && levels > 0 {
            RawSection { id: section.id, data: &nested(section.data, levels - 1)? }.append_to(&mut unrolled);
        } else {
            section.raw().append_to(&mut unrolled);
        }
    }
    Ok(unrolled)
}

/// A loop that so far holds no other, and no call.
struct Loop {
    /// Where its `loop` is.
    place: Range<usize>,
    /// The blocks that are open outside it.
    outside: usize,
    is_hot: bool,
    /// Each branch that leaves it: where it is, its label, and whether it has a condition.
    exits: Vec<(Range<usize>, u32, bool)>,
    /// Where the last `br_if 0` is.
    again: Range<usize>,
}

fn function(body: &FunctionBody) -> Result<Vec<u8>> {
    let (bytes, start, mut operators) = (body.as_bytes(), body.range().start, body.get_operators_reader()?);
    let (mut unrolled, mut copied, mut are_loops, mut tight) = (Vec::new(), 0, Vec::new(), None::<Loop>);
    let mut loops = 0;
    while !operators.eof() {
        let (operator, at) = operators.read_with_offset()?;
        let place = at - start..operators.original_position() - start;
        match operator {
            Operator::Loop { blockty } => {
                let (outside, is_hot) = (are_loops.len(), loops >= WITHIN);
                let is_plain = blockty == wasmparser::BlockType::Empty;
                tight = is_plain.then(|| Loop { place, outside, is_hot, exits: Vec::new(), again: 0..0 });
                loops += 1;
                are_loops.push(true);
            }
            Operator::Block { .. } | Operator::If { .. } => are_loops.push(false),
            Operator::TryTable { .. } => {
                tight = None;
                are_loops.push(false);
            }
            Operator::End => {
                loops -= usize::from(are_loops.pop() == Some(true));
                let ended = tight.take_if(|it| it.outside == are_loops.len());
                let is_worth_it = |it: &Loop| it.is_hot && 2 * (place.start - it.place.start) <= LOOP_BYTES;
                if let Some(ended) = ended.filter(|it| is_worth_it(it) && unrolled.len() < copied + GROWTH) {
                    unrolled.extend(&bytes[copied..ended.place.start]);
                    ended.repeat(&bytes[..place.start], &mut unrolled);
                    copied = place.end;
                }
            }
            Operator::Br { relative_depth: label } | Operator::BrIf { relative_depth: label } => {
                let has_condition = matches!(operator, Operator::BrIf { .. });
                match &mut tight {
                    Some(it) if label as usize >= are_loops.len() - it.outside => {
                        it.exits.push((place, label, has_condition))
                    }
                    Some(it) if label == 0 && has_condition => it.again = place,
                    _ => {}
                }
            }
            _ => match bytes[place.start] {
                // Loads of floats, arithmetic on them, and vectors.
                0x2a | 0x2b | 0x8b..=0xa6 | 0xfd => tight.iter_mut().for_each(|it| it.is_hot = true),
                // All else that neither calls nor names a label.
                0x00 | 0x01 | 0x05 | 0x0f | 0x1a..=0x24 | 0x28..=0x3f | 0x41..=0xc4 | 0xfc => {}
                _ => tight = None,
            },
        }
    }
    unrolled.extend(&bytes[copied..]);
    Ok(unrolled)
}

impl Loop {
    /// `loop BODY end` becomes `block loop (block BODY br 2 end)… br 0 end end`. A branch to the loop's start thus
    /// leads to the next copy, and one out of it has two more blocks to pass.
    fn repeat(&self, bytes: &[u8], unrolled: &mut Vec<u8>) {
        InstructionSink::new(unrolled).block(BlockType::Empty).loop_(BlockType::Empty);
        for _ in 0..COPIES.min(LOOP_BYTES / (bytes.len() - self.place.start)) {
            InstructionSink::new(unrolled).block(BlockType::Empty);
            let mut copied = self.place.end;
            for (place, label, has_condition) in &self.exits {
                unrolled.extend(&bytes[copied..place.start]);
                let (mut code, label) = (InstructionSink::new(unrolled), label.saturating_add(2));
                _ = if *has_condition { code.br_if(label) } else { code.br(label) };
                copied = place.end;
            }
            // Most loops end in that. Turned round, it lets each copy fall into the next.
            if self.again.end == bytes.len() {
                unrolled.extend(&bytes[copied..self.again.start]);
                InstructionSink::new(unrolled).i32_eqz().br_if(2).end();
            } else {
                unrolled.extend(&bytes[copied..]);
                InstructionSink::new(unrolled).br(2).end();
            }
        }
        InstructionSink::new(unrolled).br(0).end().end();
    }
}

#[cfg(test)]
mod tests {
    use wasmtime::{Engine, Instance, Module, Store};

    use super::*;

    /// Statements that mix `$sum`, and branch to any of `labels`. Each loop uses up `$fuel`.
    fn statements(rng: &mut fastrand::Rng, labels: u32) -> String {
        let statement = |_| {
            let condition = format!("(i32.eqz (i32.rem_u (local.get $sum) (i32.const {})))", rng.u8(2..9));
            match rng.u8(..if labels < 5 { 9 } else { 5 }) {
                0..3 => format!(
                    "(local.set $sum (i32.add (i32.mul (local.get $sum) (i32.const 31)) (i32.const {})))",
                    rng.u8(..)
                ),
                3 => format!("(br_if {} {condition})", rng.u32(..labels)),
                4 => format!("(if {condition} (then (br {})))", rng.u32(..=labels)),
                5 => format!("(block {})", statements(rng, labels + 1)),
                6 => format!(
                    "(if {condition} (then {}) (else {}))",
                    statements(rng, labels + 1),
                    statements(rng, labels + 1)
                ),
                _ => format!(
                    "(loop (drop (f32.neg (f32.const 1)))
                       (br_if $out (i32.eqz (local.tee $fuel (i32.sub (local.get $fuel) (i32.const 1))))) {} {})",
                    statements(rng, labels + 1),
                    ["", "(br 0)", "(br_if 0 (i32.and (local.get $fuel) (i32.const 15)))"][rng.usize(..3)],
                ),
            }
        };
        (0..3).map(statement).collect()
    }

    #[test]
    fn unrolled_loops_compute_the_same() {
        let (engine, mut changed) = (Engine::default(), 0);
        let results = |wasm: &[u8]| {
            let (mut store, module) = (Store::new(&engine, ()), Module::new(&engine, wasm).unwrap());
            let run =
                Instance::new(&mut store, &module, &[]).unwrap().get_typed_func::<i32, i32>(&mut store, "run").unwrap();
            Vec::from_iter((1..60).map(|fuel| run.call(&mut store, fuel).unwrap()))
        };
        for seed in 0..200 {
            let body = statements(&mut fastrand::Rng::with_seed(seed), 1);
            let wasm = wat::parse_str(format!(
                "(module (func (export \"run\") (param $fuel i32) (result i32) (local $sum i32)
                   (local.set $sum (local.get $fuel)) (block $out {body}) (i32.xor (local.get $sum) (local.get $fuel))))"
            ));
            let (wasm, unrolled) = wasm.map(|wasm| (wasm.clone(), unroll(&wasm).unwrap())).unwrap();
            assert_eq!(results(&unrolled), results(&wasm), "seed {seed}");
            changed += usize::from(unrolled.len() > wasm.len());
        }
        assert!(changed > 50, "{changed}");
    }
}
