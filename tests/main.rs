//! End-to-end tests: the real binary, real uv and real Pythons, with tiny wheels and servers on loopback.

mod bootstrap;
mod containers;
mod cures;
mod damage;
mod detect;
mod docs;
mod doctor;
mod explain;
mod extensions;
mod formats;
mod indexes;
mod inherit;
mod interruptions;
mod nothing_lost;
mod preflight;
mod profiles;
mod real_torch;
mod support;
mod toolchain;
mod torch_builds;
mod tracks;
mod up;
mod verify;
