//! The service on a socket.

use std::convert::Infallible;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tower_service::Service as _;

use crate::Service;

/// Accepting fails for want of descriptors, which only a closing connection mends.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Serves HTTP/1.1 and cleartext HTTP/2. Dropping the future closes every connection.
pub async fn serve(listener: TcpListener, service: Service) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let service = service.clone();
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let answer = service_fn(|request| service.clone().call(request));
            auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), answer).await
        });
    }
}
