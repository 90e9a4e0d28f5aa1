# A report of `tflatch unlock --json`, for a job's log, summary and outputs.
# Whoever can write a lock or name a job chooses some of its text, so none of it may be read as syntax.

# Our own words only.
def headline:
  if .error then "tflatch could not do its work."
  elif .outcome == "already_free" then "The state is not locked."
  elif .outcome == "cleared" then "The holder had finished, and its lock was cleared."
  elif .outcome == "retaken" then "The holder had finished, and its lock was cleared. Another run has taken a new one."
  elif .outcome == "changed" then "The lock changed while it was being judged. Nothing was cleared."
  elif .outcome == "not_cleared" then "The release was sent, but the lock is still there."
  elif .holder.verdict == "running" then "The state is locked, and the holder is still running."
  else "The state is locked, and it is unknown whether the holder has finished."
  end;

def one_line: gsub("[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}]"; " ");

def lines:
  def rows($title; values): values // empty | ($title + "           ")[:11] + one_line;
  rows("Error"; .error.message), rows("Next"; .error.hints[]?),
  rows("State"; .target.address), rows("Workspace"; .target.workspace),
  rows("Lock"; .lock.id), rows("Operation"; .lock.operation), rows("Since"; .lock.created), rows("Who"; .lock.who),
  rows("Holder"; .holder.summary[]?, .holder.url), rows("Verdict"; .holder.verdict),
  rows("Why"; .lock.notes[]?, .holder.evidence[]?, .holder.assumptions[]?),
  rows("Warning"; .warnings[]?), rows("Next"; .next_steps[]?);

def only($pattern): strings | select(test("\\A" + $pattern + "\\z"));

def url: .holder.url | only("https://[A-Za-z0-9._:/-]+");

# The runner obeys `::` at the start of a line, where a title is, and `##[` anywhere.
def log: headline, (lines | gsub("##\\["; "## ["));

# An indented block is code to its end: it has no fence to close.
def summary: "### " + headline, "", "    " + lines, "", "[The holder's job](\(url))", "";

def outputs:
  "outcome=\(.outcome // "error")",
  "verdict=\(.holder.verdict // "")",
  "lock-id=\((.lock.id | only("[A-Za-z0-9._:-]+")) // "")",
  "holder-url=\(url // "")";
