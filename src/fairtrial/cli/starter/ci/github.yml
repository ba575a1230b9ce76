name: Evaluate

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: evaluate-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  evaluate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # Keep the providers that you use, and add each one's key to the repository's secrets.
        provider: [openai, anthropic, gemini]
        include:
          - {provider: openai, model: openai/gpt-6.1-terra}
          - {provider: anthropic, model: anthropic/claude-haiku-4-5}
          - {provider: gemini, model: gemini/gemini-3.8-flash}
    env:
      SUITE: @SUITE@
      # @MODEL_COMMENT@
      MODEL: ${{ matrix.model }}
      QUICK_CASES: 100
      OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
    # A pull request from a fork is given no secrets.
    if: github.event_name != 'pull_request' || !github.event.pull_request.head.repo.fork
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/checkout@v5
        if: github.event_name == 'pull_request'
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: .base
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # List Fairtrial in this file, beside what your own system needs.
      - run: python -m pip install -r requirements.txt

      - name: Quick suite, which blocks only on a shown regression
        if: github.event_name == 'pull_request'
        run: |
          export FAIRTRIAL_STORE="$PWD/.fairtrial/runs.db"
          # On so few cases a gate's own verdict, exit code 1 or 3, is not enough to block.
          quick() {
            fairtrial run "$SUITE"@MODEL_FLAG@ --limit "$QUICK_CASES" "$@" || [[ $? == [13] ]]
          }
          if [ -e ".base/$SUITE" ]; then
            (cd .base && quick --output ../base.json)
          fi
          quick --output change.json --output report.xml --output "$GITHUB_STEP_SUMMARY"
          if [ -e base.json ]; then
            fairtrial compare "$(jq -r .run base.json)" "$(jq -r .run change.json)" \
              --fail-if-worse --output "$GITHUB_STEP_SUMMARY"
          fi

      - name: Full suite
        if: github.event_name != 'pull_request'
        run: fairtrial run "$SUITE"@MODEL_FLAG@ --output report.xml --output "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: fairtrial-${{ matrix.provider }}
          include-hidden-files: true
          path: |
            .fairtrial/
            report.xml
