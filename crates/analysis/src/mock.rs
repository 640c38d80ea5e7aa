//! A scripted HTTP server on loopback.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use axum::{Router, body::Body, http::request::Parts, response::Response};
use tokio::net::TcpListener;
use url::Url;

/// Gives its replies in order, and then hangs.
pub struct Mock {
    pub url: Url,
    requests: Arc<Mutex<Vec<(Parts, String)>>>,
}

impl Mock {
    pub async fn start(replies: impl IntoIterator<Item = Response>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let mock = Self { url, requests: Arc::default() };

        let requests = mock.requests.clone();
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let app = Router::new().fallback(move |head: Parts, body: String| async move {
            requests.lock().unwrap().push((head, body));
            let reply = replies.lock().unwrap().pop_front();
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        mock
    }

    /// Its address under another name.
    pub fn url_at(&self, host: &str) -> String {
        self.url.as_str().replace("127.0.0.1", host)
    }

    pub fn requests(&self) -> Vec<(Parts, String)> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn reply(status: u16, body: &str) -> Response {
    Response::builder().status(status).body(body.to_owned().into()).unwrap()
}

pub fn reply_with(status: u16, header: &str, value: &str) -> Response {
    Response::builder().status(status).header(header, value).body(Body::empty()).unwrap()
}
