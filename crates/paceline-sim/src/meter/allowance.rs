//! The most that a caller with perfect knowledge could have spent by a given time.

use super::Terms;
use super::gauge::next_turn;
use crate::Window;

#[derive(Debug)]
pub(super) struct Allowance {
    window: Window,
    opened: f64,
    phase: f64,
    /// What could be spent at once at the opening.
    room: f64,
    /// From when on which terms held. Never empty.
    terms: Vec<(f64, Terms)>,
    /// When a neighbour took how much at once.
    losses: Vec<(f64, f64)>,
}

impl Allowance {
    pub fn new(window: Window, terms: Terms, room: f64, opened: f64, phase: f64) -> Self {
        Self { window, opened, phase, room, terms: vec![(opened, terms)], losses: Vec::new() }
    }

    pub fn set_terms(&mut self, now: f64, terms: Terms) {
        self.terms.push((now, terms));
    }

    pub fn lose(&mut self, now: f64, amount: f64) {
        self.losses.push((now, amount));
    }

    /// When `spent` was first allowed. Debt may have made it possible sooner, hence `latest`.
    pub fn earliest(&self, spent: f64, latest: f64) -> f64 {
        let (mut early, mut late) = (self.opened, latest);
        if self.by(early) >= spent {
            return early;
        }
        while late - early > 1e-5 {
            let middle = early.midpoint(late);
            if self.by(middle) >= spent { late = middle } else { early = middle }
        }
        late
    }

    fn by(&self, time: f64) -> f64 {
        let first = self.terms[0].1;
        let periods = (time - self.opened) / first.per;
        let gained = match self.window {
            Window::Bucket => {
                let ends = self.terms.iter().skip(1).map(|&(from, _)| from).chain([time]);
                let spans = self.terms.iter().zip(ends);
                spans
                    .map(|((from, terms), to)| (to.min(time) - from).max(0.0) * terms.left() / terms.per)
                    .sum()
            }
            Window::Fixed => {
                let turn = next_turn(self.opened, self.phase, first.per);
                // A window yields the most that it allowed at either end.
                let window = |start: f64| self.left_at(start).max(self.left_at(time.min(start + first.per)));
                let turns = (0..).map(|n| turn + f64::from(n) * first.per).take_while(|&turn| turn <= time);
                turns.map(window).sum::<f64>() + (self.left_at(time.min(turn)) - first.left()).max(0.0)
            }
            Window::Sliding => {
                let whole: f64 =
                    (0..=periods as u32).map(|n| self.left_at(time - f64::from(n) * first.per)).sum();
                whole - (first.left() - self.room) * (1.0 - periods.fract()) - self.room
            }
            Window::Ramp { step } => {
                // The burst at the opening counts towards the first period's peak.
                let raised = |n: u32| f64::from(n) * step as f64 + if n > 0 { self.room } else { 0.0 };
                let part = |n: u32| (periods - f64::from(n)).min(1.0);
                (0..=periods as u32).map(|n| (first.amount + raised(n)) * part(n)).sum()
            }
        };
        let lost: f64 = self.losses.iter().filter(|&&(at, _)| at <= time).map(|(_, amount)| amount).sum();
        self.room + gained - lost
    }

    fn left_at(&self, time: f64) -> f64 {
        self.terms.iter().rfind(|&&(from, _)| from <= time).unwrap_or(&self.terms[0]).1.left()
    }
}
