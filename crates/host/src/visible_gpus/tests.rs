use std::fs;
use std::path::Path;

use torchup_base::{ErrorKind, Settings, files};

use crate::finding::Finding;
use crate::gpu::{Gpu, Vendor};
use crate::machine::{Host, Os};
use crate::rocm_topology::NODES_FOLDER;
use crate::visible_gpus::visible::{Restriction, VisibleGpus};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

type Variables = &'static [(&'static str, &'static str)];

fn host_with(count: usize, vendor: Vendor) -> Host {
    let mut host = Host::new(Os::Linux, "x86_64");
    for index in 0..count {
        host.gpus.push(Gpu {
            vendor: Some(vendor),
            name: Some(format!("card {index}")),
            ..Gpu::default()
        });
    }
    host
}

/// `root` is both the sysroot and the only folder on PATH.
fn visible(host: &Host, root: &Path, variables: &[(&str, &str)]) -> VisibleGpus {
    let root = root.to_str().unwrap();
    let mut all = vec![("TORCHUP_SYSROOT", root), ("PATH", root)];
    all.extend(variables);
    VisibleGpus::new(host, &Settings::from_variables(&all))
}

/// Returns the indexes as in "2 0 ?", where `?` is an unknown one.
fn indexes(host: &Host, root: &Path, variables: &[(&str, &str)]) -> String {
    let mut words = Vec::new();
    for index in visible(host, root, variables).indexes() {
        words.push(match index {
            Some(index) => index.to_string(),
            None => "?".to_owned(),
        });
    }
    words.join(" ")
}

fn install_nvidia_smi(root: &Path, script: &str) {
    let script = format!("#!/bin/sh\n{script}\n");
    files::write_program_atomically(&root.join("nvidia-smi"), script.as_bytes()).unwrap();
}

#[test]
fn cuda_takes_indexes_up_to_the_first_invalid_one() {
    let root = tempfile::tempdir().unwrap();
    let host = host_with(3, Vendor::Nvidia);
    assert_eq!(indexes(&host, root.path(), &[]), "0 1 2");
    assert_eq!(indexes(&host, root.path(), &[(HIP, "")]), "0 1 2");
    for (list, expected) in [
        ("", ""),
        ("-1", ""),
        ("all", ""),
        ("NoDevFiles", ""),
        ("3", ""),
        ("99999999999999999999999", ""),
        ("2,1", "2 1"),
        (" 2 , 1 ,", "2 1"),
        ("0,2,-1,1", "0 2"),
        ("0,7,1", "0"),
        ("0,,1", "0"),
        ("1gpu2,+2é", "1 2"),
        ("0,1,0", ""),
        ("0,GPU-b", "0"),
        ("MIG-1234", "?"),
        ("MIG-GPU-aa11/1/0,1", "?"),
    ] {
        let found = indexes(&host, root.path(), &[(CUDA, list)]);
        assert_eq!(found, expected, "{list:?}");
    }
}

#[test]
fn cuda_takes_uuids_and_their_unique_starts() {
    let root = tempfile::tempdir().unwrap();
    let host = host_with(3, Vendor::Nvidia);
    let script = r#": >"$0.asked"; printf '%s\n' GPU-aa11 GPU-aa22 GPU-bb33"#;
    install_nvidia_smi(root.path(), script);
    assert_eq!(indexes(&host, root.path(), &[(CUDA, "1")]), "1");
    assert!(!root.path().join("nvidia-smi.asked").exists());
    for (list, expected) in [
        ("GPU-aa22", "1"),
        ("GPU-b,GPU-aa1", "2 0"),
        ("GPU-aa", ""),
        ("GPU-cc", ""),
        ("GPU-b,GPU-cc,GPU-aa11", "2"),
        ("GPU-b,GPU-bb33", ""),
        ("GPU-b,0", "2"),
    ] {
        let found = indexes(&host, root.path(), &[(CUDA, list)]);
        assert_eq!(found, expected, "{list:?}");
    }
}

#[test]
fn a_uuid_that_cannot_be_looked_up_counts_as_one_gpu() {
    let host = host_with(2, Vendor::Nvidia);
    for script in ["exit 9", "echo '[N/A]'", "echo GPU-only-one"] {
        let root = tempfile::tempdir().unwrap();
        install_nvidia_smi(root.path(), script);
        for (list, expected) in [("GPU-a", "?"), ("GPU-a,GPU-b,GPU-c", "? ?")] {
            let found = indexes(&host, root.path(), &[(CUDA, list)]);
            assert_eq!(found, expected, "{script}: {list:?}");
        }
    }
}

#[test]
fn rocr_filters_first_and_hip_chooses_among_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let host = host_with(4, Vendor::Amd);
    let cases: [(Variables, &str); 13] = [
        (&[], "0 1 2 3"),
        (&[(ROCR, "")], ""),
        (&[(HIP, "")], ""),
        (&[(HIP, "-1")], ""),
        (&[(CUDA, "3,1")], "3 1"),
        (&[(HIP, "2"), (CUDA, "3,1")], "2"),
        (&[(ROCR, "3,1"), (HIP, "1")], "1"),
        (&[(ROCR, "3,1"), (CUDA, "0")], "3"),
        (&[(ROCR, "2,3"), (HIP, "2,3")], ""),
        (&[(ROCR, "1,1,2")], "1"),
        (&[(HIP, "1,1,2")], "1 2"),
        (&[(HIP, "1gpu")], ""),
        (&[(ROCR, "0,GPU-4b2c1a9f")], "0 ?"),
    ];
    for (variables, expected) in cases {
        let found = indexes(&host, root.path(), variables);
        assert_eq!(found, expected, "{variables:?}");
    }
}

#[test]
fn rocm_numbers_an_integrated_gpu_too() {
    let root = tempfile::tempdir().unwrap();
    // The nodes are a processor, its display adapter and a card.
    for (node, simds) in [0, 4, 192].into_iter().enumerate() {
        let folder = root.path().join(&NODES_FOLDER[1..]).join(node.to_string());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("properties"), format!("simd_count {simds}")).unwrap();
    }
    let host = host_with(1, Vendor::Amd);
    let cases: [(Variables, &str); 6] = [
        (&[], "0"),
        (&[(HIP, "1")], "0"),
        (&[(HIP, "0")], "?"),
        (&[(HIP, "0,1")], "0"),
        (&[(HIP, "2")], ""),
        (&[(ROCR, "0,1"), (HIP, "1")], "0"),
    ];
    for (variables, expected) in cases {
        let found = indexes(&host, root.path(), variables);
        assert_eq!(found, expected, "{variables:?}");
    }
}

#[test]
fn a_host_file_tells_of_an_integrated_gpu_by_its_warning() {
    let root = tempfile::tempdir().unwrap();
    let mut host = host_with(1, Vendor::Amd);
    assert_eq!(indexes(&host, root.path(), &[(HIP, "1")]), "");
    host.warnings
        .push(Finding::new(ErrorKind::IntegratedGpuVisible, "", ""));
    assert_eq!(indexes(&host, root.path(), &[(HIP, "1")]), "?");
}

#[test]
fn only_a_variable_that_hides_a_gpu_is_a_restriction() {
    let root = tempfile::tempdir().unwrap();
    let host = host_with(2, Vendor::Amd);
    let gpus = visible(&host, root.path(), &[(ROCR, "1,0"), (HIP, "0")]);
    let expected = Restriction {
        variable: HIP,
        value: "0".into(),
        visible: 1,
    };
    assert_eq!(gpus.restrictions(), [expected]);
    assert_eq!(gpus.first(&host).unwrap().name.as_deref(), Some("card 1"));

    for host in [host_with(1, Vendor::Apple), host_with(0, Vendor::Nvidia)] {
        let gpus = visible(&host, root.path(), &[(CUDA, "")]);
        assert_eq!(gpus.count(), host.gpus.len());
        assert_eq!(gpus.restrictions(), []);
    }
}
