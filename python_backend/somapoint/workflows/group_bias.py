"""Whether a detector's bias differs between groups, which could fake a finding."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from somapoint.annotations.model import class_key
from somapoint.annotations.subjects import Subject
from somapoint.cells.audited_count import AuditedCount, Interval, bias_difference, bias_of
from somapoint.cells.section import Section


class GroupBias(NamedTuple):
    region: str
    #: One group's name; or two, if `bias` is the first's less the second's.
    groups: tuple[str, ...]
    sections: int
    bias: Interval


def group_biases(sections: Sequence[Section], subjects: Sequence[Subject]) -> list[GroupBias]:
    """For each audited region: each group, and then each pair of groups."""
    audits: dict[str, dict[str, list[AuditedCount]]] = defaultdict(lambda: defaultdict(list))
    spellings: dict[str, str] = {}

    def spelt(name: str) -> str:
        return spellings.setdefault(class_key(name), name.strip())

    for section, subject in zip(sections, subjects, strict=False):
        for audit in section.audits if subject.group.strip() and subject.animal.strip() else ():
            audits[spelt(audit.region)][spelt(subject.group)].append(audit)
    rows = []
    for region, by_group in audits.items():
        own = [
            GroupBias(region, (group,), len(of_group), bias)
            for group, of_group in sorted(by_group.items())
            if (bias := bias_of(of_group))
        ]
        rows += own + [
            GroupBias(
                region,
                a.groups + b.groups,
                a.sections + b.sections,
                bias_difference(a.bias, b.bias),
            )
            for a, b in combinations(own, 2)
        ]
    return rows
