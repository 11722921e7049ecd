//! An input's JSON Schema, and what OpenAPI 3.0 and OGC's `schema.yaml` can say of it.

use std::fmt;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Map, Value, json};

const NAME: &str = "urn:plimsoll:input";
/// The keywords that mean the same in both dialects, and have no schema in them.
const SHARED: [&str; 17] = [
    "title",
    "description",
    "default",
    "format",
    "enum",
    "multipleOf",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "required",
];
/// These limit no value.
const REMARKS: [&str; 6] = [
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "examples",
];
/// References that are written out, since one may lead to itself.
const MAX_REFERENCES: usize = 64;

pub(super) struct Schema {
    compiled: (Schemas, SchemaIndex),
    /// Set if `for_openapi` allows more.
    exact: Option<Value>,
    pub for_openapi: Value,
}

impl Schema {
    pub(super) fn new(written: Value) -> Result<Self, String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // With no scheme to load, a `$ref` can name no file of the gateway's.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let refuse = |cause| {
            let cause = match cause {
                boon::CompileError::ValidationError { src, .. } => explain(&src),
                other => other.to_string(),
            };
            format!("its schema is not valid JSON Schema: {cause}")
        };
        compiler
            .add_resource(NAME, written.clone())
            .map_err(refuse)?;
        let index = compiler.compile(NAME, &mut schemas).map_err(refuse)?;
        let mut translation = Translation {
            root: &written,
            references: 0,
            losses: 0,
        };
        let for_openapi = translation.of(&written);
        Ok(Self {
            compiled: (schemas, index),
            exact: (translation.losses > 0).then_some(written),
            for_openapi,
        })
    }

    /// A refusal is the end of a sentence that begins with the input's name.
    pub(super) fn check(&self, value: &Value) -> Result<(), String> {
        let checked = self.compiled.0.validate(value, self.compiled.1);
        checked.map_err(|error| format!("does not fit its schema: {}", explain(&error)))
    }

    pub(super) fn exact(&self) -> Option<&Value> {
        self.exact.as_ref()
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.for_openapi.fmt(f)
    }
}

/// The first cause, with its place in the value.
fn explain(mut error: &ValidationError) -> String {
    while let Some(cause) = error.causes.first() {
        error = cause;
    }
    match error.instance_location.to_string() {
        place if place.is_empty() => error.kind.to_string(),
        place => format!("at {place}, {}", error.kind),
    }
}

/// What cannot be said is left out, so the result allows at least what the original does.
struct Translation<'a> {
    root: &'a Value,
    references: usize,
    losses: usize,
}

impl Translation<'_> {
    fn of(&mut self, schema: &Value) -> Value {
        let Value::Object(fields) = schema else {
            return if *schema == false {
                json!({"not": {}})
            } else {
                json!({})
            };
        };
        let (mut said, mut also) = (Map::new(), Vec::new());
        for (key, value) in fields {
            let losses = self.losses;
            let mut say = |key: &str, value| drop(said.insert(key.into(), value));
            match (key.as_str(), value) {
                ("required", Value::Array(names)) if names.is_empty() => {}
                (key, _) if REMARKS.contains(&key) => {}
                (key, _) if SHARED.contains(&key) => say(key, value.clone()),
                ("const", _) => also.push(json!({"enum": [value]})),
                ("type", Value::String(name)) if name != "null" => say(key, value.clone()),
                ("type", _) => {
                    let names = value
                        .as_array()
                        .map_or(std::slice::from_ref(value), |all| all);
                    let each = names.iter().map(|name| match name == "null" {
                        true => json!({"type": "string", "nullable": true, "enum": [null]}),
                        false => self.of(&json!({"type": name})),
                    });
                    also.push(json!({"anyOf": each.collect::<Vec<_>>()}));
                }
                ("exclusiveMinimum", Value::Number(_)) => {
                    also.push(json!({"minimum": value, key: true}))
                }
                ("exclusiveMaximum", Value::Number(_)) => {
                    also.push(json!({"maximum": value, key: true}))
                }
                // Beside these, the next two would cover more than they do in the original.
                ("items", Value::Object(_)) if !fields.contains_key("prefixItems") => {
                    say(key, self.of(value))
                }
                ("additionalProperties", _) if !fields.contains_key("patternProperties") => say(
                    key,
                    if value.is_boolean() {
                        value.clone()
                    } else {
                        self.of(value)
                    },
                ),
                ("properties", Value::Object(all)) => say(
                    key,
                    all.iter()
                        .map(|(name, one)| (name.clone(), self.of(one)))
                        .collect(),
                ),
                ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => {
                    let all: Vec<_> = all.iter().map(|one| self.of(one)).collect();
                    match key.as_str() {
                        "allOf" => also.extend(all),
                        "oneOf" if self.losses > losses => also.push(json!({"anyOf": all})),
                        key => say(key, all.into()),
                    }
                }
                ("not", _) => {
                    let not = self.of(value);
                    (self.losses == losses).then(|| say(key, not));
                }
                ("$ref", Value::String(to)) if self.references < MAX_REFERENCES => {
                    self.references += 1;
                    match to.strip_prefix('#').and_then(|to| self.root.pointer(to)) {
                        Some(target) => also.push(self.of(target)),
                        None => self.losses += 1,
                    }
                }
                _ => self.losses += 1,
            }
        }
        if said.get("type").is_some_and(|of| of == "array") {
            said.entry("items").or_insert(json!({}));
        }
        said.extend((!also.is_empty()).then(|| ("allOf".into(), also.into())));
        said.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_schema_is_shown_as_it_is_and_any_other_is_never_made_stricter() {
        let plain =
            json!({"type": "object", "required": ["a"], "properties": {"a": {"enum": [1]}}});
        let schema = Schema::new(plain.clone()).unwrap();
        assert_eq!((&schema.for_openapi, schema.exact()), (&plain, None));
        for (written, shown, is_exact) in [
            (
                json!({"exclusiveMinimum": 0}),
                json!({"allOf": [{"minimum": 0, "exclusiveMinimum": true}]}),
                true,
            ),
            (
                json!({"$defs": {"n": {"const": 1}}, "items": {"$ref": "#/$defs/n"}}),
                json!({"items": {"allOf": [{"allOf": [{"enum": [1]}]}]}}),
                true,
            ),
            (json!({"not": {"contains": {}}}), json!({}), false),
            (
                json!({"type": "array", "prefixItems": [{}], "items": {"type": "string"}}),
                json!({"type": "array", "items": {}}),
                false,
            ),
        ] {
            let schema = Schema::new(written).unwrap();
            assert_eq!(
                (&schema.for_openapi, schema.exact().is_none()),
                (&shown, is_exact)
            );
        }
        assert!(
            Schema::new(json!({"items": {"$ref": "#"}}))
                .unwrap()
                .exact()
                .is_some()
        );
    }

    #[test]
    fn a_reference_reads_no_file() {
        let file = concat!(
            "file://",
            env!("CARGO_MANIFEST_DIR"),
            "/src/ogc/openapi.json"
        );
        assert!(Schema::new(json!({"$ref": file})).is_err());
    }
}
