"""What the reports of `train-classifier` and `decorrelate` share."""

from reweightkit.report.base import Note, Report


class SelectionReport(Report):
    events: int
    events_used: int  # fewer, if not all fit in memory

    def size_notes(self) -> list[Note]:
        if self.events_used == self.events:
            return []
        return [
            Note(
                f"To stay within 2 GB, the training and these figures use a random "
                f"{self.events_used:,} of the {self.events:,} events, weighted to stand for all."
            )
        ]
