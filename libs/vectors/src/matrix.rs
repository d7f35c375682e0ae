//! Matrix multiplication for a few rows of input at a time.
//!
//! General libraries repack the weights on every call, which for one short sentence costs more
//! than the arithmetic. Here they are packed once, for this processor's vector width. Fetching them
//! from memory then takes longest, so they are kept as bfloat16: the upper half of an `f32`.

use half::bf16;
use pulp::{Arch, Simd, WithSimd};

/// Rows of input and vectors of output that are worked on together. Their twelve sums fit in the
/// sixteen registers of AVX2.
const ROWS: usize = 6;
const VECTORS: usize = 2;

/// Maps rows of `inputs` numbers to rows of `outputs` numbers.
pub struct Matrix {
    inputs: usize,
    outputs: usize,
    /// By panel of outputs, then by input. The last panel is padded with zeros. A word holds a
    /// weight of the panel's first vector above one of its second.
    panels: Vec<u32>,
}

impl Matrix {
    /// `weight` takes an output's index and an input's.
    pub fn new(outputs: usize, inputs: usize, weight: impl Fn(usize, usize) -> f32) -> Self {
        let lanes = Arch::new().dispatch(Lanes);
        let width = VECTORS * lanes;
        let mut panels = vec![0; outputs.div_ceil(width) * lanes * inputs];
        for output in 0..outputs {
            let start = output / width * lanes * inputs + output % lanes;
            let shift = if output % width < lanes { 16 } else { 0 };
            for input in 0..inputs {
                let bits = bf16::from_f32(weight(output, input)).to_bits();
                panels[start + input * lanes] |= u32::from(bits) << shift;
            }
        }
        Self {
            inputs,
            outputs,
            panels,
        }
    }

    pub fn apply(&self, rows: &[f32]) -> Vec<f32> {
        Arch::new().dispatch(Product { matrix: self, rows })
    }
}

struct Lanes;

impl WithSimd for Lanes {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        S::F32_LANES
    }
}

struct Product<'a> {
    matrix: &'a Matrix,
    rows: &'a [f32],
}

impl WithSimd for Product<'_> {
    type Output = Vec<f32>;

    // Inlining is what gets this compiled for the instructions that `dispatch` found.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let Matrix {
            inputs,
            outputs,
            ref panels,
        } = *self.matrix;
        let width = VECTORS * S::F32_LANES;
        let tiles = tiles(self.rows, inputs);
        let mut product = vec![0.0; self.rows.len() / inputs * outputs];

        for (number, panel) in panels.chunks_exact(S::F32_LANES * inputs).enumerate() {
            let columns = number * width..outputs.min((number + 1) * width);
            let (panel, _) = S::as_simd_u32s(panel);
            let blocks = product.chunks_mut(ROWS * outputs);
            for (tile, block) in tiles.chunks_exact(inputs).zip(blocks) {
                let sums = multiply(simd, tile, panel);
                for (row, sums) in block.chunks_exact_mut(outputs).zip(&sums) {
                    let sums: &[f32] = pulp::bytemuck::cast_slice(sums);
                    row[columns.clone()].copy_from_slice(&sums[..columns.len()]);
                }
            }
        }
        product
    }
}

#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    tile: &[[f32; ROWS]],
    panel: &[S::u32s],
) -> [[S::f32s; VECTORS]; ROWS] {
    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
    for (values, &words) in tile.iter().zip(panel) {
        let weights = [
            simd.transmute_f32s_u32s(simd.and_u32s(words, simd.splat_u32s(0xffff_0000))),
            simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(words, simd.splat_u32s(16))),
        ];
        for row in 0..ROWS {
            let value = simd.splat_f32s(values[row]);
            for (sum, weight) in sums[row].iter_mut().zip(weights) {
                *sum = simd.mul_add_e_f32s(value, weight, *sum);
            }
        }
    }
    sums
}

/// Interleaves each [`ROWS`] rows, so that [`multiply`] reads them in order.
fn tiles(rows: &[f32], inputs: usize) -> Vec<[f32; ROWS]> {
    let mut tiles = vec![[0.0; ROWS]; (rows.len() / inputs).div_ceil(ROWS) * inputs];
    for (number, row) in rows.chunks_exact(inputs).enumerate() {
        for (column, &value) in tiles[number / ROWS * inputs..].iter_mut().zip(row) {
            column[number % ROWS] = value;
        }
    }
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_definition_at_every_ragged_size() {
        let weight = |output: usize, input: usize| ((output * 7 + input * 3) % 11) as f32 - 5.0;
        for (count, inputs, outputs) in [(1, 1, 1), (5, 3, 33), (6, 32, 64), (13, 17, 7)] {
            let rows: Vec<f32> = (0..count * inputs).map(|at| (at % 5) as f32).collect();
            let expected = rows.chunks(inputs).flat_map(|row| {
                let term = move |output, input: usize| row[input] * weight(output, input);
                (0..outputs).map(move |output| (0..inputs).map(|at| term(output, at)).sum())
            });
            assert_eq!(
                Matrix::new(outputs, inputs, weight).apply(&rows),
                expected.collect::<Vec<f32>>()
            );
        }
    }
}
