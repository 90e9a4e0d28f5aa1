//! A stand-in for GitHub's Actions API, which cannot run here. Dropping it fails the test if a request or a reply
//! strayed from GitHub's OpenAPI description.

mod history;
mod openapi;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

pub use history::{AT_WORK, Job, Run};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::{Value, json};

use self::history::at;
use self::openapi::Description;
use crate::gateway::{Request, Response};
use crate::{Env, Gateway, env};

pub const REPO: &str = "acme/infra";
pub const OTHER_REPO: &str = "acme/apps";
/// The ID of [`REPO`].
pub const REPO_ID: u64 = 1_296_269;
pub const TOKEN: &str = "ghs_standin0token0for0the0lab";
/// In every address that a log is fetched from.
pub const SIGNATURE: &str = "signed0for0one0minute";
/// Through the gateway, the API is also at `https://github.test/api/v3`, as on GitHub Enterprise Server.
pub const HOST: &str = "github.test";
pub const LOG_HOST: &str = "logs.github.test";
const WEB: &str = "https://github.test";

type Override = Box<dyn FnMut(&Request, &mut Vec<Run>) -> Option<Response> + Send>;

pub struct GitHub {
    /// When it was started, to the second. The times of runs and jobs count from here.
    pub epoch: Timestamp,
    url: String,
    world: Arc<Mutex<World>>,
}

struct World {
    epoch: Timestamp,
    /// Seconds from the epoch, and when the clock was set to that.
    clock: (i64, Instant),
    log_url: String,
    runs: Vec<Run>,
    remaining: u32,
    before: Option<Override>,
    calls: Vec<Request>,
    faults: Vec<String>,
}

impl GitHub {
    pub fn serve(gateway: &Gateway) -> Self {
        Description::shared();
        let epoch = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        let world = Arc::new(Mutex::new(World {
            epoch,
            clock: (0, Instant::now()),
            log_url: gateway.endpoint(LOG_HOST),
            runs: Vec::new(),
            remaining: 5_000,
            before: None,
            calls: Vec::new(),
            faults: Vec::new(),
        }));
        for host in [HOST, LOG_HOST] {
            let world = world.clone();
            gateway.serve(host, move |request| world.lock().unwrap().answer(request));
        }
        Self { epoch, url: gateway.endpoint(HOST), world }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn env(&self) -> Env {
        env([("GITHUB_API_URL", self.url.as_str()), ("GH_TOKEN", TOKEN)])
    }

    /// Sets GitHub's clock, so that a test need not wait for a job to have ended long enough ago.
    pub fn set_time(&self, seconds: i64) {
        self.world().clock = (seconds, Instant::now());
    }

    /// The calls that are left in this hour.
    pub fn set_allowance(&self, calls: u32) {
        self.world().remaining = calls;
    }

    pub fn add(&self, run: Run) -> Run {
        self.world().runs.push(run.clone());
        run
    }

    /// Ends a run's unfinished jobs.
    pub fn end(&self, run: &Run, time: i64, conclusion: &'static str) {
        let mut world = self.world();
        let jobs = &mut world.runs.iter_mut().find(|known| known.id == run.id).unwrap().jobs;
        jobs.iter_mut().filter(|job| job.end.is_none()).for_each(|job| *job = job.clone().ended(time, conclusion));
    }

    pub fn clear(&self) {
        self.world().runs.clear();
    }

    /// Runs `act` before each request. It may change the runs, or answer in GitHub's place.
    pub fn before(&self, act: impl FnMut(&Request, &mut Vec<Run>) -> Option<Response> + Send + 'static) {
        self.world().before = Some(Box::new(act));
    }

    /// The requests since the last call, downloads of logs included.
    pub fn take_calls(&self) -> Vec<Request> {
        std::mem::take(&mut self.world().calls)
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.world().faults, [""; 0], "not as GitHub's OpenAPI description has it");
        }
    }
}

/// A failure in GitHub's form.
pub fn failure(status: u16, message: &str) -> Response {
    Response::json(status, &json!({"message": message, "status": status.to_string()}))
}

impl World {
    fn answer(&mut self, request: &Request) -> Response {
        self.calls.push(request.clone());
        let instead = self.before.as_mut().and_then(|act| act(request, &mut self.runs));
        if request.host == LOG_HOST {
            return instead.unwrap_or_else(|| self.download(request));
        }
        let response = instead.unwrap_or_else(|| self.api(request));
        let now = at(self.epoch, self.clock.0) + self.clock.1.elapsed();
        response
            .with_header("date", &DateTimePrinter::new().timestamp_to_rfc9110_string(&now).unwrap())
            .with_header("x-ratelimit-remaining", &self.remaining.to_string())
            .with_header("x-ratelimit-reset", &(at(self.epoch, self.clock.0).as_second() + 3_600).to_string())
    }

    fn download(&self, request: &Request) -> Response {
        let log = self.runs.iter().flat_map(|run| &run.jobs).find(|job| request.path == format!("/{}", job.id));
        log.and_then(|job| job.log(self.epoch)).map_or_else(|| Response::new(404, ""), |log| Response::new(200, log))
    }

    fn api(&mut self, request: &Request) -> Response {
        match request.header("authorization").map(|value| value == format!("Bearer {TOKEN}")) {
            None => return failure(404, "Not Found"),
            Some(false) => return failure(401, "Bad credentials"),
            Some(true) if self.remaining == 0 => return failure(403, "API rate limit exceeded for installation ID 1."),
            Some(true) => self.remaining -= 1,
        }
        let Some((path, response)) = self.route(request) else { return failure(404, "Not Found") };
        let description = Description::shared();
        self.faults.extend(description.faults(path, response.status, &response.body));
        let names = url::form_urlencoded::parse(request.query.as_bytes()).map(|(name, _)| name);
        let unknown = names.filter(|name| !description.has_parameter(path, name));
        self.faults.extend(unknown.map(|name| format!("{path} takes no {name}")));
        if request.header("x-github-api-version") != Some("2022-11-28") || request.header("user-agent").is_none() {
            self.faults.push(format!("{path} was asked for with no version or no user agent"));
        }
        response
    }

    fn route(&self, request: &Request) -> Option<(&'static str, Response)> {
        // The form by ID is not in the description. GitHub uses it in Link headers and redirects.
        let path = request.path.trim_start_matches("/api/v3");
        let path = path.replace(&format!("/repositories/{REPO_ID}/"), &format!("/repos/{REPO}/"));
        let (repo, rest) = path.strip_prefix("/repos/")?.split_once("/actions/")?;
        let repo = [REPO, OTHER_REPO].into_iter().find(|known| known.eq_ignore_ascii_case(repo))?;
        let mut runs: Vec<_> = self.runs.iter().filter(|run| run.repo == repo).collect();
        runs.sort_by_key(|run| std::cmp::Reverse((run.created, run.id)));
        let run = |id: &str| runs.iter().find(|run| run.id.to_string() == id);
        let job =
            |id: &str| runs.iter().find_map(|run| Some((run, run.jobs.iter().find(|job| job.id.to_string() == id)?)));

        Some(match rest.split('/').collect::<Vec<_>>()[..] {
            ["runs"] => {
                // Filtered lists come from an index that can be days behind.
                if ["status", "created", "branch", "event", "actor"].iter().any(|name| request.param(name).is_some()) {
                    runs.retain(|run| run.jobs.iter().all(|job| job.end.is_some()));
                }
                (openapi::RUNS, page(request, "workflow_runs", &runs, |run| run.json(self.epoch)))
            }
            ["runs", id] => (openapi::RUN, Response::json(200, &run(id)?.json(self.epoch))),
            ["runs", id, "jobs"] => {
                let (run, all) = (run(id)?, request.param("filter").as_deref() == Some("all"));
                let jobs: Vec<_> = run.jobs.iter().filter(|job| all || job.attempt == run.attempt()).collect();
                (openapi::JOBS, page(request, "jobs", &jobs, |job| job.json(run, self.epoch)))
            }
            ["jobs", id] => (openapi::JOB, job(id).map(|(run, job)| Response::json(200, &job.json(run, self.epoch)))?),
            ["jobs", id, "logs"] => {
                job(id).filter(|(_, job)| job.end.is_some() && job.output.is_some())?;
                let location = format!("{}/{id}?sig={SIGNATURE}", self.log_url);
                (openapi::LOGS, Response::new(302, "").with_header("location", &location))
            }
            ["workflows"] => {
                let files: &[_] = if repo == REPO { &["deploy.yml", "lint.yml", "drift.yml"] } else { &["apps.yml"] };
                let workflow = |file: &&str| {
                    let fields = json!({"path": format!(".github/workflows/{file}"), "state": "active"});
                    Description::shared().object("workflow", fields)
                };
                (openapi::WORKFLOWS, page(request, "workflows", files, workflow))
            }
            _ => return None,
        })
    }
}

fn page<T>(request: &Request, name: &str, all: &[T], show: impl Fn(&T) -> Value) -> Response {
    let number = |name, default: usize| request.param(name).map_or(default, |text| text.parse().unwrap());
    let (size, page) = (number("per_page", 30).min(100), number("page", 1));
    let items: Vec<_> = all.iter().skip((page - 1) * size).take(size).map(show).collect();
    let response = Response::json(200, &json!({"total_count": all.len(), name: items}));
    if all.len() <= page * size {
        return response;
    }
    let rest = request.path.split_once("/actions/").unwrap().1;
    let next = format!("{WEB}/api/v3/repositories/{REPO_ID}/actions/{rest}?per_page={size}&page={}", page + 1);
    response.with_header("link", &format!("<{next}>; rel=\"next\""))
}
