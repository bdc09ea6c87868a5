//! From runs to figures, and from figures to a verdict.

use crate::rig::Rig;

/// Runs each entry once a round, and starts each round with a different one. Returns each entry's runs.
pub fn interleaved<E, R>(rig: &Rig, entries: &[E], mut run: impl FnMut(&E) -> R) -> Vec<Vec<R>> {
    let mut runs: Vec<Vec<R>> = entries.iter().map(|_| Vec::new()).collect();
    for round in 0..rig.rounds {
        for index in (0..entries.len()).map(|turn| (turn + round) % entries.len()) {
            runs[index].push(run(&entries[index]));
        }
    }
    runs
}

/// By nearest rank.
pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// "median (least to most)"
pub fn spread(values: impl IntoIterator<Item = f64>) -> String {
    let values: Vec<f64> = values.into_iter().collect();
    let [least, most] = [0.0, 1.0].map(|share| percentile(values.iter().copied(), share));
    let range = if values.len() > 1 { format!(" ({least:.0} to {most:.0})") } else { String::new() };
    format!("{:.0}{range}", median(values))
}

pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    pub rows: Vec<String>,
    /// For each service, the rates of Bellpush, the tuned peer and the plain recipe.
    pub drains: Vec<(&'static str, [f64; 3])>,
}

impl Report {
    pub fn detail(&self, line: &str) {
        println!("  {line}");
    }

    pub fn row(&mut self, what: &str, figure: f64, goal: Goal) {
        let (is_met, goal) = match goal {
            Goal::AtLeast(least) => (figure >= least, format!("at least {least}")),
            Goal::AtMost(most) => (figure <= most, format!("at most {most}")),
        };
        let row = format!("{:<6} {figure:>7.2}  {what} (goal: {goal})", if is_met { "met" } else { "MISSED" });
        self.detail(&row);
        self.rows.push(row);
    }
}
