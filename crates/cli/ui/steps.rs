//! A line for each step of `up`, with what was wrong beneath it.

use console::style;
use torchup_base::text::count;
use torchup_provision::{Damage, Event, Status, StepReport};

use super::{Stream, Ui, duration};

const DAMAGE_LINES_PER_PACKAGE: usize = 3;

impl Ui {
    pub(crate) fn provision_event(&self, event: &Event) {
        match *event {
            Event::Waiting { holder } => self.hanging(
                Stream::Stderr,
                "",
                &format!("Waiting for {holder}, which is working on this venv."),
            ),
            Event::Started { id, reason } => {
                self.begin_activity(id.split(':').next_back().unwrap_or(id), reason)
            }
            Event::Progress { text, done } => self.show_progress(text, done),
            Event::Finished(step) => self.step(step),
            Event::Damage(damage) => damage
                .chunk_by(|a, b| a.package == b.package)
                .for_each(|damage| self.damage(damage)),
            Event::Warning(text) => self.warning(text),
            Event::Saved(folder) => self.note(
                style("saved").cyan(),
                "",
                &format!("what is replaced is kept in {}", folder.display()),
            ),
        }
    }

    fn step(&self, step: &StepReport) {
        self.end_activity();
        let word = match step.status {
            Status::Unchanged => style("ok").green(),
            Status::Changed => style("done").green().bold(),
            Status::Planned => style("to do").cyan().bold(),
            Status::Skipped => style("skip").dim(),
            Status::Failed => style("FAIL").red().bold(),
        };
        let time = if step.status == Status::Planned {
            String::new()
        } else {
            duration(step.seconds)
        };
        let (id, subject) = step
            .id
            .split_once(':')
            .map_or((&*step.id, String::new()), |(id, name)| {
                (id, format!("{name}: "))
            });
        let text = match &step.result {
            // The error that follows says it all.
            _ if step.status == Status::Failed => subject.trim_end_matches(": ").to_owned(),
            Some(result) if step.is_repair => format!("{subject}{}; {result}", step.reason),
            Some(result) => format!("{subject}{result}"),
            None => format!("{subject}{}", step.reason),
        };
        self.hanging(
            self.report_stream(),
            &format!("  {word:5} {id:12} {:>5}  ", style(time).dim()),
            &text,
        );
    }

    fn damage(&self, damage: &[Damage]) {
        let package = damage[0]
            .package
            .as_ref()
            .map(|name| format!("{name}: "))
            .unwrap_or_default();
        for Damage { path, problem, .. } in damage.iter().take(DAMAGE_LINES_PER_PACKAGE) {
            self.note(
                style("found").yellow(),
                &package,
                &format!("{} {problem}", path.trim_start_matches("../")),
            );
        }
        if damage.len() > DAMAGE_LINES_PER_PACKAGE {
            self.note(
                style("found").yellow(),
                &package,
                &count(damage.len() - DAMAGE_LINES_PER_PACKAGE, "more file"),
            );
        }
    }

    fn note(&self, word: console::StyledObject<&str>, subject: &str, text: &str) {
        self.hanging(
            self.report_stream(),
            &format!("  {word:5} "),
            &format!("{subject}{text}"),
        );
    }
}
