name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { constraints: newest, command: .ci/run }
          - { constraints: oldest, command: ./run test }
          - { constraints: oldest, command: ./run test, beside: pymc-extras }
    env:
      CONSTRAINTS: constraints/${{ matrix.constraints }}.txt
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - if: matrix.beside
        run: python3 -m venv .venv && .venv/bin/pip install ${{ matrix.beside }}
      - run: ${{ matrix.command }}
