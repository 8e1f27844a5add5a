#!/bin/sh
# Submit the chain to HTCondor from the folder that holds batch/:
#
#     batch/condor/submit.sh [OPTIONS OF condor_submit_dag]
#
# The jobs run in REWEIGHTKIT_FOLDER, which holds configs/ and is by default this folder too. It and
# the installation of reweightkit must be visible from the workers. CERN's standard schedds refuse
# /eos paths in a submit file, so there keep batch/ on AFS, and only the analysis on EOS:
#
#     REWEIGHTKIT_FOLDER=/eos/user/m/me/analysis batch/condor/submit.sh
set -eu

# These travel in the environment, where no character in a path means anything to HTCondor.
REWEIGHTKIT_FOLDER=$(CDPATH= cd -- "${REWEIGHTKIT_FOLDER:-.}" && pwd) || exit 2
REWEIGHTKIT_PROGRAM=$(command -v reweightkit) || {
    echo "reweightkit is not on the PATH: activate its environment" >&2
    exit 2
}
export REWEIGHTKIT_FOLDER REWEIGHTKIT_PROGRAM

mkdir -p out/logs
case $(pwd -P) in /eos/*)
    echo "warning: CERN's standard schedds refuse a submission from /eos; copy batch/ to AFS," \
        "and submit from there with REWEIGHTKIT_FOLDER set to this folder" >&2
esac
exec condor_submit_dag "$@" batch/condor/chain.dag
