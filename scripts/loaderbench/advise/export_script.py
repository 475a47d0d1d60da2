"""Writing load_data.py from its template."""

import ast
from dataclasses import dataclass
from pathlib import Path

import jinja2

from loaderbench.advise.export_settings import Export
from loaderkit.version import exact_version

TEMPLATE = Path(__file__).with_name("load_data.py.j2")
INDENT = "    "
CHANNELS_LAST = "may be channels-last in memory, so flatten them with reshape(), not view()."


@dataclass(frozen=True)
class BatchWording:
    names: str  # the variables that the example code unpacks a batch into
    note: str
    has_pixels: bool


BATCHES = {
    "image": BatchWording("images, labels", f"Images {CHANNELS_LAST}", has_pixels=True),
    "text": BatchWording(
        "tokens, labels", "Tokens and labels are N x window, and the labels are shifted already.", has_pixels=False
    ),
    "audio": BatchWording(
        "waveforms, lengths, labels",
        "Waveforms are N x T at 16 kHz, padded with zeros. Labels are classes, or a list of transcripts.",
        has_pixels=False,
    ),
    "video": BatchWording("clips, labels", f"Clips are N x 3 x T x H x W, and {CHANNELS_LAST}", has_pixels=True),
}


@dataclass(frozen=True)
class TransformCode:
    """How the script gets its transform."""

    expression: str
    import_line: str | None = None
    comment: str | None = None


def script_text(export: Export, users_module: str | None, install_command: str) -> str:
    """Returns the script. `users_module` is the name that the user's transform is imported from, if they gave one."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["literal"] = literal
    batch = BATCHES[export.source.medium]
    if users_module:
        import_line = f"from {users_module} import {export.transform.attribute} as own_transform"
        transform = TransformCode("own_transform", import_line)
    else:
        transform = _preset_code(Path(export.transform.file))
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        export=export,
        source=export.source,
        library=export.loader.library,
        options=export.loader.options_for(export.recipe),
        variables=export.loader.about.variables,
        batch=batch,
        transform=transform,
        shows_size=batch.has_pixels and not users_module,
        shrink_note=_shrink_note(export),
        install_command=install_command,
        version=exact_version(),
    )


def literal(value: object) -> str:
    """Returns Python code for a plain value, on one line and in ASCII, with double quotes where that is safe."""
    code = ascii(value)
    if "'" in code and '"' not in code and "\\" not in code:
        code = code.replace("'", '"')
    if ast.literal_eval(code) != value:
        raise ValueError(f"{code} can't be written into a script")
    return code


def _shrink_note(export: Export) -> str | None:
    if export.shrink == "none":
        return None
    if export.shrink == "tokens":
        return "It trains on a copy of your text that is tokenised beforehand. The first call makes that copy."
    return f"It trains on shrunk copies of your {export.source.traits.noun}s, and validates on the originals."


def _preset_code(file: Path) -> TransformCode:
    """Returns a preset's torchvision Compose, taken from its source. Any other preset is named and described."""
    module = ast.parse(file.read_bytes())
    steps = _composed_steps(module)
    if steps is None:
        summary = (ast.get_docstring(module) or "").partition("\n")[0]
        return TransformCode(literal(file.stem), comment=summary)
    lines = ["transforms.Compose(", f"{INDENT}["]
    lines += [f"{INDENT * 2}{ast.unparse(_WithConstants().visit(step))}," for step in steps]
    lines += [f"{INDENT}]", ")"]
    return TransformCode("\n".join(lines), import_line="from torchvision import transforms")


def _composed_steps(module: ast.Module) -> list[ast.expr] | None:
    """Returns the steps, if all that the preset's `build` does is `return transforms.Compose([...])`."""
    [build] = [node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "build"]
    statements = build.body[1:] if ast.get_docstring(build) else build.body
    match statements:
        case [ast.Return(ast.Call(function, [ast.List(steps)], []))] if ast.unparse(function) == "transforms.Compose":
            return steps
    return None


class _WithConstants(ast.NodeTransformer):
    """Puts the script's SIZE, MEAN and STD in place of a preset's `dataset.size`, `.mean` and `.std`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if ast.unparse(node.value) == "dataset":
            return ast.Name(node.attr.upper())
        return self.generic_visit(node)
