name: tflatch
description: Before Terraform runs, clear a state lock whose holder is shown to be finished, and wait for one that is not.

inputs:
  target:
    description: The directory where Terraform runs, or a state's address.
    default: .
  workspace:
    description: The workspace, if it is not the selected one.
    default: ""
  backend-config:
    description: Backend settings as for `terraform init`, one KEY=VALUE or FILE a line.
    default: ""
  wait:
    description: How long to wait for a holder that is running or unknown, such as 90s or 10m.
    default: 5m
  repos:
    description: Every repository that writes this state, as OWNER/NAME, one a line. Replaces .tflatch.toml.
    default: ""
  workflows:
    description: Every workflow file that writes this state, one a line. Empty means all of them.
    default: ""
  throwaway-runners:
    description: Whether every self-hosted runner is destroyed after its one job.
    default: "false"
  stamp:
    description: Whether to put this job's ID into the locks that its later steps take.
    default: "false"
  token:
    description: A token that can read the Actions of those repositories.
    default: ${{ github.token }}

outputs:
  outcome:
    description: already_free, cleared, retaken, refused, changed, not_cleared, or error.
    value: ${{ steps.unlock.outputs.outcome }}
  verdict:
    description: finished, running or unknown. Empty if there was no lock.
    value: ${{ steps.unlock.outputs.verdict }}
  lock-id:
    description: The ID of the lock that was judged.
    value: ${{ steps.unlock.outputs.lock-id }}
  holder-url:
    description: The page of the job that holds or held the lock.
    value: ${{ steps.unlock.outputs.holder-url }}
  report:
    description: The path of the whole report, in JSON.
    value: ${{ steps.unlock.outputs.report }}

runs:
  using: composite
  steps:
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"
    - id: unlock
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/unlock.sh"
      env:
        GH_TOKEN: ${{ inputs.token }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_WORKSPACE: ${{ inputs.workspace }}
        INPUT_BACKEND_CONFIG: ${{ inputs.backend-config }}
        INPUT_WAIT: ${{ inputs.wait }}
        INPUT_REPOS: ${{ inputs.repos }}
        INPUT_WORKFLOWS: ${{ inputs.workflows }}
        INPUT_THROWAWAY_RUNNERS: ${{ inputs.throwaway-runners }}
        INPUT_STAMP: ${{ inputs.stamp }}
        JOB_ID: ${{ job.check_run_id }}
