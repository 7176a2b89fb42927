//! `torchup cache`.

use torchup_base::text::{human_bytes, some_of};
use torchup_base::{Error, ErrorKind, Result, cache, dirs};

use crate::args::CacheAction;
use crate::outcome::Outcome;
use crate::ui::Ui;

pub(crate) fn cache(action: Option<CacheAction>, ui: &Ui) -> Result<Outcome> {
    let (folder, all) = (
        dirs::cache(),
        cache::parts(torchup_base::Settings::of_process()),
    );
    let outcome = Outcome::default().with("folder", &folder);
    let Some(CacheAction::Clear { parts }) = action else {
        ui.result_line(&format!(
            "{} in {}",
            human_bytes(all.iter().map(|part| part.bytes).sum()),
            folder.display()
        ));
        all.iter().filter(|part| part.bytes > 0).for_each(|part| {
            ui.result_line(&format!(
                "  {:8}{:>9}  {}",
                part.name,
                human_bytes(part.bytes),
                part.content
            ))
        });
        ui.result_line(
            "`torchup cache clear` deletes it, and `uv cache clean` the downloaded packages.",
        );
        return Ok(outcome.with("parts", all));
    };
    if let Some(unknown) = parts
        .iter()
        .find(|name| all.iter().all(|part| part.name != *name))
    {
        let fix = format!(
            "the parts are {}",
            some_of(all.iter().map(|part| part.name), all.len(), ", ")
        );
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("the cache has no part `{unknown}`"),
            fix,
        ));
    }
    let chosen = all
        .iter()
        .filter(|part| parts.is_empty() || parts.iter().any(|name| name == part.name));
    let freed = chosen
        .map(|part| part.clear(torchup_base::Settings::of_process()))
        .sum::<Result<u64>>()?;
    ui.result_line(&format!(
        "Freed {} in {}.",
        human_bytes(freed),
        folder.display()
    ));
    Ok(outcome.with("freed_bytes", freed))
}
