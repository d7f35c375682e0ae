//! bfloat16, which halves a model's memory.

/// The upper half of an `f32`.
#[derive(Clone, Copy)]
pub struct Half(pub u16);

impl From<f32> for Half {
    /// Rounds to the nearest.
    fn from(number: f32) -> Self {
        Self((number.to_bits().saturating_add(0x8000) >> 16) as u16)
    }
}

impl From<Half> for f32 {
    fn from(Half(bits): Half) -> Self {
        Self::from_bits(u32::from(bits) << 16)
    }
}
