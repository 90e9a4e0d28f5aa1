//! The real gathering and the real rules, against seeded histories whose true holder is known.
//!
//! The histories keep to the manual's assumptions, and go to their limits. The limits are written out here
//! again, so that loosening a rule does not loosen the test.

mod world;

use std::collections::BTreeMap;

use fastrand::Rng;
use tflatch_core::Who;

use self::world::{Ending, Runner, TrueJob, TrueRun, WORKFLOWS, World, at};
use super::describe::Commands;
use super::gather::Gatherer;
use super::scope::Scope;
use super::sighting::OwnJob;
use super::trace::{Clue, Trace};
use crate::holder::finding::Stance;

const HISTORIES: u64 = 10_000;
const DAY: i64 = 86_400;
const MISHAPS: [Ending; 7] = [
    Ending::Cancelled,
    Ending::Cancelled,
    Ending::Cancelled,
    Ending::TimedOut,
    Ending::Killed,
    Ending::Lost,
    Ending::FailedToRelease,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Hosted,
    Stamped,
    /// On a larger or self-hosted runner that is declared throwaway.
    Throwaway,
    /// On a self-hosted runner that stays.
    Persistent,
    /// A hosted job of another repository, with no Terraform job in scope cut short beside it.
    Undeclared,
    Laptop,
}

#[derive(Debug)]
struct Story {
    holder: Holder,
    world: World,
    scope: Scope,
    trace: Trace,
    /// When the holder's Terraform really stops.
    death: i64,
    /// The job that tflatch runs in, and whether that is the holder's.
    own: Option<(OwnJob, bool)>,
    /// When the command judges the lock. One look is `inspect`, and more are `--wait`.
    looks: Vec<i64>,
}

struct Author {
    dice: Rng,
    ids: u64,
}

impl Author {
    fn chance(&mut self, percent: u8) -> bool {
        self.dice.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.dice.usize(..options.len())]
    }

    /// As likely to be seconds as minutes or hours.
    fn span(&mut self, most: i64) -> i64 {
        (most as f64).powf(self.dice.f64()) as i64
    }

    /// Up to `most`, and often just that.
    fn within(&mut self, most: i64) -> i64 {
        if self.chance(25) { most } else { self.dice.i64(0..=most) }
    }

    fn job(&mut self, runner: Runner, start: i64, end: i64, ending: Ending) -> TrueJob {
        self.ids += 1;
        TrueJob {
            id: self.ids,
            attempt: 1,
            runner,
            queued: start - self.span(600),
            start,
            end,
            ending,
            worked: true,
            has_log: self.chance(if ending == Ending::Lost { 30 } else { 97 }),
            has_steps: self.chance(95),
            name_masked: self.chance(5),
        }
    }

    /// A job from about the time of the lock that does not hold it. Many look as if they might.
    fn bystander(&mut self) -> TrueJob {
        let self_hosted = Runner::SelfHosted(self.dice.u64(1..4));
        let runner =
            self.pick(&[[Runner::Linux; 4], [Runner::Linux, Runner::Windows, Runner::Larger, self_hosted]].concat());
        let mishap = self.pick(&MISHAPS);
        let ending = self.pick(&[Ending::Green, Ending::Green, Ending::Failed, mishap, mishap]);
        let start = self.span(7_200) * self.pick(&[-1, -1, 1]);
        let end = start + 5 + self.span(3_600);
        TrueJob { worked: self.chance(60), ..self.job(runner, start, end, ending) }
    }

    fn run(&mut self, workflow: &'static str, jobs: Vec<TrueJob>) -> TrueRun {
        self.ids += 1;
        TrueRun { id: self.ids, workflow, created: jobs.iter().map(|job| job.queued).min().unwrap(), jobs }
    }

    /// The holder's run: perhaps a matrix, perhaps an old run that was repeated or approved, perhaps repeated since.
    fn run_around(&mut self, holder: TrueJob) -> TrueRun {
        let mut jobs = vec![holder];
        if self.chance(25) {
            jobs.push(self.bystander());
        }
        if self.chance(25) {
            let long_ago = -self.dice.i64(DAY..64 * DAY);
            let rerun = self.chance(50);
            jobs.iter_mut().for_each(|job| job.attempt += u32::from(rerun));
            jobs.push(self.job(Runner::Linux, long_ago, long_ago + 60, Ending::Green));
        }
        if self.chance(20) {
            let start = jobs.iter().map(|job| job.end).max().unwrap() + self.span(1_800);
            let again = self.job(jobs[0].runner, start, start + 300, Ending::Green);
            jobs.push(TrueJob { attempt: jobs[0].attempt + 1, queued: start, ..again });
        }
        self.run(WORKFLOWS[0], jobs)
    }

    fn story(&mut self) -> Story {
        use Holder::{Hosted, Laptop, Persistent, Stamped, Throwaway, Undeclared};
        let holder =
            self.pick(&[Hosted, Hosted, Hosted, Hosted, Hosted, Stamped, Throwaway, Persistent, Undeclared, Laptop]);
        let runner = match holder {
            Persistent => Runner::SelfHosted(1),
            Throwaway => self.pick(&[Runner::SelfHosted(1), Runner::SelfHosted(1), Runner::Larger]),
            _ => self.pick(&[Runner::Linux, Runner::Linux, Runner::Linux, Runner::Windows]),
        };
        // Clock error and the API's lag share one allowance.
        let slack = if matches!(runner, Runner::Linux | Runner::Larger) { 60 } else { 300 };
        let error = self.within(slack);
        let (lag, error) = (self.within((slack - error).min(30)), error * self.pick(&[-1, 1]));

        let ending = self.pick(&MISHAPS);
        // A runner that GitHub has given up on may only then get as far as Terraform.
        let end = if ending == Ending::Lost && self.chance(30) { -self.span(1_500) } else { self.span(7_200) };
        let outlives = match (holder, ending) {
            (Persistent | Undeclared | Laptop, _) => self.span(DAY),
            (_, Ending::Lost) => self.within(1_800),
            _ => self.within(60),
        };
        let start = end.min(0) - self.span(1_800);
        let job = TrueJob { worked: self.chance(97), ..self.job(runner, start, end, ending) };
        let who = match (holder, runner) {
            (Laptop, _) => "alice@laptop".to_owned(),
            (Stamped, _) => format!("runner@gha-1-{}", job.id),
            (_, Runner::Windows) => r"runnervmab12c\runneradmin@runnervmab12c".to_owned(),
            (_, Runner::SelfHosted(number)) => format!("ci@build-{number}.example.com"),
            _ => "runner@runnervmab12c".to_owned(),
        };
        let mut death = (end + outlives).max(1);
        let mut looks: Vec<_> = (0..self.dice.usize(1..5)).map(|_| self.span(4 * 3_600)).collect();
        looks.push((death + self.pick(&[-20, -5, 60, 600, 600, 3_600])).max(0));
        looks.sort_unstable();

        let mut runs = Vec::new();
        for _ in 0..self.dice.usize(..5) {
            let (workflow, jobs) = (self.pick(&WORKFLOWS), vec![self.bystander()]);
            runs.push(self.run(workflow, jobs));
        }
        let named = self.chance(50);
        if holder == Undeclared {
            for job in runs.iter_mut().flat_map(|run| &mut run.jobs).filter(|job| MISHAPS.contains(&job.ending)) {
                (job.worked, job.has_log) = (false, job.has_log || named);
            }
        }
        let mut doomed = None;
        for _ in 0..self.dice.usize(..8) {
            let start = -self.dice.i64(DAY / 2..80 * DAY);
            let jobs = vec![self.job(Runner::Linux, start, start + 60, Ending::Green)];
            runs.push(self.run(WORKFLOWS[0], jobs));
            doomed = doomed.or(self.chance(20).then_some(self.ids));
        }
        let mut own = None;
        if !matches!(holder, Undeclared | Laptop) {
            let name = job.runner_name();
            runs.push(self.run_around(job));
            if end > 0 && self.chance(10) {
                // A later step of the holder's own job, whose Terraform may have gone before the job ends.
                own = Some((OwnJob { run: self.ids, runner: name }, true));
                death = self.dice.i64(1..=end);
                looks = vec![self.dice.i64(0..end)];
            } else if self.chance(20) {
                let other = &runs[self.dice.usize(..runs.len())];
                let is_ours = |job: &&TrueJob| job.runner_name() != name;
                own = other
                    .jobs
                    .iter()
                    .find(is_ours)
                    .map(|job| (OwnJob { run: other.id, runner: job.runner_name() }, false));
            }
        }
        runs.sort_by_key(|run| -run.created);

        let scope = Scope {
            repos: vec!["acme/infra".parse().unwrap()],
            workflows: named.then(|| WORKFLOWS[0].parse().unwrap()).into_iter().collect(),
            throwaway_runners: holder == Throwaway || (holder != Persistent && self.chance(30)),
            file: None,
        };
        let last_write = self.chance(50).then(|| at(0));
        let trace = Trace { clue: Clue::of(Who::parse(&who)).unwrap(), taken: at(error), last_write, session: false };
        let failures = if self.chance(15) { 0.15 } else { 0.0 };
        let world = World { runs, now: i64::MIN, lag, failures, doomed, dice: self.dice.fork() };
        Story { holder, world, scope, trace, death, own, looks }
    }
}

/// How many holders of one kind were dead at the last look, and how many were shown to be.
#[derive(Default)]
struct Tally {
    dead: u32,
    proved: u32,
    /// Two days later, when every job has ended and no call fails.
    proved_later: u32,
}

/// Panics at a wrong `Finished`.
fn play(seed: u64, tallies: &mut BTreeMap<Holder, Tally>) {
    let mut author = Author { dice: Rng::with_seed(seed), ids: 0 };
    let story = author.story();
    let finished_at = |gatherer: &mut Gatherer<World>, trace: &Trace, time: i64| {
        let now = gatherer.api.now.max(time);
        gatherer.api.now = now;
        let idle = story.own.as_ref().filter(|(_, holds)| !holds || now >= story.death).map(|(own, _)| own);
        let judging = super::judge(gatherer, trace, &story.scope, true, idle, Commands::default(), &|_| {});
        futures::executor::block_on(judging).unwrap().stance == Stance::Finished
    };
    let mut gatherer = Gatherer::new(story.world.clone());
    // The same command may have been waiting on an earlier lock, and remember what it read then.
    if author.chance(30) && matches!(story.trace.clue, Clue::Machine(_)) {
        let then = -author.span(1_800);
        finished_at(&mut gatherer, &Trace { taken: at(then - 600), ..story.trace.clone() }, then);
    }
    let mut finished = false;
    for time in &story.looks {
        finished = finished_at(&mut gatherer, &story.trace, *time);
        assert!(!finished || gatherer.api.now >= story.death, "seed {seed}: wrong at {time}\n{story:#?}");
    }
    if gatherer.api.now >= story.death {
        let tally = tallies.entry(story.holder).or_default();
        tally.dead += 1;
        tally.proved += u32::from(finished);
        gatherer.api.failures = 0.0;
        tally.proved_later += u32::from(finished_at(&mut gatherer, &story.trace, 2 * DAY));
    }
}

#[test]
fn no_live_holder_is_called_finished_and_most_dead_ones_are() {
    let mut tallies = BTreeMap::new();
    (0..HISTORIES).for_each(|seed| play(seed, &mut tallies));
    println!("{HISTORIES} histories, and no live holder was called finished.");
    for (holder, Tally { dead, proved, proved_later }) in tallies {
        let (percent, later) = (100 * proved / dead, 100 * proved_later / dead);
        println!(
            "{holder:?}: {proved} of {dead} dead holders proved dead ({percent}%); later {proved_later} ({later}%)"
        );
        match holder {
            Holder::Hosted | Holder::Throwaway => assert!(percent >= 60 && later >= 75),
            Holder::Stamped => assert!(percent >= 85 && later >= 90),
            Holder::Persistent | Holder::Undeclared | Holder::Laptop => assert_eq!(proved + proved_later, 0),
        }
    }
}
