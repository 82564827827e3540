"""`python -m pc_gpu` is `pc-gpu`."""

from pc_gpu.cli import main

raise SystemExit(main())
