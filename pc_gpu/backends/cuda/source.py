"""The CUDA source as one text, with the constants that it shares with its launcher."""

from dataclasses import asdict, dataclass
from pathlib import Path

from pc_gpu import config

FILES = (
    "common",
    "rows",
    "first_order",
    "lists",
    "blocks",
    "bound",
    "second_order",
    "heavy",
    "floors",
    "deep",
    "subsets",
)
OPTIONS = ("--std=c++17",)


@dataclass(frozen=True)
class Shape:
    """Sizes that the kernels are compiled for. They change how work is cut up, never an answer."""

    warp: int = 32
    block: int = 256
    strong: int = 64  # neighbours listed per node at level 1, in whole warps
    swept: int = 8  # of them, those that are tried on a whole row
    sweep_step: int = 2  # at a time
    block_row_multiple: int = 8  # entries, so that the rows of a node's block start on memory sectors
    search_blocks: int = 2  # resident on each multiprocessor during a deep level
    work_per_launch: int = 1 << 16  # a warp's budget, in passes of its lanes over candidates
    work_per_task: int = 64  # between a warp's looks at whether the queue has run dry
    split: int = 4  # tasks handed back per open frame
    frame_doubles: int = 9
    index_mask: int = (1 << 20) - 1  # a degree fits: a million variables would need 8 TB


def kernel_source(shape: Shape) -> str:
    """The files are joined here because CuPy's cache key would not see included ones."""
    constants = {name: value for name, value in vars(config).items() if name.isupper()}
    constants |= {name.upper(): value for name, value in asdict(shape).items()}
    package = Path(config.__file__).parent
    # A wheel has the kernels inside the package, and a checkout beside it.
    folder = package / "kernels" if (package / "kernels").is_dir() else package.with_name("kernels")
    defines = [f"#define {name} {value!r}" for name, value in constants.items()]
    return "\n".join(defines + [(folder / f"{name}.cu").read_text(encoding="utf-8") for name in FILES])
