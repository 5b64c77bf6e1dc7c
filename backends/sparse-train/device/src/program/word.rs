//! An instruction as a word of 128 bits, and a record of what has no room there.

use serde::{Deserialize, Serialize};

use super::Instruction;
use crate::{Array, Hardware, Loss, Operation, Plan, Stage, Window};

/// The most operands of a word.
const OPERANDS: usize = 7;
const INDEX_BITS: u32 = 9;
/// The further high bits of each index.
const PAGE_BITS: u32 = 5;
const RECORD_BITS: u32 = 14;

/// The most tensors of a program, and the most records.
pub(super) const MAX_INDICES: usize = 1 << RECORD_BITS;

/// The rest of an instruction.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    name: String,
    nodes: Vec<String>,
    /// Those after the word's.
    operands: Vec<usize>,
    /// A convolution's padding.
    pads: [usize; 4],
    /// Whether a linear layer's weight is `[inputs, outputs]`.
    transposed: bool,
    /// Whether the loss is the sum.
    sum: bool,
    operation: Operation,
}

/// What a word says of more than its own instruction.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub hardware: &'a Hardware,
    /// Whether any instruction adds a residual.
    pub residual_family: bool,
}

/// The word of an instruction whose record has that number. Its first bit is the most significant.
pub(super) fn encode(instruction: &Instruction, plan: &Plan, record: usize, context: Context<'_>) -> u128 {
    let (operation, layer) = (&instruction.operation, &plan.layer);
    let Window { sizes, strides: [stride, _], pads } = layer.sweep.window;
    let is_backward = operation.stage == Stage::Backward;
    // Going back through a convolution pads by what the way there did not.
    let is_padded =
        if is_backward { [0, 1].iter().any(|&axis| pads[axis] + 1 < sizes[axis]) } else { pads != [0; 4] };
    let padding = if is_backward && stride == 2 {
        1
    } else if is_padded {
        0
    } else {
        2
    };
    let kernel = [[1, 1], [3, 3], [16, 16]].iter().position(|&known| known == sizes).unwrap_or(3);
    let summed = if is_backward { layer.filters } else { layer.channels };
    let partial = summed > context.hardware.channels(layer.sweep.window.taps());

    let mut fields = vec![
        (1, usize::from(context.residual_family)),
        (2, operation.stage as usize),
        (1, matches!(operation.array, Array::Linear { .. }).into()),
        (1, stride - 1),
        (2, padding),
        (2, kernel),
        (1, operation.relu.into()),
        (1, operation.residual.into()),
        (2, operation.norms),
        (1, operation.pool.is_some().into()),
        (1, partial.into()),
        (1, (operation.loss == Some(Loss::CrossEntropy)).into()),
    ];
    let own = &instruction.operands[..operation.word_roles().len()];
    let indices = || (0..OPERANDS).map(|position| own.get(position).copied().unwrap_or(0));
    fields.extend(indices().map(|index| (INDEX_BITS, index % (1 << INDEX_BITS))));
    fields.extend(indices().map(|index| (PAGE_BITS, index >> INDEX_BITS)));
    fields.push((RECORD_BITS, record));
    fields.into_iter().fold(0, |word, (bits, value)| word << bits | value as u128)
}

pub(super) fn record(Instruction { operation, operands, name, nodes }: &Instruction) -> Record {
    Record {
        name: name.clone(),
        nodes: nodes.clone(),
        operands: operands[operation.word_roles().len()..].to_vec(),
        pads: if let Array::Conv { pads, .. } = operation.array { pads } else { [0; 4] },
        transposed: operation.array == Array::Linear { transposed: true },
        sum: operation.loss == Some(Loss::Sum),
        operation: *operation,
    }
}

/// The fields that follow from the others are not read. Encoding the instruction again checks them.
pub(super) fn decode(mut word: u128, records: &[Record]) -> Result<Instruction, String> {
    let mut take = |bits: u32| {
        word = word.rotate_left(bits);
        (word % (1 << bits)) as usize
    };
    let [_, stage, linear, stride, _, _, relu, residual, norms, _, _, softmax] =
        [1, 2, 1, 1, 2, 2, 1, 1, 2, 1, 1, 1].map(&mut take);
    let (indices, pages) = ([INDEX_BITS; OPERANDS].map(&mut take), [PAGE_BITS; OPERANDS].map(&mut take));
    let number = take(RECORD_BITS);
    let record = records.get(number).ok_or_else(|| format!("names record {number}, which is not there"))?;

    let operation = Operation {
        stage: [Stage::Forward, Stage::Backward, Stage::WeightGradient, Stage::Update][stage],
        array: if linear == 1 {
            Array::Linear { transposed: record.transposed }
        } else {
            Array::Conv { stride: stride + 1, pads: record.pads }
        },
        loss: if softmax == 1 { Some(Loss::CrossEntropy) } else { record.sum.then_some(Loss::Sum) },
        relu: relu == 1,
        residual: residual == 1,
        norms,
        ..record.operation
    };
    let own =
        (0..operation.word_roles().len()).map(|position| pages[position] << INDEX_BITS | indices[position]);
    let operands = own.chain(record.operands.iter().copied()).collect();
    Ok(Instruction { operation, operands, name: record.name.clone(), nodes: record.nodes.clone() })
}
