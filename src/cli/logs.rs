//! Logs and progress bars, which share stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::{EnvFilter, FilterExt, Targets};
use tracing_subscriber::prelude::*;

use super::args::LogFormat;

/// It draws only on a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveBars;

impl Write for AboveBars {
    /// A log that cannot be written, as on a full disk, must not stop the sync.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn init(default_level: &str, format: LogFormat) {
    let asked = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default_level));
    // Below this level libraries log headers, URLs and stored bytes, whatever RUST_LOG says.
    let discreet = Targets::new().with_default(Level::WARN).with_target(env!("CARGO_CRATE_NAME"), Level::TRACE);
    let coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(coloured).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    // As one filter, so that a line that is not wanted costs only a comparison.
    tracing_subscriber::registry().with(lines.with_filter(asked.and(discreet))).init();
}

pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    BARS.add(
        ProgressBar::no_length()
            .with_style(style.progress_chars("=> "))
            .with_finish(indicatif::ProgressFinish::AndClear),
    )
}
