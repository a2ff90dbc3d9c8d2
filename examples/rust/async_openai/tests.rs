//! The example against the simulator, on a real socket.

use paceline_sim::{Answers, Cause, Config, Fault, Limit, Service};
use tokio::net::{TcpListener, TcpSocket};

use super::*;

fn client(address: std::net::SocketAddr) -> Client<OpenAIConfig> {
    let config = OpenAIConfig::new().with_api_base(format!("http://{address}/v1")).with_api_key("key");
    paced(config, reqwest::Client::builder().no_proxy().build().unwrap())
}

async fn simulated(limits: Vec<Limit>) -> (Client<OpenAIConfig>, Service) {
    let provider = Service::new(Config { limits, ..Config::default() }, Answers::default());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = client(listener.local_addr().unwrap());
    tokio::spawn(paceline_sim::serve(listener, provider.clone()));
    (client, provider)
}

#[tokio::test]
async fn every_call_is_answered_at_a_spent_limit() {
    let (client, provider) = simulated(vec![Limit::requests(1200).starting_at(0.005)]).await;
    assert_eq!(ask_all(&client).await.unwrap().len(), 100);
    let record = provider.record();
    assert!(record.accepted == 100 && record.refused <= 20, "{record:?}");

    let mut pieces = 0;
    stream(&client, |_| pieces += 1).await.unwrap();
    assert!(pieces > 1);
}

#[tokio::test]
async fn billing_is_told_from_other_errors() {
    for cause in [Cause::Billing, Cause::Auth] {
        let (client, provider) = simulated(Vec::new()).await;
        provider.order(Fault::error(cause));
        assert_eq!(is_billing(&ask_all(&client).await.unwrap_err()), cause == Cause::Billing);
    }
}

#[tokio::test]
async fn a_refused_connection_is_tried_again_and_then_is_reqwests_own_error() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (client, start) = (client(not_listening.local_addr().unwrap()), std::time::Instant::now());
    let Err(OpenAIError::Boxed(error)) = stream(&client, drop).await else { panic!() };
    let error = error.downcast_ref::<reqwest_middleware::Error>().unwrap();
    assert!(error.is_connect() && error.url().is_some(), "{error:?}");
    assert!(start.elapsed().as_secs() >= 1);
}
