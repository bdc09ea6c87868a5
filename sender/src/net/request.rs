//! The headers and the body of a POST, as a provider gives them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};
use hyper::http::{self, request::Builder};
use url::{Position, Url, form_urlencoded};

const USUAL_HEADERS: usize = 12;

pub type HttpRequest = hyper::Request<Full<Bytes>>;

pub struct Request {
    head: Builder,
    body: Bytes,
}

impl Request {
    pub(super) fn post(url: &Url, user_agent: &'static str) -> Self {
        let mut head = hyper::Request::post(&url[..Position::AfterQuery]);
        head.headers_mut().into_iter().for_each(|headers| headers.reserve(USUAL_HEADERS));
        let request = Self { head, body: Bytes::new() };
        request.header(USER_AGENT, HeaderValue::from_static(user_agent)).header(ACCEPT, HeaderValue::from_static("*/*"))
    }

    /// A name or a value that HTTP does not allow makes the request fail before it is sent.
    pub fn header(
        self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: impl TryInto<HeaderValue, Error: Into<http::Error>>,
    ) -> Self {
        Self { head: self.head.header(name, value), ..self }
    }

    pub fn bearer_auth(self, token: &str) -> Self {
        self.header(AUTHORIZATION, ["Bearer ", token].concat())
    }

    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        self.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, json: impl Into<Bytes>) -> Self {
        self.header(CONTENT_TYPE, HeaderValue::from_static("application/json")).body(json)
    }

    pub fn form(self, fields: &[(&str, impl AsRef<str>)]) -> Self {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
    }

    pub(super) fn build(self) -> http::Result<HttpRequest> {
        self.head.body(Full::new(self.body))
    }
}
