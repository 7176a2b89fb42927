//! Tries a pattern where its trigger stands, and notes what a match shows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use crate::log::evidence::{Evidence, Hit};
use crate::log::triggers::{Meaning, TRIGGERS, TriggeredPattern};
use crate::log::window::Window;
use crate::signatures::{LogSource, Role, Signature, TABLE};

/// `near`, `not_near` and `details` look this far around a match, in squeezed text. It is about a
/// screen.
pub(super) const CONTEXT_BYTES: usize = 1500;
/// A match can reach this far from its trigger.
const REACH_BYTES: usize = 500;
/// A message counts as repeated if the lines within this distance of its trigger are the same.
const REPEAT_MARGIN_BYTES: usize = 40;

/// This matches a line that was logged as a warning. It leaves out `NCCL WARN`, with which NCCL
/// reports errors.
static WARNING_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)Warning:|^\W*(WARNING|warning)\b|^W\d{4} ").expect("the pattern is valid")
});

/// This finds the folder of packages in a traceback, which tells what environment it ran in.
static SITE_FOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?-u)(?m)(^|[ "'(=])(?<site>/[^:"'\n]*?/lib/python3\.\d+t?/(site|dist)-packages)/"#,
    )
    .expect("the pattern is valid")
});

pub(super) struct Matcher {
    source: LogSource,
    /// This holds the lines on which each pattern last matched, by the pattern's index. Logs repeat
    /// themselves, and the same lines need not be judged again.
    last_matched: Vec<Vec<u8>>,
    evidence: Evidence,
}

/// A match of a whole pattern.
struct PatternMatch<'a> {
    regex: &'a Regex,
    captures: Captures<'a>,
    /// This is its place in the window's squeezed text.
    span: Range<usize>,
}

impl Matcher {
    pub(super) fn new(source: LogSource) -> Self {
        Self {
            source,
            last_matched: vec![Vec::new(); TRIGGERS.patterns.len()],
            evidence: Evidence::default(),
        }
    }

    pub(super) fn into_evidence(self) -> Evidence {
        self.evidence
    }

    /// Tries the pattern with this index, whose trigger stands at `trigger` in the squeezed text.
    pub(super) fn try_pattern(
        &mut self,
        window: &Window,
        pattern_index: usize,
        trigger: Range<usize>,
    ) {
        let TriggeredPattern { pattern, meaning } = TRIGGERS.patterns[pattern_index];
        if !self.can_add_evidence(meaning) {
            return;
        }
        let lines = window.squeezed_lines(&window.widen(&trigger, REPEAT_MARGIN_BYTES));
        if !depends_on_place(meaning) && self.last_matched[pattern_index] == lines {
            return;
        }
        let Some(found) = match_at_trigger(window, pattern.regex(), &trigger) else {
            return;
        };

        // A traceback shows code, which holds the words of errors that did not happen.
        let written = window.written_lines(&found.span);
        if TABLE.source_line.regex().is_match(written) {
            return;
        }
        // Code does not count as a match, or the message that it raises would pass for a repeat.
        lines.clone_into(&mut self.last_matched[pattern_index]);

        match meaning {
            Meaning::Signature(index) => self.record_hit(window, index, &found),
            Meaning::OwnBug => {
                let context = &window.squeezed()[window.widen(&found.span, CONTEXT_BYTES)];
                self.evidence.has_own_bug = !TABLE.builds.regex().is_match(context);
            }
            Meaning::Crash => self.evidence.has_crash = true,
            Meaning::Success => {
                self.evidence.last_success_line = window.line_number(found.span.start);
            }
        }
    }

    /// Says whether another match with this meaning could tell anything new.
    fn can_add_evidence(&self, meaning: Meaning) -> bool {
        match meaning {
            Meaning::Signature(index) => {
                let signature = &TABLE.signatures[index];
                match self.evidence.hits.get(&index) {
                    // The hit was only logged as a warning, and an error would take its place.
                    Some(hit) => hit.role != signature.role,
                    None => signature.applies_to(self.source),
                }
            }
            Meaning::OwnBug => !self.evidence.has_own_bug,
            Meaning::Crash => !self.evidence.has_crash,
            // A success matters only to the hits that come before it.
            Meaning::Success => !self.evidence.hits.is_empty(),
        }
    }

    fn record_hit(&mut self, window: &Window, signature_index: usize, found: &PatternMatch) {
        let signature = &TABLE.signatures[signature_index];
        if !meets_conditions(window, signature, &found.span) {
            return;
        }
        let is_logged_as_warning = signature.role == Role::Error
            && WARNING_LINE.is_match(window.written_lines(&found.span));
        if is_logged_as_warning && self.evidence.hits.contains_key(&signature_index) {
            return;
        }

        let mut values = collect_values(window, signature, found);
        if let Some(earlier_warning) = self.evidence.hits.remove(&signature_index) {
            for (name, value) in earlier_warning.values {
                values.entry(name).or_insert(value);
            }
        }
        let role = if is_logged_as_warning {
            Role::Warning
        } else {
            signature.role
        };
        let mut lines_before = String::new();
        if signature.clash.is_some() {
            let before = found.span.start.saturating_sub(CONTEXT_BYTES)..found.span.end;
            lines_before = String::from_utf8_lossy(window.written_lines(&before)).into_owned();
        }
        let hit = Hit {
            lines_before,
            signature,
            role,
            line: window.line_number(found.span.start),
            quote: window.quote(&found.span),
            values,
        };
        self.evidence.hits.insert(signature_index, hit);
    }
}

/// Says whether the same lines can mean something else at another place in the log.
fn depends_on_place(meaning: Meaning) -> bool {
    match meaning {
        Meaning::Signature(index) => TABLE.signatures[index].depends_on_context(),
        Meaning::Success | Meaning::OwnBug => true,
        Meaning::Crash => false,
    }
}

/// Returns the match of `regex` in which the trigger begins, if there is one.
fn match_at_trigger<'a>(
    window: &'a Window,
    regex: &'a Regex,
    trigger: &Range<usize>,
) -> Option<PatternMatch<'a>> {
    let reach = window.widen(trigger, REACH_BYTES);
    let offset = reach.start;
    for captures in regex.captures_iter(&window.squeezed()[reach]) {
        let whole = captures.get_match();
        let span = offset + whole.start()..offset + whole.end();
        if span.contains(&trigger.start) {
            return Some(PatternMatch {
                regex,
                captures,
                span,
            });
        }
    }
    None
}

/// Says whether a match passes the signature's `unless`, `near` and `not_near`.
fn meets_conditions(window: &Window, signature: &Signature, span: &Range<usize>) -> bool {
    if let Some(unless) = &signature.unless
        && unless.regex().is_match(window.squeezed_lines(span))
    {
        return false;
    }
    let context = &window.squeezed()[window.widen(span, CONTEXT_BYTES)];
    if let Some(near) = &signature.near
        && !near.regex().is_match(context)
    {
        return false;
    }
    if let Some(not_near) = &signature.not_near
        && not_near.regex().is_match(context)
    {
        return false;
    }
    true
}

/// Returns the values for the signature's templates. The match itself takes precedence over the
/// rest of its lines, and those over the lines around them.
fn collect_values(
    window: &Window,
    signature: &Signature,
    found: &PatternMatch,
) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    add_named_groups(&mut values, found.regex, &found.captures);

    let own_lines = window.written_lines(&found.span);
    let lines_around = window.written_lines(&window.widen(&found.span, CONTEXT_BYTES));
    for text in [own_lines, lines_around] {
        for detail in &signature.details {
            add_first_match(&mut values, detail.regex(), text);
        }
        add_first_match(&mut values, &SITE_FOLDER, text);
    }
    values
}

fn add_first_match(values: &mut BTreeMap<String, String>, regex: &Regex, text: &[u8]) {
    if let Some(captures) = regex.captures(text) {
        add_named_groups(values, regex, &captures);
    }
}

/// Adds each named group that took part in the match, unless its name has a value already.
fn add_named_groups(values: &mut BTreeMap<String, String>, regex: &Regex, captures: &Captures) {
    for name in regex.capture_names().flatten() {
        if let Some(group) = captures.name(name) {
            let value = String::from_utf8_lossy(group.as_bytes()).replace(char::is_control, " ");
            values.entry(name.to_owned()).or_insert(value);
        }
    }
}
