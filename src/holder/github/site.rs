//! Which GitHub to ask, with which token, and which repository to try when none is declared.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use secrecy::SecretString;
use tflatch_core::{Env, Error, Result};
use tokio::process::Command;
use url::Url;

use super::scope::Repo;

#[derive(Debug, Clone)]
pub struct Site {
    pub api: Url,
}

pub struct Token {
    pub secret: SecretString,
    /// Where it came from, to say when GitHub rejects it.
    pub source: &'static str,
}

impl Site {
    pub fn new(env: &Env) -> Result<Self> {
        let invalid = |problem: &str| {
            Error::config(format!("GITHUB_API_URL {problem}"))
                .hint("Unset it for github.com. For GitHub Enterprise Server it is https://HOST/api/v3.")
        };
        let text = env.get("GITHUB_API_URL").unwrap_or("https://api.github.com");
        let api = Url::parse(text).map_err(|error| invalid(&format!("is not a URL: {error}")))?;
        if !is_private(&api) {
            return Err(invalid("must begin with https://, unless it is on this machine"));
        }
        if !api.username().is_empty() || api.password().is_some() || api.query().is_some() || api.fragment().is_some() {
            return Err(invalid("may not have a user, a password, a query or a fragment"));
        }
        Ok(Self { api })
    }

    /// The host that people, `git` and `gh` know this GitHub by.
    pub fn host(&self) -> &str {
        let host = self.api.host_str().unwrap_or_default();
        host.strip_prefix("api.").filter(|_| self.api.path() == "/").unwrap_or(host)
    }

    pub async fn token(&self, env: &Env, timeout: Duration) -> Option<Token> {
        let token = |source, text: &str| {
            Some(text.trim()).filter(|text| !text.is_empty()).map(|text| Token { secret: text.into(), source })
        };
        if let Some(token) = ["GH_TOKEN", "GITHUB_TOKEN"].into_iter().find_map(|name| token(name, env.get(name)?)) {
            return Some(token);
        }
        let printed = output(Command::new("gh").args(["auth", "token", "--hostname", self.host()]), timeout).await?;
        token("`gh auth token`", &printed)
    }

    /// The repository that we run in, or that `dir` is a checkout of.
    pub async fn likely_repo(&self, env: &Env, dir: &Path, timeout: Duration) -> Option<Repo> {
        if let Some(repo) = env.get("GITHUB_REPOSITORY").and_then(|name| name.parse().ok()) {
            return Some(repo);
        }
        self.repo_among(&output(Command::new("git").arg("-C").arg(dir).args(["remote", "-v"]), timeout).await?)
    }

    /// A fork's workflows seldom deploy, so `upstream` goes before `origin`.
    fn repo_among(&self, remotes: &str) -> Option<Repo> {
        let repos = remotes.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            Some((words.next()?, self.repo_at(words.next()?)?))
        });
        repos.min_by_key(|(name, _)| (*name != "upstream", *name != "origin")).map(|(_, repo)| repo)
    }

    fn repo_at(&self, remote: &str) -> Option<Repo> {
        let url =
            if remote.contains("://") { remote.to_owned() } else { format!("ssh://{}", remote.replacen(':', "/", 1)) };
        let url = Url::parse(&url).ok()?;
        let host = url.host_str()?.to_ascii_lowercase();
        // `github.com-work` is the usual alias for a second SSH key.
        let ours = [self.host(), "github.com"]
            .iter()
            .any(|ours| host.trim_start_matches("ssh.") == *ours || host.starts_with(&format!("{ours}-")));
        url.path().trim_matches('/').trim_end_matches(".git").parse().ok().filter(|_| ours)
    }
}

/// Whether what is sent there is safe from the network.
pub fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && tflatch_net::is_loopback(url))
}

/// What a program prints, if it is installed and succeeds in time.
async fn output(command: &mut Command, timeout: Duration) -> Option<String> {
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(timeout, running).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(url: &str) -> Result<Site> {
        Site::new(&Env::from_iter([("GITHUB_API_URL", url)]))
    }

    #[test]
    fn the_host_follows_from_the_api() {
        for (url, host) in [
            ("", "github.com"),
            ("https://api.acme.ghe.com", "acme.ghe.com"),
            ("https://api.example.com/api/v3/", "api.example.com"),
            ("http://[::1]:8080", "[::1]"),
        ] {
            assert_eq!(site(url).unwrap().host(), host);
        }
    }

    #[test]
    fn a_token_never_travels_in_the_clear_and_a_bad_url_is_not_repeated() {
        for url in ["http://git.example.com/api/v3", "http://localhost.example.com", "https://a:hunter2@b", "hunter2"] {
            assert!(!format!("{:?}", site(url).unwrap_err()).contains("hunter2"));
        }
    }

    #[test]
    fn a_remote_on_this_github_names_the_repository() {
        let repo = |remotes: &str| site("").unwrap().repo_among(remotes).map(|repo| repo.to_string());
        for url in [
            "git@github.com:acme/infra.git",
            "git@github.com-work:acme/infra",
            "ssh://git@ssh.github.com:443/acme/infra.git",
            "https://x-access-token:hunter2@GitHub.com/acme/infra/",
        ] {
            assert_eq!(repo(&format!("origin\t{url} (fetch)")).as_deref(), Some("acme/infra"), "{url}");
        }
        assert_eq!(repo("origin\tgit@gitlab.com:acme/infra.git (fetch)"), None);
        let fork = "origin\tgit@github.com:me/infra (fetch)\nupstream\tgit@github.com:acme/infra (fetch)";
        assert_eq!(repo(fork).as_deref(), Some("acme/infra"));
    }
}
