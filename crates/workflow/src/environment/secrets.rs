//! What a command does about the credentials in its profile.

use torchup_base::secrets::{mask_credentials_in, mask_secret, mask_variable};
use torchup_base::{Settings, text};
use torchup_profile::{Profile, Project};

use crate::context::Context;

/// A warning names at most this many things.
const MAX_NAMED: usize = 20;

/// Has the profile's credentials masked in all that is shown or logged.
pub(super) fn mask_secrets_of(profile: &Profile, settings: &Settings) {
    for (name, value) in profile.variables() {
        mask_variable(name, value);
    }
    for (name, value) in profile.variables().chain(settings.variables()) {
        if profile.secrets.contains(name) {
            mask_secret(value);
        }
    }
    for package in &profile.packages {
        mask_credentials_in(&package.to_string());
    }
    for unnamed in &profile.unnamed {
        mask_credentials_in(&unnamed.to_string());
    }
    for text in profile.project.iter().flat_map(Project::uv_strings) {
        mask_credentials_in(&text);
    }
    for command in &profile.verify.commands {
        mask_credentials_in(&command.run.join(" "));
    }
    for arg in profile.container.args.iter().flatten() {
        mask_credentials_in(arg);
    }
}

/// Tells the user what `file`, such as "the lock", does not get of the profile.
pub(crate) fn warn_of_credentials_left_out(context: &Context, profile: &Profile, file: &str) {
    let left_out = profile.credentials_left_out();
    if !left_out.is_empty() {
        let names = text::some_of(left_out, MAX_NAMED, ", ");
        context
            .reporter
            .warning(&format!("credentials are left out of {file}: {names}"));
    }
}
