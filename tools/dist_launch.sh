#!/usr/bin/env bash
# Shared by dist_train.sh and dist_test.sh: dist_launch.sh PROCESSES COMMAND [ARGUMENTS]
# For several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nproc-per-node "$1" --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    -m mmdet_gbd "${@:2}" --launcher pytorch
