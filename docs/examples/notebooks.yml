# Copy this to .github/workflows/, and put the owner of the shapebisect repository that you use for OWNER.
name: Notebooks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  notebooks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install -r requirements.txt
      - uses: OWNER/shapebisect@main
        with:
          paths: |
            notebooks
            examples/train.py
          exclude: notebooks/drafts
          shard: ${{ matrix.shard }}/2
          timeout: 600
          artifact: shapebisect-${{ matrix.shard }}
