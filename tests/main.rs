//! End-to-end tests: the real binary, real uv and real Pythons, with tiny wheels and servers on loopback.

#![expect(
    clippy::disallowed_methods,
    reason = "variables tell the tests where their tools are"
)]

mod bench;
mod bootstrap;
mod bundles;
mod clusters;
mod compare;
mod compiling;
mod containers;
mod cures;
mod damage;
mod detect;
mod distributed;
mod docs;
mod doctor;
mod explain;
mod extensions;
mod formats;
mod indexes;
mod inherit;
mod interruptions;
mod layers;
mod locks;
mod nothing_lost;
mod output;
mod preflight;
mod previous_release;
mod profiles;
mod real_torch;
mod stages;
mod support;
mod toolchain;
mod torch_builds;
mod tracks;
mod up;
mod verify;
