//! A node's measurements are forced into range as they are read. One absurd figure could otherwise
//! overflow a sum, or spoil what is learned of a kind for good. Refusing the message would not do:
//! its sender would only repeat it.

use serde::{Deserialize, Deserializer};

/// 64 PiB. Hundreds of these can be added up.
const MOST_BYTES: u64 = 1 << 56;
/// The most seconds or CPUs. It fits a `Duration`, and its square fits an `f64`.
const MOST: f64 = 1e12;

pub(crate) fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Ok(u64::deserialize(from)?.min(MOST_BYTES))
}

/// JSON has `null` for what is not a number.
pub(crate) fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Ok(Option::<f64>::deserialize(from)?.map_or(0.0, |number| number.clamp(0.0, MOST)))
}

pub(crate) fn share<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Ok(amount(from)?.min(1.0))
}
