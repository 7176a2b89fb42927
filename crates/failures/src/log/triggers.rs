//! One automaton that finds the literal text of every pattern in a single pass.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::pattern::SqueezedPattern;
use crate::signatures::TABLE;

pub(super) static TRIGGERS: LazyLock<Triggers> = LazyLock::new(Triggers::from_table);

pub(super) struct Triggers {
    pub(super) automaton: AhoCorasick,
    /// The automaton reports each trigger by its pattern's index in this list.
    pub(super) patterns: Vec<TriggeredPattern>,
}

#[derive(Clone, Copy)]
pub(super) struct TriggeredPattern {
    pub(super) pattern: &'static SqueezedPattern,
    pub(super) meaning: Meaning,
}

/// What a match of a pattern shows.
#[derive(Clone, Copy)]
pub(super) enum Meaning {
    /// It shows the signature that has this index in the table.
    Signature(usize),
    OwnBug,
    Crash,
    Success,
}

impl Triggers {
    fn from_table() -> Self {
        let mut patterns = Vec::new();
        for (index, signature) in TABLE.signatures.iter().enumerate() {
            add_all(
                &mut patterns,
                &signature.patterns,
                Meaning::Signature(index),
            );
        }
        add_all(&mut patterns, &TABLE.own_bugs, Meaning::OwnBug);
        add_all(&mut patterns, &TABLE.crashes, Meaning::Crash);
        add_all(&mut patterns, &TABLE.successes, Meaning::Success);

        let automaton = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::DFA))
            .build(patterns.iter().map(|entry| entry.pattern.trigger()))
            .expect("the embedded table is small enough for a DFA");
        Self {
            automaton,
            patterns,
        }
    }
}

fn add_all(
    list: &mut Vec<TriggeredPattern>,
    patterns: &'static [SqueezedPattern],
    meaning: Meaning,
) {
    for pattern in patterns {
        list.push(TriggeredPattern { pattern, meaning });
    }
}
