//! Charges and headers, against figures from real traffic.

use paceline_sim::{Call, ChatCharge, Config, DAY, Dialect, Endpoint, Limit, Simulator};

use crate::{START, at, sim, sized, text};

#[test]
fn chat_is_charged_by_the_chosen_rule() {
    for (chat_charge, spent) in [(ChatCharge::Prompt, 168), (ChatCharge::Max, 4000), (ChatCharge::Sum, 4168)]
    {
        let limits = vec![Limit::tokens(200_000)];
        let mut sim = Simulator::new(Config { limits, chat_charge, ..Config::default() });
        let call =
            Call { characters: 660, max_tokens: Some(4000), output_tokens: 900, ..Call::to(Endpoint::Chat) };
        let mut admission = sim.admit(START, &call).unwrap();
        sim.finish(at(1.0), &mut admission);
        assert_eq!(sim.record().spending[0].spent, spent);
    }
}

#[test]
fn responses_charges_an_allowance_first_and_the_rest_at_the_end() {
    let mut sim = sim(vec![Limit::tokens(1_000_000)]);
    let call = Call { output_tokens: 1229, ..sized(Endpoint::Responses, 50) };
    let mut admission = sim.admit(START, &call).unwrap();
    let first = sim.headers(START, &admission);
    assert_eq!(first["x-ratelimit-remaining-tokens"], "999787");
    assert_eq!(first["x-ratelimit-reset-tokens"], "12ms");
    sim.finish(at(20.0), &mut admission);
    let last = sim.headers(at(20.0), &admission);
    assert_eq!(last["x-ratelimit-remaining-tokens"], "998934");
    assert_eq!(last["x-ratelimit-reset-tokens"], "63ms");
}

#[test]
fn a_daily_limit_can_hide_the_minutes() {
    let mut sim = sim(vec![Limit::requests(10_000).per(DAY), Limit::requests(1).hidden()]);
    let admission = sim.admit(START, &Call::to(Endpoint::Chat)).unwrap();
    assert_eq!(sim.headers(START, &admission)["x-ratelimit-reset-requests"], "8.64s");
    let refusal = sim.admit(START, &Call::to(Endpoint::Chat)).unwrap_err();
    assert!(text(&refusal).contains("(RPM): Limit 1, Used 1, Requested 1. Please try again in 1m0s."));
}

#[test]
fn openai_asks_for_exactly_the_shortfall() {
    let mut sim = sim(vec![Limit::tokens(30_000)]);
    sim.admit(START, &sized(Endpoint::Chat, 22_999)).unwrap();
    let call = sized(Endpoint::Chat, 12_528);
    let refusal = sim.admit(START, &call).unwrap_err();
    assert!(
        text(&refusal).contains("Limit 30000, Used 22999, Requested 12528. Please try again in 11.054s.")
    );
    assert_eq!(refusal.headers["retry-after"], "12");
    assert!(sim.admit(at(11.053), &call).is_err());
    assert!(sim.admit(at(11.054), &call).is_ok());
}

#[test]
fn azure_charges_the_sum_and_gives_bare_resets() {
    let mut sim = sim(vec![Limit::requests(50), Limit::tokens(50_000)]);
    let call = Call { dialect: Dialect::Azure, max_tokens: Some(900), ..sized(Endpoint::Chat, 100) };
    let admission = sim.admit(START, &call).unwrap();
    let headers = sim.headers(START, &admission);
    assert_eq!(headers["x-ratelimit-remaining-tokens"], "49000");
    assert_eq!(headers["x-ratelimit-reset-requests"], "2");
}

#[test]
fn anthropic_corrects_its_estimate_into_debt() {
    let mut sim = sim(vec![Limit::input_tokens(30_000), Limit::output_tokens(8000)]);
    let call = Call { input_tokens: 39_000, characters: 40_400, ..Call::to(Endpoint::Messages) };
    let mut admission = sim.admit(START, &call).unwrap();
    let estimated = sim.headers(START, &admission);
    assert_eq!(estimated["anthropic-ratelimit-input-tokens-remaining"], "20000");
    assert_eq!(estimated["anthropic-ratelimit-tokens-limit"], "38000");
    sim.generate(START, &mut admission, 0);

    let refusal = sim.admit(START, &sized(Endpoint::Messages, 20_000)).unwrap_err();
    assert_eq!(refusal.headers["retry-after"], "58");
    assert_eq!(refusal.headers["date"], "Fri, 15 Jan 2027 20:00:23 GMT");
    assert_eq!(refusal.headers["anthropic-ratelimit-input-tokens-remaining"], "0");
    assert_eq!(refusal.headers["anthropic-ratelimit-input-tokens-reset"], "2027-01-15T20:01:41Z");
    assert!(text(&refusal).contains("30,000 input tokens per minute"));
}

#[test]
fn anthropic_charges_output_as_it_comes_and_no_cache_reads() {
    let mut sim = sim(vec![Limit::input_tokens(30_000), Limit::output_tokens(6000)]);
    let call = Call { cached_tokens: 7351, output_tokens: 9000, ..sized(Endpoint::Messages, 7361) };
    let mut admission = sim.admit(START, &call).unwrap();
    sim.generate(START, &mut admission, 5000);
    assert!(sim.admit(START, &Call::to(Endpoint::Messages)).is_ok());
    sim.finish(START, &mut admission);
    assert_eq!(sim.admit(START, &call).unwrap_err().headers["retry-after"], "31");
    let spent: Vec<_> = sim.record().spending.iter().map(|spending| spending.spent).collect();
    assert_eq!(spent, [10, 9000]);
}

#[test]
fn only_anthropic_serves_a_call_larger_than_the_limit() {
    let mut sim = sim(vec![Limit::tokens(30_000)]);
    assert!(sim.admit(START, &sized(Endpoint::Messages, 56_919)).is_ok());
    let refusal = sim.admit(START, &sized(Endpoint::Chat, 56_919)).unwrap_err();
    assert!(text(&refusal).contains("Request too large for gpt-4o-mini"));
    assert!(!refusal.headers.contains_key("retry-after"));
    assert!(sim.admit(START, &sized(Endpoint::GenerateContent, 56_919)).is_err());
}
