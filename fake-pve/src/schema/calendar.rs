//! The schedules of backup and replication jobs, such as `mon..fri 02:30` or `*/15`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// `[weekdays] [[years-]months-days] [[hours:]minutes[:seconds]]`, read in UTC and to the minute.
#[derive(Debug)]
pub(crate) struct CalendarEvent {
    weekdays: Vec<i16>,
    years: Vec<i16>,
    months: Vec<i16>,
    days: Vec<i16>,
    hours: Vec<i16>,
    minutes: Vec<i16>,
}

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const YEARS: RangeInclusive<i16> = 1970..=2200;

impl CalendarEvent {
    /// The first time after `now`, both in Unix seconds; `None` if it never comes.
    pub(crate) fn next_after(&self, now: i64) -> Option<i64> {
        let today = Timestamp::from_second(now).ok()?.to_zoned_datetime(TimeZone::UTC).date();
        std::iter::successors(Some(today), |date| date.tomorrow().ok())
            .take_while(|date| self.years.iter().any(|&year| year >= date.year()))
            .filter(|date| {
                self.weekdays.contains(&date.weekday().to_monday_zero_offset().into())
                    && self.days.contains(&date.day().into())
                    && self.months.contains(&date.month().into())
                    && self.years.contains(&date.year())
            })
            .find_map(|date| {
                let midnight = date.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp().as_second();
                let times = self.hours.iter().flat_map(|h| self.minutes.iter().map(move |m| h * 60 + m));
                times.map(|minute| midnight + i64::from(minute) * 60).filter(|&time| time > now).min()
            })
    }

    fn parse(text: &str) -> Option<Self> {
        let text = match text {
            "minutely" => "*:*",
            "hourly" => "*:0",
            "daily" => "0:0",
            "weekly" => "mon",
            "monthly" => "*-1",
            "quarterly" => "1,4,7,10-1",
            "semiannually" | "semi-annually" => "1,7-1",
            "yearly" | "annually" => "1-1",
            other => other,
        };
        let mut words = text.split_whitespace().peekable();
        words.peek()?;
        let weekdays = words.next_if(|word| word.starts_with(char::is_alphabetic)).unwrap_or("*");
        let date = words.next_if(|word| word.contains('-')).unwrap_or("*-*");
        let time = words.next().unwrap_or("0:0");
        let (years, months, days) = match date.split('-').collect::<Vec<_>>()[..] {
            [months, days] => ("*", months, days),
            [years, months, days] => (years, months, days),
            _ => return None,
        };
        let (hours, minutes) = match time.split(':').collect::<Vec<_>>()[..] {
            [minutes] => ("*", minutes),
            [hours, minutes] => (hours, minutes),
            [hours, minutes, seconds] => values(seconds, 0..=59, number).map(|_| (hours, minutes))?,
            _ => return None,
        };
        words.next().is_none().then_some(Self {
            weekdays: values(weekdays, 0..=6, weekday)?,
            years: values(years, YEARS, number)?,
            months: values(months, 1..=12, number)?,
            days: values(days, 1..=31, number)?,
            hours: values(hours, 0..=23, number)?,
            minutes: values(minutes, 0..=59, number)?,
        })
    }
}

impl FromStr for CalendarEvent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        Self::parse(lower.trim().trim_end_matches(" utc"))
            .ok_or_else(|| format!("invalid calendar event '{text}' - unable to parse calendar event"))
    }
}

/// Every value that a list of `*`, `a`, `a..b` and `<any of those>/step` names.
fn values(list: &str, all: RangeInclusive<i16>, read: fn(&str) -> Option<i16>) -> Option<Vec<i16>> {
    let bound = |text| read(text).filter(|value| all.contains(value));
    let mut values = Vec::new();
    for item in list.split(',') {
        let (span, step) = match item.split_once('/') {
            Some((span, step)) => (span, Some(step.parse().ok().filter(|&step| step > 0)?)),
            None => (item, None),
        };
        let span = match span.split_once("..") {
            Some((first, last)) => bound(first)?..=bound(last)?,
            None if span == "*" => all.clone(),
            None if step.is_some() => bound(span)?..=*all.end(),
            None => bound(span)?..=bound(span)?,
        };
        values.extend(span.step_by(step.unwrap_or(1)));
    }
    Some(values)
}

fn number(text: &str) -> Option<i16> {
    text.parse().ok()
}

fn weekday(text: &str) -> Option<i16> {
    (0..).zip(WEEKDAYS).find(|(_, name)| text == *name || text == &name[..3]).map(|(index, _)| index)
}
