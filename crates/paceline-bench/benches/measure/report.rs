//! Markdown tables whose figures are judged against goals.

use std::fmt;

#[derive(Debug)]
pub struct Table {
    title: &'static str,
    caption: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &'static str, caption: impl Into<String>, columns: &[&str]) -> Self {
        let header = columns.iter().map(ToString::to_string).collect();
        Self { title, caption: caption.into(), rows: vec![header, vec!["---".into(); columns.len()]] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn missed(&self) -> usize {
        self.rows.iter().flatten().filter(|cell| cell.ends_with(MISSED)).count()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "### {}\n\n{}\n", self.title, self.caption)?;
        self.rows.iter().try_for_each(|row| writeln!(formatter, "| {} |", row.join(" | ")))
    }
}

/// A figure, marked with whether it meets its goal.
pub fn judged(figure: impl fmt::Display, is_reached: bool) -> String {
    format!("{figure} {}", if is_reached { "(reached)" } else { MISSED })
}

pub fn ratio_at_most(ratio: f64, goal: f64) -> String {
    judged(format_args!("{ratio:.2}×"), (0.0..=goal).contains(&ratio))
}

pub fn micros(seconds: f64) -> String {
    let micros = seconds * 1e6;
    format!("{micros:.*} µs", usize::from(micros < 100.0))
}

pub fn mebibytes(bytes: f64) -> String {
    format!("{:.1} MiB", bytes / MIB)
}

pub fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).round() as usize]
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// For samples taken in turns. A machine's speed drifts, but little from one turn to the next.
pub fn median_ratio(samples: &[f64], baselines: &[f64]) -> f64 {
    median(&samples.iter().zip(baselines).map(|(sample, baseline)| sample / baseline).collect::<Vec<_>>())
}

pub const MIB: f64 = 1024.0 * 1024.0;
const MISSED: &str = "(**missed**)";
