# Sourced by the other scripts: finds or installs Java, and creates Python environments.
# PYTHON names the interpreter to build them from (default: the first suitable one on the PATH).
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PYTHON_VERSION=3.15

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# find_java VERSION...: export the JAVA_HOME of the first of these that is installed.
find_java() {
    local version java settings
    for version in "$@"; do
        for java in "${JAVA_HOME:-}/bin/java" java /usr/lib/jvm/*/bin/java \
            {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/openjdk@"$version"/bin/java; do
            settings=$("$java" -XshowSettings:properties -version 2>&1) || continue
            if grep -q "java.specification.version = $version\$" <<<"$settings"; then
                JAVA_HOME=$(sed -n 's/^ *java\.home = //p' <<<"$settings")
                export JAVA_HOME
                return 0
            fi
        done
    done
    return 1
}

# run_as_root COMMAND: run it if that needs no password, and otherwise print it and fail.
run_as_root() {
    if [[ $(id -u) == 0 ]]; then
        sh -c "$1"
    elif sudo -n true 2>/dev/null; then
        sudo -n sh -c "$1"
    else
        fail "run this, and then the script again:"$'\n'"  sudo sh -c '$1'"
    fi
}

# require_java VERSION...: use one of these, or install the first that the system offers.
require_java() {
    find_java "$@" && return
    echo "Spark needs Java $1, which is not installed." >&2
    local version install=""
    if command -v apt-get >/dev/null; then
        for version in "$@"; do install+=" || apt-get install -y openjdk-$version-jre-headless"; done
        run_as_root "apt-get update && (${install# || })"
    elif command -v dnf >/dev/null; then
        for version in "$@"; do install+=" || dnf install -y java-$version-openjdk-headless"; done
        run_as_root "${install# || }"
    elif command -v pacman >/dev/null; then
        run_as_root "pacman -S --noconfirm jre$1-openjdk-headless"
    elif command -v brew >/dev/null; then
        brew install "openjdk@$1"
    fi
    find_java "$@" || fail "install Java $1, and set JAVA_HOME to it"
}

is_supported_python() {
    "$1" -c "import sys; sys.exit(sys.version_info < (${PYTHON_VERSION/./, }))" 2>/dev/null
}

# find_python: print the interpreter to create environments from.
find_python() {
    local python
    for python in "${PYTHON:-python3}" "${PYTHON:-python$PYTHON_VERSION}"; do
        is_supported_python "$python" && echo "$python" && return
    done
    fail "Python $PYTHON_VERSION or later is required, and ${PYTHON:-python3} is missing or older." \
        "Install it, and set PYTHON to its path"
}

# create_venv DIRECTORY: create a virtual environment with pip, unless one exists.
create_venv() {
    if "$1/bin/python" -m pip --version &>/dev/null; then
        is_supported_python "$1/bin/python" ||
            fail "$1 has a Python older than $PYTHON_VERSION. Delete it, and run the script again"
        return
    fi
    local python
    python=$(find_python)
    if ! "$python" -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then
        run_as_root "apt-get update && apt-get install -y python$PYTHON_VERSION-venv"
    fi
    "$python" -m venv "$1"
}

# activate_project EXTRA: put .venv on the PATH, with this checkout and that extra installed in it.
activate_project() {
    require_java 17 21
    create_venv .venv
    local installed_pyproject=".venv/pyproject-$1.toml"
    if ! cmp -s pyproject.toml "$installed_pyproject"; then
        echo "Installing into .venv; the first time, PySpark takes a few minutes." >&2
        .venv/bin/python -m pip install --quiet --editable ".[$1]"
        cp pyproject.toml "$installed_pyproject"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
    unset SPARK_HOME # another Spark's JARs would not match this PySpark
}
