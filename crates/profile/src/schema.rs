//! The JSON Schema of a profile, generated from the types that parse one.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use crate::keys::ProfileKeys;

/// Returns the schema that `docs/profile.schema.json` holds.
pub fn json_schema() -> Schema {
    // TOML editors such as Taplo read draft 7.
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(adapt_to_toml));
    settings.inline_subschemas = true;
    settings
        .into_generator()
        .into_root_schema_for::<ProfileKeys>()
}

/// Removes from one subschema what is true of the Rust type but not of a profile.
fn adapt_to_toml(schema: &mut Schema) {
    // TOML has no null. An optional key is left out instead.
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = types.as_slice() {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }

    if let Some(keywords) = schema.as_object_mut() {
        // A key that is left out has the value of the profile that is extended.
        keywords.shift_remove("default");
        // Draft 7 has no format `uint32`, and a strict validator refuses an unknown one.
        keywords.shift_remove("format");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use torchup_base::Settings;

    use super::*;

    const COMMITTED: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/profile.schema.json"
    );

    #[test]
    fn the_committed_schema_is_that_of_the_types() {
        let generated = serde_json::to_string_pretty(&json_schema()).unwrap() + "\n";
        if Settings::from_process().raw("UPDATE_DOCS").is_some() {
            fs::write(COMMITTED, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(COMMITTED).unwrap() == generated,
            "docs/profile.schema.json is stale: run `UPDATE_DOCS=1 cargo test --lib schema`"
        );
    }
}
