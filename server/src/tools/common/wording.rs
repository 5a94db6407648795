//! Figures as a person reads them.

/// "1 guest", "2 guests".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn in_units(bytes: f64) -> String {
    crate::pve::size_in_units(bytes, false)
}

/// A span of time in its largest whole unit.
pub(crate) fn span(seconds: i64) -> String {
    let units = [(2 * 86_400, 86_400, "day"), (3600, 3600, "hour")];
    let (_, length, unit) =
        units.into_iter().find(|(from, ..)| seconds >= *from).unwrap_or((0, 60, "minute"));
    counted((seconds.max(0) / length) as usize, unit)
}
