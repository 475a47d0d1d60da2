"""Finds the lines of loaderbench and loaderkit that only a GPU reaches, by reading the source."""

import ast
import re
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "scripts" / "loaderbench"
KIT = PACKAGE.parents[1] / "loaderkit" / "src" / "loaderkit"
# Every function of these runs only with a GPU.
WHOLE_MODULES = [
    KIT / "feeding" / "to_gpu.py",
    KIT / "libraries" / "dali" / "video.py",
    KIT / "libraries" / "pytorch" / "nvjpeg.py",
    PACKAGE / "profile" / "agent" / "loop" / "gpu_idle.py",
    PACKAGE / "timing" / "device_clock.py",
    PACKAGE / "timing" / "gpu.py",
]
FOLDERS = ("libraries", "runner", "timing", "stages", "audits")  # elsewhere, the modules that import torch
LEFT_OUT = {
    PACKAGE / "runner" / "node_agent.py",  # it runs only under SLURM, whose tests have pretended GPUs of their own
    # These two only hide the GPUs from Ray, which they do on a CPU too.
    PACKAGE / "runner" / "loading_agent.py",
    KIT / "libraries" / "ray" / "keeper.py",
}
GPU_WORD = re.compile(r"cuda|gpu|nvjpeg|nvml|nccl|pin_memory|pinner|SideStream", re.IGNORECASE)
CPU_WORD = re.compile(r"(on|is)_cpu$")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def cuda_statements():
    """Returns the statements that only a GPU reaches, by file."""
    found = {}
    for package in (PACKAGE, KIT):
        for path in set(package.rglob("*.py")) - LEFT_OUT:
            text = path.read_text("utf-8")
            imports_torch = re.search(r"(?m)^ *(import|from) torch", text)
            if imports_torch or path.relative_to(package).parts[0] in FOLDERS:
                found[path] = statements_for_cuda(text)
    for path in WHOLE_MODULES:
        found[path] = every_statement(path.read_text("utf-8"))
    return {path: statements for path, statements in found.items() if statements}


def every_statement(text):
    return _in_functions(ast.parse(text))


def statements_for_cuda(text):
    """Those that name the GPU, those in a branch for it, and those of private functions that only such branches use."""
    tree = _with_gpu_objects_named(ast.parse(text))
    found = set()
    for function in _functions(tree):
        found |= _inside(function.body) if GPU_WORD.search(function.name) else _in_block(function.body)
    private = [function for function in tree.body if isinstance(function, FUNCTIONS) and function.name[0] == "_"]
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    for _ in private:  # as one may call another
        for function in private:
            users = {statement for statement in statements if function.name in _words(statement)}
            if users and users <= found:
                found |= _inside(function.body)
    return found | {each for each in _in_functions(tree) if any(map(GPU_WORD.search, _words(each)))}


def missed(statements, lines_run):
    """Returns the first lines of the statements of which nothing ran."""
    own_lines = {statement: _own_lines(statement) for statement in statements}
    return sorted(statement.lineno for statement, lines in own_lines.items() if not lines & lines_run)


def _with_gpu_objects_named(tree):
    """After `clock = Clock() if cuda else None`, a test of `clock` is a test for the GPU. So it is renamed."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.IfExp(test, _, ast.Constant(None))) if _holds_on_gpu(test):
                names.add(name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in names:
            node.id += "_on_gpu"
    return tree


def _functions(tree):
    return [node for node in ast.walk(tree) if isinstance(node, FUNCTIONS)]


def _in_functions(tree):
    return {each for function in _functions(tree) for each in _inside(function.body)}


def _inside(block):
    """Every statement that leaves a trace when it runs, which docstrings and declarations don't."""
    nodes = [node for statement in block for node in ast.walk(statement) if isinstance(node, ast.stmt)]
    silent = (ast.Global, ast.Nonlocal, ast.Pass)
    return {node for node in nodes if not isinstance(node, silent) and not _is_docstring(node)}


def _is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _in_block(block):
    """The statements of its branches for the GPU."""
    found = set()
    for place, statement in enumerate(block):
        on_gpu = _holds_on_gpu(statement.test) if isinstance(statement, ast.If) else None
        if on_gpu is not None:
            found |= {statement} | _inside(statement.body if on_gpu else statement.orelse)
            if not on_gpu and isinstance(statement.body[-1], ast.Return | ast.Raise):
                found |= _inside(block[place + 1 :])
            continue
        for part in (statement, *getattr(statement, "handlers", ())):
            for name in ("body", "orelse", "finalbody"):
                found |= _in_block(getattr(part, name, []))
    return found


def _holds_on_gpu(test):
    """True if the test can hold only with a GPU, False if it is for the CPU, and None if it is about neither."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = _holds_on_gpu(test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        return next((answer for answer in map(_holds_on_gpu, test.values) if answer is not None), None)
    words = _words(test)
    names_gpu = any(GPU_WORD.search(word) for word in words)
    if not (names_gpu or "cpu" in words or any(CPU_WORD.search(word) for word in words)):
        return None
    is_negated = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.Is)
    return names_gpu != is_negated


def _own_nodes(node):
    """The node and its expressions, without the statements that it holds."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _own_nodes(child)


def _own_lines(statement):
    return {node.lineno for node in _own_nodes(statement) if hasattr(node, "lineno")}


def _words(node):
    """Its names, dotted ones too, and its texts that are one word."""
    words = set()
    for each in _own_nodes(node):
        word = getattr(each, "id", None) or getattr(each, "attr", None) or getattr(each, "arg", None)
        word = each.value if isinstance(each, ast.Constant) else word
        if isinstance(word, str) and word.isidentifier():
            words.add(word)
        if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name):
            words.add(f"{each.value.id}.{each.attr}")
    return words
