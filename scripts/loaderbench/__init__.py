"""Audited benchmarks of PyTorch data loaders."""


def __getattr__(name: str) -> str:
    """`SNAKEFILE`, for Snakemake's `module`. Found only when asked for, as the loaders' envs can't import planning."""
    if name != "SNAKEFILE":
        raise AttributeError(name)
    from loaderbench.planning.layout import SNAKEFILE

    return str(SNAKEFILE)
