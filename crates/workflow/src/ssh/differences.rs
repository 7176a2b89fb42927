//! Finds the machines that differ from the rest in their GPUs, driver, versions or speed.

use std::collections::BTreeSet;

use super::facts::HostFacts;
use super::report::HostReport;

/// Sound machines of one kind are within this share of each other's speed.
const SPEED_TOLERANCE: f64 = 0.1;

/// Fills in each machine's `differences`.
pub(super) fn mark_differences(hosts: &mut [HostReport]) {
    compare_texts(hosts, "GPU", |facts| facts.gpus.clone());
    compare_texts(hosts, "driver", |facts| facts.driver.clone());

    let mut speeds = BTreeSet::new();
    let mut packages = BTreeSet::new();
    for host in hosts.iter() {
        speeds.extend(host.facts.speeds.keys().cloned());
        packages.extend(host.facts.versions.keys().cloned());
    }
    // Only the first few differences are shown, so those that matter most come first.
    packages.remove("torch");
    compare_texts(hosts, "torch", |facts| facts.versions.get("torch").cloned());
    for name in &speeds {
        compare_speeds(hosts, name);
    }
    for name in &packages {
        compare_texts(hosts, name, |facts| facts.versions.get(name).cloned());
    }
}

/// The usual value is the most common one. Among equally common ones, it is the earliest machine's.
fn compare_texts(
    hosts: &mut [HostReport],
    name: &str,
    read: impl Fn(&HostFacts) -> Option<String>,
) {
    let mut usual = String::new();
    let mut holders: Vec<String> = Vec::new();
    for value in hosts.iter().filter_map(|host| read(&host.facts)) {
        let mut same = Vec::new();
        for host in hosts.iter() {
            if read(&host.facts).as_ref() == Some(&value) {
                same.push(host.host.clone());
            }
        }
        if same.len() > holders.len() {
            usual = value;
            holders = same;
        }
    }
    let others = match holders.as_slice() {
        [only] => format!("{only} has"),
        _ => format!("{} others have", holders.len()),
    };
    for host in hosts {
        if let Some(value) = read(&host.facts)
            && value != usual
        {
            host.differences
                .push(format!("{name} {value}, where {others} {usual}"));
        }
    }
}

/// The usual speed is the median. Of two machines it is the faster one's, so the slower is named.
fn compare_speeds(hosts: &mut [HostReport], name: &str) {
    let mut speeds = Vec::new();
    for host in hosts.iter() {
        speeds.extend(host.facts.speeds.get(name).copied());
    }
    speeds.sort_by(f64::total_cmp);
    let usual = speeds[speeds.len() / 2];
    for host in hosts {
        if let Some(speed) = host.facts.speeds.get(name)
            && (speed / usual - 1.0).abs() > SPEED_TOLERANCE
        {
            let percent = 100.0 * speed / usual;
            host.differences
                .push(format!("{name} at {percent:.0}% of the others' speed"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verified(driver: &str, peft: &str, tflops: f64) -> Value {
        json!({"checks": [
            {"id": "device", "metrics": {"devices": [{"name": "NVIDIA H100"}], "driver": driver}},
            {"id": "libraries", "metrics": {"libraries": [{"name": "peft", "version": peft}]}},
            {"id": "matmul", "metrics": {"tflops": tflops}},
        ]})
    }

    fn differences(results: &[Value]) -> Vec<String> {
        let mut hosts = Vec::new();
        for (index, result) in results.iter().enumerate() {
            hosts.push(HostReport {
                host: format!("box{index}"),
                exit: 0,
                result: None,
                differences: Vec::new(),
                facts: HostFacts::from_result(result),
            });
        }
        mark_differences(&mut hosts);
        hosts
            .iter()
            .map(|host| host.differences.join("; "))
            .collect()
    }

    #[test]
    fn only_the_machines_that_stand_out_are_named() {
        let results = [
            verified("570", "0.20", 790.0),
            verified("580", "0.20", 800.0),
            verified("580", "0.21", 400.0),
            json!({"error": {"kind": "host-unreachable"}}),
        ];
        assert_eq!(
            differences(&results),
            [
                "driver 570, where 2 others have 580",
                "",
                "matmul at 51% of the others' speed; peft 0.21, where 2 others have 0.20",
                ""
            ]
        );
    }

    #[test]
    fn of_two_machines_the_slower_is_named() {
        let results = [verified("570", "1", 400.0), verified("580", "1", 800.0)];
        assert_eq!(
            differences(&results),
            [
                "matmul at 50% of the others' speed",
                "driver 580, where box0 has 570"
            ]
        );
    }
}
