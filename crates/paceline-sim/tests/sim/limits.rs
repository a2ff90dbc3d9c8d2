//! Windows, scopes and the record.

use paceline_sim::{Call, Cause, Change, Config, DAY, Endpoint, Key, Limit, Pool, Simulator, Window};

use crate::{START, at, burst, sim, sized, text};

#[test]
fn requests_can_be_policed_per_second_while_headers_show_plenty() {
    let mut sim = sim(vec![Limit::requests(600).policed_per_second()]);
    let call = Call::to(Endpoint::Chat);
    assert_eq!(burst(&mut sim, START, &call), 10);
    assert_eq!(sim.admit(START, &call).unwrap_err().headers["x-ratelimit-remaining-requests"], "590");
    assert_eq!(burst(&mut sim, at(0.5), &call), 5);
}

#[test]
fn refused_calls_can_count_as_requests() {
    let limits = vec![Limit::requests(100), Limit::tokens(1000).starting_at(0.0)];
    let config = Config { limits, refusals_count: true, sends_retry_after: false, ..Config::default() };
    let refusal = Simulator::new(config).admit(START, &sized(Endpoint::Chat, 100)).unwrap_err();
    assert_eq!(refusal.headers["x-ratelimit-remaining-requests"], "99");
    assert!(!refusal.headers.contains_key("retry-after"));
}

#[test]
fn fixed_windows_turn_on_the_clock_and_sliding_ones_a_minute_after_each_call() {
    let call = Call::to(Endpoint::GenerateContent);
    for (window, wait) in [(Window::Fixed, 27), (Window::Sliding, 50)] {
        let mut sim = sim(vec![Limit::requests(10).window(window)]);
        assert_eq!(burst(&mut sim, START, &call), 10);
        let refusal = sim.admit(at(10.0), &call).unwrap_err();
        assert!(text(&refusal).contains(&format!(r#""retryDelay":"{wait}s""#)), "{}", text(&refusal));
        assert!(refusal.headers.keys().all(|name| name == "date" || name == "content-type"));
        assert_eq!(burst(&mut sim, at(9.9 + f64::from(wait)), &call), 0);
        assert_eq!(burst(&mut sim, at(10.0 + f64::from(wait)), &call), 10);
    }
}

#[test]
fn geminis_day_ends_at_midnight_in_california() {
    let mut sim = sim(vec![Limit::requests(20).per(DAY).window(Window::Fixed).starting_at(0.0)]);
    let refusal = sim.admit(START, &Call::to(Endpoint::GenerateContent)).unwrap_err();
    assert_eq!((refusal.cause, refusal.wait), (Cause::DailyLimit, Some(at(12.0 * 3600.0 - 23.0))));
    assert!(text(&refusal).contains("GenerateRequestsPerDayPerProjectPerModel"));
}

#[test]
fn keys_and_models_share_what_their_accounts_and_pools_share() {
    let mut sim = Simulator::new(Config {
        limits: vec![Limit::requests(10), Limit::requests(6).per_project()],
        keys: vec![Key::new("a", "one", "p"), Key::new("b", "one", "q"), Key::new("c", "two", "p")],
        pools: vec![Pool::new("gpt-4.1", &["gpt-4.1", "gpt-4.1-2025-04-14"])],
        ..Config::default()
    });
    let mut admitted = |key, model| burst(&mut sim, START, &Call { key, model, ..Call::to(Endpoint::Chat) });
    assert_eq!(admitted("a", "gpt-4.1"), 6);
    assert_eq!(admitted("b", "gpt-4.1-2025-04-14"), 4);
    assert_eq!(admitted("b", "gpt-5"), 6);
    assert_eq!(admitted("c", "gpt-4.1"), 6);
}

#[test]
fn an_image_limit_holds_only_calls_with_images() {
    let mut sim = sim(vec![Limit::images(10)]);
    assert_eq!(burst(&mut sim, START, &Call { images: 3, ..Call::to(Endpoint::Chat) }), 3);
    let admission = sim.admit(START, &Call::to(Endpoint::Chat)).unwrap();
    assert_eq!(sim.headers(START, &admission)["x-ratelimit-remaining-input-images"], "1");
}

#[test]
fn an_acceleration_limit_climbs_with_use_and_sinks_when_idle() {
    let mut sim = sim(vec![Limit::acceleration(60_000, 30_000)]);
    let call = sized(Endpoint::Messages, 100);
    let mut minute =
        |n: u32| (0..60).map(|s| burst(&mut sim, at(f64::from(n * 60 + s)), &call)).sum::<usize>();
    let (first, second, third) = (minute(0), minute(1), minute(2));
    assert!(second > first + 250 && third > second + 250, "{first} {second} {third}");
    assert_eq!(minute(20), first);
    assert!(text(&sim.admit(at(1259.0), &call).unwrap_err()).contains("ramp_limit_exceeded"));
}

#[test]
fn a_greedy_caller_takes_the_least_time() {
    for window in [Window::Bucket, Window::Fixed, Window::Sliding, Window::Ramp { step: 300 }] {
        for change in
            [Change::Recovery, Change::Limit { index: 0, amount: 1200 }, Change::Neighbour { share: 0.5 }]
        {
            if matches!((window, &change), (Window::Ramp { .. }, Change::Limit { .. })) {
                continue;
            }
            let mut sim = sim(vec![Limit::requests(600).window(window).starting_at(0.1)]);
            sim.schedule(at(100.0), change.clone());
            for tick in 0..3100 {
                burst(&mut sim, at(f64::from(tick) / 10.0), &Call::to(Endpoint::Chat));
            }
            let pace = sim.record().pace.unwrap();
            assert!((0.98..1.000_001).contains(&pace), "{window:?} {change:?}: {pace}");
        }
    }
}

#[test]
fn a_slow_caller_takes_longer_than_the_least_time() {
    let mut sim = sim(vec![Limit::requests(60).starting_at(0.5)]);
    for n in 0..=100 {
        sim.admit(at(f64::from(n) * 2.0), &Call::to(Endpoint::Chat)).unwrap();
    }
    let record = sim.record();
    assert_eq!((record.admitting_time, record.least_time.as_secs_f64().round()), (at(200.0), 71.0));
}
