//! The internet of one test: a loopback proxy that answers for the host names it was given and refuses all others.
//!
//! It ends TLS itself, so a test can count requests, act between two of them, or make one fail. It never resolves
//! a name.

mod message;
mod serve;
mod socks;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use message::{Request, Response, Upstream};
pub use socks::Socks;

use crate::net::Listener;
use crate::{Authority, Env, env};

/// What a hook does with a request.
pub enum Reply {
    Send(Response),
    /// Drop the connection.
    Reset,
    /// Never answer.
    Stall,
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        Self::Send(response)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Reset,
    Stall,
    /// This status, such as 429 or 500, from a server that did nothing.
    Status(u16),
    /// The request takes effect, and then the connection drops.
    LostReply,
}

impl Fault {
    pub fn inject(self, request: &Request, next: Next) -> Reply {
        match self {
            Self::Reset => Reply::Reset,
            Self::Stall => Reply::Stall,
            Self::Status(status) => Response::new(status, "").into(),
            Self::LostReply => {
                next(request);
                Reply::Reset
            }
        }
    }
}

/// Passes a request on to its route.
pub type Next<'a> = &'a dyn Fn(&Request) -> Response;
type Route = Arc<dyn Fn(&Request) -> Response + Send + Sync>;
type Hook = Arc<dyn Fn(&Request, Next) -> Reply + Send + Sync>;

#[derive(Default)]
struct Shared {
    routes: Mutex<HashMap<String, Route>>,
    hook: Mutex<Option<Hook>>,
    requests: Mutex<Vec<Request>>,
    refused: Mutex<Vec<String>>,
}

pub struct Gateway {
    shared: Arc<Shared>,
    proxy: Listener,
    endpoints: Mutex<HashMap<String, Listener>>,
}

impl Gateway {
    pub fn start() -> Self {
        let shared = Arc::<Shared>::default();
        Self { proxy: serve::listen(&shared, None), shared, endpoints: Mutex::default() }
    }

    /// Makes a program use the gateway, and trust it.
    pub fn env(&self) -> Env {
        let authority = Authority::shared().file().display().to_string();
        env([("HTTPS_PROXY", self.url()), ("HTTP_PROXY", self.url()), ("SSL_CERT_FILE", authority)])
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.proxy.port)
    }

    /// Answers for `host` in this process. `*.example.com` stands for every name under that one.
    pub fn serve(&self, host: &str, handler: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.shared.routes.lock().unwrap().insert(host.to_lowercase(), Arc::new(handler));
    }

    pub fn forward(&self, host: &str, upstream: Upstream) {
        self.serve(host, move |request| upstream.send(request));
    }

    /// A plain `http://127.0.0.1:PORT` that reaches `host`'s route with no proxy, through the same log and hook.
    pub fn endpoint(&self, host: &str) -> String {
        let mut endpoints = self.endpoints.lock().unwrap();
        let listener = endpoints.entry(host.to_owned()).or_insert_with(|| serve::listen(&self.shared, Some(host)));
        format!("http://127.0.0.1:{}", listener.port)
    }

    /// Puts `hook` around every request, in place of any earlier hook. It may block, and may run programs that
    /// use the gateway themselves.
    pub fn hook(&self, hook: impl Fn(&Request, Next) -> Reply + Send + Sync + 'static) {
        *self.shared.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    /// As [`Self::hook`], for just the first request that `matches`.
    pub fn hook_once(
        &self,
        matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
        hook: impl FnOnce(&Request, Next) -> Reply + Send + 'static,
    ) {
        let hook = Mutex::new(Some(hook));
        self.hook(move |request, next| {
            let hook = hook.lock().unwrap().take_if(|_| matches(request));
            hook.map_or_else(|| next(request).into(), |hook| hook(request, next))
        });
    }

    pub fn fail_once(&self, matches: impl Fn(&Request) -> bool + Send + Sync + 'static, fault: Fault) {
        self.hook_once(matches, move |request, next| fault.inject(request, next));
    }

    pub fn clear_hook(&self) {
        *self.shared.hook.lock().unwrap() = None;
    }

    /// The requests since the last call, in order of arrival.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.shared.requests.lock().unwrap())
    }

    /// The hosts that were asked for and have no route.
    pub fn refused(&self) -> Vec<String> {
        self.shared.refused.lock().unwrap().clone()
    }
}

impl Shared {
    /// Notes a host that has none.
    fn route(&self, host: &str) -> Option<Route> {
        let routes = self.routes.lock().unwrap();
        let mut wildcards = host.match_indices('.').map(|(dot, _)| format!("*{}", &host[dot..]));
        let route = routes.get(host).or_else(|| wildcards.find_map(|name| routes.get(&name))).cloned();
        if route.is_none() {
            self.refused.lock().unwrap().push(host.to_owned());
        }
        route
    }

    fn answer(&self, request: &Request) -> Reply {
        let Some(route) = self.route(&request.host) else { return refusal().into() };
        self.requests.lock().unwrap().push(request.clone());
        let hook = self.hook.lock().unwrap().clone();
        hook.map_or_else(|| route(request).into(), |hook| hook(request, &*route))
    }
}

fn refusal() -> Response {
    Response::new(403, "the lab gateway has no route to this host")
}
