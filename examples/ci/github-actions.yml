# Copy this folder to ci/, and this file to .github/workflows/.
# Secrets: LOGIN, RUNNER_KEY. Variables: SITE, BROWSER_RUNNER_PACKAGE.
name: Signed-in job

# Whoever can change what runs here can read the login, so pull requests do not start it.
on:
  workflow_dispatch:
  schedule:
    - cron: "17 6 * * *"

permissions:
  contents: read

# Two runs of one login can sign each other out.
concurrency: signed-in-job

jobs:
  browse:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - id: install
        run: pip install "$BROWSER_RUNNER_PACKAGE"
        env:
          BROWSER_RUNNER_PACKAGE: ${{ vars.BROWSER_RUNNER_PACKAGE }}

      - id: key
        run: |
          key=$(ci/runner-ci cache-key)
          echo "key=$key" >> "$GITHUB_OUTPUT"
      - id: cache
        uses: actions/cache/restore@v4
        with:
          path: .runner-image
          key: ${{ steps.key.outputs.key }}
      - id: image
        run: ci/runner-ci image
      - if: steps.cache.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: .runner-image
          key: ${{ steps.key.outputs.key }}

      # Secrets go in `env`. The text of `run` is written to a file on disk.
      # With `exec`, the signal that cancels the step reaches the run.
      - id: job
        run: exec ci/runner-ci run --allow "$SITE" ci/job.py "$SITE" < <(printenv LOGIN)
        env:
          LOGIN: ${{ secrets.LOGIN }}
          RUNNER_KEY: ${{ secrets.RUNNER_KEY }}
          RUNNER_ACTOR: github/${{ github.run_id }}
          SITE: ${{ vars.SITE }}

      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: runner-artifacts-${{ github.run_attempt }}
          path: runner-artifacts
