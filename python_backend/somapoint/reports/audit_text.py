"""What audits found, in words."""

from somapoint.cells.audited_count import AuditedCount, Interval, bias_of
from somapoint.workflows.group_bias import GroupBias


def count_text(interval: Interval) -> str:
    return "{:,.0f} ({:,.0f} to {:,.0f})".format(*interval)


def percent_text(interval: Interval | None) -> str:
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(*interval) if interval else "undefined"


def audit_text(image: str, audit: AuditedCount) -> str:
    lines = [
        f"{image}, {audit.region}: {audit.detected:,} detected; {audit.clicks:,} clicks in "
        f"{audit.frames} frames.",
        f"Corrected count, with its 95% interval: {count_text(audit.corrected)}",
        f"Detector's bias: {percent_text(bias_of([audit]))}",
        f"The margin is {audit.true_count.half_width:,.0f} cells; from frames alone it would be "
        f"about {audit.frames_alone_half_width:,.0f}.",
    ]
    if audit.abercrombie:
        lines.append(
            f"With Abercrombie's correction: {count_text(audit.abercrombie)}, for sections of "
            f"{audit.thickness_um:g} µm. The profiles' mean diameter, {audit.diameter_um:.1f} µm, "
            "stands in for cell height."
        )
    if audit.double_click_count:
        lines.append(f"{audit.double_click_count:,} double click(s) counted once.")
    if audit.kept_out:
        lines.append(f"Not in these figures: {audit.kept_out:,} detected in training regions.")
    return "\n  ".join(lines)


def group_text(row: GroupBias) -> str:
    kind = "Bias in" if len(row.groups) == 1 else "Difference in bias,"
    return f"{row.region}: {kind} {' less '.join(row.groups)}: {percent_text(row.bias)}"
