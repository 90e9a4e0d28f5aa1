//! `list` of a database, against the one query that shows which states are locked.

use std::collections::BTreeSet;

use tflatch_lab::{Fixture, Machine, PgDatabase, Process, Tool, tools, wait_until};

use super::stopwatch::Runner;
use super::{Bench, table};

const ROUNDS: usize = 21;

const BARE: &str = "SELECT name, pid FROM prod.states \
                    LEFT JOIN pg_locks ON locktype = 'advisory' AND objid::bigint = id \
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// A table that Terraform made, in which every hundredth state is locked.
struct Estate {
    database: PgDatabase,
    machine: Machine,
    states: usize,
    _sessions: Vec<Process>,
}

pub fn run(bench: &Bench) {
    let (states, sessions) = (bench.size(10_000), bench.size(100));
    let [small, large] = [states, states * 10].map(|states| Estate::create(states, sessions));
    let [list, bare, large_list, large_bare] =
        bench.race(ROUNDS, [small.list(bench), small.bare(), large.list(bench), large.bare()]);
    table::heading(&format!("list on pg: {states} states with {} locks", states / 100));
    table::timing("tflatch list", &list);
    table::timing("psql", &bare);
    table::timing("tflatch list, ten times the size", &large_list);
    table::timing("psql, ten times the size", &large_bare);
    table::at_most("ratio", list.median / bare.median, 3.0);
    table::growth(&list, &large_list);
}

/// tflatch reads a lock that is less than a second old twice, a quarter of a second apart.
pub fn wait_until_locks_are_old(database: &PgDatabase) {
    let young = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) \
                 WHERE locktype = 'advisory' AND state_change > now() - interval '1 second'";
    wait_until("the locks are a second old", || database.sql(young) == "0");
}

impl Estate {
    fn create(states: usize, sessions: usize) -> Self {
        let (database, machine) = (PgDatabase::create(), Machine::new());
        database.project(&machine, Tool::Terraform, "prod");
        database.sql(&format!(
            "INSERT INTO prod.states (id, name, data)
             SELECT n, 'workspace-' || n, data FROM prod.states, generate_series(2, {states}) n;
             VACUUM ANALYZE prod.states"
        ));
        let session = |first| {
            let ids = format!("generate_series({}, {states}, {})", first * 100, sessions * 100);
            database.session(&format!("SELECT pg_advisory_lock(id) FROM {ids} id"))
        };
        let _sessions = (1..=sessions).map(session).collect();
        wait_until_locks_are_old(&database);
        Self { database, machine, states, _sessions }
    }

    fn list(&self, bench: &Bench) -> Runner<'_> {
        let list = self.machine.command(&bench.binary).args(["list", "--json", &self.database.url()]);
        Runner::new(list.envs(self.database.env()), |output| {
            let report = output.exits(0).json();
            let locks = report["locks"].as_array().unwrap().iter();
            assert_eq!(report["states"], self.states);
            self.assert_locked(locks.map(|lock| lock["target"]["workspace"].as_str().unwrap()));
        })
    }

    fn bare(&self) -> Runner<'_> {
        let psql = self.machine.command(tools::program_of("postgres", "psql"));
        Runner::new(psql.args(["-XAtc", BARE, &self.database.url()]).envs(self.database.env()), |output| {
            let rows = output.exits(0).stdout;
            assert_eq!(rows.lines().count(), self.states);
            self.assert_locked(
                rows.lines()
                    .filter_map(|row| row.split_once('|'))
                    .filter(|(_, pid)| !pid.is_empty())
                    .map(|(name, _)| name),
            );
        })
    }

    fn assert_locked<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let expected: BTreeSet<_> = (1..=self.states / 100).map(|n| format!("workspace-{}", n * 100)).collect();
        assert_eq!(names.map(str::to_owned).collect::<BTreeSet<_>>(), expected);
    }
}
