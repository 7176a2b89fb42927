//! Looks for every pattern's plain text at once, and tries a pattern only where its text stands.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Captures, Regex};

use super::window::Window;
use crate::signatures::{Pattern, Role, Signature, TABLE};

/// How far `near` and `details` look, in bytes of squeezed text: about a screen.
const CONTEXT: usize = 1500;
/// How far a match may reach from its plain text.
const REACH: usize = 500;
/// Small enough to stay in the processor's cache.
const BATCH_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
enum Meaning {
    Signature(usize),
    OwnBug,
    Crash,
    Success,
}

struct Triggers {
    automaton: AhoCorasick,
    patterns: Vec<(&'static Pattern, Meaning)>,
}

static TRIGGERS: LazyLock<Triggers> = LazyLock::new(|| {
    let of_signatures = TABLE
        .signatures
        .iter()
        .enumerate()
        .map(|(index, row)| (&row.patterns, Meaning::Signature(index)));
    let others = [
        (&TABLE.own_bugs, Meaning::OwnBug),
        (&TABLE.crashes, Meaning::Crash),
        (&TABLE.successes, Meaning::Success),
    ];
    let patterns: Vec<_> = of_signatures
        .chain(others)
        .flat_map(|(list, meaning)| list.iter().map(move |one| (one, meaning)))
        .collect();
    let mut builder = AhoCorasick::builder();
    builder
        .ascii_case_insensitive(true)
        .kind(Some(AhoCorasickKind::DFA));
    let automaton = builder
        .build(patterns.iter().map(|(pattern, _)| pattern.trigger()))
        .expect("a small table");
    Triggers {
        automaton,
        patterns,
    }
});

/// `NCCL WARN` is left out: it is how NCCL reports errors.
static WARNING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)Warning:|^\W*(WARNING|warning)\b|^W\d{4} ").expect("a valid pattern")
});

/// The Python environment that a traceback runs in.
static ENVIRONMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)(?m)(^|[ "'(=])(?<site>/[^:"'\n]*?/lib/python3\.\d+/(site|dist)-packages)/"#)
        .expect("a valid pattern")
});

pub(crate) struct Hit {
    pub(crate) signature: &'static Signature,
    pub(crate) role: Role,
    pub(crate) line: u64,
    pub(crate) quote: String,
    pub(crate) values: BTreeMap<String, String>,
}

pub(crate) struct Search {
    is_of_a_step: bool,
    window: Window,
    /// Up to here the window has been searched.
    searched: usize,
    bytes_at_last_search: usize,
    /// For each pattern, the lines on which it was last tried. Logs repeat themselves.
    last_tried: Vec<Vec<u8>>,
    /// For each signature its first hit; but an error takes the place of a warning.
    pub(crate) hits: BTreeMap<usize, Hit>,
    pub(crate) has_own_bug: bool,
    pub(crate) has_crash: bool,
    pub(crate) last_success: u64,
}

impl Search {
    pub(crate) fn new(is_of_a_step: bool) -> Self {
        Self {
            is_of_a_step,
            window: Window::default(),
            searched: 0,
            bytes_at_last_search: 0,
            last_tried: Vec::new(),
            hits: BTreeMap::new(),
            has_own_bug: false,
            has_crash: false,
            last_success: 0,
        }
    }

    pub(crate) fn push(&mut self, line: &[u8], number: u64) {
        self.window.push(line, number);
        if self.window.written_bytes() > self.bytes_at_last_search + BATCH_BYTES {
            self.search_up_to(self.window.squeezed.len().saturating_sub(CONTEXT));
            self.searched -= self
                .window
                .forget_before(self.searched.saturating_sub(CONTEXT));
            self.bytes_at_last_search = self.window.written_bytes();
        }
    }

    pub(crate) fn finish(&mut self) {
        self.search_up_to(self.window.squeezed.len());
    }

    fn search_up_to(&mut self, end: usize) {
        let Triggers {
            automaton,
            patterns,
        } = &*TRIGGERS;
        self.last_tried.resize(patterns.len(), Vec::new());
        let window = std::mem::take(&mut self.window);
        let (start, end) = (self.searched, end.max(self.searched));
        let input = aho_corasick::Input::new(&window.squeezed)
            .span(start.saturating_sub(automaton.max_pattern_len())..end);
        for found in automaton
            .find_overlapping_iter(input)
            .filter(|found| found.end() > start)
        {
            self.try_pattern(&window, found.pattern().as_usize(), found.range());
        }
        (self.window, self.searched) = (window, end);
    }

    fn try_pattern(&mut self, window: &Window, id: usize, trigger: Range<usize>) {
        let (pattern, meaning) = TRIGGERS.patterns[id];
        let (is_settled, depends_on_context) = match meaning {
            Meaning::Signature(index) => {
                let row = &TABLE.signatures[index];
                let is_found = self
                    .hits
                    .get(&index)
                    .is_some_and(|hit| hit.role == row.role);
                (
                    is_found || (row.steps_only && !self.is_of_a_step),
                    row.near.is_some() || row.not_near.is_some(),
                )
            }
            Meaning::OwnBug => (self.has_own_bug, false),
            Meaning::Crash => (self.has_crash, false),
            Meaning::Success => (self.hits.is_empty(), true),
        };
        if is_settled {
            return;
        }
        let lines = window.squeezed_lines(&widened(window, &trigger, 40));
        if !depends_on_context && self.last_tried[id] == lines {
            return;
        }
        let reach = widened(window, &trigger, REACH);
        let span_of = |found: &Captures| {
            found.get_match().start() + reach.start..found.get_match().end() + reach.start
        };
        let mut matches = pattern
            .squeezed()
            .captures_iter(&window.squeezed[reach.clone()]);
        let Some(found) = matches.find(|found| span_of(found).contains(&trigger.start)) else {
            return;
        };
        let span = span_of(&found);
        lines.clone_into(&mut self.last_tried[id]);
        if TABLE
            .source_line
            .plain()
            .is_match(window.written_lines(&span))
        {
            return;
        }
        match meaning {
            Meaning::Signature(index) => {
                self.record(window, index, &span, || named(pattern.squeezed(), &found))
            }
            Meaning::OwnBug => self.has_own_bug = true,
            Meaning::Crash => self.has_crash = true,
            Meaning::Success => self.last_success = window.number_at(span.start),
        }
    }

    fn record(
        &mut self,
        window: &Window,
        index: usize,
        span: &Range<usize>,
        groups: impl Fn() -> Vec<(String, String)>,
    ) {
        let signature = &TABLE.signatures[index];
        let context = widened(window, span, CONTEXT);
        let holds = |pattern: &Option<Pattern>, text: &[u8]| {
            pattern.as_ref().map(|one| one.squeezed().is_match(text))
        };
        if holds(&signature.unless, window.squeezed_lines(span)) == Some(true)
            || holds(&signature.near, &window.squeezed[context.clone()]) == Some(false)
            || holds(&signature.not_near, &window.squeezed[context.clone()]) == Some(true)
        {
            return;
        }
        let is_warning =
            signature.role == Role::Error && WARNING.is_match(window.written_lines(span));
        if is_warning && self.hits.contains_key(&index) {
            return;
        }
        // What stands on the line itself is taken before what stands around it.
        let mut values = BTreeMap::from_iter(groups());
        for text in [window.written_lines(span), window.written_lines(&context)] {
            for regex in signature
                .details
                .iter()
                .map(Pattern::plain)
                .chain([&*ENVIRONMENT])
            {
                for (name, value) in regex
                    .captures(text)
                    .iter()
                    .flat_map(|found| named(regex, found))
                {
                    values.entry(name).or_insert(value);
                }
            }
        }
        for (name, value) in self
            .hits
            .remove(&index)
            .into_iter()
            .flat_map(|warning| warning.values)
        {
            values.entry(name).or_insert(value);
        }
        let role = if is_warning {
            Role::Warning
        } else {
            signature.role
        };
        self.hits.insert(
            index,
            Hit {
                signature,
                role,
                line: window.number_at(span.start),
                quote: window.quote(span),
                values,
            },
        );
    }
}

fn widened(window: &Window, span: &Range<usize>, by: usize) -> Range<usize> {
    span.start.saturating_sub(by)..(span.end + by).min(window.squeezed.len())
}

fn named(regex: &Regex, found: &Captures) -> Vec<(String, String)> {
    let value = |name| {
        Some(String::from_utf8_lossy(found.name(name)?.as_bytes()).replace(char::is_control, " "))
    };
    regex
        .capture_names()
        .flatten()
        .filter_map(|name| Some((name.to_owned(), value(name)?)))
        .collect()
}
