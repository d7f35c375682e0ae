//! The BERT encoder (Devlin et al., 2018), for one text at a time.
//!
//! It is kept in place of candle's, which takes twice as long on a short question and two thirds
//! more memory. docs/semantic.md has the figures.

use half::bf16;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::ModelError;
use crate::matrix::Matrix;

/// What the encoder needs of `config.json`.
#[derive(Deserialize)]
pub struct Shape {
    pub hidden_size: usize,
    pub max_position_embeddings: usize,
    pub vocab_size: usize,
    intermediate_size: usize,
    layer_norm_eps: f32,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    type_vocab_size: usize,
}

pub struct Bert {
    pub shape: Shape,
    words: Vec<bf16>,
    positions: Vec<f32>,
    segments: Vec<f32>,
    norm: Norm,
    layers: Vec<Layer>,
}

struct Layer {
    query: Dense,
    key: Dense,
    value: Dense,
    mix: Dense,
    mix_norm: Norm,
    widen: Dense,
    narrow: Dense,
    narrow_norm: Norm,
}

struct Dense {
    matrix: Matrix,
    bias: Vec<f32>,
}

struct Norm {
    scale: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl Bert {
    pub fn load(shape: Shape, weights: &[u8]) -> Result<Self, ModelError> {
        let (hidden, heads) = (shape.hidden_size, shape.num_attention_heads);
        if [hidden, shape.intermediate_size, shape.type_vocab_size].contains(&0)
            || !hidden.is_multiple_of(heads)
        {
            return Err(ModelError::file("config.json", "its sizes are impossible"));
        }
        let tensors = Tensors {
            file: SafeTensors::deserialize(weights).map_err(Tensors::error)?,
            shape: &shape,
        };
        let table = |name, rows| {
            let name = format!("embeddings.{name}_embeddings.weight");
            tensors.get(&name, &[rows, hidden])
        };
        // Most of a multilingual model is this table, so it is never copied at full width.
        let words = "embeddings.word_embeddings.weight";
        let words = tensors.numbers(words, &[shape.vocab_size, hidden])?;
        let words = words.map(bf16::from_f32).collect();
        let layers = (0..shape.num_hidden_layers).map(|number| tensors.layer(number));
        Ok(Self {
            words,
            positions: table("position", shape.max_position_embeddings)?,
            segments: table("token_type", shape.type_vocab_size)?,
            norm: tensors.norm("embeddings")?,
            layers: layers.collect::<Result<_, _>>()?,
            shape,
        })
    }

    /// One row of `hidden_size` numbers for each token.
    pub fn encode(&self, tokens: &[u32]) -> Vec<f32> {
        let hidden = self.shape.hidden_size;
        let word = |&token: &u32| &self.words[token as usize * hidden..][..hidden];
        let mut state: Vec<f32> = tokens.iter().flat_map(word).map(|it| it.to_f32()).collect();
        add_to_rows(&mut state, &self.segments[..hidden]);
        state = self.norm.of_sum(state, &self.positions);

        for layer in &self.layers {
            let mixed = layer.mix.apply(&self.attend(layer, &state));
            state = layer.mix_norm.of_sum(mixed, &state);
            let mut wide = layer.widen.apply(&state);
            wide.iter_mut().for_each(|value| *value = gelu(*value));
            state = layer.narrow_norm.of_sum(layer.narrow.apply(&wide), &state);
        }
        state
    }

    fn attend(&self, layer: &Layer, state: &[f32]) -> Vec<f32> {
        let hidden = self.shape.hidden_size;
        let (count, width) = (
            state.len() / hidden,
            hidden / self.shape.num_attention_heads,
        );
        let [queries, keys, values] =
            [&layer.query, &layer.key, &layer.value].map(|dense| dense.apply(state));
        let scale = (width as f32).sqrt().recip();

        let mut attended = vec![0.0; state.len()];
        for start in (0..hidden).step_by(width) {
            let head = start..start + width;
            let at = |token, column| token * hidden + start + column;
            let keys = Matrix::new(count, width, |token, x| keys[at(token, x)] * scale);
            let values = Matrix::new(width, count, |x, token| values[at(token, x)]);
            let queries = queries.chunks(hidden).map(|row| &row[head.clone()]);

            let mut weights = keys.apply(&queries.collect::<Vec<_>>().concat());
            weights.chunks_mut(count).for_each(softmax);
            let rows = attended.chunks_mut(hidden);
            for (row, part) in rows.zip(values.apply(&weights).chunks(width)) {
                row[head.clone()].copy_from_slice(part);
            }
        }
        attended
    }
}

impl Dense {
    fn apply(&self, rows: &[f32]) -> Vec<f32> {
        let mut product = self.matrix.apply(rows);
        add_to_rows(&mut product, &self.bias);
        product
    }
}

impl Norm {
    fn of_sum(&self, mut rows: Vec<f32>, residual: &[f32]) -> Vec<f32> {
        add(&mut rows, residual);
        for row in rows.chunks_mut(self.scale.len()) {
            let size = row.len() as f32;
            let mean = row.iter().sum::<f32>() / size;
            let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / size;
            let shrink = (variance + self.epsilon).sqrt().recip();
            for (x, (scale, bias)) in row.iter_mut().zip(self.scale.iter().zip(&self.bias)) {
                *x = (*x - mean) * shrink * scale + bias;
            }
        }
        rows
    }
}

pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, x)| *sum += x);
}

fn add_to_rows(rows: &mut [f32], terms: &[f32]) {
    rows.chunks_mut(terms.len()).for_each(|row| add(row, terms));
}

fn softmax(row: &mut [f32]) {
    let largest = row.iter().copied().fold(f32::MIN, f32::max);
    row.iter_mut().for_each(|x| *x = (*x - largest).exp());
    let total: f32 = row.iter().sum();
    row.iter_mut().for_each(|x| *x /= total);
}

/// The error function is formula 7.1.28 of Abramowitz and Stegun, which vectorises.
fn gelu(x: f32) -> f32 {
    const TERMS: [f32; 7] = [
        4.30638e-5,
        2.765672e-4,
        1.520143e-4,
        9.270527e-3,
        4.228201e-2,
        7.052308e-2,
        1.0,
    ];
    // Past 5 the function is 1, and going on would only make slow subnormal numbers.
    let z = (x.abs() * std::f32::consts::FRAC_1_SQRT_2).min(5.0);
    let series = TERMS.iter().fold(0.0, |sum, term| sum * z + term);
    let erf = 1.0 - series.powi(16).recip();
    0.5 * (x + x.abs() * erf)
}

struct Tensors<'a> {
    file: SafeTensors<'a>,
    shape: &'a Shape,
}

impl<'a> Tensors<'a> {
    fn error(cause: impl ToString) -> ModelError {
        ModelError::file("model.safetensors", cause)
    }

    fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, ModelError> {
        Ok(self.numbers(name, shape)?.collect())
    }

    fn numbers(
        &self,
        name: &str,
        shape: &[usize],
    ) -> Result<impl Iterator<Item = f32> + use<'a>, ModelError> {
        let tensor = self.file.tensor(name).map_err(Self::error)?;
        if (tensor.dtype(), tensor.shape()) != (Dtype::F32, shape) {
            let found = format!("{:?} {:?}", tensor.dtype(), tensor.shape());
            return Err(Self::error(format!("{name} is {found}, not F32 {shape:?}")));
        }
        let numbers = tensor.data().as_chunks().0.iter();
        Ok(numbers.map(|&bytes| f32::from_le_bytes(bytes)))
    }

    fn layer(&self, number: usize) -> Result<Layer, ModelError> {
        let (hidden, wide) = (self.shape.hidden_size, self.shape.intermediate_size);
        let at = |name| format!("encoder.layer.{number}.{name}");
        Ok(Layer {
            query: self.dense(&at("attention.self.query"), hidden, hidden)?,
            key: self.dense(&at("attention.self.key"), hidden, hidden)?,
            value: self.dense(&at("attention.self.value"), hidden, hidden)?,
            mix: self.dense(&at("attention.output.dense"), hidden, hidden)?,
            mix_norm: self.norm(&at("attention.output"))?,
            widen: self.dense(&at("intermediate.dense"), wide, hidden)?,
            narrow: self.dense(&at("output.dense"), hidden, wide)?,
            narrow_norm: self.norm(&at("output"))?,
        })
    }

    fn dense(&self, name: &str, outputs: usize, inputs: usize) -> Result<Dense, ModelError> {
        let weights = self.get(&format!("{name}.weight"), &[outputs, inputs])?;
        Ok(Dense {
            matrix: Matrix::new(outputs, inputs, |row, at| weights[row * inputs + at]),
            bias: self.get(&format!("{name}.bias"), &[outputs])?,
        })
    }

    fn norm(&self, name: &str) -> Result<Norm, ModelError> {
        let shape = [self.shape.hidden_size];
        Ok(Norm {
            scale: self.get(&format!("{name}.LayerNorm.weight"), &shape)?,
            bias: self.get(&format!("{name}.LayerNorm.bias"), &shape)?,
            epsilon: self.shape.layer_norm_eps,
        })
    }
}
