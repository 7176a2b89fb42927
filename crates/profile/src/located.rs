//! Values and mistakes that know their place in a profile's text.

use std::borrow::Cow;
use std::ops::{Deref, Range};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

/// A value, and the bytes of the text from which it was read.
///
/// This wraps `toml::Spanned` in order to give it the schema of the value inside.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Located<T>(toml::Spanned<T>);

impl<T> Located<T> {
    pub(crate) fn start(&self) -> usize {
        self.0.span().start
    }

    pub(crate) fn value(&self) -> &T {
        self.0.get_ref()
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value()
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        T::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// Something that is wrong at one place in a profile.
///
/// Its text may hold credentials. `Document::error` masks them, and adds the file and the line.
pub(crate) struct Mistake {
    pub(crate) span: Range<usize>,
    pub(crate) problem: String,
    pub(crate) fix: String,
}

impl Mistake {
    pub(crate) fn at<T>(
        place: &Located<T>,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            span: place.0.span(),
            problem: problem.into(),
            fix: fix.into(),
        }
    }
}
