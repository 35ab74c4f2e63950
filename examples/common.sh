# Set-up and launch steps shared by examples/*/run, which source this file.
# Set-up writes to standard error only, so that standard output is normcheck's report.

set -euo pipefail

example=$(cd "$(dirname "$0")" && pwd)
repository=$(dirname "$(dirname "$example")")
runtime=${NORMCHECK_RUNTIMES:-$repository/.runtimes}/$(basename "$example")

fail() {
    echo "error: $*" >&2
    exit 2
}

# Status 1 means that a case failed, so a set-up step that fails must not end with it.
set -E
trap 'fail "set-up failed at: $BASH_COMMAND"' ERR

normcheck=$(command -v normcheck || echo "$repository/.venv/bin/normcheck")
[ -x "$normcheck" ] || fail "normcheck is not on PATH. Install it: pip install '$repository'"

# debian_packages NAME...: install those that are missing.
debian_packages() {
    local package missing=() sudo=()
    command -v dpkg-query >/dev/null || fail "this example needs Debian's packages: $*"
    for package; do
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null || true) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing Debian packages: ${missing[*]}" >&2
    "${sudo[@]}" apt-get -qq update >&2
    "${sudo[@]}" apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

# once COMMAND...: fill $runtime with it, unless this same command has already run to its end.
once() {
    [ "$(cat "$runtime/ready" 2>/dev/null || true)" != "$*" ] || return 0
    echo "Setting up $runtime" >&2
    rm -rf "$runtime"
    mkdir -p "$runtime"
    "$@" >&2
    echo "$*" >"$runtime/ready"
}

# python_environment "CONDA PACKAGES" "PIP PACKAGES": make $runtime/env/bin/python.
python_environment() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "this example takes packages from conda-forge. Put micromamba, mamba or conda on PATH."
    # shellcheck disable=SC2086  # each argument is a list of packages
    "$conda" create --yes --quiet --prefix "$runtime/env" --override-channels -c conda-forge pip $1
    # shellcheck disable=SC2086
    "$runtime/env/bin/python" -m pip install --quiet --no-cache-dir $2
}

# beside_normcheck MODULE EXTRA PACKAGE...: put packages, without their dependencies, on the path of
# normcheck's own Python. That must have MODULE, from the extra EXTRA.
beside_normcheck() {
    local python
    python=$(dirname "$(realpath "$normcheck")")/python
    "$python" -c "import $1" 2>/dev/null ||
        fail "this example needs $1 beside normcheck. Install it: pip install '${repository}[$2]'"
    once "$python" -m pip install --quiet --no-deps --target "$runtime" "${@:3}"
    export PYTHONPATH=$runtime${PYTHONPATH:+:$PYTHONPATH}
}

# cross_compile COMPILER ARGUMENT...: build a runner for AArch64, and have `verify` emulate it.
cross_compile() {
    mkdir -p "$runtime"
    "$@" -O2 -Wall -Wextra -static -I "$("$normcheck" init --include-dir)" \
        -o "$runtime/runner.$$" >&2
    mv "$runtime/runner.$$" "$runtime/runner" # another run may be using the old one
    implementation=(--impl "cmd:qemu-aarch64 $(printf %q "$runtime/runner")")
}

# verify SPEC ARGUMENT...: check the example's `implementation` (an array of options) on
# specs/SPEC.yaml, or the path SPEC, unless the arguments start with a target or name a suite.
verify() {
    local argument spec=("$repository/specs/$1.yaml")
    [[ $1 != */* ]] || spec=("$1")
    shift
    [[ ${1:--} == -* ]] || spec=()
    for argument; do
        [[ $argument != --suite && $argument != --suite=* ]] || spec=()
    done
    exec "$normcheck" verify "${implementation[@]}" "${spec[@]}" "$@"
}
