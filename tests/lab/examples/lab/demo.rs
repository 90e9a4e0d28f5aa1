//! Two incidents, played out with real Terraform on real servers. A step that exits otherwise than told ends the demo.

use std::path::PathBuf;

use anstream::{ColorChoice, println};
use anstyle::{AnsiColor, Style};
use tflatch_lab::{Azure, Fixture, Machine, Output, PgDatabase, Project, Tool, tools};

const HEADING: Style = Style::new().bold().underline();
const STORY: Style = AnsiColor::Cyan.on_default();
const COMMAND: Style = Style::new().bold();
const ASIDE: Style = Style::new().dimmed();

pub fn run() {
    let binary = tools::build_tflatch();
    println!(
        "{ASIDE}Starting PostgreSQL and Azurite on loopback. The first run also installs them, and Terraform.{ASIDE:#}"
    );
    let (database, azure) = (PgDatabase::create(), Azure::create());
    // In namespaces, the verdicts do not depend on this machine's name or on what else runs here.
    let machine = Machine::try_new().inspect(|machine| machine.set_hostname("build-07"));
    let own_machine = machine.is_ok();
    let machine = machine.unwrap_or_else(|_| Machine::host());
    let shell = |project| Shell { project, binary: binary.clone() };

    force_unlock_misleads(&shell(database.project(&machine, Tool::Terraform, "network")));
    an_apply_is_killed(&shell(azure.project(&machine, Tool::Terraform, "prod")), own_machine);
    say("That is all. Every step exited as it should, and the servers stop now.");
}

fn force_unlock_misleads(shell: &Shell) {
    heading("1. PostgreSQL: force-unlock reports a success that did not happen");
    let holder = shell.project.hold();
    say(&format!("A colleague's `terraform apply` (pid {}) is at work. Our plan is refused.", holder.pid()));
    let id = lock_id(&shell.terraform(&["plan"], 1));

    say("The usual advice is to force-unlock the ID in that error.");
    shell.terraform(&["force-unlock", "-force", &id], 0).says("successfully unlocked");

    say("It did nothing: that ID was our own plan's. tflatch asks the server, and finds the process.");
    shell.tflatch(&["verify"], &[4]).says(&format!("pid {}", holder.pid()));

    say("It will not evict a live run, whatever the flags.");
    shell.tflatch(&["unlock", "--yes"], &[4]);

    holder.finish();
    say("The apply ends unharmed, and takes its lock with it.");
    shell.tflatch(&["verify"], &[0]);
}

fn an_apply_is_killed(shell: &Shell, own_machine: bool) {
    heading("2. Azure: an apply is killed, and its lock stays");
    let holder = shell.project.hold();
    say(&format!("A `terraform apply` (pid {}) gets `kill -9` half-way. Nobody can plan now.", holder.pid()));
    holder.kill();
    let id = lock_id(&shell.terraform(&["plan"], 1));

    say("Who has the lock, and are they finished?");
    let inspected = shell.tflatch(&["inspect"], if own_machine { &[3] } else { &[3, 5] });
    if inspected.code == 3 {
        say("They are. tflatch asks, records, releases that lock and no other, and reads again.");
        shell.tflatch_confirmed(&["unlock"]);
    } else {
        say("On this machine tflatch cannot prove it, and says why. We killed the apply, so we vouch on the record.");
        shell.tflatch_confirmed(&["unlock", "--lock-id", &id, "--attest", "I killed it myself"]);
    }

    say("The state is free, Terraform agrees, and the unlock is on record.");
    shell.tflatch(&["verify"], &[0]);
    shell.terraform(&["plan"], 0);
    shell.tflatch(&["history"], &[0]).says("cleared");
}

/// Runs commands in a project, and shows them as a terminal would.
struct Shell {
    project: Project,
    binary: PathBuf,
}

impl Shell {
    /// Shows only the lines that matter: Terraform says a lot.
    fn terraform(&self, args: &[&str], code: i32) -> Output {
        const WANTED: [&str; 5] = ["Error: ", "  ID: ", "  Who: ", "Terraform state has been", "Plan: "];
        let output = self.project.tf(args).env("TF_CLI_ARGS", "-no-color").run().exits(code);
        let text = output.text();
        let lines = text.lines().filter(|line| WANTED.iter().any(|start| line.starts_with(start)));
        show("terraform", args, lines, code);
        output
    }

    fn tflatch(&self, args: &[&str], codes: &[i32]) -> Output {
        let output = self.start_tflatch(args).wait();
        assert!(codes.contains(&output.code), "expected an exit code in {codes:?} from {output}");
        show("tflatch", args, output.stdout.lines(), output.code);
        output
    }

    fn tflatch_confirmed(&self, args: &[&str]) {
        let output = self.start_tflatch(args).answer("yes").exits(0);
        show("tflatch", args, output.stdout.lines(), 0);
    }

    fn start_tflatch(&self, args: &[&str]) -> tflatch_lab::Process {
        let plain = anstream::AutoStream::choice(&std::io::stdout()) == ColorChoice::Never;
        // A dumb terminal gets no spinner, which would spoil the replay.
        let terminal = [("TERM", "dumb"), (if plain { "NO_COLOR" } else { "CLICOLOR_FORCE" }, "1")];
        self.project.command(&self.binary).args(args).envs(terminal).on_terminal()
    }
}

fn lock_id(refused: &Output) -> String {
    let id = refused.stderr.lines().find_map(|line| line.strip_prefix("  ID:"));
    id.unwrap_or_else(|| panic!("no lock ID from {refused}")).trim().to_owned()
}

fn heading(text: &str) {
    println!("\n\n{HEADING}{text}{HEADING:#}");
}

fn say(text: &str) {
    println!("\n{STORY}# {text}{STORY:#}");
}

fn show<'a>(program: &str, args: &[&str], lines: impl Iterator<Item = &'a str>, code: i32) {
    println!("\n{COMMAND}$ {program} {}{COMMAND:#}", shlex::try_join(args.iter().copied()).unwrap());
    for line in lines {
        println!("{}", format!("    {line}").trim_end());
    }
    println!("    {ASIDE}(exit code {code}){ASIDE:#}");
}
