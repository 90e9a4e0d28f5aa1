use std::sync::Arc;

use async_trait::async_trait;
use azure_core::credentials::Secret;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Request};
use jiff::Timestamp;
use tflatch_core::{Error, Result};

use crate::settings::spelling;

/// A shared access signature. It joins the query as written, since encoding it anew could spoil it.
#[derive(Debug)]
pub struct Sas(Secret);

impl Sas {
    pub fn new(token: &str) -> Result<Arc<Self>> {
        let sas = Self(Secret::new(token.trim_start_matches('?').to_owned()));
        if sas.field("sig").is_none() || token.contains("://") {
            return Err(Error::config(format!("{} is not a SAS token", spelling("sas_token"))).hint(
                "A token is the part of a URL after `?`, and includes `sig=`. Quote it: a shell ends it at `&`.",
            ));
        }
        Ok(Arc::new(sas))
    }

    fn field(&self, name: &str) -> Option<String> {
        url::form_urlencoded::parse(self.0.secret().as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, v)| v.into_owned())
    }

    /// When the token ran out, if it has.
    pub fn expired(&self) -> Option<Timestamp> {
        let end = self.field("se")?;
        end.parse().or_else(|_| format!("{end}T00:00Z").parse()).ok().filter(|end| *end < Timestamp::now())
    }
}

#[async_trait]
impl Policy for Sas {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        let own = request.url().query().filter(|query| !query.is_empty());
        let query = own.into_iter().chain([self.0.secret()]).collect::<Vec<_>>().join("&");
        request.url_mut().set_query(Some(&query));
        next[0].send(context, request, &next[1..]).await
    }
}
