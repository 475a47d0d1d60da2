"""With this folder on PYTHONPATH and PATH, a CPU build of torch, DALI and loaderbench all see two GPUs.

Only the calls to the device are replaced. If PRETENDED_GPU_LINES names a file, the lines that run are listed there.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder


def with_cuda(torch):
    import_module("pretended_cuda").install()
    with_lines_listed(torch)


def with_lines_listed(module):
    log = os.environ.get("PRETENDED_GPU_LINES")
    if log:
        import_module("lines_run").record_into(log)


def with_gpu_operators(dali):
    import_module("pretended_dali").install()


def with_cpu_envs(cuda_envs):
    cuda_envs.for_cuda = lambda file: None


def with_cpu_versions(cuda_builds):
    cuda_builds.choose_build = lambda device, cluster: None


AFTER_IMPORT = {
    "torch": with_cuda,
    "nvidia.dali": with_gpu_operators,
    "loaderbench.runner.supervisor": with_lines_listed,  # these two run without torch
    "loaderbench.stages.trace": with_lines_listed,
    "loaderbench.envs.cuda": with_cpu_envs,
    "loaderbench.envs.cuda_builds": with_cpu_versions,
}


class Finder:
    def find_spec(self, name, path, target=None):
        if name not in AFTER_IMPORT:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_amend(module):
                execute(module)
                AFTER_IMPORT[name](module)

            spec.loader.exec_module = execute_and_amend
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())  # behind the hook of `profile`
