//! Talking to GitHub: tokens, Enterprise Server, pages, rate limits and logs.

use tflatch_lab::Fault;
use tflatch_lab::gateway::Response;
use tflatch_lab::github::{AT_WORK, HOST, LOG_HOST, SIGNATURE, TOKEN, failure};

use super::*;

fn common_case() -> Scene {
    let scene = Scene::locked_by(HOSTED);
    scene.deploy([cancelled_apply()]);
    scene
}

#[test]
fn the_token_is_gh_token_then_github_token_then_the_gh_programs() {
    let scene = common_case();
    let inspect = |first: &str, second: &str| {
        scene.tflatch(&["inspect"]).env("GH_TOKEN", first).env("GITHUB_TOKEN", second).run().never_says("ghs_")
    };
    scene.project.machine.install_script("gh", "echo 'no oauth token found' >&2; exit 1");
    inspect(TOKEN, "ghs_wrong").exits(FINISHED);
    inspect("", &format!("{TOKEN}\r\n")).exits(FINISHED);
    inspect("ghs_wrong", TOKEN).exits(UNKNOWN).says("the token from GH_TOKEN was rejected (Bad credentials)");
    inspect("ghs_a\nb", "").exits(UNKNOWN).says("the token has a character");
    // Without a token, a private repository cannot be told from a misspelt one.
    inspect("", "").exits(UNKNOWN).says("there is no token").says("gh auth login");
    scene.project.machine.install_script("gh", &format!("echo {TOKEN}"));
    inspect("", "").exits(FINISHED);

    scene.github.before(|_, _| Some(failure(403, &format!("Resource not accessible by {TOKEN}"))));
    inspect(TOKEN, "").exits(UNKNOWN).says("Resource not accessible").says("actions: read");
}

#[test]
fn enterprise_server_is_reached_through_the_proxy_with_its_own_token() {
    let scene = common_case();
    scene.project.machine.install_script("gh", &format!("[ \"$*\" = 'auth token --hostname {HOST}' ] && echo {TOKEN}"));
    let inspect = |url: String| scene.tflatch(&["inspect"]).env_remove("GH_TOKEN").env("GITHUB_API_URL", url).run();
    inspect(format!("https://{HOST}/api/v3/")).exits(FINISHED);
    assert_eq!(scene.github.take_calls()[0].path, "/api/v3/repos/acme/infra/actions/runs");
    inspect(format!("http://{HOST}/api/v3")).exits(1).says("GITHUB_API_URL must begin with https://");
    assert_eq!(scene.github.take_calls().len(), 0);
}

#[test]
fn the_token_follows_a_renamed_repository_but_not_a_log() {
    let scene = common_case();
    scene.github.before(|call, _| {
        let rest = call.path.strip_prefix("/repos/acme/old-name/")?;
        Some(
            failure(301, "Moved Permanently")
                .with_header("location", &format!("/repositories/{REPO_ID}/{rest}?{}", call.query)),
        )
    });
    scene.project.tflatch(&["inspect", "--github-repo", "acme/old-name"]).run().exits(FINISHED);
    let downloads = scene.github.take_calls().into_iter().filter(|call| call.host == LOG_HOST);
    assert_eq!(downloads.map(|call| call.headers.contains_key("authorization")).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_log_that_cannot_be_fetched_is_not_taken_for_one_that_is_gone() {
    let scene = common_case();
    let inspect = || scene.tflatch(&["inspect", "--github-workflow", "deploy.yml"]).run().never_says(SIGNATURE);
    scene.azure.gateway.fail_once(|call| call.host == LOG_HOST, Fault::Reset);
    inspect().exits(UNKNOWN).says("did not answer");
    scene.azure.gateway.fail_once(|call| call.host == LOG_HOST, Fault::Status(403));
    inspect().exits(UNKNOWN).says("answered 403");
    scene.github.before(|call, _| call.path.ends_with("/logs").then(|| failure(410, "Gone")));
    inspect().exits(FINISHED).says("It has no log");
}

#[test]
fn a_log_is_read_to_its_end_however_long_its_lines() {
    let scene = Scene::locked_by(HOSTED);
    let output = format!("{}{AT_WORK}\n##[error]Process completed with exit code 143.", "0123456789".repeat(2_000_000));
    scene.deploy([Job::started("apply", -40).ended(120, "failure").printing(&output)]);
    scene.inspect().exits(FINISHED).says("was killed");
}

#[test]
fn the_run_list_is_read_back_sixty_five_days_and_no_further() {
    let scene = common_case();
    scene.add_past(450, 6);
    scene.inspect().exits(FINISHED);
    let pages = scene.github.take_calls().into_iter().filter(|call| call.path.ends_with("/runs"));
    assert_eq!(pages.map(|call| call.param("page").unwrap()).collect::<Vec<_>>(), ["1", "2", "3"]);
}

#[test]
fn a_live_job_is_found_on_a_later_page_of_a_wide_matrix() {
    let scene = Scene::locked_by(HOSTED);
    let green = (0..120).map(|leg| Job::started(&format!("leg {leg}"), -40).ended(30, "success"));
    scene.deploy(
        [cancelled_apply()].into_iter().chain(green).chain([Job::started("last leg", -40)]).collect::<Vec<_>>(),
    );
    scene.inspect().exits(UNKNOWN).says("job \"last leg\" was running");
}

#[test]
fn deleting_a_run_between_two_pages_does_not_hide_another() {
    let scene = common_case();
    scene.add_past(99, 1);
    // The first of the second page, until a deletion pulls it on to the first.
    scene.github.add(Run { created: -200 * 3_600, ..Run::new("drift.yml", [Job::started("apply", -40)]) });
    scene.github.add(Run::new("lint.yml", [lint(-900_000).ended(-899_000, "success")]));
    let mut first_time = true;
    scene.github.before(move |call, runs| {
        if call.query.ends_with("page=2") && std::mem::take(&mut first_time) {
            runs.remove(5);
        }
        None
    });
    scene.inspect().exits(UNKNOWN).says("Drift #812");
}

#[test]
fn an_empty_page_with_a_next_one_is_not_the_end() {
    let scene = common_case();
    let page = Response::new(200, r#"{"total_count": 121, "workflow_runs": []}"#);
    let page = page.with_header("link", r#"<https://github.test/next>; rel="next""#);
    let mut page = Some(page);
    scene.github.before(move |call, _| page.take_if(|_| call.path.contains("acme/apps")));
    scene.tflatch(&["inspect", "--github-repo", "acme/apps"]).run().exits(UNKNOWN).says("before its stated length");
}

#[test]
fn a_reply_that_is_short_or_strange_is_a_gap() {
    let scene = common_case();
    scene.add_past(120, 2);
    for (body, cause) in [
        (r#"{"total_count": 121, "workflow_runs": []}"#, "ended before its stated length"),
        ("<html>Sign in to the network</html>", "could not be read"),
    ] {
        scene.github.before(move |call, _| call.query.ends_with("page=2").then(|| Response::new(200, body)));
        scene.inspect().exits(UNKNOWN).says(cause);
    }
}

#[test]
fn one_server_error_is_retried_and_silence_is_not_waited_out() {
    let scene = common_case();
    scene.azure.gateway.fail_once(|call| call.host == HOST, Fault::Status(502));
    scene.inspect().exits(FINISHED);
    scene.azure.gateway.fail_once(|call| call.host == HOST, Fault::Stall);
    // The timeout bounds the read of the lock too, which a busy machine may not manage.
    let mut attempts = ["2s", "8s", "32s"].into_iter().map(|time| scene.tflatch(&["inspect", "--timeout", time]).run());
    attempts.find(|output| output.code != 1).expect("the lock is read").exits(UNKNOWN).says("did not answer");
}

#[test]
fn after_a_rate_limit_no_call_is_made_until_it_lifts() {
    let scene = common_case();
    scene.github.set_allowance(1);
    let reset = (scene.github.epoch + SignedDuration::from_secs(720 + 3_600)).strftime("used up until %F %T UTC");
    scene.tflatch(&["unlock", "--yes", "--wait", "2s"]).run().exits(UNKNOWN).says(&reset.to_string());
    assert_eq!(scene.github.take_calls().len(), 2);

    scene.github.set_allowance(100);
    let mut limit = Some(failure(429, "Too Many Requests").with_header("retry-after", "1"));
    scene.github.before(move |_, _| limit.take());
    scene.tflatch(&["unlock", "--yes", "--wait", "5m"]).run().exits(0);
}

#[test]
fn progress_is_shown_on_a_terminal_only() {
    let scene = common_case();
    assert_eq!(scene.inspect().stderr, "");
    scene.azure.gateway.fail_once(|call| call.host == HOST, Fault::Stall);
    let inspect = scene.tflatch(&["inspect", "--timeout", "5m"]).env("TERM", "xterm");
    inspect.on_terminal().wait_for("Reading the runs of acme/infra");
}
