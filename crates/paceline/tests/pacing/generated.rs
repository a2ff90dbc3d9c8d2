//! Generated jobs on every kind of limit, held to the same marks.

use crate::job::Outcome;
use crate::scenarios::{Event, Generated, KINDS, Kind, generate};

#[test]
fn cold_jobs_lose_nothing_and_run_at_the_limit() {
    for kind in KINDS {
        let runs: Vec<_> =
            (0..16).map(|seed| Run::of(kind, seed, generate(kind, seed, (3.0, 600.0), 60.0))).collect();
        let mut paces: Vec<_> = runs.iter().map(|run| run.outcome.pace()).collect();
        paces.sort_by(f64::total_cmp);
        assert!(paces[paces.len() / 2] >= 0.98, "{kind:?}: {paces:.3?}");
        for run in runs {
            run.check_pace(0.02, run.learning_time());
            run.check_refusals(0.0, 0.01, run.first_wave());
        }
    }
}

#[test]
fn headers_that_describe_the_end_of_a_call_are_recognised() {
    for (kind, seed) in [Kind::ChatTokens, Kind::InputTokens]
        .into_iter()
        .flat_map(|kind| (0..8).map(move |seed| (kind, seed)))
    {
        let mut generated = generate(kind, seed, (100.0, 600.0), 60.0);
        (generated.scenario.headers_at_end, generated.scenario.jobs[0].stream) = (true, false);
        // The count of requests is full in some jobs, and still filling in others.
        generated.scenario.provider.limits[1].start_level = if seed % 2 == 0 { 1.0 } else { 0.01 };
        let run = Run::of(kind, seed, generated);
        run.check_pace(0.02, run.learning_time());
        run.check_refusals(0.0, 0.01, run.first_wave());
    }
}

#[test]
fn jobs_at_the_highest_limits_do_the_same() {
    for (seed, kind) in [Kind::Requests, Kind::ChatTokens, Kind::OutputTokens].into_iter().enumerate() {
        let run = Run::of(kind, seed as u64, generate(kind, seed as u64, (100_000.0, 100_000.0), 15.0));
        run.check_pace(0.02, run.learning_time());
        run.check_refusals(0.0, 0.01, 0.0);
    }
}

#[test]
fn an_hour_with_headers_uses_99_percent_with_one_refusal_in_a_thousand() {
    for kind in KINDS.into_iter().filter(|kind| !kind.is_window()) {
        for seed in 0..3 {
            let run = Run::of(kind, seed, generate(kind, seed, (10.0, 200.0), 3600.0));
            run.check_pace(0.01, run.learning_time());
            run.check_refusals(run.learning_time().max(10.0), 0.001, 2.0);
        }
    }
}

#[test]
fn changes_in_mid_run_are_followed() {
    for event in [Event::Raise, Event::Cut, Event::Neighbour, Event::ClockJump] {
        let shown = KINDS.into_iter().filter(|kind| !kind.is_hidden());
        for (kind, seed) in shown.flat_map(|kind| (0..3).map(move |seed| (kind, seed))) {
            let run = Run::of(kind, seed, generate(kind, seed, (20.0, 300.0), 300.0).with(event));
            // No header can tell of a change before an answer has come.
            run.check_pace(0.02, run.learning_time());
            run.check_refusals(10.0, 0.01, 4.0);
        }
    }
}

#[test]
fn headers_of_the_admission_are_not_taken_for_those_of_the_end() {
    // Anthropic's resets are instants, and these answers take 15 s.
    let generated = generate(Kind::Requests, 6, (10.0, 300.0), 1200.0).with(Event::Neighbour);
    let run = Run::of(Kind::Requests, 6, generated);
    run.check_pace(0.01, 0.0);
    run.check_refusals(10.0, 0.001, 4.0);
}

#[test]
fn output_that_dwarfs_the_prompts_is_not_taken_for_a_charge() {
    for seed in [20, 22] {
        let generated = generate(Kind::ChatTokens, seed, (10.0, 300.0), 600.0).with(Event::Cut);
        Run::of(Kind::ChatTokens, seed, generated).check_pace(0.02, 0.0);
    }
}

#[test]
fn an_outage_loses_no_call_on_any_kind_of_limit() {
    for (kind, seed) in KINDS.into_iter().flat_map(|kind| (0..2).map(move |seed| (kind, seed))) {
        let run = Run::of(kind, seed, generate(kind, seed, (20.0, 300.0), 200.0).with(Event::Outage));
        run.check_pace(0.02, run.learning_time() + 20.0);
        run.check_refusals(10.0, 0.01, 25.0);
    }
}

#[test]
fn a_hidden_limit_is_followed_when_it_changes() {
    for event in [Event::Raise, Event::Cut, Event::Neighbour] {
        let hidden = KINDS.into_iter().filter(|kind| kind.is_hidden());
        for (kind, seed) in hidden.flat_map(|kind| (0..3).map(move |seed| (kind, seed))) {
            let run = Run::of(kind, seed, generate(kind, seed, (30.0, 120.0), 3600.0).with(event));
            // Only a probe finds that a window has grown by half, and one is made every 150 calls.
            let unnoticed =
                if kind.is_window() && event == Event::Raise { 50.0 / run.generated.rate } else { 0.0 };
            run.check_pace(0.02, run.learning_time() + unnoticed);
            // A neighbour's coming and going are two changes, and the first meets a wave of calls.
            run.check_refusals(10.0, 0.01, if event == Event::Neighbour { 10.0 } else { 2.0 });
        }
    }
}

#[test]
fn a_neighbour_on_a_limit_of_one_call_at_a_time_costs_no_call() {
    for seed in 0..12 {
        let generated = generate(Kind::RequestsBySecond, seed, (3.0, 15.0), 900.0).with(Event::Neighbour);
        Run::of(Kind::RequestsBySecond, seed, generated).check_refusals(10.0, 0.01, 12.0);
    }
}

#[test]
fn what_a_large_call_leaves_of_a_window_is_filled_with_smaller_ones() {
    for seed in [7, 10, 11, 22] {
        let run = Run::of(Kind::TokenWindow, seed, generate(Kind::TokenWindow, seed, (10.0, 300.0), 7200.0));
        assert!(run.outcome.pace() > 0.965, "{run}");
    }
}

#[test]
fn estimates_of_slow_calls_do_not_keep_a_window_from_filling() {
    for seed in [12, 19] {
        let run = Run::of(Kind::TokenWindow, seed, generate(Kind::TokenWindow, seed, (10.0, 300.0), 3600.0));
        run.check_pace(0.02, 60.0);
        run.check_refusals(10.0, 0.01, 2.0);
    }
}

#[test]
fn calls_that_go_one_at_a_time_are_spaced_by_as_much_as_their_journeys_differ() {
    for (seed, jitter_s) in [0.02, 0.05, 0.1, 0.15].into_iter().enumerate() {
        let mut generated = generate(Kind::RequestsBySecond, seed as u64, (60.0, 60.0), 3600.0);
        generated.scenario.jitter_s = jitter_s;
        let run = Run::of(Kind::RequestsBySecond, seed as u64, generated);
        run.check_pace(0.005, 0.0);
        run.check_refusals(10.0, 0.01, 0.0);
    }
}

#[test]
fn a_cut_is_not_applied_to_the_past() {
    let generated = generate(Kind::RequestsBySecond, 21, (10.0, 300.0), 600.0).with(Event::Cut);
    Run::of(Kind::RequestsBySecond, 21, generated).check_pace(0.005, 0.0);
}

struct Run {
    kind: Kind,
    seed: u64,
    generated: Generated,
    outcome: Outcome,
}

impl Run {
    fn of(kind: Kind, seed: u64, generated: Generated) -> Self {
        let run = Self { kind, seed, outcome: generated.scenario.run(), generated };
        assert_eq!(run.outcome.lost, 0, "{run}");
        run
    }

    /// The time that may go into learning, before which a margin cannot be given back.
    fn learning_time(&self) -> f64 {
        let Generated { answer_s, rate, .. } = self.generated;
        // A window is used whole or waited for whole, and an estimate decides which.
        let window = if self.kind == Kind::TokenWindow { 60.0 } else { 0.0 };
        answer_s + self.generated.scenario.jobs.len() as f64 * 2.0 / rate + window
    }

    /// The calls that are under way when the first refusal comes back, for each lane that starts cold.
    fn first_wave(&self) -> f64 {
        self.generated.scenario.jobs.len() as f64 * 4.0 + 10.0
    }

    fn check_pace(&self, lost_share: f64, lost_s: f64) {
        let unusable = match self.kind {
            // A window holds only whole calls.
            Kind::TokenWindow => self.generated.largest_share / 2.0,
            // Calls that must go one at a time cannot make up for the jitter of their journeys.
            Kind::RequestsBySecond if self.generated.rate < 1.4 => self.generated.scenario.jitter_s,
            _ => 0.0,
        };
        let (least, took) = (self.outcome.record.least_time, self.outcome.record.admitting_time);
        assert!(took.as_secs_f64() * (1.0 - lost_share - unusable) <= least.as_secs_f64() + lost_s, "{self}");
    }

    fn check_refusals(&self, after_s: f64, share: f64, more: f64) {
        let refusals = self.outcome.refusals.iter().filter(|&&at| at >= after_s).count();
        assert!(
            refusals as f64 <= share * self.outcome.calls() as f64 + more,
            "{refusals} refusals in {self}"
        );
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, seed, generated, outcome } = self;
        let (pace, took, calls) = (outcome.pace(), outcome.record.admitting_time, outcome.calls());
        let Generated { rate, answer_s, scenario, .. } = generated;
        write!(
            f,
            "{kind:?} seed {seed} {:?}: {calls} calls at {rate:.2}/s, answers in {answer_s:.1} s, ",
            scenario.changes
        )?;
        write!(f, "pace {pace:.3} over {took:.0?}, refused at {:.1?}", outcome.refusals)
    }
}
