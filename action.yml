name: shapebisect
description: Run PyTorch notebooks, and reduce each one that fails to a minimal repro
branding:
  icon: scissors
  color: orange

# An input that is left empty falls back to [tool.shapebisect] in pyproject.toml.
inputs:
  paths:
    description: Folders to search for notebooks, and notebooks or scripts to run, one a line
    default: ""
  exclude:
    description: Globs of files or folders to leave out, one a line
    default: ""
  shard:
    description: Run the I-th of N shares of the files, as I/N
    default: ""
  jobs:
    description: Files to run at once
    default: ""
  timeout:
    description: Seconds without a finished tensor op that count as a hang
    default: ""
  budget:
    description: Seconds to spend on reducing each failure
    default: ""
  junit:
    description: A file to write JUnit XML to
    default: ""
  python:
    description: The interpreter that has the notebooks' dependencies; 3.10 or later
    default: python
  install:
    description: Whether to install shapebisect into that interpreter first
    default: "true"
  working-directory:
    description: The folder to run in
    default: .
  out:
    description: The folder that gets a result folder for each failure
    default: shapebisect-out
  artifact:
    description: The name to upload the result folders under; empty for no upload. Give each shard its own
    default: shapebisect

outputs:
  out:
    description: The absolute path of the folder of results
    value: ${{ steps.run.outputs.out }}

# Inputs reach the shell only through `env`, where they cannot become code.
runs:
  using: composite
  steps:
    - id: install
      name: Install shapebisect
      if: inputs.install == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        package="${GITHUB_ACTION_PATH}[notebooks]"
        # An environment that uv made has no pip.
        if ! "$INPUT_PYTHON" -m pip --version >/dev/null 2>&1 && command -v uv >/dev/null; then
          uv pip install --quiet --python "$(command -v "$INPUT_PYTHON")" "$package"
        else
          "$INPUT_PYTHON" -m pip install --quiet "$package"
        fi

    - id: run
      name: Run the notebooks
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_JOBS: ${{ inputs.jobs }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_BUDGET: ${{ inputs.budget }}
        INPUT_JUNIT: ${{ inputs.junit }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_OUT: ${{ inputs.out }}
      run: |
        out="${INPUT_OUT:-shapebisect-out}"
        out="$("$INPUT_PYTHON" -c 'import os, sys; print(os.path.abspath(sys.argv[1]))' "$out")"
        if [[ "$out" == *$'\n'* ]]; then
          echo "shapebisect: the input out must be one line" >&2
          exit 2
        fi
        echo "out=$out" >> "$GITHUB_OUTPUT"

        args=("--python=$INPUT_PYTHON" "--out=$out")
        add() { if [[ -n "$2" ]]; then args+=("$1$2"); fi; }
        add_lines() { while read -r line; do add "$1" "${line%$'\r'}"; done <<< "$2"; }
        add --shard= "$INPUT_SHARD"
        add --jobs= "$INPUT_JOBS"
        add --timeout= "$INPUT_TIMEOUT"
        add --budget= "$INPUT_BUDGET"
        add --junit= "$INPUT_JUNIT"
        add_lines --exclude= "$INPUT_EXCLUDE"
        args+=(--)
        add_lines "" "$INPUT_PATHS"
        # With exec, the signal that cancels the step reaches shapebisect.
        exec "$INPUT_PYTHON" -m shapebisect ci "${args[@]}"

    - name: Upload the results
      if: always() && inputs.artifact != '' && steps.run.outputs.out != '' && steps.run.outcome != 'success'
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.out }}
        if-no-files-found: ignore
