//! `explain` on CI logs, read from the page cache.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use tflatch_lab::{Machine, scratch_dir};

use super::stopwatch::Runner;
use super::{Bench, table};

const ROUNDS: usize = 11;
const ERRORS: usize = 20;

/// In both texts `«` stands for the escape that starts a colour. Like real output, this has words that are nearly
/// those of a lock error.
const WORK: &str = r#"Acquiring state lock. This may take a few moments...
«0m«1mmodule.app.aws_s3_bucket.logs[@]: Refreshing state... [id=acme-logs-@]«0m
«0m«1mmodule.app.aws_dynamodb_table.locks[@]: Refreshing state... [id=terraform-locks-@]«0m
«1m  # module.app.aws_lambda_function.error_handler[@]«0m will be updated in-place
«0m  «33m~«0m«0m resource "aws_lambda_function" "error_handler" {
        id               = "error-handler-@"
      «33m~«0m«0m last_modified    = "2025-03-04T10:11:12.000+0000" «33m->«0m«0m (known after apply)
      «32m+«0m«0m description      = "Reports the state of each failed block"
        «90m# (21 unchanged attributes hidden)«0m«0m
    }

«0m«1mmodule.app.aws_lambda_function.error_handler[@]: Still modifying... [id=error-handler-@, 10s elapsed]«0m«0m
Releasing state lock. This may take a few moments...
"#;

const ERROR: &str = "«31m╷«0m«0m
«31m│«0m «0m«1m«31mError: «0m«0m«1mError acquiring the state lock«0m
«31m│«0m «0m
«31m│«0m «0m«0mError message: state blob is already locked
«31m│«0m «0mLock Info:
«31m│«0m «0m  ID:        83cf26d1-dc0a-de24-b954-@
«31m│«0m «0m  Path:      tfstate/prod.tfstate
«31m│«0m «0m  Operation: OperationTypeApply
«31m│«0m «0m  Who:       runner
«31m│«0m «0m  Version:   1.15.5
«31m│«0m «0m  Created:   2025-03-04 10:11:12.131415161 +0000 UTC
«31m│«0m «0m  Info:
«31m╵«0m«0m
";

struct Log {
    bytes: usize,
    errors: usize,
    coloured: bool,
}

pub fn run(bench: &Bench) {
    let (bytes, dir) = (bench.size(200_000_000), scratch_dir("logs"));
    let logs = [
        ("plain", Log { bytes, errors: ERRORS, coloured: false }),
        ("coloured", Log { bytes, errors: ERRORS, coloured: true }),
        ("coloured, a tenth of the size", Log { bytes: bytes / 10, errors: ERRORS / 10, coloured: true }),
        // So close together that the whole log is one run of errors.
        ("a tenth, an error every 20 kB", Log { bytes: bytes / 10, errors: bytes / 200_000, coloured: true }),
    ];
    let timings = bench.race(ROUNDS, logs.each_ref().map(|(name, log)| log.runner(bench, &dir.join(name))));
    table::heading(&format!("explain: {} MB with {ERRORS} errors", bytes / 1_000_000));
    logs.iter().zip(&timings).for_each(|((name, _), timing)| table::timing(name, timing));
    for ((name, log), timing) in logs.iter().zip(&timings) {
        table::at_least(&format!("MB/s, {name}"), log.bytes as f64 / 1e6 / timing.median, 200.0);
    }
}

impl Log {
    fn runner(&self, bench: &Bench, file: &Path) -> Runner<'_> {
        self.write(file);
        Runner::new(Machine::host().command(&bench.binary).args(["explain", "--json"]).arg(file), |output| {
            let report = output.exits(0).json();
            let ids: Vec<_> = report["errors"].as_array().unwrap().iter().map(|error| error["id"].clone()).collect();
            let expected = (0..self.errors.min(ERRORS)).map(|n| format!("83cf26d1-dc0a-de24-b954-{n:012}"));
            assert_eq!(ids, expected.collect::<Vec<_>>());
        })
    }

    /// Stretches of work, each ending in an error, as GitHub Actions logs them. After [`ERRORS`] the errors repeat.
    fn write(&self, file: &Path) {
        let [work, error] = [WORK, ERROR].map(|text| self.styled(text));
        let (mut file, mut written) = (BufWriter::new(File::create(file).unwrap()), 0);
        for n in 0..self.errors {
            while written < self.bytes / self.errors * (n + 1) {
                let text = work.replace('@', &(written % 9973).to_string());
                file.write_all(text.as_bytes()).unwrap();
                written += text.len();
            }
            let text = error.replace('@', &format!("{:012}", n % ERRORS));
            file.write_all(text.as_bytes()).unwrap();
            written += text.len();
        }
        file.flush().unwrap();
    }

    fn styled(&self, text: &str) -> String {
        let text = text.replace('«', "\x1b[");
        let text = if self.coloured { text } else { anstream::adapter::strip_str(&text).to_string() };
        text.lines().map(|line| format!("2025-03-04T10:11:12.1314151Z {line}\n")).collect()
    }
}
