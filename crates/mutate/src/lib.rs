//! Seeded mutations of sound input, for the parsers' property tests. Only tests depend on it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const CASES: u64 = 400;
const AWKWARD: [&[u8]; 26] = [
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

/// Tries `property` on mutations of `seeds`: the same few hundred each time, or new ones for `TORCHUP_FUZZ_SECONDS`.
pub fn check(seeds: &[&str], property: impl Fn(&[u8])) {
    let limit = std::env::var("TORCHUP_FUZZ_SECONDS")
        .ok()
        .and_then(|seconds| seconds.parse().ok())
        .map(Duration::from_secs);
    let (started, first) = (
        Instant::now(),
        limit.map_or(0, |_| fastrand::u64(..u64::MAX / 2)),
    );
    let cases =
        (0..).take_while(|&case| limit.map_or(case < CASES, |limit| started.elapsed() < limit));
    for case in cases {
        let input = mutated(seeds, &mut Rng::with_seed(first + case));
        let outcome = catch_unwind(AssertUnwindSafe(|| property(&input)));
        assert!(
            outcome.is_ok(),
            "case {} is b\"{}\"",
            first + case,
            input.escape_ascii()
        );
    }
}

fn mutated(seeds: &[&str], random: &mut Rng) -> Vec<u8> {
    let mut bytes = seeds[random.usize(..seeds.len())].as_bytes().to_vec();
    for _ in 0..random.usize(1..=4) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..12)).min(bytes.len());
        let other = seeds[random.usize(..seeds.len())].as_bytes();
        let from = random.usize(..other.len());
        let replacement = match random.u8(..8) {
            0 => Vec::new(),
            1 => vec![random.u8(..)],
            2 => bytes[start..end].repeat(random.usize(2..600)),
            3 => other[from..random.usize(from..=other.len())].to_vec(),
            4 => {
                bytes.truncate(start);
                continue;
            }
            _ => AWKWARD[random.usize(..AWKWARD.len())].to_vec(),
        };
        bytes.splice(start..if random.bool() { end } else { start }, replacement);
    }
    bytes
}
