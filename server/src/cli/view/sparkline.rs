//! A series of figures as one line of bars.

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDEST: usize = 60;

/// From zero to the series' peak. A bar that stands for several samples shows their highest, and a gap is a blank.
pub(super) fn draw(series: &[Option<f64>]) -> String {
    let highest = |samples: &[Option<f64>]| samples.iter().flatten().copied().reduce(f64::max);
    let peak = highest(series).filter(|peak| *peak > 0.0).unwrap_or(1.0);
    let bar = |value: f64| BARS[((value / peak * 7.0).round() as usize).min(7)];
    series
        .chunks(series.len().div_ceil(WIDEST).max(1))
        .map(|samples| highest(samples).map_or(' ', bar))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::draw;

    #[test]
    fn bars_rise_from_zero_to_the_peak() {
        assert_eq!(draw(&[Some(0.0), Some(3.0), None, Some(7.0)]), "▁▄ █");
        assert_eq!(draw(&[Some(0.0); 120]), "▁".repeat(60));
        assert_eq!(draw(&[]), "");
    }
}
