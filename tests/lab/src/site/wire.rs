//! A request and its reply in any protocol, so that one hook serves every store.

use std::cell::OnceCell;
use std::sync::Arc;

use crate::Gateway;
use crate::gateway::{Reply, Request, Response};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exchange {
    /// The same for the same request of another run: `DELETE prod.tfstate.tflock`.
    pub name: String,
    /// Whether it would change the lock or the state.
    pub writes: bool,
    pub by_terraform: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// The server's own.
    Reply,
    Reset,
    Stall,
    /// 429 or 500, or what stands for that in the protocol.
    Status(u16),
    /// A success, from a server that did nothing.
    Feign,
}

/// It may block. Calling its second argument passes the request on, which [`Answer::Reply`] otherwise does afterwards.
pub type Hook = Arc<dyn Fn(&Exchange, &dyn Fn()) -> Answer + Send + Sync>;

/// `describe` gives a request's name, and whether it writes.
pub(super) fn hook_gateway(gateway: &Gateway, hook: Hook, describe: fn(&Request) -> (String, bool)) {
    // Nobody reads the log here, and a campaign would fill it.
    gateway.take_requests();
    gateway.hook(move |request, next| {
        let (name, writes) = describe(request);
        let agent = request.header("user-agent").unwrap_or_default().to_lowercase();
        let by_terraform = agent.contains("terraform") || agent.contains("opentofu") || agent.contains("azsdk-go");
        let response = OnceCell::new();
        let forward = || response.get_or_init(|| next(request));
        match hook(&Exchange { name, writes, by_terraform }, &|| _ = forward()) {
            Answer::Reply => forward().clone().into(),
            Answer::Reset => Reply::Reset,
            Answer::Stall => Reply::Stall,
            Answer::Status(status) => Response::new(status, "").into(),
            Answer::Feign if request.method == "DELETE" => Response::new(204, "").into(),
            Answer::Feign if request.method == "POST" => Response::new(200, "{}").into(),
            Answer::Feign => Response::new(200, "").into(),
        }
    });
}
