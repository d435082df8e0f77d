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
    # Debian has Chromium as a plain package. Ubuntu's is a snap.
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # some tests run release 1.0.0
      - name: Install Java and Maven, for the Kafka brokers
        run: apt-get update -qq && apt-get install -qq -y --no-install-recommends default-jdk-headless maven
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
