//! A repository's run list, as far as it has been read.

use std::collections::HashSet;

use jiff::Timestamp;

use super::model::{Api, Failure, PAGE_SIZE, Run};
use super::scope::Repo;

const MOST_STEPS_BACK: usize = 10;

#[derive(Default)]
pub struct History {
    /// Newest first.
    pub runs: Vec<Run>,
    /// When the first page was read.
    pub read_at: Option<Timestamp>,
    seen: HashSet<u64>,
    pages: usize,
    total: usize,
    ended: bool,
}

impl History {
    /// Whether it has every run that was created between `time` and the first page's reading.
    pub fn reaches(&self, time: Timestamp) -> bool {
        self.ended || self.runs.last().is_some_and(|run| run.created_at < time)
    }

    /// Reads one more page. New runs push the list down, which only repeats some. Deleted ones pull it up,
    /// which would skip some, so then it goes back over that many.
    pub async fn extend(&mut self, api: &mut impl Api, repo: &Repo) -> Result<(), Failure> {
        for _ in 0..MOST_STEPS_BACK {
            let page = api.runs(repo, self.pages + 1).await?;
            let deleted = std::mem::replace(&mut self.total, page.total).saturating_sub(page.total);
            if deleted > 0 && self.pages > 0 {
                self.pages = self.pages.saturating_sub(deleted.div_ceil(PAGE_SIZE));
                continue;
            }
            self.read_at.get_or_insert(api.now());
            self.pages += 1;
            self.ended = !page.more;
            self.runs.extend(page.items.into_iter().filter(|run| self.seen.insert(run.id)));
            if self.ended || self.pages <= 2 * self.runs.len() {
                return Ok(());
            }
            return Err(Failure::new(format!("the list of the runs of {repo} only repeats itself")));
        }
        Err(Failure::new(format!("runs of {repo} are being deleted while they are read")).remedy("Try again."))
    }
}
