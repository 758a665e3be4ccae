name: builddoctor
description: Check native Python wheels before release, and write the report to the job summary.
branding: {icon: package, color: green}
inputs:
  wheels:
    description: A wheel, a directory of wheels or a glob.
    default: dist
  args:
    description: Further options for `builddoctor check`, as on a command line.
    default: ""
  report:
    description: Where to write the JSON report, for `builddoctor merge`.
    default: builddoctor.json
runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@v7
      with: {enable-cache: false}
    - shell: bash
      env:
        UV_TOOL_DIR: ${{ runner.temp }}/builddoctor
        UV_TOOL_BIN_DIR: ${{ runner.temp }}/builddoctor-bin
        WHEELS: ${{ inputs.wheels }}
        ARGS: ${{ inputs.args }}
        REPORT: ${{ inputs.report }}
      # builddoctor gets a Python of its own, and runs the wheels on the job's.
      run: |
        uv tool install --quiet --python '>=3.11' "${GITHUB_ACTION_PATH}[emulate]"
        eval "set -- $ARGS"
        "$UV_TOOL_BIN_DIR/builddoctor" check "$WHEELS" "$@" -o text=- -o github=- \
          -o "json=$REPORT" -o "markdown=$GITHUB_STEP_SUMMARY"
