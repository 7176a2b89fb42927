//! `torchup bench`.

use torchup_base::text::{count, shell_word, some_of};
use torchup_base::{Error, ErrorKind, Log, Result, dirs, files};
use torchup_bench::{Model, Plan, Precision, RunProbe, Subject, models};
use torchup_profile::{Device, tracks};
use torchup_provision::Receipt;
use torchup_verify::{Options, ProbeRunner};

use crate::args::Bench;
use crate::container::{self, Wish};
use crate::outcome::Outcome;
use crate::selection::Selection;
use crate::ui::Ui;

pub(crate) fn bench(args: &Bench, ui: &Ui) -> Result<Outcome> {
    let (venv, named, models) = (
        args.place.venv()?,
        args.place.named_profile()?,
        chosen(&args.only)?,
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
    let device = subject.device.ok_or_else(|| {
        Error::bad_input(
            ErrorKind::BadArguments,
            format!("{} has no torch", selection.profile.origin),
            "use a track, or add [torch]",
        )
    })?;
    device.require(&host)?;
    let (gpus, visible) = (usize::from(args.gpus), torchup_verify::visible_gpus(&host));
    if device != Device::Cpu && gpus > visible.max(1) {
        let message = format!(
            "{gpus} GPUs were asked for, and this process sees {}",
            count(visible, "GPU")
        );
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            message,
            "lower --gpus, or NUM_GPU",
        ));
    }
    let precisions = Precision::ALL
        .into_iter()
        .filter(|one| args.precision.is_empty() || args.precision.contains(one))
        .collect();
    let plan = Plan {
        models,
        precisions,
        gpus,
        compile: args.compile,
        tiny: args.tiny || device == Device::Cpu,
        seconds: args.seconds.into(),
    };
    ui.headline(&selection.headline(&host));
    if plan.tiny {
        ui.warning(
            "these are tiny stand-ins for the models, whose speeds say nothing of the real ones",
        );
    }
    ui.speeds_header();
    let log = Log::new(torchup_base::Settings::of_process(), "bench");
    let guest = ProbeRunner::new(&subject, torchup_bench::PROBE, &torchup_bench::SOURCES)?;
    let run_probe: RunProbe = &|task, ranks, on_report| guest.run(task, ranks, &log, on_report);
    let subject = Subject {
        host: &host,
        profile: &selection.profile,
        device,
        run_probe,
    };
    let recorder = torchup_bench::run(&plan, &subject, &folder, &|event| ui.bench_event(&event))?;
    ui.end_activity();
    let (record, failed) = (
        &recorder.record,
        recorder
            .record
            .results
            .iter()
            .filter(|result| result.status == "failed")
            .count(),
    );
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

fn chosen(only: &[String]) -> Result<Vec<&'static Model>> {
    if let Some(unknown) = only
        .iter()
        .find(|name| models().iter().all(|model| &model.name != *name))
    {
        let fix = format!(
            "the models are {}",
            some_of(models().iter().map(|model| &model.name), 20, ", ")
        );
        return Err(Error::bad_input(
            ErrorKind::BadArguments,
            format!("there is no model `{unknown}`"),
            fix,
        ));
    }
    Ok(models()
        .iter()
        .filter(|model| only.is_empty() || only.contains(&model.name))
        .collect())
}
