//! Which network a host has, and which one NCCL has used.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use torchup_base::{Settings, files};
use torchup_host::system_path;

use crate::rank_report::Fabric;

/// This marks the lines of NCCL's log.
pub(super) const NCCL_LOG_MARK: &str = "NCCL INFO";

/// Returns the fast network that this host is on, if there is one.
pub(super) fn detect_fabric(settings: &Settings) -> Option<Fabric> {
    let cassini_adapters = files::list(&system_path(settings, "/sys/class/cxi"));
    let interfaces = files::list(&system_path(settings, "/sys/class/net"));
    let has_slingshot_interface = interfaces
        .iter()
        .any(|interface| files::name_of(interface).starts_with("hsn"));
    if has_slingshot_interface || !cassini_adapters.is_empty() {
        return Some(Fabric::Slingshot);
    }
    for adapter in files::list(&system_path(settings, "/sys/class/infiniband")) {
        if files::list(&adapter.join("ports"))
            .iter()
            .any(|port| is_active(port))
        {
            return Some(Fabric::Rdma);
        }
    }
    None
}

fn is_active(port: &Path) -> bool {
    fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains("ACTIVE"))
}

/// Returns the transports that NCCL's log names, such as `P2P`, `SHM` and `NET/IB`.
///
/// A route is logged as in "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM", or with "via
/// NET/IB/0/GDRDMA" at its end.
pub(super) fn parse_transports(lines: &[String]) -> Vec<String> {
    let mut transports = BTreeSet::new();
    for line in lines {
        if line.contains(NCCL_LOG_MARK)
            && line.contains(" -> ")
            && let Some((_, route)) = line.split_once(" via ")
        {
            transports.insert(transport_name(route));
        }
    }
    transports.into_iter().collect()
}

fn transport_name(route: &str) -> String {
    match route.strip_prefix("NET/") {
        // The name of a network plugin can hold spaces.
        Some(network) => format!("NET/{}", network.split('/').next().unwrap_or("").trim()),
        None => route.split(['/', ' ']).next().unwrap_or("").to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nccls_transports() {
        let log = [
            "n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read",
            "n1:7:9 [0] NCCL INFO Channel 01/0 : 7[3] -> 0[0] [receive] via NET/AWS Libfabric/0/GDRDMA",
            "n1:7:9 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct",
            "sent via mail",
        ];
        assert_eq!(
            parse_transports(&log.map(String::from)),
            ["NET/AWS Libfabric", "P2P", "SHM"]
        );
    }
}
