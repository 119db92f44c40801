#!/usr/bin/env bash
# Build what executors need into dist/, or into the directory that DIST names:
#   dbscan_spark-*.whl    for pip
#   dbscan_spark.zip      the same file for --py-files, which ignores a name that ends in .whl
#   environment.tar.gz    Python, the package and its libraries, for --archives
# Run it on the executors' operating system and architecture. The environment needs micromamba,
# mamba or conda; `--wheel` skips it. Other arguments go to pip, to add or constrain packages.
source "$(dirname "$0")/setup.sh"

output_directory=${DIST:-dist}
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
environment=$work_directory/environment
python=$environment/bin/python
export PIP_ROOT_USER_ACTION=ignore # the environment is temporary

if [[ ${1:-} == --wheel ]]; then
    create_venv "$environment"
else
    # A venv only links to its interpreter. conda-forge's Python runs from any directory.
    conda=$(type -P micromamba || type -P mamba || type -P conda) ||
        fail "environment.tar.gz takes Python $PYTHON_VERSION from conda-forge, but none of" \
            "micromamba, mamba and conda is on the PATH. Install one, or pass --wheel to build" \
            "only the wheel"
    "$conda" create --yes --quiet --prefix "$environment" --override-channels \
        --channel conda-forge "python=$PYTHON_VERSION" pip >&2
fi

mkdir -p "$output_directory"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work_directory" .
wheel=$(echo "$work_directory"/dbscan_spark-*.whl)
cp "$wheel" "$output_directory"
cp "$wheel" "$output_directory/dbscan_spark.zip"
echo "$output_directory/${wheel##*/}"
[[ ${1:-} == --wheel ]] && exit

# With -I, pip does not take a package of the calling user as already installed.
"$python" -I -m pip install --quiet --no-deps "$wheel"
# PySpark is excluded: the cluster supplies the version that matches its JVM.
"$python" -I >"$work_directory/requirements.txt" <<'PYTHON'
from importlib.metadata import requires

for requirement in requires("dbscan-spark"):
    if "extra ==" not in requirement and not requirement.startswith("pyspark"):
        print(requirement)
PYTHON
# The interpreter's own time zone path is absolute, so once moved it needs the tzdata package.
"$python" -I -m pip install --quiet --no-warn-conflicts \
    --requirement "$work_directory/requirements.txt" tzdata "$@"
tar -C "$environment" -cf - . | gzip -1 >"$output_directory/environment.tar.gz"
echo "$output_directory/environment.tar.gz"
