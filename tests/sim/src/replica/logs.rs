//! The aggregator's own log, for the timeline.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

#[derive(Default)]
pub struct LogLine {
    pub node: String,
    pub text: String,
}

thread_local! {
    static LINES: RefCell<Vec<LogLine>> = const { RefCell::new(Vec::new()) };
}

pub fn capture() {
    let wanted = Targets::new()
        .with_target("fencepost_aggregator", Level::INFO)
        .with_target("fencepost_aggregator::controllers::incident::worker", Level::DEBUG)
        // The timeline has each step from the stored incident.
        .with_target("fencepost_aggregator::controllers::incident::announce", Level::ERROR);
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(wanted).with(Capture));
}

/// What has been logged on this thread since the last call.
pub fn take() -> Vec<LogLine> {
    LINES.take()
}

struct Capture;

impl<S: Subscriber> Layer<S> for Capture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = LogLine::default();
        event.record(&mut line);
        if !line.text.contains("result=Ok") {
            LINES.with_borrow_mut(|lines| lines.push(line));
        }
    }
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "node" => self.node = value.to_owned(),
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}
