"""Images and patients by split and grade."""

from collections import Counter
from typing import Any

from kneeoa.data.patients import count_patients, separation
from kneeoa.data.records import SPLITS, Collection

# Unlike the other reasons for leaving an image out, this leaves it in the count of its split.
NOT_TRAINED_ON = "no knee found in a training image"


def describe_data(collection: Collection) -> dict[str, Any]:
    """Counts only, so it is safe to hand on."""
    scale, splits = collection.scale, {}
    for split in (*SPLITS, ""):
        if members := [record for record in collection.records if record.split == split]:
            grades = Counter(scale.label(record.grade) for record in members)
            splits[split or "all"] = {
                "images": len(members),
                "patients": count_patients(members),
                "without_id": sum(not record.patient for record in members),
                "grades": {name: grades[index] for index, name in enumerate(scale.names)},
            }
    return {
        "splits": splits,
        "left_out": collection.left_out_counts(),
        "patient_separation": separation(collection.records),
    }


def _patients(split: dict[str, Any]) -> object:
    if split["patients"] and (others := split.get("without_id")):
        return f"{split['patients']}, and {others} images without an id"
    return split["patients"] or "unknown"


def count_table(data: dict[str, Any]) -> tuple[list[str], list[list[object]]]:
    """Header and rows for what `describe_data` returned."""
    splits = data["splits"]
    header = ["split", *next(iter(splits.values()))["grades"], "images", "patients"]
    return header, [
        [name, *own["grades"].values(), own["images"], _patients(own)]
        for name, own in splits.items()
    ]
