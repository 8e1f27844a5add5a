#!/bin/sh
# Runs on the worker, where a job may start in a scratch folder. Exit 4 asks for another try.
cd "$REWEIGHTKIT_FOLDER" || exit 4
exec "$REWEIGHTKIT_PROGRAM" "$@"
