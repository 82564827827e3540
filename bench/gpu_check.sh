#!/usr/bin/env bash
# Tests, sanitizes and benchmarks the CUDA back end on this machine's card. Arguments go to `python -m bench`.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c "import pc_gpu; pc_gpu.pc(pc_gpu.simulate(50, 500, seed=0).data, backend='cuda')"
python -m pytest -q -m gpu
sanitize() { compute-sanitizer --error-exitcode 1 --tool "$@" python -m tests.sanitized_run; }
for tool in memcheck synccheck initcheck; do
    sanitize "$tool"
done
# It watches shared memory alone, and would spend minutes on the kernels that have none.
sanitize racecheck --kernel-name kns=gather_ --kernel-name kns=find_floors --kernel-name kns=tally_subsets
python -m bench --parts sets --tools "pc-gpu cuda" np.corrcoef "$@"
