# Copy this to .github/workflows/, and replace OWNER with the owner of the tflatch repository that you use.
name: Deploy

on:
  push:
    branches: [main]

permissions:
  contents: read
  actions: read # to find the job that holds a lock

# A newer run queues behind this one and does not cancel it.
concurrency:
  group: terraform-prod
  cancel-in-progress: false

jobs:
  apply:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false # the wrapper does not pass a cancellation on

      # Sign in to the backend here.

      - run: exec terraform -chdir=envs/prod init -input=false

      - id: lock
        uses: OWNER/tflatch@main
        with:
          target: envs/prod
          repos: ${{ github.repository }}
          workflows: deploy.yml
          wait: 10m
          stamp: true

      - if: steps.lock.outputs.outcome == 'cleared'
        run: echo "::notice::An earlier run was cut short. Check the plan for what it left half done. $HOLDER"
        env:
          HOLDER: ${{ steps.lock.outputs.holder-url }}

      # With exec, a cancellation reaches Terraform, which then stops and unlocks.
      - run: exec terraform -chdir=envs/prod plan -input=false -lock-timeout=5m -out=tfplan
      - run: exec terraform -chdir=envs/prod apply -input=false -lock-timeout=5m tfplan
