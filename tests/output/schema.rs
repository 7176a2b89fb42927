//! A validator for the part of JSON Schema that docs/output.schema.json uses.

use serde_json::{Map, Value};

use crate::support::ROOT;

/// These keywords describe a value, and rule none out.
const ANNOTATIONS: [&str; 8] = [
    "$schema",
    "$defs",
    "$comment",
    "title",
    "description",
    "default",
    "examples",
    "format",
];

/// The problem, with the path to the value that has it.
type Outcome = Result<(), String>;

pub(super) struct OutputSchema {
    root: Value,
}

impl OutputSchema {
    pub(super) fn read() -> Self {
        let text = std::fs::read_to_string(format!("{ROOT}/docs/output.schema.json")).unwrap();
        Self {
            root: serde_json::from_str(&text).unwrap(),
        }
    }

    /// Validates `value` against the whole schema and against its definition `name`. It is stricter
    /// than the standard in one way: the object may have no key that the definition leaves out.
    pub(super) fn validate(&self, name: &str, value: &Value) -> Outcome {
        let definition = &self.root["$defs"][name];
        for key in value.as_object().unwrap().keys() {
            if definition["properties"].get(key).is_none() {
                return Err(format!("{name} has no key {key}"));
            }
        }
        self.check(definition, value, name)?;
        self.check(&self.root, value, "")
    }

    fn check(&self, schema: &Value, value: &Value, path: &str) -> Outcome {
        let keywords = match schema {
            Value::Bool(true) => return Ok(()),
            Value::Object(keywords) => keywords,
            _ => return Err(format!("{path}: nothing is allowed here")),
        };
        for (keyword, argument) in keywords {
            if !self.holds(keyword, argument, value, path) {
                return Err(format!("{path}: {value} fails {keyword} {argument}"));
            }
        }
        if let Some(Value::String(reference)) = keywords.get("$ref") {
            let target = self.root.pointer(&reference[1..]).unwrap();
            self.check(target, value, path)?;
        }
        self.check_children(keywords, value, path)
    }

    fn check_children(&self, keywords: &Map<String, Value>, value: &Value, path: &str) -> Outcome {
        if let (Some(items), Some(schema)) = (value.as_array(), keywords.get("items")) {
            for (index, item) in items.iter().enumerate() {
                self.check(schema, item, &format!("{path}/{index}"))?;
            }
        }
        let Some(object) = value.as_object() else {
            return Ok(());
        };
        for (key, item) in object {
            let declared = keywords.get("properties").and_then(|all| all.get(key));
            if let Some(schema) = declared.or(keywords.get("additionalProperties")) {
                self.check(schema, item, &format!("{path}/{key}"))?;
            }
        }
        Ok(())
    }

    fn holds(&self, keyword: &str, argument: &Value, value: &Value, path: &str) -> bool {
        match keyword {
            "type" => match argument.as_array() {
                Some(types) => types.iter().any(|name| has_type(value, name)),
                None => has_type(value, argument),
            },
            "const" => value == argument,
            "enum" => argument.as_array().unwrap().contains(value),
            "minimum" => !value.is_number() || value.as_f64() >= argument.as_f64(),
            "maximum" => !value.is_number() || value.as_f64() <= argument.as_f64(),
            "required" => !value.is_object() || has_keys(value, argument),
            "anyOf" => self.count_matches(argument, value, path) >= 1,
            "oneOf" => self.count_matches(argument, value, path) == 1,
            // `check` follows these itself, so that a problem names the value that has it.
            "$ref" | "items" | "properties" | "additionalProperties" => true,
            _ if ANNOTATIONS.contains(&keyword) => true,
            _ => panic!("this validator does not know the keyword {keyword}"),
        }
    }

    fn count_matches(&self, schemas: &Value, value: &Value, path: &str) -> usize {
        let schemas = schemas.as_array().unwrap().iter();
        schemas
            .filter(|schema| self.check(schema, value, path).is_ok())
            .count()
    }
}

fn has_keys(object: &Value, keys: &Value) -> bool {
    let mut keys = keys.as_array().unwrap().iter();
    keys.all(|key| object.get(key.as_str().unwrap()).is_some())
}

fn has_type(value: &Value, name: &Value) -> bool {
    match name.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        other => panic!("there is no type {other}"),
    }
}
