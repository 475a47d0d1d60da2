"""Which loader ran on which dataset in which mode."""

from loaderbench.report.groups import group_by
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import SupportRow

SEVERITY = {"ok": 0, "unsupported": 1, "pending": 2, "invalid": 3, "failed": 4}


def support_table(cells: list[CellRow]) -> list[SupportRow]:
    """Return, for each loader, dataset and mode, the worst that happened to any of its cells."""
    rows = []
    groups = group_by(cells, lambda cell: (cell.loader, cell.dataset, _mode(cell)))
    for (loader, dataset, mode), group in groups.items():
        worst = max(group, key=lambda cell: SEVERITY.get(cell.status, SEVERITY["pending"]))
        ok_count = sum(cell.is_ok for cell in group)
        reason = worst.reason
        if worst.is_ok and not any(cell.audited for cell in group):
            reason = "timed, but not audited"
        row = SupportRow(
            loader=loader,
            dataset=dataset,
            mode=mode,
            status="partly" if worst.status == "unsupported" and ok_count else worst.status,
            reason=reason,
            cells=len(group),
            ok_cells=ok_count,
        )
        rows.append(row)
    return rows


def _mode(cell: CellRow) -> str:
    applies = {
        "filter": bool(cell.filter),
        "ranks": cell.ranks > 1,
        "S3": cell.from_s3,
        "nodes": cell.nodes > 1,
        "loading nodes": cell.loading_nodes > 0,
    }
    return " + ".join(name for name in applies if applies[name]) or "default"
