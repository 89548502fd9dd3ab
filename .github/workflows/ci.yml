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
          - { python: "3.12", constraints: newest, command: .ci/run }
          - { python: "3.13", constraints: newest, command: ./run test }
          - { python: "3.12", constraints: oldest, command: ./run test }
          - { python: "3.13", constraints: oldest, command: ./run test, beside: pymc-extras }
    env:
      CONSTRAINTS: constraints/${{ matrix.constraints }}.txt
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.beside
        run: python3 -m venv .venv && .venv/bin/pip install ${{ matrix.beside }}
      - run: ${{ matrix.command }}
