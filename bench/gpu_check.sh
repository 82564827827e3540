#!/usr/bin/env bash
# Tests, sanitizes and benchmarks the CUDA back end on this machine's card. Arguments go to `python -m bench`.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c "import pc_gpu; pc_gpu.pc(pc_gpu.simulate(50, 500, seed=0).data, backend='cuda')"
python -m pytest -q -m gpu
for tool in memcheck racecheck synccheck initcheck; do
    compute-sanitizer --tool "$tool" --error-exitcode 1 python -m tests.sanitized_run
done
python -m bench --parts sets --tools "pc-gpu cuda" np.corrcoef "$@"
