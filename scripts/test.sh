#!/usr/bin/env bash
# Set everything up and run the tests, except those marked slow. Arguments go to pytest:
# `-m slow` selects the slow tests, and `-m ""` all tests.
source "$(dirname "$0")/setup.sh"

activate_project test
# Each process starts its own JVM, which is worth it only for the whole suite.
(($#)) || set -- -q --numprocesses auto --maxprocesses 4 --dist loadfile
exec python -m pytest -m "not slow" "$@"
