#!/bin/sh
# Submit the chain to HTCondor from the folder that holds configs/ and batch/:
#
#     batch/condor/submit.sh [OPTIONS OF condor_submit_dag]
#
# That folder and the installation of reweightkit must be visible from the workers.
set -eu

# These travel in the environment, where no character in a path means anything to HTCondor.
REWEIGHTKIT_FOLDER=$PWD
REWEIGHTKIT_PROGRAM=$(command -v reweightkit) || {
    echo "reweightkit is not on the PATH: activate its environment" >&2
    exit 2
}
export REWEIGHTKIT_FOLDER REWEIGHTKIT_PROGRAM

mkdir -p out/logs
exec condor_submit_dag "$@" batch/condor/chain.dag
