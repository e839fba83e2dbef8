name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container: golang:1.26.8-bookworm # Debian, for its PostgreSQL and Chromium
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the API check and the upgrade test build the release from history
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
