//! One typed input: what it accepts, and how a value becomes bytes for a program.

use std::cmp::Ordering;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Number, Value, json};

use super::{format::Encoding, pattern::Pattern, schema::Schema};

/// Below this, a number written as `5.0` or `1e3` is exactly the whole number that it seems.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    String,
    Integer,
    Number,
    Boolean,
    Binary,
    Array,
    Object,
    /// Whatever its `schema` allows.
    #[default]
    #[serde(skip_deserializing)]
    Any,
}

/// A value as a caller gave it.
#[derive(Debug)]
pub(crate) enum Given {
    /// Kept as text, so that a long number loses no digit.
    Json(String),
    /// What a link led to, a part of a form, or what was given with an `encoding`.
    Bytes(Vec<u8>),
    /// The same, once it has been passed on to the file store.
    Stored(Stored),
}

#[derive(Debug, Clone)]
pub(crate) struct Stored {
    pub object: String,
    pub bytes: u64,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `type`")]
pub(crate) struct Input {
    #[serde(default, rename = "type")]
    pub(super) of: Type,
    pub description: Option<String>,
    pub(super) default: Option<Value>,
    minimum: Option<Number>,
    maximum: Option<Number>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    pattern: Option<Pattern>,
    max_length: Option<usize>,
    items: Option<Value>,
    #[serde(rename = "schema")]
    written: Option<Value>,
    /// Made of all the above, for a type that reaches a program as JSON.
    #[serde(skip)]
    schema: Option<Schema>,
    #[serde(default)]
    leading_dash: bool,
    /// What a true boolean puts in the command. A false one puts nothing.
    pub(super) flag: Option<String>,
    #[serde(default)]
    pub(super) stdin: bool,
    pub(super) file: Option<String>,
}

impl Input {
    /// A JSON value that a caller gave with an `encoding`.
    pub(crate) fn decode(&self, json: &str, encoding: &str) -> Result<Given, String> {
        match (Encoding::named(encoding), self.of) {
            (Some(Encoding::Base64), _) => base64(json).map(Given::Bytes),
            (Some(Encoding::Utf8), Type::Binary) => {
                let text: String = serde_json::from_str(json).or(Err("must be a string"))?;
                Ok(Given::Bytes(text.into()))
            }
            (Some(Encoding::Utf8), _) => Ok(Given::Json(json.into())),
            _ => Err("must have the `encoding` base64 or utf-8".into()),
        }
    }

    /// The bytes for the program, or the end of a sentence that begins with the input's name.
    pub(super) fn accept(&self, given: Given) -> Result<Vec<u8>, String> {
        let text = match (self.of, given) {
            (_, Given::Stored(_)) => return Err("is too long".into()),
            (Type::Binary, Given::Bytes(bytes)) => return Ok(bytes),
            (Type::Binary, Given::Json(json)) => return base64(&json),
            (_, Given::Bytes(bytes)) => String::from_utf8(bytes).or(Err("must be UTF-8"))?,
            (Type::String, Given::Json(json)) => {
                serde_json::from_str(&json).or(Err("must be a string"))?
            }
            (_, Given::Json(json)) => json,
        };
        let text = self.scalar(text)?;
        if let Some(choices) = &self.choices {
            let is_it = |choice: &Value| match choice {
                Value::Number(number) => compare(&text, number) == Some(Ordering::Equal),
                other => other.as_str() == Some(&text),
            };
            if !choices.iter().any(is_it) {
                return Err(format!("must be one of {}", json!(choices)));
            }
        }
        Ok(text.into_bytes())
    }

    fn scalar(&self, text: String) -> Result<String, String> {
        let bare = text.trim();
        let number = || serde_json::from_str::<f64>(bare).ok();
        let text = match self.of {
            Type::String | Type::Binary => return self.string(text),
            Type::Array | Type::Object | Type::Any => return self.json(bare),
            // Python writes them with capitals in a form.
            Type::Boolean if matches!(bare, "true" | "false" | "True" | "False") => {
                bare.to_lowercase()
            }
            Type::Boolean => return Err("must be true or false".into()),
            Type::Number if number().is_some() => bare.into(),
            Type::Number => return Err("must be a number".into()),
            Type::Integer => match number() {
                Some(_) if !bare.contains(['.', 'e', 'E']) => bare.to_owned(),
                Some(n) if n.fract() == 0.0 && n.abs() < EXACT_FLOATS => (n as i64).to_string(),
                _ => return Err("must be a whole number".into()),
            },
        };
        let limits = [
            (&self.minimum, Ordering::Less, "least"),
            (&self.maximum, Ordering::Greater, "most"),
        ];
        for (limit, beyond, word) in limits {
            if let Some(limit) = limit
                && compare(&text, limit) == Some(beyond)
            {
                return Err(format!("must be at {word} {limit}"));
            }
        }
        Ok(text)
    }

    /// The program gets the caller's own text, so that a long number loses no digit.
    fn json(&self, text: &str) -> Result<String, String> {
        let text = text.trim_start_matches('\u{feff}');
        let value = serde_json::from_str(text).map_err(|cause| format!("must be JSON: {cause}"))?;
        self.schema.iter().try_for_each(|it| it.check(&value))?;
        Ok(text.into())
    }

    fn string(&self, text: String) -> Result<String, String> {
        match (self.max_length, &self.pattern) {
            (Some(most), _) if text.chars().count() > most => {
                Err(format!("must be at most {most} characters long"))
            }
            (_, Some(pattern)) if !pattern.is_match(&text) => Err(format!("must match {pattern}")),
            _ => Ok(text),
        }
    }

    /// Whether the service's author has allowed for values that begin with `-`.
    pub(super) fn expects_dash(&self) -> bool {
        let negative = |limit: &Number| limit.as_f64() < Some(0.0);
        self.leading_dash
            || self.flag.is_some()
            || self.choices.is_some()
            || self.minimum.as_ref().is_some_and(negative)
    }

    /// Finds settings that contradict each other, and compiles its schema.
    pub(super) fn complete(&mut self) -> Result<(), String> {
        let bounded = self.minimum.is_some() || self.maximum.is_some();
        let numeric = self.is_numeric();
        let has_length = matches!(self.of, Type::String | Type::Array);
        let choosable = numeric || self.of == Type::String;
        let crossed = (self.minimum.as_ref().zip(self.maximum.as_ref()))
            .is_some_and(|(least, most)| least.as_f64() > most.as_f64());
        let faults = [
            (
                self.of == Type::Any && self.written.is_none(),
                "it needs a `type` or a `schema`",
            ),
            (
                bounded && !numeric,
                "only numbers have a `minimum` or a `maximum`",
            ),
            (crossed, "its `minimum` is above its `maximum`"),
            (
                self.pattern.is_some() && self.of != Type::String,
                "only strings have a `pattern`",
            ),
            (
                self.max_length.is_some() && !has_length,
                "only strings and arrays have a `max_length`",
            ),
            (
                self.items.is_some() && self.of != Type::Array,
                "only arrays have `items`",
            ),
            (
                self.written.is_some() && !self.is_json(),
                "it has a `schema`, so leave out `type`",
            ),
            (
                self.flag.is_some() && self.of != Type::Boolean,
                "only booleans have a `flag`",
            ),
            (
                self.choices.is_some() && !choosable,
                "only strings and numbers have an `enum`",
            ),
            (
                self.choices.as_ref().is_some_and(Vec::is_empty),
                "its `enum` is empty",
            ),
        ];
        if let Some((_, fault)) = faults.iter().find(|(applies, _)| *applies) {
            return Err(fault.to_string());
        }
        if self.is_json() {
            self.schema = Some(Schema::new(self.whole_schema()?)?);
        }
        for value in self.default.iter().chain(self.choices.iter().flatten()) {
            let accepted = self.accept(Given::Json(value.to_string()));
            accepted.map_err(|rule| format!("its own value {value} {rule}"))?;
        }
        Ok(())
    }

    /// Its `schema`, with what its other keys say.
    fn whole_schema(&self) -> Result<Value, String> {
        let mut schema = match &self.written {
            // TOML has no null.
            Some(Value::String(json)) => serde_json::from_str(json)
                .map_err(|cause| format!("its `schema` is a string, but not JSON: {cause}"))?,
            Some(schema) => schema.clone(),
            None => json!({}),
        };
        let Value::Object(fields) = &mut schema else {
            return Err("its `schema` must be a table".into());
        };
        let mut items = self.items.clone();
        match &mut items {
            Some(of @ Value::String(_)) => *of = json!({"type": of.take()}),
            Some(Value::Object(keys)) => {
                let most = keys.remove("max_length");
                keys.extend(most.map(|most| ("maxLength".into(), most)));
            }
            _ => {}
        }
        let said = [
            ("type", (self.of != Type::Any).then(|| json!(self.of))),
            ("items", items),
            ("maxItems", self.max_length.map(Value::from)),
            ("default", self.default.clone()),
        ];
        fields.extend((said.into_iter()).filter_map(|(key, value)| Some((key.into(), value?))));
        Ok(schema)
    }

    /// Whether it reaches a program as JSON.
    pub(crate) fn is_json(&self) -> bool {
        matches!(self.of, Type::Array | Type::Object | Type::Any)
    }

    pub(crate) fn is_array(&self) -> bool {
        self.of == Type::Array
    }

    /// A form gives an array as JSON in one part, or as OpenAPI has it, with a part for each item.
    pub(crate) fn array_of(&self, parts: Vec<Vec<u8>>) -> Result<Given, String> {
        let texts = parts
            .iter()
            .map(|part| str::from_utf8(part).or(Err("must be UTF-8")));
        let texts = texts.collect::<Result<Vec<_>, _>>()?;
        if let [whole] = texts[..]
            && whole
                .trim_start_matches('\u{feff}')
                .trim_start()
                .starts_with('[')
        {
            return Ok(Given::Json(whole.into()));
        }
        let has_strings = self.schema()["items"]["type"] == "string";
        let items = texts.into_iter().map(|text| {
            match !has_strings && serde_json::from_str::<IgnoredAny>(text).is_ok() {
                true => text.to_owned(),
                false => json!(text).to_string(),
            }
        });
        Ok(Given::Json(format!(
            "[{}]",
            Vec::from_iter(items).join(",")
        )))
    }

    pub(crate) fn is_binary(&self) -> bool {
        self.of == Type::Binary
    }

    /// Whether any bytes will do, or any text, so that nothing has to see the whole of a value.
    pub(super) fn is_unchecked(&self) -> bool {
        let is_limited = self.pattern.is_some() || self.max_length.is_some();
        self.is_binary() || (self.of == Type::String && !is_limited && self.choices.is_none())
    }

    /// Its `schema`, if [`Self::schema`] cannot say all of it.
    pub(crate) fn exact_schema(&self) -> Option<&Value> {
        self.schema.as_ref()?.exact()
    }

    pub(super) fn is_numeric(&self) -> bool {
        matches!(self.of, Type::Integer | Type::Number)
    }

    pub(crate) fn is_required(&self) -> bool {
        self.default.is_none()
    }

    /// Its schema, in the dialect of OpenAPI 3.0.
    pub(crate) fn schema(&self) -> Value {
        if let Some(schema) = &self.schema {
            return schema.for_openapi.clone();
        }
        let binary = self.of == Type::Binary;
        let mut schema = json!({
            "type": if binary { Type::String } else { self.of },
            "format": binary.then_some("byte"),
            "default": self.default,
            "minimum": self.minimum,
            "maximum": self.maximum,
            "enum": self.choices,
            "pattern": self.pattern.as_ref().map(Pattern::to_string),
            "maxLength": self.max_length,
        });
        if let Value::Object(fields) = &mut schema {
            fields.retain(|_, value| !value.is_null());
        }
        schema
    }
}

/// Decodes a JSON string, which may be wrapped as the `base64` command wraps it.
fn base64(json: &str) -> Result<Vec<u8>, String> {
    let mut text: String = serde_json::from_str(json).or(Err("must be a string of base64"))?;
    text.retain(|c| !c.is_ascii_whitespace());
    let bytes = STANDARD.decode(text);
    bytes.map_err(|cause| format!("must be base64: {cause}"))
}

/// Exact for whole numbers, which a float could not tell apart near a large limit.
fn compare(text: &str, limit: &Number) -> Option<Ordering> {
    match (text.parse::<i128>(), limit.as_i128()) {
        (Ok(whole), Some(limit)) => Some(whole.cmp(&limit)),
        _ => text.parse::<f64>().ok()?.partial_cmp(&limit.as_f64()?),
    }
}
