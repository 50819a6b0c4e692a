---
# A GitHub Actions workflow for the repository that holds your inventory. Copy it to .github/workflows/.
# The runner has slotwise.kube installed and reaches the hosts by SSH. Let only branches of this repository use it.
name: cluster

"on":
  pull_request:
    paths: [inventory/**]
  push:
    branches: [main]
    paths: [plan.json]
  schedule:
    - cron: "17 3 * * *"

env:
  ANSIBLE_STDOUT_CALLBACK: slotwise.kube.progress
  METRICS_FILE: /var/lib/prometheus/node-exporter/slotwise.prom

jobs:
  # The plan is committed to the pull request, so approving the pull request approves the plan.
  plan:
    if: github.event_name == 'pull_request' && github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    permissions: {contents: write}
    steps:
      - uses: actions/checkout@v4
        with: {ref: "${{ github.head_ref }}"}
      - name: Plan
        run: >-
          ansible-playbook slotwise.kube.plan -i inventory
          -e slotwise_plan_file=plan.json -e slotwise_plan_markdown_file="$GITHUB_STEP_SUMMARY"
      - name: Add the plan to the pull request
        run: |
          git add plan.json
          git diff --cached --quiet || git -c user.name=plan -c user.email=plan@example.com commit -m "Update the plan"
          git push

  # After a failure, fix the cause and run this job again. It goes on where it stopped.
  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    concurrency: apply
    steps:
      - uses: actions/checkout@v4
      - name: Change the nodes, and join the new ones
        run: |
          ansible-playbook slotwise.kube.upgrade -i inventory -e slotwise_approved_plan=plan.json
          ansible-playbook slotwise.kube.scale -i inventory -e slotwise_approved_plan=plan.json

  drift:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4
      - name: Fail if the check cannot be made
        run: >-
          ansible-playbook slotwise.kube.plan -i inventory
          -e slotwise_plan_file=drift.json -e slotwise_metrics_file="$METRICS_FILE"
      - name: Fail with status 3 if the cluster differs from the inventory
        run: |
          grep -q '"result": "up_to_date"' drift.json || exit 3
