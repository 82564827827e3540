#!/usr/bin/env bash
# Tests, sanitizes and benchmarks the CUDA back end on this machine's card. Arguments go to `python -m bench`.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c "import pc_gpu; pc_gpu.pc(pc_gpu.simulate(50, 500, seed=0).data, backend='cuda')"
python -m pytest -q -m gpu
sanitize() { compute-sanitizer --error-exitcode 1 --tool "$1" python -m tests.sanitized_run "${@:2}"; }
for tool in memcheck synccheck initcheck; do
    sanitize "$tool"
done
sanitize racecheck brief # the whole run would take five minutes
# --out ends the list of parts, which would otherwise take in a folder.
python -m bench --tools "pc-gpu cuda" np.corrcoef --parts sets --out bench-results "$@"
