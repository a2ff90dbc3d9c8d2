//! Changes in mid-run.

use paceline_sim::{Call, Cause, Change, Endpoint, Limit, Outage};

use crate::{START, at, burst, sim, text};

#[test]
fn a_neighbour_takes_its_share_until_it_leaves() {
    let mut sim = sim(vec![Limit::requests(600).starting_at(0.0)]);
    sim.schedule(at(20.0), Change::Neighbour { share: 0.0 });
    sim.schedule(at(10.0), Change::Neighbour { share: 0.7 });
    sim.schedule(at(40.0), Change::Drain { level: 0.01 });
    let admitted =
        [0.0, 10.0, 20.0, 30.0, 40.0].map(|now| burst(&mut sim, at(now), &Call::to(Endpoint::Chat)));
    assert_eq!(admitted, [0, 100, 30, 100, 6]);
}

#[test]
fn a_cut_limit_holds_no_more_than_its_new_amount() {
    let mut sim = sim(vec![Limit::requests(600)]);
    sim.admit(START, &Call::to(Endpoint::Chat)).unwrap();
    sim.schedule(at(1.0), Change::Limit { index: 0, amount: 60 });
    assert_eq!(burst(&mut sim, at(1.0), &Call::to(Endpoint::Chat)), 60);
}

#[test]
fn an_outage_reaches_streams_after_a_200() {
    let mut sim = sim(vec![]);
    sim.schedule(START, Change::Outage(Outage { in_stream: true, ..Outage::default() }));
    sim.schedule(at(5.0), Change::Recovery);
    let call = Call::to(Endpoint::Messages);
    assert_eq!(sim.admit(START, &call).unwrap_err().status, 529);
    let late = sim.admit(START, &Call { stream: true, ..call }).unwrap_err();
    assert!(late.status == 200 && text(&late).contains("overloaded_error"));
    assert!(sim.admit(at(5.0), &call).is_ok());
    assert_eq!(sim.record().refusals[&Cause::Overloaded], 2);
}

#[test]
fn credit_and_keys_fail_in_each_providers_way() {
    let mut sim = sim(vec![]);
    sim.schedule(START, Change::Credit { organization: None, available: false });
    sim.schedule(START, Change::Key { key: "old".into(), valid: false });
    sim.schedule(at(1.0), Change::Credit { organization: None, available: true });
    for (endpoint, billing, auth) in
        [(Endpoint::Chat, 429, 401), (Endpoint::Messages, 402, 401), (Endpoint::GenerateContent, 402, 400)]
    {
        assert_eq!(sim.admit(START, &Call::to(endpoint)).unwrap_err().status, billing);
        assert_eq!(sim.admit(START, &Call { key: "old", ..Call::to(endpoint) }).unwrap_err().status, auth);
    }
    assert!(sim.admit(at(1.0), &Call::to(Endpoint::Chat)).is_ok());
}

#[test]
fn a_wrong_clock_moves_the_date_and_the_resets_together() {
    let mut sim = sim(vec![Limit::requests(6)]);
    sim.schedule(START, Change::Clock { ahead_s: -3600.0 });
    let admission = sim.admit(START, &Call::to(Endpoint::Messages)).unwrap();
    let headers = sim.headers(START, &admission);
    assert_eq!(headers["date"], "Fri, 15 Jan 2027 19:00:23 GMT");
    assert_eq!(headers["anthropic-ratelimit-requests-reset"], "2027-01-15T19:00:33Z");
}
