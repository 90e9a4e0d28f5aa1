//! The signed statements that an application can give Entra in place of a secret.

use std::fmt;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use azure_core::Uuid;
use azure_core::credentials::Secret;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64_URL;
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use reqwest::RequestBuilder;
use serde_json::json;
use tflatch_core::{Error, ErrorKind, Result};
use url::Url;

use crate::net::Http;
use crate::settings::spelling;

pub struct Certificate {
    key: RsaKeyPair,
    /// The name by which Entra knows the certificate.
    thumbprint: String,
}

impl Certificate {
    pub fn open(pfx: &[u8], password: &str) -> Result<Self> {
        let bad = |problem| Error::new(ErrorKind::Credentials, format!("the client certificate {problem}"));
        let store = KeyStore::from_pkcs12(pfx, password, Pkcs12ImportPolicy::Strict).map_err(|_| {
            bad("could not be opened").hint(format!(
                "It must be a PKCS#12 (.pfx) file, not PEM, with its password in {}.",
                spelling("client_certificate_password")
            ))
        })?;
        let (key, certificate) = store
            .private_key_chain()
            .and_then(|(_, chain)| Some((chain.key(), chain.certs().first()?)))
            .ok_or_else(|| bad("comes without its private key").hint("Export it again, with the key."))?;
        Ok(Self {
            key: RsaKeyPair::from_pkcs8(key.as_der()).map_err(|_| bad("has no RSA key of at least 2048 bits"))?,
            thumbprint: BASE64_URL.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate.as_der())),
        })
    }

    /// <https://learn.microsoft.com/entra/identity-platform/certificate-credentials>
    pub fn assertion(&self, client: &str, token_endpoint: &str) -> Result<Secret> {
        let now = jiff::Timestamp::now().as_second();
        let header = json!({"alg": "RS256", "typ": "JWT", "x5t": self.thumbprint});
        let claims = json!({
            "aud": token_endpoint, "iss": client, "sub": client, "jti": Uuid::new_v4().to_string(),
            "iat": now, "nbf": now, "exp": now + 600,
        });
        let signed = [header, claims].map(|part| BASE64_URL.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::new(ErrorKind::Credentials, "the client certificate's key could not sign"))?;
        Ok(format!("{signed}.{}", BASE64_URL.encode(signature)).into())
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Certificate").field(&self.thumbprint).finish()
    }
}

/// The service that gives a CI job its OIDC token.
#[derive(Debug)]
pub struct Provider {
    url: Url,
    token: Secret,
}

impl Provider {
    pub fn new(url: &str, token: String) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::config(format!("{} is not a URL", spelling("oidc_request_url"))))?;
        Ok(Self { url, token: token.into() })
    }

    pub async fn github(&self, http: &Http, audience: &str) -> Result<Secret> {
        let request = http.get(self.url_with(&[("audience", audience)]));
        self.ask(http, request, "GitHub", "value", "The job needs the permission `id-token: write`.").await
    }

    pub async fn pipelines(&self, http: &Http, connection: &str) -> Result<Secret> {
        let url = self.url_with(&[("api-version", "7.1"), ("serviceConnectionId", connection)]);
        // Without the second header, a bad token is answered with a redirect to a sign-in page.
        let request =
            http.post(url).header("content-type", "application/json").header("x-tfs-fedauthredirect", "Suppress");
        let hint = "Map SYSTEM_ACCESSTOKEN into the step, and check that the pipeline may use the service connection.";
        self.ask(http, request, "Azure Pipelines", "oidcToken", hint).await
    }

    /// The URL, with each of `defaults` that it does not already have.
    fn url_with(&self, defaults: &[(&str, &str)]) -> Url {
        let mut url = self.url.clone();
        let lacking = defaults.iter().filter(|(name, _)| self.url.query_pairs().all(|(key, _)| key != *name));
        url.query_pairs_mut().extend_pairs(lacking);
        url
    }

    async fn ask(&self, http: &Http, request: RequestBuilder, name: &str, field: &str, hint: &str) -> Result<Secret> {
        let reply = http.send(request.bearer_auth(self.token.secret()).header("accept", "application/json")).await?;
        reply.json()[field].as_str().map(|token| token.to_owned().into()).ok_or_else(|| {
            Error::new(ErrorKind::Credentials, format!("{name} gave no OIDC token ({})", reply.status)).hint(hint)
        })
    }
}
