//! Turns the SDK's failures into errors that name a cause and a next step. Only a response's code and message are
//! used: the rest of its body can repeat a token.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use tflatch_core::{Config, Error, ErrorKind, without_secrets};

const SECRET_SETTINGS: &[&str] =
    &["secret_key", "token", "sse_customer_key", "assume_role_with_web_identity.web_identity_token"];
const SECRET_VARIABLES: &[&str] =
    &["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY", "AWS_SESSION_TOKEN", "AWS_SSE_CUSTOMER_KEY", "AWS_WEB_IDENTITY_TOKEN"];

/// What was being asked of AWS.
pub struct Call<'a> {
    /// Completes "cannot ...".
    pub action: String,
    /// The IAM action that it needs.
    pub privilege: &'a str,
    /// The endpoint or region, to show.
    pub server: &'a str,
}

impl Call<'_> {
    pub fn failed<E: ProvideErrorMetadata + std::error::Error + 'static>(&self, failure: &SdkError<E>) -> Error {
        let Self { action, privilege, server } = self;
        let error = |kind, cause: &str| Error::new(kind, format!("cannot {action}: {}", cause.trim_end_matches('.')));
        let Some(response) = failure.raw_response() else {
            return match failure {
                SdkError::TimeoutError(_) => error(ErrorKind::Unreachable, &format!("no answer from {server} in time"))
                    .hint("Check the network, the endpoint and any proxy, or allow longer with --timeout."),
                SdkError::DispatchFailure(dispatch) if dispatch.is_io() => unreachable(action, server, failure),
                _ => error(ErrorKind::Config, &innermost(failure)).hint("Check the bucket, region and endpoint."),
            };
        };

        let status = response.status().as_u16();
        let code = failure.code().unwrap_or_default();
        let said = match (code, failure.message()) {
            ("", _) => format!("{server} answered with HTTP status {status}"),
            (_, None) => code.to_owned(),
            // Later lines can quote the request, session token and all.
            (_, Some(message)) => format!("{code}: {}", message.trim().lines().next().unwrap_or_default()),
        };
        let bucket_region = response.headers().get("x-amz-bucket-region");
        match (code, status) {
            ("PermanentRedirect" | "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException", _)
            | (_, 301) => error(ErrorKind::Config, &said).hint(match bucket_region {
                Some(region) => format!("The bucket is in {region}. Pass -c region={region}."),
                None => "Check the region and the endpoint.".to_owned(),
            }),
            ("NoSuchBucket", _) => error(ErrorKind::NoSuchState, &format!("{server} has no such bucket"))
                .hint("Check the bucket's name and the endpoint."),
            ("ResourceNotFoundException", _) => error(ErrorKind::NoSuchState, &format!("{server} has no such table"))
                .hint("Check dynamodb_table, the region, and which account the credentials belong to."),
            ("RequestTimeTooSkewed", _) => error(ErrorKind::Credentials, &said).hint("Set this machine's clock."),
            _ if rejects_credentials(code) || status == 401 => error(ErrorKind::Credentials, &said)
                .hint("The credentials are wrong or have expired. Use those that Terraform runs with."),
            _ if status == 403 || code.starts_with("AccessDenied") => {
                error(ErrorKind::Denied, &said).hint(format!("This needs the privilege {privilege}."))
            }
            ("", ..500) => error(ErrorKind::Backend, &said).hint("Check that the endpoint is the service's API."),
            (_, 429 | 500..) => error(ErrorKind::Backend, &said).hint("The server is in trouble or busy. Try again."),
            _ => error(ErrorKind::Backend, &said),
        }
    }
}

fn unreachable(action: &str, server: &str, failure: &dyn std::error::Error) -> Error {
    let cause = innermost(failure);
    let hint = if cause.contains("certificate") {
        "To trust a private authority, set AWS_CA_BUNDLE or -c custom_ca_bundle=FILE."
    } else {
        "Check the network, the endpoint and any proxy. Most servers other than AWS need -c use_path_style=true."
    };
    Error::new(ErrorKind::Unreachable, format!("cannot {action}: cannot reach {server}: {cause}")).hint(hint)
}

fn rejects_credentials(code: &str) -> bool {
    const CODES: &[&str] = &[
        "ExpiredToken",
        "IDPRejectedClaim",
        "IncompleteSignature",
        "InvalidAccessKeyId",
        "InvalidClientTokenId",
        "InvalidIdentityToken",
        "InvalidSignature",
        "InvalidToken",
        "SignatureDoesNotMatch",
        "UnrecognizedClient",
    ];
    CODES.iter().any(|known| code.starts_with(known))
}

pub fn status<E>(failure: &SdkError<E>) -> Option<u16> {
    failure.raw_response().map(|response| response.status().as_u16())
}

/// The last cause in a chain, which is the one that says what happened.
pub fn innermost(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// For a server that repeats in its message what it was sent.
pub fn redact(error: Error, config: &Config) -> Error {
    let settings = SECRET_SETTINGS.iter().filter_map(|name| config.settings.text(name));
    let variables = SECRET_VARIABLES.iter().filter_map(|name| config.env.get(name)).map(str::to_owned);
    // A placeholder such as "test" would match ordinary words.
    let secrets = settings.chain(variables).filter(|secret| secret.len() >= 8);
    let message = secrets.fold(without_secrets(&error.message), |text, secret| text.replace(&secret, "[secret]"));
    // Cut only now, since part of a secret would not have been found.
    Error { message: message.chars().take(800).collect(), ..error }
}
