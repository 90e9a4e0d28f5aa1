//! GitHub's REST API over HTTP: the token, redirects, pages, rate limits and GitHub's clock.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use reqwest::{Response, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tflatch_core::Config;
use tflatch_net::{Proxies, Roots};
use url::Url;

use super::log::{Log, Scanner};
use super::model::{Api, Failure, Home, Job, PAGE_SIZE, Page, Run, Workflow};
use super::scope::Repo;
use super::site::{self, Site, Token};
use super::trace::{Stamp, shift};
use crate::words;

/// How long a failure stands in for the answer, so that `list` and `--wait` do not repeat the request.
const RESPITE: SignedDuration = SignedDuration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const MOST_REDIRECTS: usize = 5;
const MOST_PAGES_OF_A_SHORT_LIST: usize = 200;
const NEEDS_TOKEN: &str = "Set GH_TOKEN or run `gh auth login`. The token needs read access to Actions.";

pub struct Client {
    http: reqwest::Client,
    site: Site,
    token: Option<Token>,
    /// GitHub's time, and when we were told it.
    clock: (Timestamp, Instant),
    /// The calls that are left, and when there will be more.
    allowance: Option<(i32, Timestamp)>,
    /// A failure that any request would meet, and until when.
    halted: Option<(Failure, Timestamp)>,
    /// Likewise, by path.
    failed: HashMap<String, (Failure, Timestamp)>,
}

#[derive(Deserialize)]
struct List<T> {
    total_count: usize,
    #[serde(alias = "workflow_runs", alias = "jobs", alias = "workflows")]
    items: Vec<T>,
}

impl Client {
    pub fn new(site: Site, token: Option<Token>, config: &Config) -> Result<Self, Failure> {
        let builder = Proxies::of(&config.env)
            .and_then(|proxies| tflatch_net::http(proxies, Roots::of(&config.env, &config.dir)))
            .map_err(|error| Failure::new(error.message))?;
        let http = (builder.connect_timeout(config.timeout).read_timeout(config.timeout).build())
            .map_err(|error| Failure::new(format!("cannot set up TLS: {}", root_cause(error))))?;
        let clock = (Timestamp::now(), Instant::now());
        Ok(Self { http, site, token, clock, allowance: None, halted: None, failed: HashMap::new() })
    }

    /// A successful reply, or one with a `tolerated` status. `what` names the thing asked for.
    async fn get(&mut self, path: &str, what: &str, tolerated: &[StatusCode]) -> Result<Response, Failure> {
        let standing = self.halted.iter().chain(self.failed.get(path)).find(|(_, until)| self.now() < *until);
        if let Some((failure, _)) = standing {
            return Err(failure.clone());
        }
        let mut reply = self.follow(path).await;
        if reply.as_ref().is_ok_and(|reply| reply.status().is_server_error()) {
            tokio::time::sleep(RETRY_AFTER).await;
            reply = self.follow(path).await;
        }
        let failure = match reply {
            Ok(reply) if reply.status() == StatusCode::OK || tolerated.contains(&reply.status()) => return Ok(reply),
            Ok(reply) => self.refusal(reply, what).await,
            Err(failure) => failure,
        };
        // A halt has its own end.
        let halted = self.halted.as_ref().is_some_and(|(cause, _)| *cause == failure);
        Err(if halted { failure } else { self.remember(path, failure) })
    }

    fn remember(&mut self, path: &str, failure: Failure) -> Failure {
        self.failed.insert(path.to_owned(), (failure.clone(), shift(self.now(), RESPITE.max(self.spacing()))));
        failure
    }

    fn halt(&mut self, failure: Failure, until: Timestamp) -> Failure {
        self.halted = Some((failure.clone(), until));
        failure
    }

    /// A renamed repository redirects within the API, and a log to another host, which must not get the token.
    async fn follow(&mut self, path: &str) -> Result<Response, Failure> {
        let url = format!("{}/{path}", self.site.api.as_str().trim_end_matches('/'));
        let mut url = Url::parse(&url).map_err(|error| Failure::new(format!("cannot form a URL: {error}")))?;
        for _ in 0..MOST_REDIRECTS {
            let reply = self.send(&url).await?;
            if !reply.status().is_redirection() {
                return Ok(reply);
            }
            let next = header(&reply, "location").and_then(|location| url.join(location).ok());
            url = next.filter(site::is_private).ok_or_else(|| Failure::new("a redirect led to no https address"))?;
        }
        Err(Failure::new("there were too many redirects"))
    }

    async fn send(&mut self, url: &Url) -> Result<Response, Failure> {
        let mut request = self.http.get(url.clone());
        if self.is_api(url) {
            request =
                request.header("accept", "application/vnd.github+json").header("x-github-api-version", "2022-11-28");
            if let Some(token) = &self.token {
                request = request.bearer_auth(token.secret.expose_secret());
            }
        }
        match request.send().await {
            Ok(reply) => {
                if self.is_api(url) {
                    self.take_readings(&reply);
                }
                Ok(reply)
            }
            Err(error) if error.is_builder() => {
                Err(Failure::new("the token has a character that no token has").remedy(NEEDS_TOKEN))
            }
            Err(error) => {
                let host = url.host_str().unwrap_or_default();
                let failure = Failure::new(format!("{host} did not answer ({})", root_cause(error)))
                    .remedy("Check the network, HTTPS_PROXY and GITHUB_API_URL, and try again.");
                Err(self.halt(failure, shift(self.now(), RESPITE)))
            }
        }
    }

    fn is_api(&self, url: &Url) -> bool {
        url.origin() == self.site.api.origin()
    }

    fn take_readings(&mut self, reply: &Response) {
        if let Some(date) = header(reply, "date").and_then(|date| DateTimeParser::new().parse_timestamp(date).ok()) {
            self.clock = (date, Instant::now());
        }
        let remaining = header(reply, "x-ratelimit-remaining").and_then(|text| text.parse().ok());
        let reset = header(reply, "x-ratelimit-reset").and_then(|text| Timestamp::from_second(text.parse().ok()?).ok());
        self.allowance = remaining.zip(reset);
    }

    async fn refusal(&mut self, reply: Response, what: &str) -> Failure {
        let status = reply.status();
        if !self.is_api(reply.url()) {
            return Failure::new(format!("the server that has {what} answered {status}")).remedy("Try again.");
        }
        let retry_after = header(&reply, "retry-after").and_then(|text| text.parse().ok());
        let message = self.message(reply).await;
        let spent = self.allowance.filter(|(remaining, _)| *remaining == 0).map(|(_, reset)| reset);
        let limited = retry_after.is_some() || spent.is_some() || message.contains("rate limit");
        if status == StatusCode::TOO_MANY_REQUESTS || (status == StatusCode::FORBIDDEN && limited) {
            // With neither header, GitHub asks for a minute's wait.
            let after = |seconds| shift(self.now(), SignedDuration::from_secs(seconds));
            let until = retry_after.map(after).or(spent).unwrap_or_else(|| after(60)).max(after(1));
            let failure = Failure::new(format!("the rate limit is used up until {}", words::instant(until)));
            let remedy = if self.token.is_some() { "Try again then, or with another token." } else { NEEDS_TOKEN };
            return self.halt(failure.remedy(remedy), until);
        }
        let mut failure = Failure::new(format!("the request for {what} was answered {status}{message}"));
        match (status.as_u16(), self.token.as_ref().map(|token| token.source)) {
            (401, Some(source)) => {
                let failure = Failure::new(format!("the token from {source} was rejected{message}"));
                self.halt(failure.remedy(NEEDS_TOKEN), Timestamp::MAX)
            }
            (401 | 403 | 404, None) => {
                Failure::new(format!("{}, and there is no token", failure.cause)).remedy(NEEDS_TOKEN)
            }
            (403 | 404, Some(source)) => {
                failure.absent = status == StatusCode::NOT_FOUND;
                failure.remedy(format!(
                    "Check that the token from {source} can read that repository's Actions. \
                     In a workflow that is `permissions: actions: read`."
                ))
            }
            _ => failure.remedy("Try again."),
        }
    }

    /// GitHub's own words on a failure, in brackets, if they add to the status.
    async fn message(&self, reply: Response) -> String {
        #[derive(Deserialize)]
        struct Body {
            message: String,
        }
        let reason = reply.status().canonical_reason();
        let Ok(Body { mut message }) = reply.json().await else { return String::new() };
        if let Some(token) = &self.token {
            message = message.replace(token.secret.expose_secret(), "***");
        }
        if reason == Some(&message) {
            String::new()
        } else {
            format!(" ({})", message.chars().take(200).collect::<String>())
        }
    }

    /// The body, and whether there is a next page.
    async fn json<T: DeserializeOwned>(&mut self, path: &str, what: &str) -> Result<(T, bool), Failure> {
        let reply = self.get(path, what, &[]).await?;
        let more = header(&reply, "link").is_some_and(|links| links.contains("rel=\"next\""));
        let body = reply.json().await.map_err(|error| self.remember(path, unreadable(what, error)))?;
        Ok((body, more))
    }

    async fn page<T: DeserializeOwned>(&mut self, path: &str, page: usize, what: &str) -> Result<Page<T>, Failure> {
        let path = format!("{path}{}per_page={PAGE_SIZE}&page={page}", if path.contains('?') { '&' } else { '?' });
        let (List { total_count: total, items }, linked) = self.json(&path, what).await?;
        // Neither a lost Link header nor a cap on the list may pass for its end.
        let more = linked || (items.len() == PAGE_SIZE && total > page * PAGE_SIZE);
        if items.is_empty() && (linked || (page > 1 && total > (page - 1) * PAGE_SIZE)) {
            return Err(self.remember(&path, cut_short(what)));
        }
        Ok(Page { more, items, total })
    }

    async fn all<T: DeserializeOwned>(&mut self, path: &str, what: &str) -> Result<Vec<T>, Failure> {
        let mut all = Vec::new();
        for number in 1..=MOST_PAGES_OF_A_SHORT_LIST {
            let page = self.page(path, number, what).await?;
            all.extend(page.items);
            if !page.more {
                return if all.len() < page.total { Err(cut_short(what)) } else { Ok(all) };
            }
        }
        Err(cut_short(what))
    }
}

impl Api for Client {
    async fn runs(&mut self, repo: &Repo, page: usize) -> Result<Page<Run>, Failure> {
        self.page(&format!("repos/{repo}/actions/runs"), page, &format!("the runs of {repo}")).await
    }

    async fn jobs(&mut self, repo: &Repo, run: u64) -> Result<Vec<Job>, Failure> {
        self.all(&format!("repos/{repo}/actions/runs/{run}/jobs?filter=all"), &format!("the jobs of run {run}")).await
    }

    async fn workflows(&mut self, repo: &Repo) -> Result<Vec<String>, Failure> {
        let workflows: Vec<Workflow> =
            self.all(&format!("repos/{repo}/actions/workflows"), &format!("the workflows of {repo}")).await?;
        Ok(workflows.into_iter().map(|workflow| workflow.path).collect())
    }

    async fn log(&mut self, home: Home<'_>, job: u64) -> Result<Option<Log>, Failure> {
        let repo = match home {
            Home::Named(repo) => format!("repos/{repo}"),
            Home::Numbered(id) => format!("repositories/{id}"),
        };
        let (path, what) = (format!("{repo}/actions/jobs/{job}/logs"), format!("the log of job {job}"));
        let mut reply = self.get(&path, &what, &[StatusCode::NOT_FOUND, StatusCode::GONE]).await?;
        if reply.status() != StatusCode::OK {
            return Ok(None);
        }
        let mut scanner = Scanner::default();
        while let Some(bytes) = reply.chunk().await.map_err(|error| self.remember(&path, unreadable(&what, error)))? {
            scanner.feed(&bytes);
        }
        Ok(Some(scanner.finish()))
    }

    async fn stamped_job(&mut self, Stamp { repository, job }: Stamp) -> Result<Job, Failure> {
        let what = format!("job {job} of the repository with ID {repository}");
        Ok(self.json(&format!("repositories/{repository}/actions/jobs/{job}"), &what).await?.0)
    }

    async fn stamped_run(&mut self, stamp: Stamp, run: u64) -> Result<Run, Failure> {
        Ok(self.json(&format!("repositories/{}/actions/runs/{run}", stamp.repository), &format!("run {run}")).await?.0)
    }

    fn now(&self) -> Timestamp {
        shift(self.clock.0, self.clock.1.elapsed().try_into().unwrap_or_default())
    }

    fn spacing(&self) -> SignedDuration {
        let Some((remaining, reset)) = self.allowance else { return SignedDuration::ZERO };
        reset.duration_since(self.now()).clamp(SignedDuration::ZERO, SignedDuration::from_hours(1))
            / (remaining / 2).max(1)
    }
}

fn header<'a>(reply: &'a Response, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

fn cut_short(what: &str) -> Failure {
    Failure::new(format!("the list of {what} ended before its stated length")).remedy("Try again.")
}

fn unreadable(what: &str, error: reqwest::Error) -> Failure {
    Failure::new(format!("the reply with {what} could not be read ({})", root_cause(error))).remedy("Try again.")
}

/// Without the URL, which for a log is signed.
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
