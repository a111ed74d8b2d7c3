# Fails a pull request that makes a benchmark slower or changes its answer, and comments on it.
# Copy it to .github/workflows/. The runner needs opwatch, your packages and GitHub's `gh`.
name: opwatch

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: opwatch-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ab:
    # The job runs the pull request's code on your machine, so it leaves out those from forks.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    env:
      SUITE: benchmarks/suite.py
      DEVICE: cuda
      BUILD: ""  # run in each side's checkout, as: python setup.py build_ext --inplace
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2  # the merge of the pull request, and its first parent, which is the base
          persist-credentials: false
      - name: Measure the base and the pull request in turns
        run: >-
          opwatch ab 'git:HEAD^1' git:HEAD --suite "$SUITE" --device "$DEVICE" --build "$BUILD"
          --budget 600 --fail-on-slower --format markdown --output "$RUNNER_TEMP/opwatch.md"
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          report="$RUNNER_TEMP/opwatch.md"
          test -f "$report" || echo "opwatch gave no verdict. The job's log says why." > "$report"
          cat "$report" >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file "$report" --edit-last ||
            gh pr comment "$NUMBER" --body-file "$report"
