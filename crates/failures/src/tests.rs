use std::fmt::Write;

use crate::facts::Facts;
use crate::signatures::{Pattern, TABLE};
use crate::{Diagnosis, Explainer};

fn diagnose(log: impl AsRef<[u8]>) -> Diagnosis {
    let mut explainer = Explainer::new(None);
    explainer.read(log.as_ref()).unwrap();
    explainer.finish()
}

fn kinds(log: impl AsRef<[u8]>) -> Vec<String> {
    diagnose(log)
        .findings
        .into_iter()
        .map(|finding| finding.kind)
        .collect()
}

fn example(kind: &str) -> &'static str {
    &TABLE
        .signatures
        .iter()
        .find(|row| row.kind == kind)
        .unwrap()
        .example
}

#[test]
fn each_example_matches_and_each_near_miss_does_not() {
    for row in &TABLE.signatures {
        let found = |log: &str| match row.steps_only {
            true => Vec::from_iter(crate::of_step(log, None).map(|finding| finding.kind)),
            false => kinds(log),
        };
        assert_eq!(
            found(&row.example).first(),
            Some(&row.kind),
            "{}",
            row.example
        );
        assert!(
            !found(&row.near_miss).contains(&row.kind),
            "{}",
            row.near_miss
        );
    }
}

#[test]
fn the_table_is_sound() {
    let of_log = [
        "library", "file", "path", "found", "newest", "version", "torch", "needed", "port",
    ];
    let facts = Facts::here(of_log.map(|name| (name.into(), "12".into())).into(), None);
    let mut patterns: Vec<&Pattern> = TABLE
        .own_bugs
        .iter()
        .chain(&TABLE.crashes)
        .chain(&TABLE.successes)
        .collect();
    for row in &TABLE.signatures {
        patterns.extend(&row.patterns);
        [&row.unless, &row.near, &row.not_near]
            .into_iter()
            .flatten()
            .for_each(|pattern| _ = pattern.squeezed());
        row.details.iter().for_each(|pattern| _ = pattern.plain());
        for template in [&row.cause, &row.fix].into_iter().chain(&row.step_fix) {
            for facts in [&facts, &Facts::default()] {
                let text = facts.try_fill(template).unwrap();
                assert!(
                    !text.contains("none ") && !text.contains("  ") && text.len() > 10,
                    "{text}"
                );
            }
        }
        for symptom in &row.explains {
            let rows: Vec<_> = TABLE
                .signatures
                .iter()
                .filter(|other| &other.kind == symptom)
                .collect();
            assert!(
                !rows.is_empty() && rows.iter().all(|other| !other.explains.contains(&row.kind)),
                "{symptom}"
            );
        }
    }
    for pattern in patterns {
        // A short one would be tried on many lines of every log.
        assert!(pattern.trigger().len() >= 6, "{}", pattern.squeezed());
        pattern.squeezed();
    }
}

#[test]
fn each_example_is_found_however_the_log_was_saved() {
    for row in TABLE.signatures.iter().filter(|row| !row.steps_only) {
        let wrapped = |width: usize, before: &str, after: &str| -> String {
            let pieces = row
                .example
                .lines()
                .flat_map(|line| line.as_bytes().chunks(width));
            pieces
                .map(|piece| format!("{before}{}{after}", String::from_utf8_lossy(piece)))
                .collect()
        };
        let utf16 = |text: String| {
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>()
        };
        let logs = [
            wrapped(23, "[rank3]: ", "\r\n").into_bytes(),
            wrapped(31, "2026-12-25T09:30:00.123Z \x1b[1;31m", "\x1b[0m\n").into_bytes(),
            wrapped(
                40,
                "Dec 25 09:30:00 node1 train[7]: (Worker pid=9) │ ",
                " │\n",
            )
            .into_bytes(),
            [b"\xff\xc0 40%\r 50%\r", row.example.as_bytes(), b"\xf0"].concat(),
            utf16(format!("\u{feff}é\r\n{}", row.example)),
            utf16(wrapped(50, "\x1b[31m", "\r\n")),
        ];
        for log in logs {
            assert_eq!(
                kinds(&log).first(),
                Some(&row.kind),
                "{}",
                String::from_utf8_lossy(&log)
            );
        }
    }
}

#[test]
fn a_message_is_found_across_every_seam_of_a_long_log() {
    let filler = "step 1 loss 0.25 and some words\n";
    for lines in (4060..4140).step_by(3) {
        let log = format!(
            "{}{}\n{}",
            filler.repeat(lines),
            example("build-isolation-no-torch"),
            filler.repeat(200)
        );
        let findings = diagnose(log).findings;
        assert_eq!(
            (findings.len(), findings[0].line),
            (1, Some(lines as u64 + 2))
        );
    }
    let one_line = format!("{0}{1}{0}", "é ".repeat(66_900), example("cpu-only-torch"));
    let quote = diagnose(one_line).findings.remove(0).quote.unwrap();
    assert!(
        quote.contains("Torch not compiled") && quote.len() < 500,
        "{quote}"
    );
}

#[test]
fn the_root_cause_comes_first_and_its_symptoms_are_left_out() {
    let both = |first, second| kinds(format!("{}\n{}", example(first), example(second)));
    assert_eq!(
        both("rank-lost", "gpu-out-of-memory"),
        ["gpu-out-of-memory", "rank-lost"]
    );
    assert_eq!(
        both("gpu-not-visible", "driver-too-old"),
        ["driver-too-old"]
    );
    assert_eq!(both("truncated-library", "disk-full"), ["disk-full"]);
    assert_eq!(
        both("numpy-abi-mismatch", "cpu-only-torch"),
        ["cpu-only-torch", "numpy-abi-mismatch"]
    );
    assert_eq!(
        both("harmless-capability-warning", "triton-ptxas-arch")[0],
        "triton-ptxas-arch"
    );
}

#[test]
fn a_bug_of_the_users_own_gets_no_finding() {
    let bug = "Traceback (most recent call last):\nRuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 9x2)";
    for beside in [
        "",
        example("harmless-capability-warning"),
        example("numpy-abi-mismatch"),
        example("rank-lost"),
    ] {
        assert_eq!(kinds(format!("{beside}\n{bug}")), [""; 0], "{beside}");
    }
    assert!(diagnose(example("harmless-capability-warning")).findings[0].harmless);
}

#[test]
fn a_warning_before_a_success_is_no_fault() {
    let retry = format!("WARNING: Retrying after {}\n", example("tls-certificate"));
    assert_eq!(
        kinds(format!("{retry}Successfully installed numpy-2.5.2")),
        [""; 0]
    );
    assert_eq!(
        kinds(format!("Successfully installed pip-26.0\n{retry}")),
        ["tls-certificate"]
    );
}

#[test]
fn the_cause_has_the_logs_values_and_the_quote_no_credentials() {
    let cause = |kind| diagnose(example(kind)).findings.remove(0).cause;
    assert!(cause("driver-too-old").contains("CUDA up to 12.8"));
    assert_eq!(
        cause("nvcc-torch-mismatch"),
        "nvcc is of CUDA 12.8, and torch was built with 13.0"
    );
    assert!(cause("cuda-library-missing").starts_with("libcudnn.so.9 is not found"));
    let log = format!(
        "https://me:{}@a.example/x: invalid peer certificate",
        "hunter2".repeat(90)
    );
    assert!(
        !diagnose(log).findings[0]
            .quote
            .as_ref()
            .unwrap()
            .contains("hunter2")
    );
}

/// `UPDATE_DOCS=1 cargo test -p torchup-failures` writes it.
#[test]
fn the_troubleshooting_page_is_that_of_the_table() {
    let mut page = String::from(
        "# Troubleshooting\n\n<!-- Made from configs/failures.toml: UPDATE_DOCS=1 cargo test -p torchup-failures -->\n\n\
         The failures that [`torchup explain`](doctor.md#explain) knows. On your machine it fills in the versions, paths and \
         commands.\n",
    );
    let mut rows: Vec<_> = TABLE.signatures.iter().collect();
    rows.sort_by_key(|row| {
        (
            row.layer,
            TABLE
                .signatures
                .iter()
                .position(|first| first.kind == row.kind),
        )
    });
    for layer in rows.chunk_by(|a, b| a.layer == b.layer) {
        writeln!(page, "\n## Layer: {}", layer[0].layer).unwrap();
        for kind in layer.chunk_by(|a, b| a.kind == b.kind) {
            writeln!(page, "\n### {}", kind[0].kind).unwrap();
            for row in kind {
                let [cause, fix] =
                    [&row.cause, &row.fix].map(|template| Facts::default().fill(template));
                let scope = if row.steps_only {
                    " (in torchup's own steps only)"
                } else {
                    ""
                };
                writeln!(
                    page,
                    "\n```text\n{}\n```\n\n- Cause{scope}: {cause}.\n- Fix: {fix}",
                    row.example
                )
                .unwrap();
            }
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/troubleshooting.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run UPDATE_DOCS=1 cargo test -p torchup-failures"
    );
}

#[test]
fn property_a_log_reads_the_same_in_pieces_of_any_size() {
    let seeds: Vec<_> = TABLE
        .signatures
        .iter()
        .flat_map(|row| [row.example.as_str(), &row.near_miss])
        .collect();
    torchup_mutate::check(&seeds, |log| {
        let in_pieces = |size| {
            let mut explainer = Explainer::new(None);
            log.chunks(size).for_each(|piece| explainer.feed(piece));
            let findings = explainer.finish().findings;
            assert!(
                findings
                    .iter()
                    .all(|finding| !finding.cause.contains("{{") && !finding.fix.contains("{%"))
            );
            Vec::from_iter(
                findings
                    .into_iter()
                    .map(|finding| (finding.kind, finding.line, finding.quote)),
            )
        };
        assert_eq!(in_pieces(usize::MAX), in_pieces(1 + log.len() % 7));
    });
}
