# Holds the write token, so it runs none of the pull request's code and treats the report as text.
name: Comment
on:
  workflow_run:
    workflows: [Check]
    types: [completed]
permissions: {}
jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7 # the default branch
        with:
          sparse-checkout: .github
          persist-credentials: false
      - uses: actions/download-artifact@v8
        continue-on-error: true # without a report the comment says that the check could not run
        with:
          name: report
          path: ${{ runner.temp }}/report
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Post or update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          COMMIT: ${{ github.event.workflow_run.head_sha }}
        run: .github/comment.sh "$COMMIT" "$RUNNER_TEMP/report/report.md"
