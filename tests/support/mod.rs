//! What the end-to-end tests share: a scratch machine, tiny wheels, servers on loopback, and assertions.

mod files;
mod image;
mod output;
mod project;
mod random;
mod server;
mod source;
mod sshd;
pub(crate) mod tools;
mod wheel;
mod world;

use std::time::Duration;

use torchup_base::Settings;
use torchup_profile::{Loader, Origin, Profile};

pub(crate) use files::{
    ROOT, Stamp, TORCHUP, commands_in_page, copy_tree, file_name, fixture, list, sha256_hex,
    snapshot,
};
pub(crate) use image::Image;
pub(crate) use output::Output;
pub(crate) use random::{Random, number_in};
pub(crate) use server::{Server, closed_port};
pub(crate) use sshd::{Remote, add_host};
pub(crate) use wheel::{Wheel, tar_gz};
pub(crate) use world::World;

/// The version of torch in one of NVIDIA's images.
pub(crate) const NGC_TORCH: &str = "2.8.0a0+34c6371d24.nv25.08";
/// The table of a profile that asks for the pinned torch.
pub(crate) const TORCH: &str = "[torch]\nversion = \"2.13.0\"\n";

/// Polls `condition` for up to a minute, and panics if it never holds.
pub(crate) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        std::thread::sleep(Duration::from_millis(10));
        if condition() {
            return;
        }
    }
    panic!("never happened: {what}");
}

/// Reads a profile as torchup does on a machine without a GPU.
pub(crate) fn load_profile(origin: &Origin, settings: &Settings) -> torchup_base::Result<Profile> {
    let loader = Loader {
        settings,
        builtin_checks: &torchup_verify::builtin_check_ids(),
        auto_track: &|| Ok("cpu".into()),
    };
    Profile::load(origin, loader)
}
