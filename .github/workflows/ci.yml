name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # Users have the newest Python, from which the README's commands must reach 3.14.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "25"
      - name: Tests, Groovy and linters
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y strace
          bash .ci/run
      - name: Tests
        if: runner.os == 'macOS'
        run: python3 -m venv .uv && .uv/bin/pip install uv && .uv/bin/uv run --extra test pytest
      - name: Tests in Windows PowerShell
        if: runner.os == 'Windows'
        shell: powershell
        run: py -m venv .uv; .uv\Scripts\pip install uv; .uv\Scripts\uv run --extra test pytest
