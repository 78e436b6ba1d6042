//! What the user must know about each object. Objects with the same remark share a line.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;

use super::field::{Field, format_duration};
use super::object::Object;
use crate::text::{self, Line};

#[derive(Default)]
pub struct Report {
    /// Each remark with its subjects, in the order in which they came.
    notes: Vec<(String, Vec<String>)>,
    pub failures: Vec<String>,
}

impl Report {
    pub fn note(&mut self, subject: impl Display, remark: impl Into<String>) {
        let (subject, remark) = (subject.to_string(), remark.into());
        match self.notes.iter_mut().find(|(known, _)| *known == remark) {
            Some((_, subjects)) if subjects.last() == Some(&subject) => {}
            Some((_, subjects)) => subjects.push(subject),
            None => self.notes.push((remark, vec![subject])),
        }
    }

    /// A duration as the user spelled it, or else the nearest that fencepost takes.
    pub fn bounded(
        &mut self,
        object: &Object,
        field: &Field<'_>,
        range: RangeInclusive<Duration>,
    ) -> Result<String> {
        let duration = field.duration()?;
        if range.contains(&duration) {
            return field.text();
        }
        Ok(self.nearest(object, field, duration, range))
    }

    /// As `bounded`, for a number of seconds.
    pub fn bounded_seconds(
        &mut self,
        object: &Object,
        field: &Field<'_>,
        range: RangeInclusive<Duration>,
    ) -> Result<String> {
        let seconds = field.number()?.try_into().map_err(|_| field.must_be("0 or more"))?;
        Ok(self.nearest(object, field, Duration::from_secs(seconds), range))
    }

    fn nearest(
        &mut self,
        object: &Object,
        field: &Field<'_>,
        duration: Duration,
        range: RangeInclusive<Duration>,
    ) -> String {
        let nearest = format_duration(duration.clamp(*range.start(), *range.end()));
        if !range.contains(&duration) {
            self.note(object, format!("{field} is out of range, and becomes {nearest}"));
        }
        nearest
    }

    pub fn note_others(&mut self, object: &Object, field: &Field<'_>, known: &[&str]) -> Result<()> {
        for other in field.others(known)? {
            self.note(object, format!("{other} is not carried over"));
        }
        Ok(())
    }

    /// Takes the place of the subject's notes, which are about an object that is not in the output.
    pub fn fail(&mut self, subject: impl Display, error: &anyhow::Error) {
        let subject = subject.to_string();
        self.notes.retain_mut(|(_, subjects)| {
            subjects.retain(|known| *known != subject);
            !subjects.is_empty()
        });
        self.failures.push(format!("{subject} is not imported: {error:#}"));
    }

    pub fn lines(&self) -> impl Iterator<Item = Line> {
        let notes =
            self.notes.iter().map(|(remark, subjects)| format!("note: {}: {remark}", subjects.join("; ")));
        notes.map(Line::from).chain(self.failures.iter().map(|failure| text::error(failure)))
    }
}
