"""One section's audits, as a folder of results keeps them."""

from dataclasses import dataclass

import orjson

from somapoint.cells.audited_count import AuditedCount
from somapoint.cells.section import Section
from somapoint.files import write_whole
from somapoint.serialization import decode_record, encode_record
from somapoint.workflows.audit_plan import AuditPlan, reading_audits
from somapoint.workflows.results_folder import ResultsFolder


@dataclass(frozen=True)
class AuditStore:
    """Nothing is ever dropped: someone may be clicking in the frames of any plan."""

    folder: ResultsFolder
    section: Section

    def plans(self) -> list[AuditPlan]:
        """Oldest first."""
        return [plan for plan, _ in self._entries()]

    def outcomes(self) -> list[AuditedCount]:
        return [outcome for _, outcome in self._entries() if outcome]

    def add(self, plan: AuditPlan, outcome: AuditedCount | None = None) -> None:
        with self.folder.lock:
            entries = self._entries()
            earlier = next((old for own, old in entries if own == plan), None)
            entries = [*(e for e in entries if e[0] != plan), (plan, outcome or earlier)]
            stored = [
                [own.to_json(), counted and encode_record(counted)] for own, counted in entries
            ]
            write_whole(self.folder.audit_file(self.section), orjson.dumps(stored))

    def _entries(self) -> list[tuple[AuditPlan, AuditedCount | None]]:
        path = self.folder.audit_file(self.section)
        with reading_audits(path):
            return [
                (AuditPlan.from_json(plan), outcome and decode_record(AuditedCount, outcome))
                for plan, outcome in orjson.loads(path.read_bytes() if path.exists() else b"[]")
            ]
