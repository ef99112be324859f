"""Finding the other hospital's films that are copies of kneeKL224's."""

from itertools import compress
from pathlib import Path

from kneeoa.data.framing import framed
from kneeoa.data.records import Record
from kneeoa.data.sources import read_source
from kneeoa.imaging.films import Film
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.parallel import threaded
from kneeoa.runs.overlap import Memory


def copies_in(folder: Path) -> list[Record]:
    """The films that the shipped model has learned from."""
    memory, records = Memory(load_bundle(SHIPPED_MODEL).seen), read_source(folder).records
    known = threaded(lambda r: memory.knows_film(Film(r.path, [framed("locate")])), records)
    return list(compress(records, known))
