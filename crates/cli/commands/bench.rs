//! `torchup bench`.

use torchup_base::text::{count, shell_word};
use torchup_base::{Log, Result, dirs, files};
use torchup_bench::{BenchOptions, Benchmark, select_models};
use torchup_profile::tracks;
use torchup_provision::Receipt;
use torchup_verify::Options;

use crate::args::Bench;
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn bench(args: &Bench, ui: &Ui) -> Result<Outcome> {
    let (venv, named, models) = (
        args.place.venv()?,
        args.place.named_profile()?,
        select_models(&args.only)?,
    );
    let (host, receipt, folder) = (
        tracks::detect(torchup_base::Settings::of_process()),
        Receipt::read(&venv),
        dirs::expand_home(&args.output),
    );
    let selection = Selection::new(named, receipt.clone(), &host, ui)?;
    if let Some(wish) = Wish::elsewhere(&args.place, &selection.profile, receipt.as_ref(), &venv)? {
        files::create_dir(&folder)?;
        wish.enter(&selection, &venv, &host, vec![folder.clone()], false)?;
    }
    container::warn_if_changed(receipt.as_ref(), &venv, ui);
    venv.require_usable()?;
    let subject = super::verify::subject(&venv, Some(&selection), &host, Options::default());
    let options = BenchOptions {
        models,
        precisions: args.precision.clone(),
        gpus: args.gpus.into(),
        compile: args.compile,
        tiny: args.tiny,
        seconds: args.seconds.into(),
    };
    let benchmark = Benchmark::new(&subject, &selection.profile, options)?;
    ui.headline(&selection.headline(&host));
    if benchmark.is_tiny() {
        ui.warning(
            "these are tiny stand-ins for the models, whose speeds say nothing of the real ones",
        );
    }
    ui.speeds_header();
    let log = Log::new(torchup_base::Settings::of_process(), "bench");
    let recorder = benchmark.run(&folder, &log, &|event| ui.bench_event(&event))?;
    ui.end_activity();
    let record = &recorder.record;
    let failed = record.failure_count();
    ui.result_paragraph(&format!("The row is {}.", record.name));
    [&recorder.json_file]
        .into_iter()
        .chain(&recorder.tables)
        .for_each(|file| ui.result_line(&format!("  wrote {}", file.display())));
    match log.path().filter(|_| failed > 0) {
        Some(log) => ui.result_line(&format!(
            "{} failed.\n  log: {}",
            count(failed, "run"),
            log.display()
        )),
        None => ui.result_line(&format!(
            "Compare it with: torchup compare {} FILE..",
            shell_word(&recorder.json_file)
        )),
    }
    let mut outcome = Outcome::default()
        .with_all(record)
        .with("file", &recorder.json_file)
        .with("tables", &recorder.tables)
        .with("log", log.path());
    outcome.is_negative = failed > 0;
    Ok(outcome)
}
