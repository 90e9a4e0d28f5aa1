//! What a Terraform command line says about the state it locks.

use tflatch_core::Env;

use super::program::base_name;

/// The options that may take their value as the next word.
const VALUED: &[&str] = &[
    "backend-config",
    "backup",
    "chdir",
    "exclude",
    "exclude-file",
    "lock-timeout",
    "out",
    "parallelism",
    "replace",
    "state",
    "state-out",
    "target",
    "target-file",
    "var",
    "var-file",
];

pub struct CommandLine {
    program: String,
    /// Names only, without their dashes.
    options: Vec<String>,
    /// The subcommand, then its operands.
    words: Vec<String>,
    /// Some of it could not be read.
    incomplete: bool,
}

impl CommandLine {
    pub fn parse(arguments: &[String], env: Option<&Env>) -> Self {
        let program = arguments.first().map_or("terraform", |path| base_name(path)).to_owned();
        let mut line = Self { program, options: Vec::new(), words: Vec::new(), incomplete: arguments.is_empty() };
        line.add(arguments.get(1..).unwrap_or_default());
        let for_subcommand = format!("TF_CLI_ARGS_{}", line.subcommand().unwrap_or_default());
        for extra in ["TF_CLI_ARGS", &for_subcommand].into_iter().filter_map(|name| env?.get(name)) {
            match shlex::split(extra) {
                Some(words) => line.add(&words),
                None => line.incomplete = true,
            }
        }
        line
    }

    fn add(&mut self, arguments: &[String]) {
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let Some(option) = argument.strip_prefix('-').map(|option| option.trim_start_matches('-')) else {
                self.words.push(argument.clone());
                continue;
            };
            if VALUED.contains(&option) {
                arguments.next();
            }
            self.options.push(option.split('=').next().unwrap_or_default().to_owned());
        }
    }

    pub fn subcommand(&self) -> Option<&str> {
        // Anything else is a path or an operand, which could be a secret.
        self.words.first().map(String::as_str).filter(|word| word.chars().all(|c| c.is_ascii_lowercase() || c == '-'))
    }

    /// Commands that only read are not among these: on some backends they create a missing state, under a lock.
    pub fn never_locks(&self) -> bool {
        matches!(self.subcommand(), Some("version" | "validate" | "fmt" | "login" | "logout" | "get"))
    }

    /// Why its directory does not settle which state it uses.
    pub fn may_use_another_state(&self) -> Option<&'static str> {
        match self.subcommand() {
            Some("init") => Some("`init` can be changing the backend"),
            Some("workspace" | "env") => Some("`workspace` can lock any workspace"),
            Some("apply") if self.words.len() > 1 => Some("a saved plan carries its own backend"),
            None => Some("its command is not known"),
            Some(_) => self.incomplete.then_some("its arguments cannot be read"),
        }
    }

    pub fn shown(&self) -> String {
        let options =
            self.options.iter().filter(|name| matches!(name.as_str(), "auto-approve" | "destroy" | "refresh-only"));
        let words = [self.program.as_str()].into_iter().chain(self.subcommand()).map(str::to_owned);
        words.chain(options.map(|name| format!("-{name}"))).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, env: &[(&str, &str)]) -> CommandLine {
        CommandLine::parse(&shlex::split(line).unwrap(), Some(&env.iter().copied().collect()))
    }

    #[test]
    fn values_are_never_shown() {
        let line = parse("/bin/tofu -chdir=x apply -var pw=hunter2 -var=a=hunter2 -auto-approve hunter2", &[]);
        assert_eq!(line.shown(), "tofu apply -auto-approve");
    }

    #[test]
    fn a_saved_plan_is_told_from_the_value_of_an_option() {
        assert_eq!(parse("terraform apply -var a=b -target x.y -var-file f", &[]).may_use_another_state(), None);
        assert!(parse("terraform apply -auto-approve tfplan", &[]).may_use_another_state().is_some());
        assert!(parse("terraform apply", &[("TF_CLI_ARGS_apply", "tfplan")]).may_use_another_state().is_some());
    }

    #[test]
    fn only_commands_known_not_to_lock_are_set_aside() {
        for (line, never) in [("tofu -chdir=fmt plan", false), ("tofu fmt", true), ("tofu console", false), ("", false)]
        {
            assert_eq!(parse(line, &[]).never_locks(), never, "{line}");
        }
    }
}
