name: sandbox
description: Check an evaluation, run it with its answers absent, and report on it.
inputs:
  folder:
    description: Where sandbox.yaml is.
    default: .
  launch:
    description: Options for `sandbox launch`, or `false` to stop after the check.
    default: ""
  artifact:
    description: The name under which the reports are uploaded.
    default: sandbox-report
runs:
  using: composite
  steps:
    - name: Install
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/sandbox-env"
        "$RUNNER_TEMP/sandbox-env/bin/pip" install --quiet "$GITHUB_ACTION_PATH[data]"
        mkdir -p "$RUNNER_TEMP/sandbox-bin"
        ln -sf "$RUNNER_TEMP/sandbox-env/bin/sandbox" "$RUNNER_TEMP/sandbox-bin/"
        echo "$RUNNER_TEMP/sandbox-bin" >> "$GITHUB_PATH"
    - name: Allow user namespaces
      if: runner.environment == 'github-hosted' # your own machine's settings are yours to change
      shell: bash
      run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
    - name: Evaluate
      shell: bash
      working-directory: ${{ inputs.folder }}
      env:
        LAUNCH: ${{ inputs.launch }}
      run: |
        sandbox check
        [ "$LAUNCH" != false ] || exit 0
        work=$(mktemp -d "$RUNNER_TEMP/sandbox.XXXXXX") reports=$RUNNER_TEMP/sandbox-reports code=0
        read -ra options <<< "$LAUNCH"
        sandbox launch --out "$work/run" "${options[@]}" || code=$?
        mkdir -p "$reports"
        # A report exits as the launch did, and is written all the same.
        sandbox report "$work/run" --share --format md >> "$GITHUB_STEP_SUMMARY" || true
        for file in report.html results.xml; do sandbox report "$work/run" --share --out "$reports/$file" || true; done
        exit $code
    - uses: actions/upload-artifact@v4
      if: always()
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/sandbox-reports
        if-no-files-found: ignore
