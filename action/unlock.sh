#!/usr/bin/env bash
# Runs `tflatch unlock`, reports to the job, and stamps it. The inputs come from action.yml's environment.
set -euo pipefail

fail() {
  echo "::error title=tflatch::$1"
  exit "${2:-1}"
}

# is_on NAME VALUE
is_on() {
  case $2 in
    true | True | TRUE) return 0 ;;
    false | False | FALSE | "") return 1 ;;
    *) fail "The input $1 must be true or false." ;;
  esac
}

# add_each FLAG LINES
add_each() {
  local line
  while IFS=$' \t\r' read -r line; do
    if [[ -n $line ]]; then arguments+=("$1=$line"); fi
  done <<<"$2"
}

# render FUNCTION: see report.jq.
render() {
  jq --raw-output -L "$GITHUB_ACTION_PATH/action" "include \"report\"; $1" "$report"
}

stamp() {
  if [[ ! ${GITHUB_REPOSITORY_ID:-}-$JOB_ID =~ ^[0-9]+-[0-9]+$ ]]; then
    echo "::warning title=tflatch::This GitHub does not tell a job its ID, so the job is not stamped."
    return
  fi
  local name=gha-$GITHUB_REPOSITORY_ID-$JOB_ID
  echo "PGAPPNAME=$name" >>"$GITHUB_ENV"
  # A machine that stays would pass the name on to its next job.
  if [[ ${RUNNER_ENVIRONMENT:-} != github-hosted ]] && ! $throwaway; then
    echo "::notice title=tflatch::This runner is not declared throwaway, so only pg locks are stamped."
  elif ! hostname "$name" 2>/dev/null && ! sudo -n hostname "$name" 2>/dev/null; then
    echo "::warning title=tflatch::The host name cannot be set here, so only pg locks are stamped."
  fi
}

command -v jq >/dev/null || fail "This action needs jq on PATH."
throwaway=false stamping=false
if is_on throwaway-runners "$INPUT_THROWAWAY_RUNNERS"; then throwaway=true; fi
if is_on stamp "$INPUT_STAMP"; then stamping=true; fi

arguments=(unlock --yes --json)
add_each --wait "$INPUT_WAIT"
add_each --workspace "$INPUT_WORKSPACE"
add_each --backend-config "$INPUT_BACKEND_CONFIG"
add_each --github-repo "$INPUT_REPOS"
add_each --github-workflow "$INPUT_WORKFLOWS"
if $throwaway; then arguments+=(--github-throwaway-runners); fi

report=$(mktemp "$RUNNER_TEMP/tflatch-report.XXXXXX")
status=0
tflatch "${arguments[@]}" -- "${INPUT_TARGET:-.}" >"$report" || status=$?
[[ -s $report ]] || fail "tflatch ended with exit code $status and no report."

render log
render summary >>"$GITHUB_STEP_SUMMARY"
{
  render outputs
  echo "report=$report"
} >>"$GITHUB_OUTPUT"

if ((status != 0)); then fail "$(render headline)" "$status"; fi
if $stamping; then stamp; fi
