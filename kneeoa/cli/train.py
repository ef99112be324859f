"""`kneeoa train`. Hydra reads its arguments."""

HELP = "train a model; takes Hydra overrides, such as task=3class"


def run(arguments: list[str]) -> int:
    from kneeoa.runs import entry

    return entry.main(arguments)
