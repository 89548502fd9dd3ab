repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: ./run lint
        language: system
        pass_filenames: false
        types_or: [python, jupyter]
