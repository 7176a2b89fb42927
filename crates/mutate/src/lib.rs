//! Seeded mutations of valid input, for the parsers' property tests. Only tests use this crate.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

/// An ordinary test run tries this many inputs, and the same ones each time.
const FIXED_CASES: u64 = 400;
const MAX_MUTATIONS: usize = 4;
/// One mutation replaces fewer bytes than this.
const SPAN_LIMIT: usize = 12;
/// One mutation repeats a span fewer times than this, which is enough to nest brackets deeply.
const REPEAT_LIMIT: usize = 600;

/// Parsers tend to mishandle these: separators, bad encodings, and numbers at a type's limits.
const AWKWARD_FRAGMENTS: [&[u8]; 26] = [
    b"\n",
    b"\r",
    b",",
    b";",
    b"\"",
    b"'",
    b"=",
    b"[",
    b"]",
    b"-",
    b".",
    b" ",
    b"\0",
    b"\xff",
    b"\x1b[",
    b"\\",
    b"/",
    b"@",
    b"0",
    b"-1",
    b"1e999",
    b"18446744073709551616",
    b"4294967295",
    "é".as_bytes(),
    "\u{feff}".as_bytes(),
    "語".as_bytes(),
];

/// Runs `property` on mutations of `seeds`, and panics with the input if `property` panics.
///
/// If `TORCHUP_FUZZ_SECONDS` is set, it tries new inputs for that long in place of the fixed ones.
pub fn check(seeds: &[&str], property: impl Fn(&[u8])) {
    let Some(duration) = fuzzing_time() else {
        for case in 0..FIXED_CASES {
            check_case(case, seeds, &property);
        }
        return;
    };

    let started = Instant::now();
    // Starting in the lower half leaves room to count upwards.
    let mut case = fastrand::u64(..u64::MAX / 2);
    while started.elapsed() < duration {
        check_case(case, seeds, &property);
        case += 1;
    }
}

#[expect(
    clippy::disallowed_methods,
    reason = "only tests run this, and they have no `Settings`"
)]
fn fuzzing_time() -> Option<Duration> {
    let seconds = std::env::var("TORCHUP_FUZZ_SECONDS").ok()?;
    Some(Duration::from_secs(seconds.parse().ok()?))
}

/// The case's number seeds the random generator, so that number reproduces the input.
fn check_case(case: u64, seeds: &[&str], property: &impl Fn(&[u8])) {
    let mut random = Rng::with_seed(case);
    let mut input = pick_seed(seeds, &mut random).to_vec();
    for _ in 0..random.usize(1..=MAX_MUTATIONS) {
        mutate_once(&mut input, seeds, &mut random);
    }

    let outcome = catch_unwind(AssertUnwindSafe(|| property(&input)));
    assert!(
        outcome.is_ok(),
        "case {case} is b\"{}\"",
        input.escape_ascii()
    );
}

fn pick_seed<'a>(seeds: &[&'a str], random: &mut Rng) -> &'a [u8] {
    seeds[random.usize(..seeds.len())].as_bytes()
}

/// Cuts the input short at a random place, or inserts or overwrites some bytes there.
fn mutate_once(input: &mut Vec<u8>, seeds: &[&str], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = (start + random.usize(..SPAN_LIMIT)).min(input.len());
    let donor = pick_seed(seeds, random);
    let donor_start = random.usize(..donor.len());

    let new_bytes = match random.u8(..8) {
        0 => Vec::new(),
        1 => vec![random.u8(..)],
        2 => input[start..end].repeat(random.usize(2..REPEAT_LIMIT)),
        3 => {
            let donor_end = random.usize(donor_start..=donor.len());
            donor[donor_start..donor_end].to_vec()
        }
        4 => {
            input.truncate(start);
            return;
        }
        _ => AWKWARD_FRAGMENTS[random.usize(..AWKWARD_FRAGMENTS.len())].to_vec(),
    };

    let overwrites = random.bool();
    let replaced = if overwrites { start..end } else { start..start };
    input.splice(replaced, new_bytes);
}
