"""`python -m pc_gpu.example`: learn a simulated network, and compare it with the truth."""

import pc_gpu


def main() -> None:
    data, dag = pc_gpu.simulate(n_variables=2000, n_samples=500, degree=2, seed=0)
    result = pc_gpu.pc(data, alpha=0.0001)
    print(result, result.edges().head().to_string(index=False), sep="\n\n")
    found = result.skeleton.multiply(dag).nnz
    print(f"\nFound {found:,} of the {dag.nnz:,} true edges, and {result.skeleton.nnz // 2 - found:,} false ones.")


if __name__ == "__main__":
    main()
