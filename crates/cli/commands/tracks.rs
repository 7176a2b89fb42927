//! `torchup tracks`.

use serde_json::json;
use torchup_base::Result;
use torchup_profile::tracks;

use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn tracks(name: Option<&str>, ui: &Ui) -> Result<Outcome> {
    if let Some(name) = name {
        let toml = tracks::text(name)?;
        ui.result_line(toml.trim_end());
        return Ok(Outcome::default()
            .with("name", name)
            .with("description", tracks::description(name)?)
            .with("status", tracks::status(name))
            .with("toml", toml));
    }
    let mut rows = Vec::new();
    for name in tracks::names() {
        let description = tracks::description(name)?;
        let status = tracks::status(name);
        ui.field(name, &description);
        status
            .iter()
            .for_each(|status| ui.field("", &status.to_string()));
        rows.push(json!({"name": name, "description": description, "status": status}));
    }
    Ok(Outcome::default().with("tracks", rows))
}
