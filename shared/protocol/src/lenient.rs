//! Fields as tables and data frames export them: `null` for an empty cell, and `2.0` for 2.

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Left to itself, serde would also fill a struct from an array.
pub(crate) fn object_or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    match Value::deserialize(from)? {
        Value::Array(_) => Err(D::Error::custom("expected an object, not an array")),
        value => serde_path_to_error::deserialize::<_, Option<T>>(value)
            .map(Option::unwrap_or_default)
            .map_err(D::Error::custom),
    }
}

pub(crate) fn whole<'de, D: Deserializer<'de>, T: TryFrom<i64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let whole = |number: f64| match T::try_from(number as i64) {
        _ if number.fract() != 0.0 => Err(D::Error::custom(format_args!(
            "{number} is not a whole number"
        ))),
        fitted => fitted.map_err(|_| D::Error::custom(format_args!("{number:?} is out of range"))),
    };
    match Value::deserialize(from)? {
        Value::Null => Ok(None),
        value => match value.as_f64() {
            Some(number) => whole(number).map(Some),
            None => Err(D::Error::custom(format_args!(
                "{value} is not a whole number"
            ))),
        },
    }
}

pub(crate) fn whole_or_default<'de, D: Deserializer<'de>, T: TryFrom<i64> + Default>(
    from: D,
) -> Result<T, D::Error> {
    whole(from).map(Option::unwrap_or_default)
}
