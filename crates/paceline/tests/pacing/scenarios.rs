//! Makes a scenario from a seed.

use fastrand::Rng;
use paceline_sim::{Axis, Change, ChatCharge, DAY, Endpoint, Key, Limit, Outage, Pool, Window};

use crate::job::{Job, Scenario, Script};

/// The limit that binds, and how the provider charges it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Requests,
    RequestsBySecond,
    RequestsUnderDaily,
    ChatTokens,
    ResponsesTokens,
    Embeddings,
    Images,
    ProjectTokens,
    SharedByKeys,
    SharedByModels,
    InputTokens,
    CachedInput,
    OutputTokens,
    FixedWindow,
    SlidingWindow,
    TokenWindow,
}

pub const KINDS: [Kind; 16] = [
    Kind::Requests,
    Kind::RequestsBySecond,
    Kind::RequestsUnderDaily,
    Kind::ChatTokens,
    Kind::ResponsesTokens,
    Kind::Embeddings,
    Kind::Images,
    Kind::ProjectTokens,
    Kind::SharedByKeys,
    Kind::SharedByModels,
    Kind::InputTokens,
    Kind::CachedInput,
    Kind::OutputTokens,
    Kind::FixedWindow,
    Kind::SlidingWindow,
    Kind::TokenWindow,
];

/// What happens a third of the way through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Raise,
    Cut,
    Neighbour,
    Outage,
    ClockJump,
}

/// A scenario, with what a test needs to know to judge it.
#[derive(Debug)]
pub struct Generated {
    pub scenario: Scenario,
    /// Calls a second that the limit allows.
    pub rate: f64,
    pub answer_s: f64,
    pub length_s: f64,
    /// The part of the limit that the largest call takes.
    pub largest_share: f64,
}

impl Kind {
    pub fn is_window(self) -> bool {
        matches!(self, Self::FixedWindow | Self::SlidingWindow | Self::TokenWindow)
    }

    /// No header shows the limit that binds.
    pub fn is_hidden(self) -> bool {
        self.is_window() || matches!(self, Self::RequestsBySecond | Self::RequestsUnderDaily)
    }

    fn axis(self) -> Axis {
        match self {
            Self::Requests | Self::RequestsBySecond | Self::RequestsUnderDaily => Axis::Requests,
            Self::FixedWindow | Self::SlidingWindow => Axis::Requests,
            Self::InputTokens | Self::CachedInput | Self::TokenWindow => Axis::InputTokens,
            Self::OutputTokens => Axis::OutputTokens,
            Self::Images => Axis::Images,
            _ => Axis::Tokens,
        }
    }

    fn endpoint(self, rng: &mut Rng) -> Endpoint {
        match self {
            Self::ResponsesTokens => Endpoint::Responses,
            Self::Embeddings => Endpoint::Embeddings,
            Self::InputTokens | Self::CachedInput | Self::OutputTokens => Endpoint::Messages,
            Self::Requests if rng.bool() => Endpoint::Messages,
            _ if self.is_window() => Endpoint::GenerateContent,
            _ => Endpoint::Chat,
        }
    }
}

/// A job that starts cold, with part of the limit used, and lasts at least `least_s`.
pub fn generate(kind: Kind, seed: u64, calls_a_minute: (f64, f64), least_s: f64) -> Generated {
    let rng = &mut Rng::with_seed(seed ^ (kind as u64) << 32);
    let least_rate = if kind == Kind::RequestsBySecond { 60.0 } else { 0.0 };
    let per_minute = spread(rng, calls_a_minute.0.max(least_rate), calls_a_minute.1).round();
    let rate = per_minute / 60.0;
    let answer_s = spread(rng, 0.05, (3000.0 / rate).min(180.0));
    let output = (answer_s * spread(rng, 40.0, 300.0)).max(20.0) as u64;
    let largest = spread(rng, 30.0, 40_000.0);
    let smallest = (largest / spread(rng, 1.0, 300.0)).max(2.0);
    let endpoint = kind.endpoint(rng);
    let chat_charge = [ChatCharge::Prompt, ChatCharge::Max, ChatCharge::Sum][rng.usize(..3)];
    let mut job = Job {
        stream: rng.bool() && endpoint != Endpoint::Embeddings,
        prompt_tokens: (smallest as u64, largest as u64 + 1),
        script: [Script::English, Script::Code, Script::Chinese, Script::Mixed][rng.usize(..4)],
        images: u64::from(kind == Kind::Images || (endpoint != Endpoint::Embeddings && rng.u8(..6) == 0)),
        output_tokens: (output / 2, output * 3 / 2),
        max_tokens: (rng.u8(..4) > 0).then(|| output * rng.u64(2..6)),
        workers: spread(rng, 10.0, 200.0) as u32,
        ..Job::to(endpoint)
    };
    if kind == Kind::CachedInput {
        (job.cached_tokens, job.script) = (rng.u64(2000..20_000), Script::Code);
    }

    let (mean, most) = charges(kind, &job, chat_charge);
    // Anthropic counts in thousands, and a limit that no call fits is no test of pacing.
    let least_limit = if endpoint == Endpoint::Messages && kind != Kind::Requests { 8000.0 } else { 1.0 };
    let amount = (per_minute * mean).max(1.15 * most).max(least_limit).round();
    let rate = amount / mean / 60.0;
    let length_s =
        least_s.max(if kind.is_window() { 200.0 } else { 0.0 }).max(3.0 * answer_s).max(60.0 / rate);
    let start = if kind == Kind::RequestsBySecond || kind.is_window() { 1.0 } else { 0.02 + 0.2 * rng.f64() };
    job.calls = (rate * (length_s + 60.0 * if kind == Kind::RequestsBySecond { 0.0 } else { start })) as u32;
    // A window opens all at once, and only enough workers can fill it in good time.
    let busiest = rate * if kind.is_window() { 30.0 } else { 3.0 };
    job.workers =
        job.workers.max((busiest * (answer_s + 0.1)).min(busiest * 3.0).max(3.0 * rate * answer_s) as u32);

    let limit = Limit::new(kind.axis(), amount as u64).starting_at(start);
    let mut scenario = Scenario::new(limits(kind, limit, endpoint), vec![job]);
    (scenario.first_token_s, scenario.tokens_per_s) =
        (0.2 * answer_s.min(10.0), output as f64 / (0.8 * answer_s));
    scenario.provider.seed = seed;
    scenario.provider.chat_charge = chat_charge;
    scenario.provider.sends_retry_after = rng.bool();
    scenario.provider.estimates_input = rng.bool();
    scenario.provider.started_at += std::time::Duration::from_secs(rng.u64(..60));
    share_out(kind, &mut scenario);
    Generated { scenario, rate, answer_s, length_s, largest_share: most / amount }
}

impl Generated {
    pub fn with(mut self, event: Event) -> Self {
        let (at, amount) = (self.length_s / 3.0, self.scenario.provider.limits[0].amount);
        self.scenario.changes = match event {
            // A tier raises every limit.
            Event::Raise => {
                let limits = self.scenario.provider.limits.iter().enumerate();
                limits
                    .map(|(index, limit)| (at, Change::Limit { index, amount: limit.amount * 3 / 2 }))
                    .collect()
            }
            Event::Cut => vec![(at, Change::Limit { index: 0, amount: amount * 9 / 10 })],
            Event::Neighbour => {
                vec![(at, Change::Neighbour { share: 0.4 }), (2.0 * at, Change::Neighbour { share: 0.0 })]
            }
            Event::Outage => vec![(at, Change::Outage(Outage::default())), (at + 15.0, Change::Recovery)],
            Event::ClockJump => {
                vec![(at, Change::Clock { ahead_s: 4000.0 }), (2.0 * at, Change::Clock { ahead_s: -90.0 })]
            }
        };
        self
    }
}

/// The binding limit first, and the provider's others far above the job.
fn limits(kind: Kind, limit: Limit, endpoint: Endpoint) -> Vec<Limit> {
    let (amount, axis) = (limit.amount, limit.axis);
    let mut limits = match kind {
        Kind::RequestsBySecond => vec![limit.policed_per_second()],
        Kind::RequestsUnderDaily => vec![limit.hidden(), Limit::requests(amount * 200).per(DAY)],
        Kind::ProjectTokens => vec![limit.per_project(), Limit::tokens(amount * 5)],
        Kind::FixedWindow => vec![limit.window(Window::Fixed)],
        Kind::SlidingWindow => vec![limit.window(Window::Sliding)],
        Kind::TokenWindow => {
            vec![limit.window(if amount % 2 == 0 { Window::Fixed } else { Window::Sliding })]
        }
        _ => vec![limit],
    };
    let others: &[Axis] = match endpoint {
        Endpoint::Messages => &[Axis::Requests, Axis::InputTokens, Axis::OutputTokens],
        Endpoint::GenerateContent => &[],
        _ => &[Axis::Requests, Axis::Tokens],
    };
    let roomy =
        |&other: &Axis| Limit::new(other, if other == Axis::Requests { 400_000 } else { 50_000_000_000 });
    limits.extend(others.iter().filter(|&&other| other != axis).map(roomy));
    limits
}

/// Splits the job among keys or models that turn out to share the limit.
fn share_out(kind: Kind, scenario: &mut Scenario) {
    let whole = scenario.jobs[0].clone();
    let third = Job { calls: whole.calls / 3, ..whole };
    match kind {
        Kind::SharedByKeys => {
            scenario.provider.keys = ["a", "b", "c"].map(|key| Key::new(key, "org-one", key)).into();
            scenario.jobs = ["a", "b", "c"].map(|key| Job { key, ..third.clone() }).into();
        }
        Kind::SharedByModels => {
            let models = ["gpt-4.1", "gpt-4.1-2025-04-14", "gpt-4.1-latest"];
            scenario.provider.pools = vec![Pool::new("gpt-4.1", &models)];
            scenario.jobs = models.map(|model| Job { model, ..third.clone() }).into();
        }
        _ => {}
    }
}

/// About the mean and the largest charge of the job's calls.
fn charges(kind: Kind, job: &Job, rule: ChatCharge) -> (f64, f64) {
    let (least, most) = (job.prompt_tokens.0 as f64, job.prompt_tokens.1 as f64);
    // OpenAI charges these by their characters.
    let by_characters = matches!(job.endpoint, Endpoint::Chat | Endpoint::Embeddings);
    let scale = match job.script {
        Script::Code if by_characters => 0.78,
        Script::Chinese if by_characters => 0.35,
        Script::Mixed if by_characters => 0.73,
        _ => 1.0,
    };
    let media = 765.0 * job.images as f64;
    let (mean, most) = (scale * (most - least) / (most / least).ln() + media, 1.15 * most + media);
    let (output, cap) =
        ((job.output_tokens.0 + job.output_tokens.1) as f64 / 2.0, job.max_tokens.unwrap_or(16) as f64);
    match (kind.axis(), job.endpoint, rule) {
        (Axis::Requests | Axis::Images, ..) => (1.0, 1.0),
        (Axis::OutputTokens, ..) => (output, output),
        (Axis::InputTokens, ..) => (mean, most + job.cached_tokens as f64),
        (_, Endpoint::Responses, _) => (mean + output.max(163.0), most + 163.0),
        (_, Endpoint::Chat, ChatCharge::Sum) => (mean + cap, most + cap),
        (_, Endpoint::Chat, ChatCharge::Max) => (mean.max(cap), most.max(cap)),
        _ => (mean + 3.0, most + 3.0),
    }
}

/// Evenly spread over the orders of magnitude between two figures.
pub fn spread(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}
