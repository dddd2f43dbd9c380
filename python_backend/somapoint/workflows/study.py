"""Many sections as one study, summed by animal."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from somapoint.annotations.hierarchy import TOTAL, TOTAL_ID
from somapoint.annotations.model import class_key
from somapoint.annotations.subjects import Subject
from somapoint.cells.counts_file import Row, count_columns, section_rows
from somapoint.cells.region_counts import RegionCount, pooled
from somapoint.cells.section import Section
from somapoint.errors import InputError
from somapoint.workflows.comparability import (
    check_area_bases,
    check_comparable,
    list_sections_without_tissue,
)
from somapoint.workflows.section_record import RerunFailure

_OUTDATED_WARNING = "counted by somapoint 0.1.0, which measured no tissue and left no artefacts out"


@dataclass(frozen=True)
class Study:
    """Raises InputError unless one model, normalisation and engine counted every section."""

    sections: Sequence[Section]
    #: One for each section, or none at all.
    subjects: Sequence[Subject] = ()
    #: By default, that of the section which was counted last.
    wanted_model_id: str | None = None
    #: By image name and path, for the sections whose counts are kept from an earlier run.
    rerun_failures: Mapping[tuple[str, str], RerunFailure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.counted:
            why = "".join(f" ({s.image}: {s.failure})" for s in self.sections[:1])
            raise InputError("The study", f"has no section with counts{why}", "Detect cells first")
        if len({model_id for section in self.counted for model_id in section.model_ids}) > 1:
            with_models = (section for section in self.counted if section.model_ids)
            newest = max(with_models, key=lambda section: section.counted_at_s)
            wanted = self.wanted_model_id or newest.model_ids[-1]
            others = [s.image for s in self.counted if set(s.model_ids) - {wanted}]
            raise InputError(
                "The study",
                "was counted with several models, whose counts cannot be compared",
                f"Detect again with model {wanted} in: {', '.join(others)}",
            )
        check_comparable("The study", [(s.image, s.settings) for s in self.counted if s.model_ids])
        check_area_bases("The study", self.counted)
        self._animals  # noqa: B018 - an animal in two groups must show before anything is written

    @property
    def counted(self) -> list[Section]:
        return [section for section in self.sections if not section.failure]

    @property
    def latest(self) -> Section:
        return max(self.counted, key=lambda section: section.counted_at_s)

    def get_rerun_failure(self, section: Section) -> RerunFailure | None:
        return self.rerun_failures.get((section.image, section.image_path))

    def list_kept_results(self) -> list[tuple[Section, str]]:
        """Return each section that is counted as an earlier run left it, and the later failure."""
        failures = ((section, self.get_rerun_failure(section)) for section in self.counted)
        return [(section, failure.cause) for section, failure in failures if failure]

    def omissions(self) -> list[str]:
        """Sentences on the sections that the animals' sums lack."""
        failed = [section.image for section in self.sections if section.failure]
        paired = zip(self.sections, self.subjects, strict=False)
        unassigned = [section.image for section, subject in paired if not subject.animal.strip()]
        listed = {"have no count": failed, "have no animal": unassigned if self._animals else []}
        return [
            f"These {why}, and are in no sum: {', '.join(n)}." for why, n in listed.items() if n
        ]

    def list_warnings(self) -> list[str]:
        return self._group_warnings(self.counted)

    def section_rows(self) -> list[Row]:
        return [row for section in self.sections for row in section_rows(section)]

    def animal_rows(self) -> list[Row]:
        """Density is the summed count over the summed area, never a mean of densities."""
        rows: list[Row] = []
        for subject, sections in self._animals.items():
            counted = [section for section in sections if not section.failure]
            failures = filter(None, map(self.get_rerun_failure, counted))
            failed_count = len(sections) - len(counted) + sum(f.is_in_tables for f in failures)
            shared: Row = subject._asdict() | {"failed_sections": failed_count}
            if not counted:
                rows.append(shared | {"sections": 0})
                continue
            rules = {section.positive_rule for section in counted}
            # Positives are not summed over sections of which only some were called.
            rule = None if None in rules else "; ".join(sorted(map(str, rules)))
            has_microns = all(section.pixel_size_um for section in counted)
            shared["model_id"] = " ".join({i for s in counted for i in s.model_ids})
            shared["manual_edits"] = sum(section.manual_edits for section in counted)
            shared["area_basis"] = " and ".join(
                sorted({s.area_basis for s in counted if s.area_basis})
            )
            shared["warning"] = "; ".join(self._group_warnings(counted)) or None
            counts = _under_one_root(counted)
            presence = Counter((c.region_id, c.side, c.class_name) for c in counts if c.area_px2)
            for count in pooled(counts):
                own = {"sections": presence[count.region_id, count.side, count.class_name]}
                rows.append(shared | own | count_columns(count, has_microns, rule))
        return rows

    def _group_warnings(self, sections: Sequence[Section]) -> list[str]:
        """Return each distinct warning once, after the names of the sections that have it."""
        names_by_warning: dict[str, list[str]] = defaultdict(list)
        is_mixed = bool(list_sections_without_tissue(self.counted))
        for section in sections:
            outdated = [_OUTDATED_WARNING] if is_mixed and section.area_basis is None else []
            for warning in (*section.warnings, *outdated):
                names_by_warning[warning].append(section.image)
        return [f"{', '.join(names)}: {warning}" for warning, names in names_by_warning.items()]

    @cached_property
    def _animals(self) -> dict[Subject, list[Section]]:
        """Names that differ only in case or spacing are one, spelt as they first were."""
        animals: dict[Subject, list[Section]] = defaultdict(list)
        known: dict[str, Subject] = {}
        groups: dict[str, str] = {}
        for section, (animal, group) in zip(self.sections, self.subjects, strict=False):
            if not animal.strip():
                continue
            group = groups.setdefault(class_key(group), group.strip())
            subject = known.setdefault(class_key(animal), Subject(animal.strip(), group))
            if subject.group != group:
                raise InputError(
                    f"Animal {animal}",
                    f'is in both group "{subject.group}" and, for {section.image}, "{group}"',
                    "Give each animal one group, and animals of different groups different names",
                )
            animals[subject].append(section)
        return dict(sorted(animals.items(), key=lambda entry: entry[0][::-1]))


def _under_one_root(sections: Sequence[Section]) -> list[RegionCount]:
    """A section with a single outermost region has no total, yet belongs in its animal's."""
    needs_total = len({section.counts[0].region_id for section in sections}) > 1
    counts = []
    for section in sections:
        root_id = section.counts[0].region_id
        for count in section.counts:
            if needs_total and count.region_id == root_id != TOTAL_ID:
                counts.append(replace(count, region=TOTAL, region_id=TOTAL_ID, own_count=0))
                count = replace(count, parent_id=TOTAL_ID)
            counts.append(count)
    return counts
