name: Pages
on:
  workflow_run:
    workflows: [Benchmark CPU, Benchmark GPU]
    types: [completed]
  push:
    branches: [main]
    paths: [triage.json, results/**]
  workflow_dispatch:
permissions: {}
concurrency: pages
jobs:
  build:
    if: github.event.workflow_run.conclusion != 'skipped'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.repository.default_branch }}
          fetch-depth: 0
      - uses: ./.github/actions/setup
      - name: Build the site
        run: |
          convkit results fetch
          asv publish
      - uses: actions/upload-pages-artifact@v5
        with:
          path: html
      - name: Open and close issues
        continue-on-error: true # issues are off in a new fork, and the site must still deploy
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: convkit issues
  deploy:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
