"""Rewriting the call that builds a loader, with as few characters changed as will do."""

import ast
import re

from loaderbench.profile.cure.loader_call import LoaderCall
from loaderbench.profile.cure.source import Edit, Source

LOADERKITS_CLASS = "loaderkit.DataLoader"
BETWEEN_ARGUMENTS = re.compile(r"#[^\r\n]*|[,)]")  # all that may follow a call's last argument, except for spaces


def set_arguments(call: LoaderCall, values: dict[str, str]) -> list[Edit]:
    """Returns the edits that give each argument its value, which is Python's text."""
    source = call.source
    edits = []
    added = {}
    for argument, text in values.items():
        written = call.own_value_of(argument)
        if written is None:
            added[argument] = text
        else:
            edits.append(source.replacing(written, text))
    keywords = [f"{argument}={text}" for argument, text in added.items()]
    if call.unpacked and added:  # the dictionary may hold the same keys, and a keyword must not be given twice
        items = "".join(f', "{argument}": {text}' for argument, text in added.items())
        first = next(keyword for keyword in call.node.keywords if keyword.arg is None)
        last = [keyword for keyword in call.node.keywords if keyword.arg is None][-1]
        if first is not last:
            raise ValueError("its call unpacks several dictionaries")
        edits.append(source.replacing(last, f"**{{{source.text_of(last)}{items}}}"))
    elif added:
        edits += _append_keywords(source, call.node, keywords)
    return edits


def _append_keywords(source: Source, call: ast.Call, keywords: list[str]) -> list[Edit]:
    """Adds keywords at the call's end: on lines of their own if its last argument has one, and otherwise beside it."""
    closing = source.end(call) - 1
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    if not arguments:
        return [Edit(closing, closing, ", ".join(keywords))]
    last = max(arguments, key=source.end)
    end = source.end(last)  # which moves past any brackets around the argument, and past its comma
    has_comma = False
    for match in BETWEEN_ARGUMENTS.finditer(source.text, end, closing):
        if not match[0].startswith("#"):
            end = match.end()
            has_comma = match[0] == ","

    indent = source.text[source.line_start(last.lineno) : source.start(last)]
    closing_line_start = source.line_start(call.end_lineno or call.lineno)
    if not indent.strip() and end < closing_line_start:
        lines = f",{source.newline}".join(indent + keyword for keyword in keywords)
        if has_comma:
            return [Edit(closing_line_start, closing_line_start, f"{lines},{source.newline}")]
        return [Edit(end, end, ","), Edit(closing_line_start, closing_line_start, lines + source.newline)]
    joined = ", ".join(keywords)
    return [Edit(end, end, f" {joined}," if has_comma else f", {joined}")]


def class_node(call: LoaderCall) -> ast.expr | None:
    """Returns where the call's class is named, or None if other calls share that place."""
    named = call.node.func
    if call.partial:
        if not isinstance(named, ast.Name) or len(call.source.uses_of(named.id)) > 1:
            return None
        named = call.partial.args[0]
    return named.value if isinstance(named, ast.Subscript) else named


def use_loaderkit(source: Source, names: list[ast.expr]) -> list[Edit]:
    """Returns the edits that make these names, and no others, mean loaderkit's DataLoader."""
    aliases = [alias for alias in source.nodes(ast.alias) if alias.name == "DataLoader"]
    if len(aliases) == 1:
        [alias] = aliases
        statement = next(source.ancestors(alias))
        is_only_for_these = set(source.uses_of(alias.asname or alias.name)) == set(names)
        if is_only_for_these and isinstance(statement, ast.ImportFrom) and _has_own_lines(source, statement):
            return _move_import(source, statement, alias)
    edits = [source.replacing(name, LOADERKITS_CLASS) for name in names]
    return edits + _import_loaderkit(source, min(names, key=source.start))


def _move_import(source: Source, statement: ast.ImportFrom, alias: ast.alias) -> list[Edit]:
    new_import = f"from loaderkit import {ast.unparse(alias)}"
    if len(statement.names) == 1 and "#" not in source.text_of(statement):
        return [source.replacing(statement, new_import)]
    if len(statement.names) == 1:
        start = source.start(statement)
        return [Edit(start, source.text.index("(", start), "from loaderkit import ")]
    line_start = source.line_start(statement.lineno)
    indent = source.text[line_start : source.start(statement)]
    return [Edit(line_start, line_start, indent + new_import + source.newline), _remove_alias(source, alias)]


def _remove_alias(source: Source, alias: ast.alias) -> Edit:
    """Removes one of an import's names with its comma, and with its line if nothing else is on that."""
    line_start = source.line_start(alias.lineno)
    line = source.lines[alias.lineno - 1]
    before = source.text[line_start : source.start(alias)]
    after = source.text[source.end(alias) : line_start + len(line)]
    if not before.strip() and after.strip() in ("", ","):
        return Edit(line_start, line_start + len(line), "")
    if comma := re.match(r"[ \t]*,[ \t]*", after):
        return Edit(source.start(alias), source.end(alias) + comma.end(), "")
    return Edit(line_start + len(before.rstrip(" \t,")), source.end(alias), "")


def _import_loaderkit(source: Source, first_use: ast.expr) -> list[Edit]:
    """Adds `import loaderkit` after the last import that comes before its use, as the order of imports may matter."""
    earlier = [statement for statement in source.tree.body if source.end(statement) < source.start(first_use)]
    imports = [statement for statement in earlier if isinstance(statement, ast.Import | ast.ImportFrom)]
    if any(ast.unparse(statement) == "import loaderkit" for statement in imports):
        return []
    whole_lines = [statement for statement in imports if _ends_its_line(source, statement)]
    if whole_lines:
        position = source.line_start((whole_lines[-1].end_lineno or 0) + 1)
        return [Edit(position, position, "import loaderkit" + source.newline)]
    user = source.tree.body[len(earlier)]
    if decorators := getattr(user, "decorator_list", None):
        position = source.line_start(decorators[0].lineno)
    else:
        position = source.start(user)
    return [Edit(position, position, "import loaderkit" + (source.newline if user.col_offset == 0 else "; "))]


def _has_own_lines(source: Source, statement: ast.stmt) -> bool:
    before = source.text[source.line_start(statement.lineno) : source.start(statement)]
    return not before.strip() and "\\" not in source.text_of(statement)


def _ends_its_line(source: Source, statement: ast.stmt) -> bool:
    rest = source.text[source.end(statement) : source.line_start((statement.end_lineno or 0) + 1)]
    return not rest.partition("#")[0].strip()
